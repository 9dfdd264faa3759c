"""Ranking disputed cases for revision, and reporting the progress of revised ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotation.models import Case, Cohort, Offer, Read, Reader, Study, Tag
from evaluation.perturbations.pruning import REPEAT, REVISED
from evaluation.services.variants.revisions import MIN_REVISION_READ_COUNT, filter_consensus_case_offers


@dataclass(frozen=True)
class DisputedCase:
    case_id: int
    disagreement: float
    tagger_count: int


class CaseReadCounts(NamedTuple):
    case_id: int
    is_revised: bool
    read_count: int
    target: int


@dataclass
class RevisionProgress:
    case: Case
    pair: list[CaseReadCounts] = field(default_factory=list)  # the revised case, then its unchanged copy
    pending_read_count: int = 0
    available_reader_count: int = 0

    @property
    def state(self) -> str:
        if not self.case.is_for_study or self.case.retired:
            return "out of the study"
        if self.pending_read_count:
            return "needs readers" if self.missing_reader_count else "being read"
        is_complete = len(self.pair) == 2 and min(counts.read_count for counts in self.pair) >= MIN_REVISION_READ_COUNT
        return "read" if is_complete else "stopped"

    @property
    def missing_reader_count(self) -> int:
        return max(self.pending_read_count - self.available_reader_count, 0)


@lru_cache(maxsize=4096)
def _compute_pairwise_disagreement(judgments: tuple[str | None, ...]) -> float | None:
    votes = Counter(filter(None, judgments))
    if (total := votes.total()) < 2:
        return None
    return 1 - sum(count * (count - 1) for count in votes.values()) / (total * (total - 1))


def compute_case_disagreement(reads: list[list[str | None]]) -> float:
    """Average the fraction of disagreeing reader pairs over the case's items: its questions or its sentences."""
    items = zip(*filter(None, reads), strict=False)
    fractions = [fraction for fraction in map(_compute_pairwise_disagreement, items) if fraction is not None]
    return fmean(fractions) if fractions else 0.0


def _load_judgments_by_case(study: Study, cases: QuerySet[Case]) -> dict[int, list[list[str | None]]]:
    judgments, question_names = defaultdict(list), study.question_names
    reads = Read.objects.filter(case__in=cases, counted=True, answer_only=False)
    for case_id, values in reads.values_list("case_id", "labels" if study.is_relevance else "answers"):
        judgments[case_id].append(values if study.is_relevance else [values.get(name) for name in question_names])
    return judgments


def rank_disputed_cases(study: Study) -> list[DisputedCase]:
    """Sort unrevised originals by disagreement times the number of readers who gave a reducible tag."""
    tags = Tag.objects.in_results().filter(kind__in=Tag.REDUCIBLE, case__study=study)
    revised_families = study.cases.filter(variant=REVISED).values("external_id")
    originals = study.cases.in_results().filter(variant="", pk__in=tags.values("case_id"))
    tagger_counts = Counter(case_id for case_id, _ in tags.values_list("case_id", "reader_id").distinct())
    entries = [
        DisputedCase(case_id, disagreement, tagger_counts[case_id])
        for case_id, reads in _load_judgments_by_case(
            study, originals.exclude(external_id__in=revised_families)
        ).items()
        if (disagreement := compute_case_disagreement(reads))
    ]
    return sorted(entries, key=lambda entry: (-entry.disagreement * entry.tagger_count, entry.case_id))


def filter_revised_cases(study: Study) -> QuerySet[Case]:
    original = study.cases.in_results().filter(variant="", external_id=OuterRef("external_id"))
    return study.cases.filter(Exists(original), variant=REVISED).order_by("-pk")


def list_revised_case_progress(study: Study, cases: list[Case]) -> list[RevisionProgress]:
    progress = {case.external_id: RevisionProgress(case) for case in cases}
    pairs = study.cases.filter(external_id__in=progress, variant__in=[REVISED, REPEAT])
    judgments, pending_counts = _load_judgments_by_case(study, pairs), Counter[int]()
    cohort_ids: dict[str, set[int | None]] = defaultdict(set)
    for offer in filter_consensus_case_offers(study).filter(
        case__in=pairs, state__in=[Offer.State.OPEN, Offer.State.TAKEN]
    ):
        pending_counts[offer.case_id] += offer.target - offer.counted
        cohort_ids[offer.family].add(offer.cohort_id)
    for pk, family, variant in pairs.order_by("-variant").values_list("pk", "external_id", "variant"):
        read_count, target = len(judgments[pk]), len(judgments[pk]) + pending_counts[pk]
        progress[family].pending_read_count += pending_counts[pk]
        progress[family].pair.append(CaseReadCounts(pk, variant == REVISED, read_count, target))
    for family, count in _count_available_readers(study, cohort_ids):
        progress[family].available_reader_count = count
    return list(progress.values())


def _count_available_readers(study: Study, cohort_ids: dict[str, set[int | None]]) -> Iterable[tuple[str, int]]:
    """Yield each family with the number of readers in its `cohort_ids` who can still read it."""
    readers = (
        Reader.objects.filter(
            study=study, user__isnull=False, excluded=False, suspended=False, cohort__role=Cohort.Role.VOTING
        )
        .exclude(qualified=False)
        .exclude(approval__in=Reader.UNAPPROVED)
    )
    # A cohort with no target of its own reads the shared offers.
    rows = readers.values_list("pk", "cohort_id", "cohort__read_target")
    offer_cohort_ids = {pk: cohort if target else None for pk, cohort, target in rows}
    in_progress = Q(state__in=Read.UNFINISHED, case__variant__in=[REVISED, REPEAT])
    reads = Read.objects.filter(reader__in=readers, family__in=cohort_ids).exclude(in_progress)
    read_pairs = set(reads.values_list("family", "reader_id"))
    for family, open_ids in cohort_ids.items():
        reader_ids = [pk for pk, cohort_id in offer_cohort_ids.items() if cohort_id in open_ids]
        yield family, sum((family, pk) not in read_pairs for pk in reader_ids)
