"""The number of readers that variants require. A reader gets at most one case of a family."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, F, Sum

from annotation.database import iter_batches
from annotation.domain.text import format_count
from annotation.models import Case, Cohort, Read, Reader, Study
from annotation.services.assignment.selection import filter_reads_toward_quota, get_reader_restriction
from annotation.services.consensus.offers import filter_active_offers


@dataclass(frozen=True)
class CohortCapacity:
    needed_read_count: int
    available_read_count: int
    missing_reader_count: int


def compute_cohort_read_capacity(cohort: Cohort, families: list[str]) -> CohortCapacity:
    """Count the outstanding reads that `cohort` can provide, over all variants of `families` open to it."""
    readers = [reader for reader in cohort.readers.filter(user__is_active=True) if not get_reader_restriction(reader)]
    quota_remaining = {
        reader.pk: max(cohort.quota - filter_reads_toward_quota(reader).count(), 0) if cohort.quota else len(families)
        for reader in readers
    }
    needed_counts: Counter[str] = Counter()
    read_pairs: set[tuple[str, int]] = set()
    for batch in iter_batches(families):
        unfilled = cohort.offers.filter(family__in=batch, answer_only=True, target__gt=F("counted"))
        needed_counts.update(dict(unfilled.values_list("family").annotate(count=Sum(F("target") - F("counted")))))
        reads = Read.objects.filter(reader__in=readers, family__in=batch)
        # A reader who has yet to answer a case of this round can still give that read.
        reads = reads.exclude(state=Read.State.ANSWERING, case__in=unfilled.values("case_id"))
        read_pairs.update(reads.values_list("family", "reader_id"))
    available_read_count = missing_reader_count = 0
    for family, needed_count in needed_counts.items():
        eligible = [pk for pk, remaining in quota_remaining.items() if remaining and (family, pk) not in read_pairs]
        assigned = sorted(eligible, key=quota_remaining.__getitem__, reverse=True)[:needed_count]
        for pk in assigned:
            quota_remaining[pk] -= 1
        available_read_count += len(assigned)
        missing_reader_count = max(missing_reader_count, needed_count - len(assigned))
    if cohort.quota:
        shortfall = needed_counts.total() - available_read_count
        missing_reader_count = max(missing_reader_count, -(-shortfall // cohort.quota))
    return CohortCapacity(needed_counts.total(), available_read_count, missing_reader_count)


def _count_required_readers(study: Study) -> Counter[str]:
    """Return the required reader count by family, including variants that await review."""
    reader_counts = Counter(dict(filter_active_offers(study).values_list("family").annotate(Sum("target"))))
    pending = study.cases.filter(review__in=Case.AWAITING_REVIEW, retired=False)
    for family, case_count in pending.values_list("external_id").annotate(Count("pk")):
        reader_counts[family] += case_count * study.read_target
    return reader_counts


def describe_required_reader_count(study: Study) -> str:
    """Return advice on the reader count, or "" for a relevance study, where `open_round` reports it."""
    if study.is_relevance or not study.cases.exclude(variant="").exists():
        return ""
    if not (required_count := max(_count_required_readers(study).values(), default=0)):
        return ""
    readers = study.readers.exclude(approval__in=Reader.UNAPPROVED)
    reader_count = readers.filter(excluded=False, withdrawn_at=None).count()
    shortfall = f": invite {required_count - reader_count:,} more" if reader_count < required_count else ""
    advice = (
        f"Nobody reads two cases of a family, so a family needs up to {format_count(required_count, 'reader')}. "
        f"The study has {reader_count:,}{shortfall}."
    )
    started_families = Read.objects.filter(reader__study=study, purpose=Read.Purpose.STUDY).values("family")
    if study.cases.filter(review__in=Case.AWAITING_REVIEW, retired=False, external_id__in=started_families).exists():
        advice += (
            " Reading has begun on families whose variants wait for review. Those readers cannot get the "
            "variants, so review them soon, or pause the study, to keep each reader's mix balanced."
        )
    return advice
