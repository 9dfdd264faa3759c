"""The counts and statuses that a reader sees of their own work."""

from typing import Any, TypedDict

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum

from annotation import prepared_queries
from annotation.database import update_rows_by_id
from annotation.models import Offer, Read, Reader
from annotation.services.assignment import claims, repeats, selection
from annotation.services.assignment.cursors import list_offer_queues, query_last_unseen_families
from annotation.services.consensus.changes import has_pending_changes
from annotation.services.consensus.offers import filter_cohort_offers

# In a large study, counting every open case would be most of the work of a reader's page.
MAX_AVAILABLE_CASE_COUNT = 1000
_COMPLETED_STATES = (Read.State.FINISHED, Read.State.DONT_KNOW)


class ReaderProgress(TypedDict):
    read_count: int
    labelled_count: int
    active_minutes: int
    available_count: int
    has_more_available: bool


@prepared_queries.compile_queryset_once
def _query_finished_counts(reader_id: int) -> QuerySet[Read, Any]:
    reads = Read.objects.filter(reader=reader_id, state__in=_COMPLETED_STATES)
    counts = reads.values("reader").annotate(
        cases_read=Count("purpose", filter=~Q(purpose__in=Read.ONBOARDING_PURPOSES)),
        practice_count=Count("purpose", filter=Q(purpose=Read.Purpose.PRACTICE, state=Read.State.FINISHED)),
    )
    return counts.values_list("cases_read", "practice_count", named=True)


def count_finished_reads(reader: Reader) -> dict[str, int]:
    """Return `cases_read`, which excludes practice and qualifying reads, and `practice_count`."""
    rows = _query_finished_counts(reader.pk)
    return rows[0]._asdict() if rows else {"cases_read": 0, "practice_count": 0}


@prepared_queries.compile_queryset_once
def _query_interrupted_read_ids(reader_id: int) -> QuerySet[Read, int]:
    incorrect_reads = Read.objects.filter(reader=reader_id, state=Read.State.FINISHED, correct=False)
    return incorrect_reads.filter(awaits_submit=True).values_list("pk", flat=True)


def consume_regrade_notice(reader: Reader) -> bool:
    """Return whether a key correction has ended the reader's labelling since the last call."""
    if read_ids := _query_interrupted_read_ids(reader.pk):
        update_rows_by_id(Read, read_ids, {"awaits_submit": False})
    return bool(read_ids)


def _list_unseen_families(reader: Reader, limit: int) -> list[str]:
    """Return up to `limit` families with an unseen open offer, from the tail of each queue, where most are unseen."""
    families: list[str] = []
    for queue in list_offer_queues(reader):
        offers = query_last_unseen_families(reader.pk, reader.study_id, reader.cohort_id, queue=queue, limit=limit)
        families += offers[: limit - len(families)]
    return families


def count_available_cases(reader: Reader) -> tuple[int, bool]:
    """Return the number of cases available to the reader, and whether it is only a lower bound."""
    blocking_reason = selection.get_status_blocking_reason(reader)
    resumable_count = claims.filter_resumable_reads(reader, blocking_reason).count()
    if blocking_reason:
        return resumable_count, False
    families = _list_unseen_families(reader, MAX_AVAILABLE_CASE_COUNT)
    case_count, is_capped = resumable_count + len(set(families)), len(families) == MAX_AVAILABLE_CASE_COUNT
    if (remaining_quota := selection.get_remaining_quota(reader)) is not None and remaining_quota <= case_count:
        case_count, is_capped = max(remaining_quota, resumable_count), False
    # Include repeats: a count that did not fall after a case would reveal that it was one.
    case_count += repeats.filter_due_repeat_reads(reader).count()
    if quota := reader.cohort.quota:
        case_count = max(min(case_count, quota - selection.filter_reads_toward_quota(reader).count()), resumable_count)
    return case_count + selection.filter_remaining_warm_up_cases(reader).count(), is_capped


def has_available_cases(reader: Reader) -> bool:
    if blocking_reason := selection.get_status_blocking_reason(reader):
        return claims.filter_resumable_reads(reader, blocking_reason).exists()
    if _list_unseen_families(reader, 1) and selection.get_remaining_quota(reader) != 0:
        return True
    return (
        claims.filter_resumable_reads(reader).exists()
        or selection.filter_remaining_warm_up_cases(reader).exists()
        or repeats.filter_due_repeat_reads(reader).exists()
    )


def _has_pending_repeat_reads(reader: Reader) -> bool:
    return not selection.get_status_blocking_reason(reader) and repeats.filter_pending_repeat_reads(reader).exists()


def has_finished_study(reader: Reader) -> bool:
    """Return whether the closing questionnaire is due. It is not during a pause, a suspension or a pending change."""
    if has_pending_changes(reader.study):
        return False
    has_ended = selection.get_status_blocking_reason(reader) in ("", "quota", "closed") and not has_available_cases(
        reader
    )
    return has_ended and not _has_pending_repeat_reads(reader) and selection.filter_reads_toward_quota(reader).exists()


def summarize_reader_progress(reader: Reader) -> ReaderProgress:
    is_finished = Q(state__in=_COMPLETED_STATES) & ~Q(purpose__in=Read.ONBOARDING_PURPOSES)
    totals = reader.reads.aggregate(
        read=Count("pk", filter=is_finished),
        labelled=Count("pk", filter=is_finished & Q(correct=True, answer_only=False)),
        answering=Sum("answer_seconds", default=0),
        labelling=Sum("label_seconds", default=0),
    )
    case_count, is_capped = count_available_cases(reader)
    return {
        "read_count": totals["read"],
        "labelled_count": totals["labelled"],
        "active_minutes": round((totals["answering"] + totals["labelling"]) / 60),
        "available_count": case_count,
        "has_more_available": is_capped,
    }


def get_no_next_case_reason(reader: Reader) -> str:
    """Return a blocking reason, or `updating`, `later`, `no_cases`, `taken`, `all_seen`, `set_aside` or `complete`."""
    if blocking_reason := selection.get_reader_blocking_reason(reader):
        return blocking_reason
    if has_pending_changes(reader.study):
        return "updating"
    if _has_pending_repeat_reads(reader):
        return "later"
    cohort_offers = filter_cohort_offers(reader.cohort).filter(target__gt=0)
    # One query for each state, because DISTINCT would scan every offer.
    states = {state for state in Offer.State if cohort_offers.filter(state=state).exists()}
    if not states:
        return "no_cases"
    unfilled_offers = cohort_offers.filter(state__in=[Offer.State.TAKEN, Offer.State.OPEN])
    expired_case_ids = reader.reads.filter(state=Read.State.ANSWERING).values("case_id")
    unseen_offers = unfilled_offers.exclude(Exists(reader.reads.filter(family=OuterRef("family"))))
    if unseen_offers.exists() or unfilled_offers.filter(case_id__in=expired_case_ids).exists():
        return "taken"
    if states & {Offer.State.OPEN, Offer.State.TAKEN}:
        return "all_seen"
    return "set_aside" if Offer.State.SET_ASIDE in states else "complete"
