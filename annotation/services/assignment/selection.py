"""Selecting a reader's next case: practice cases, the qualifying set, then the study's offers."""

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery

from annotation import prepared_queries
from annotation.models import Case, Consent, ConsentText, Offer, Read, Reader, Study
from annotation.services.assignment import counterbalancing, cursors, repeats
from annotation.services.consensus import offers


@prepared_queries.compile_queryset_once
def _query_current_consents(reader_id: int, study_id: int) -> QuerySet[Consent, int]:
    latest_text = ConsentText.objects.filter(study_id=study_id).order_by("-version").values("pk")[:1]
    return Consent.objects.filter(reader_id=reader_id, text=Subquery(latest_text)).values_list("pk", flat=True)


def has_consented(reader: Reader) -> bool:
    return bool(_query_current_consents(reader.pk, reader.study_id))


def get_reader_blocking_reason(reader: Reader) -> str:
    """Return why the reader gets no new case: the result of `get_status_blocking_reason`, or `consent`."""
    # A simulated reader has no user, and needs no consent.
    return get_status_blocking_reason(reader) or ("" if reader.user_id is None or has_consented(reader) else "consent")


def get_status_blocking_reason(reader: Reader) -> str:
    """Return the result of `get_reader_restriction`, or `draft`, `paused` or `closed`."""
    restriction, status = get_reader_restriction(reader), reader.study.status
    return restriction if restriction in ("suspended", *Reader.UNAPPROVED) or status == Study.Status.OPEN else status


def get_reader_restriction(reader: Reader) -> str:
    """Return `suspended`, `pending`, `rejected`, `not_qualified`, `quota` or "", whatever the study's status."""
    if reader.suspended or reader.excluded or reader.withdrawn_at:
        return "suspended"
    if reader.approval in Reader.UNAPPROVED:
        return reader.approval
    if reader.qualified is False:
        return "not_qualified"
    quota = reader.cohort.quota
    return "quota" if quota and filter_reads_toward_quota(reader).count() >= quota else ""


def filter_reads_toward_quota(reader: Reader) -> QuerySet[Read]:
    return reader.reads.completed().exclude(purpose__in=Read.ONBOARDING_PURPOSES)


def filter_remaining_warm_up_cases(reader: Reader) -> QuerySet[Case]:
    """Return the unseen practice cases, then the unseen qualifying cases unless the reader has qualified."""
    # Only a relevance study has answer keys to grade against.
    must_qualify = reader.study.is_relevance and not reader.qualified
    purposes = [Case.Purpose.PRACTICE, Case.Purpose.QUALIFYING] if must_qualify else [Case.Purpose.PRACTICE]
    cases = Case.objects.filter(study_id=reader.study_id, purpose__in=purposes, retired=False)
    is_seen = Exists(reader.reads.filter(family=OuterRef("external_id")))
    # Without the subquery, SQLite would choose the variant index and scan every original.
    return Case.objects.filter(~is_seen, pk__in=cases, variant="").order_by("purpose", "pk")


def grade_qualifying_set(reader: Reader) -> None:
    """Grade the locked `reader` once they have finished every qualifying case. A skip counts as wrong.

    A reader who has passed or been admitted is never graded again.
    """
    if reader.qualified:
        return
    qualifying_cases = Case.objects.filter(study_id=reader.study_id, purpose=Case.Purpose.QUALIFYING, retired=False)
    reads = reader.reads.filter(purpose=Read.Purpose.QUALIFYING, family__in=qualifying_cases.values("external_id"))
    counts = reads.aggregate(
        case_count=Count("pk"),
        correct_count=Count("pk", filter=Q(correct=True)),
        unfinished_count=Count("pk", filter=Q(state__in=Read.UNFINISHED)),
    )
    remaining_cases = filter_remaining_warm_up_cases(reader).filter(purpose=Case.Purpose.QUALIFYING)
    qualified = None
    if counts["case_count"] and not counts["unfinished_count"] and not remaining_cases.exists():
        qualified = 100 * counts["correct_count"] >= reader.study.pass_mark * counts["case_count"]
    if qualified != reader.qualified:
        reader.qualified = qualified
        reader.save(update_fields=["qualified"])


def lock_unqualified_readers(study: Study) -> list[Reader]:
    """Lock the study and the readers whom a change to the qualifying set can affect, before any case."""
    offers.lock_study(study.pk)
    return list(study.readers.exclude(qualified=True).order_by("pk").select_for_update(no_key=True))


def get_remaining_quota(reader: Reader) -> int | None:
    """Return the cohort's quota minus the reader's finished reads and pending repeats, or None without a quota."""
    if not (quota := reader.cohort.quota):
        return None
    return max(
        quota - filter_reads_toward_quota(reader).count() - repeats.filter_pending_repeat_reads(reader).count(), 0
    )


def find_next_offer(reader: Reader) -> Offer | None:
    if reader.study.repeat_share and get_remaining_quota(reader) == 0:
        return None
    for queue in cursors.list_offer_queues(reader):
        if offer := cursors.find_first_unseen_offer(reader, queue):
            # A relevance study offers variants only in its second round.
            if reader.study.is_relevance and not offer.answer_only:
                return offer
            round_queue = queue._replace(answer_only=offer.answer_only)
            return counterbalancing.find_counterbalanced_offer(reader, round_queue) or offer
    return None
