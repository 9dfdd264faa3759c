"""The queue of cases that need an admin's decision. New evidence requeues a dismissed case."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Count, F, Q, QuerySet

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import KEYED_QUESTION
from annotation.models import Case, Flag, Offer, Read, SourceRule, Study, SuspectKey
from annotation.parsers.case_figures import lacks_figure
from annotation.services import audit
from annotation.services.consensus import offers

# In priority order: a wrong key wastes every further read of its case.
SUSPECT, FLAGGED, SET_ASIDE = "suspect", "flagged", "set_aside"


@dataclass(frozen=True)
class ReviewItem:
    case: Case
    suspect_key: SuspectKey | None
    flags: list[Flag]
    set_aside_offers: list[Offer]
    pending_label_count: int
    # By option letter, or "" for "I don't know". It is empty unless a keyed case is set aside.
    answer_counts: Counter[str]
    source_rule: SourceRule | None

    @property
    def answer_rows(self) -> list[tuple[str, str, int]]:
        """The letter, option text and count of each answer, most frequent first."""
        texts = self.case.option_texts
        return [(letter, texts.get(letter, ""), count) for letter, count in self.answer_counts.most_common()]

    @property
    def lacks_figure(self) -> bool:
        return lacks_figure(self.case)

    @property
    def suspected_text(self) -> str:
        return self.case.option_texts[self.suspect_key.letter] if self.suspect_key else ""

    @property
    def key_text(self) -> str:
        return self.case.option_texts.get(self.case.answer, "")


def _filter_suspect_answer_keys(study: Study) -> QuerySet[SuspectKey]:
    return SuspectKey.objects.filter(case__study=study, chosen__gt=F("dismissed_at_chosen"))


def _filter_open_flags() -> QuerySet[Flag]:
    return Flag.objects.filter(dismissed=False)


def filter_queued_set_aside_offers(study: Study) -> QuerySet[Offer]:
    return offers.filter_active_offers(study).filter(
        state=Offer.State.SET_ASIDE, attempts__gt=F("dismissed_at_attempts")
    )


def find_case_ids_to_review(study: Study) -> dict[str, list[int]]:
    """Return the ids of the queued, unretired cases by kind, in priority order."""
    # Filter by study in Python: in SQL, the query plan would scan the many reads instead of the few flags.
    flags = _filter_open_flags().order_by("pk").values_list("read__case", "read__case__study", "read__case__retired")
    flagged_ids = [case_id for case_id, study_id, retired in flags if study_id == study.pk and not retired]
    suspect_keys = _filter_suspect_answer_keys(study).filter(case__retired=False).order_by("-chosen", "pk")
    case_ids_by_kind = {
        SUSPECT: suspect_keys.values_list("case_id", flat=True),
        FLAGGED: flagged_ids,
        SET_ASIDE: filter_queued_set_aside_offers(study).order_by("case_id").values_list("case_id", flat=True),
    }
    return {kind: list(dict.fromkeys(case_ids)) for kind, case_ids in case_ids_by_kind.items()}


def flatten_case_ids(by_kind: dict[str, list[int]]) -> list[int]:
    return list(dict.fromkeys(case_id for case_ids in by_kind.values() for case_id in case_ids))


def count_set_aside_cases_by_source(study: Study) -> list[tuple[str, int]]:
    rows = filter_queued_set_aside_offers(study).values_list("case__source").annotate(Count("case", distinct=True))
    return sorted(rows)


def _count_answers_by_case(case_ids: list[int]) -> dict[int, Counter[str]]:
    has_answer = Q(correct__isnull=False) | Q(state=Read.State.DONT_KNOW)
    reads = Read.objects.filter(has_answer, case__in=case_ids, purpose=Read.Purpose.STUDY, reader__excluded=False)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for case_id, answers, correct in reads.order_by("pk").values_list("case_id", "answers", "correct"):
        counts[case_id]["" if correct is None else answers[KEYED_QUESTION]] += 1
    return counts


def load_case_review_items(study: Study, case_ids: list[int]) -> list[ReviewItem]:
    cases = Case.objects.in_bulk(case_ids)
    suspect_keys = _filter_suspect_answer_keys(study).in_bulk(case_ids)
    flags = list(_filter_open_flags().filter(read__case_id__in=case_ids).select_related("read").order_by("pk"))
    set_aside_offers = list(filter_queued_set_aside_offers(study).filter(case_id__in=case_ids).select_related("cohort"))
    reopened_reads = Read.objects.filter(case_id__in=case_ids, owes_labels=True, state=Read.State.LABELLING)
    reopened_case_ids = list(reopened_reads.values_list("case_id", flat=True))
    answer_counts = _count_answers_by_case([offer.case_id for offer in set_aside_offers if study.is_relevance])
    rules = {rule.source: rule for rule in study.source_rules.all()} if set_aside_offers else {}
    return [
        ReviewItem(
            cases[pk],
            suspect_keys.get(pk),
            [flag for flag in flags if flag.read.case_id == pk],
            [offer for offer in set_aside_offers if offer.case_id == pk],
            reopened_case_ids.count(pk),
            answer_counts[pk],
            rules.get(cases[pk].source),
        )
        for pk in case_ids
        if pk in cases
    ]


@transaction.atomic
def dismiss_case_from_review(*, case: Case) -> None:
    """Remove `case` from the queue without changing it."""
    offers.lock_cases([case.pk])
    study = case.study
    dismissed_counts = {
        "suspect_keys": _filter_suspect_answer_keys(study).filter(case=case).update(dismissed_at_chosen=F("chosen")),
        "flags": _filter_open_flags().filter(read__case=case).update(dismissed=True),
        "set_aside": filter_queued_set_aside_offers(study)
        .filter(case=case)
        .update(dismissed_at_attempts=F("attempts")),
    }
    if not any(dismissed_counts.values()):
        raise InvalidInputError("This case is not in the queue.")
    audit.record_audit_event(
        study, "case.dismissed", case=case.pk, **{kind: count for kind, count in dismissed_counts.items() if count}
    )
