"""Find the open offers that no active reader can claim."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain

from django.db.models import BooleanField, ExpressionWrapper, F, Q, QuerySet

from annotation.database import iter_batches
from annotation.models import Case, Cohort, Offer, Read, Reader, Study
from annotation.services.assignment.selection import get_reader_restriction
from annotation.services.consensus.tie_requests import IS_TIE_REQUEST

_TIES, _SECOND_ROUND, _FIRST_ROUND = _UNASSIGNABLE_KINDS = ("ties", "second_round", "first_round")
_MAX_LISTED_CASES = 10


@dataclass(frozen=True)
class UnassignableWork:
    """The open offers of one kind that none of `reader_count` active readers in `cohorts` can take."""

    kind: str
    cohorts: list[Cohort]
    reader_count: int
    case_ids: list[int]

    @property
    def listed_cases(self) -> QuerySet[Case]:
        cases = Case.objects.filter(pk__in=self.case_ids[:_MAX_LISTED_CASES])
        return cases.only("external_id", "variant").order_by("pk")

    @property
    def unlisted_count(self) -> int:
        return max(len(self.case_ids) - _MAX_LISTED_CASES, 0)


def find_unassignable_case_groups(study: Study) -> list[UnassignableWork]:
    if study.status in (Study.Status.DRAFT, Study.Status.CLOSED):
        return []
    cohorts = list(study.cohorts.order_by("pk"))
    admitted_readers = study.readers.exclude(approval__in=Reader.UNAPPROVED)
    readers = list(admitted_readers.exclude(origin=Reader.Origin.IMPORTED, user=None).select_related("cohort", "user"))
    shared_cohorts = [cohort for cohort in cohorts if cohort.read_target is None]
    groups = [(None, shared_cohorts)] * bool(shared_cohorts) + [(cohort.pk, [cohort]) for cohort in cohorts]
    work_items = []
    for cohort_id, group in groups:
        group_readers = [reader for reader in readers if reader.cohort in group]
        active_readers = list(filter(_is_reader_active, group_readers))
        open_offers = study.offers.filter(state=Offer.State.OPEN, cohort=cohort_id)
        if not group_readers:
            # A first round is expected to wait until its first reader joins.
            open_offers = open_offers.filter(IS_TIE_REQUEST | Q(answer_only=True))
        by_kind = _find_unassignable_cases(study, open_offers, active_readers)
        work_items += [UnassignableWork(kind, group, len(active_readers), sorted(ids)) for kind, ids in by_kind.items()]
    return sorted(work_items, key=lambda work: _UNASSIGNABLE_KINDS.index(work.kind))


def _is_reader_active(reader: Reader) -> bool:
    return not get_reader_restriction(reader) and (reader.user is None or reader.user.is_active)


def _find_unassignable_cases(study: Study, open_offers: QuerySet[Offer], readers: list[Reader]) -> dict[str, list[int]]:
    """Return case ids by kind. A case that one of `readers` can resume is not among them."""
    rows = open_offers.values_list("case_id", "answer_only", ExpressionWrapper(IS_TIE_REQUEST, BooleanField()))
    selections = [rows]
    if readers:
        families = _find_families_seen_by_all(readers) if open_offers.exists() else set()
        unfinished = Read.objects.filter(
            Q(state=Read.State.LABELLING) | Q(state=Read.State.ANSWERING, cohort=F("reader__cohort")),
            reader__in=readers,
        ).values("case_id")
        cases = (study.cases.filter(external_id__in=batch) for batch in iter_batches(families))
        selections = [rows.filter(case__in=batch).exclude(case__in=unfinished) for batch in cases]
    by_kind = defaultdict(list)
    for case_id, answer_only, is_tie_request in chain.from_iterable(selections):
        by_kind[_TIES if is_tie_request else _SECOND_ROUND if answer_only else _FIRST_ROUND].append(case_id)
    return by_kind


def _find_families_seen_by_all(readers: list[Reader]) -> set[str]:
    """Intersect the readers' families, newest reader first, so that the intersection empties early."""
    newest, *others = sorted(readers, key=lambda reader: -reader.pk)
    families = set(newest.reads.values_list("family", flat=True))
    for reader in others:
        if not families:
            break
        families.intersection_update(reader.reads.values_list("family", flat=True))
    return families
