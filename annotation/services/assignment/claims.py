"""Assigning cases to readers, and renewing and releasing their claims on slots."""

import time
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from annotation import prepared_queries
from annotation.database import insert_instance, lock_rows_by_sql, update_rows_by_id
from annotation.domain import routing
from annotation.models import Case, Cohort, Offer, Question, Read, Reader, Study, Tag
from annotation.models.changes import build_may_be_pending_expression
from annotation.services.assignment import counterbalancing, cursors, repeats, selection
from annotation.services.consensus import aggregation, changes, offer_policy, offers, operations, read_counts

CLAIM_DURATION = timedelta(minutes=30)
_PENDING_CHANGE_TIMEOUT_SECONDS = 0.25

_ADMIN_MANAGED_FIELDS = ("cohort_id", "suspended", "excluded", "withdrawn_at", "qualified")


@prepared_queries.compile_queryset_once
def _query_readers_by_user(study_id: int, user_id: int) -> QuerySet[Reader]:
    readers = Reader.objects.filter(study=study_id, user=user_id).select_related("cohort")
    # The annotation saves a query in a study that has no read questions. `when` is a literal, because SQLite
    # parses a statement again at each call if a parameter decides whether a partial index applies.
    when = RawSQL(f"'{Question.When.READ}'", [])
    questions = Question.objects.filter(study=OuterRef("study"), when=when, retired=False)
    return readers.annotate(has_read_questions=Exists(questions))


def get_reader(study: Study, user_id: int) -> Reader:
    [reader] = _query_readers_by_user(study.pk, user_id)
    reader.study = study
    return reader


def build_deferred_reader(reader_id: int) -> Reader:
    """Return a reader without a query. Each field but the ID is loaded on access."""
    return Reader.from_db(DEFAULT_DB_ALIAS, ["id"], [reader_id])


def _annotate_admin_managed_fields[Rows: QuerySet[Any]](queryset: Rows, reader_path: str) -> Rows:
    return queryset.annotate(**{f"current_{name}": F(reader_path + name) for name in _ADMIN_MANAGED_FIELDS})


def _refresh_reader(reader: Reader, annotated_row: Any) -> None:
    """Set the fields that an admin may have changed since `reader` was loaded. The caller has locked its row."""
    for name in _ADMIN_MANAGED_FIELDS:
        setattr(reader, name, getattr(annotated_row, f"current_{name}"))


@prepared_queries.compile_queryset_once
def _query_reader_status(reader_id: int) -> QuerySet[Reader]:
    # Most studies have no warm-up cases and most calls no read to resume, so these cheap checks guard both searches.
    return _annotate_admin_managed_fields(Reader.objects.filter(pk=reader_id).only("pk"), "").annotate(
        has_warm_up=Exists(Case.objects.filter(study=OuterRef("study"), purpose__in=Read.ONBOARDING_PURPOSES)),
        has_unfinished=Exists(Read.objects.filter(reader=reader_id, state__in=Read.UNFINISHED)),
    )


def get_or_claim_read(reader: Reader) -> Read | None:
    """Return the reader's unfinished read, or else a new claim. Return None if no case has a slot for them."""
    release_expired_claims()
    deadline, from_tail = time.monotonic() + _PENDING_CHANGE_TIMEOUT_SECONDS, False
    # An iteration fails only if another reader or a pending change took the slot, so the loop terminates.
    while True:
        with transaction.atomic():
            # The lock serializes a reader's tabs, so that they get the same case.
            lock_rows_by_sql(Reader, "%s", reader.pk)
            [status] = _query_reader_status(reader.pk)
            _refresh_reader(reader, status)
            if status.has_warm_up and reader.qualified is None:
                # The rest of the qualifying set may have been retired since their last answer.
                selection.grade_qualifying_set(reader)
            blocking_reason = selection.get_reader_blocking_reason(reader)
            if status.has_unfinished and (resumable := filter_resumable_reads(reader, blocking_reason).first()):
                read = lock_read(reader, resumable.token)
                if read.state in Read.UNFINISHED and (renew_claim(read) or read.state == Read.State.LABELLING):
                    return read
                continue
            if blocking_reason:
                return None
            if status.has_warm_up and (case := selection.filter_remaining_warm_up_cases(reader).only("pk").first()):
                if warm_up_read := _start_warm_up_read(reader, case.pk):
                    return warm_up_read
                continue
            offer = from_tail and cursors.find_last_unseen_offer(reader) or selection.find_next_offer(reader)
            first_read = repeats.filter_due_repeat_reads(reader).first() if reader.study.repeat_share else None
            if first_read and (offer is None or repeats.should_serve_repeat_read(reader)):
                return start_repeat_read(reader, first_read)
            if offer is None:
                return None
            if claimed_read := claim_case(reader, offer.case_id):
                return claimed_read
        # A pending change, such as a lower target, may close thousands of offers at the head of the queue.
        is_changing = changes.has_pending_changes(reader.study)
        if is_changing and time.monotonic() > deadline:
            return None
        from_tail = is_changing and not from_tail


def filter_resumable_reads(reader: Reader, blocking_reason: str = "") -> QuerySet[Read]:
    """Return the unfinished reads to display again.

    Labelling resumes without a free slot. An unanswered case and an adjudication need one.
    """
    is_held = Q(held_until__isnull=False)
    is_resumable = Q(state=Read.State.LABELLING) & (is_held | ~Q(purpose=Read.Purpose.ADJUDICATION))
    if blocking_reason not in ("", "quota"):
        # The case in progress may be finished. One that a corrected key reopened waits.
        is_resumable &= is_held | Q(owes_labels=False)
    if blocking_reason == Study.Status.PAUSED and reader.study.paused_by_budget:
        # A budget can pause the study at any moment, and a reload must not take the case off the screen.
        is_resumable |= is_held | Q(state=Read.State.ANSWERING) & ~Q(purpose__in=Read.OFFERED_PURPOSES)
    if not blocking_reason:
        open_offers = offers.filter_cohort_offers(reader.cohort).filter(case=OuterRef("case"), state=Offer.State.OPEN)
        is_resumable |= is_held | ~Q(purpose__in=Read.OFFERED_PURPOSES)
        is_resumable |= Q(Exists(open_offers), cohort=reader.cohort)
    reads = reader.reads.filter(is_resumable, state__in=Read.UNFINISHED, case__retired=False)
    # The case last displayed precedes an expired claim, so that a reload never changes the case.
    reads = reads.order_by("owes_labels", "-state", F("held_until").desc(nulls_last=True), "pk")
    return reads.none() if blocking_reason == "suspended" else reads


def _create_read(reader: Reader, case: Case, **fields: Any) -> Read:
    read = Read(case=case, family=case.external_id, reader=reader, cohort=reader.cohort, **fields)
    insert_instance(read)
    return read


def _start_warm_up_read(reader: Reader, case_id: int) -> Read | None:
    """Create a practice or qualifying read, which takes no slot. Return None if the case has just changed."""
    offers.lock_case(case_id)
    if case := selection.filter_remaining_warm_up_cases(reader).filter(pk=case_id).first():
        return _create_read(reader, case, purpose=case.purpose, answer_only=case.purpose == Case.Purpose.QUALIFYING)
    return None


def start_repeat_read(reader: Reader, first_read: Read) -> Read:
    offers.lock_case(first_read.case_id)
    reader.reads.filter(pk=first_read.pk).update(repeat_after=None)
    return _create_read(reader, first_read.case, purpose=Read.Purpose.REPEAT, answer_only=first_read.answer_only)


@prepared_queries.compile_queryset_once
def _query_case_offer(case_id: int, study_id: int, cohort_id: int, *, include_shared: bool) -> QuerySet[Offer]:
    candidates = offers.filter_own_and_shared_offers(study_id, cohort_id, include_shared=include_shared)
    candidates = candidates.annotate(may_be_pending=build_may_be_pending_expression("case_id"))
    return candidates.filter(case_id=case_id).select_related("case").order_by(F("cohort").asc(nulls_last=True))[:1]


def _find_cohort_case_offer(case_id: int, cohort: Cohort) -> Offer | None:
    """Return the cohort's own offer of the case, or else the shared one."""
    rows = _query_case_offer(case_id, cohort.study_id, cohort.pk, include_shared=cohort.read_target is None)
    return next(iter(rows), None)


def _get_read_policy(reader: Reader, offer: Offer) -> str:
    study, role = reader.study, reader.cohort.role if offer.cohort_id else None
    scope = offer_policy.OfferScope(
        study.stopping, study.protocol, study.min_reads, role, offer.variant, offer.answer_only, offer.extra_reads
    )
    if not scope.is_early(offer.target):
        return Read.Policy.FIXED
    is_routed = routing.has_route_priority(reader.routing_priority, reader.specialty, offer.route)
    return Read.Policy.ROUTED if is_routed else Read.Policy.EARLY


def claim_case(reader: Reader, case_id: int) -> Read | None:
    offers.lock_case(case_id)
    offer = _find_cohort_case_offer(case_id, reader.cohort)
    if offer and offer.may_be_pending:  # type: ignore[attr-defined]
        if operations.is_claim_blocked(case_id):
            return None
        operations.apply_local_changes([case_id])
        offer = _find_cohort_case_offer(case_id, reader.cohort)
    if offer is None or offer.state != Offer.State.OPEN:
        return None
    is_adjudication = reader.cohort.role == Cohort.Role.ADJUDICATING and not offer.answer_only
    read = _create_read(
        reader,
        offer.case,
        purpose=Read.Purpose.ADJUDICATION if is_adjudication else Read.Purpose.STUDY,
        policy=_get_read_policy(reader, offer),
        positions=offer.positions,
        answer_only=offer.answer_only,
        held_until=timezone.now() + CLAIM_DURATION,
    )
    if not is_adjudication:
        counterbalancing.increment_variant_reads(reader, offer.variant)
    read_counts.recount_case_reads([case_id])
    return read


@prepared_queries.compile_queryset_once
def _query_read_by_token(reader_id: int, token: UUID, *, with_related: bool) -> QuerySet[Read]:
    reads = _annotate_admin_managed_fields(Read.objects.filter(reader=reader_id, token=token), "reader__")
    reads = reads.annotate(may_be_pending=build_may_be_pending_expression("case_id"))
    if not with_related:
        return reads
    return reads.select_related("case", "cohort").annotate(has_tags=Exists(Tag.objects.filter(read=OuterRef("pk"))))


def lock_read(reader: Reader, token: UUID, *, with_related: bool = True) -> Read:
    """Lock `reader` and the case of their read `token`, and return the read. Raise `Read.DoesNotExist` if none.

    Without `with_related`, the read's case and cohort are loaded on access, and it has no `has_tags`.
    """
    lock_rows_by_sql(Reader, "%s", reader.pk)
    lock_rows_by_sql(Case, "SELECT case_id FROM annotation_read WHERE reader_id = %s AND token = %s", reader.pk, token)
    reads = _query_read_by_token(reader.pk, token, with_related=with_related)
    if reads and reads[0].may_be_pending:
        operations.apply_local_changes([reads[0].case_id])
        reads = _query_read_by_token(reader.pk, token, with_related=with_related)
    if not reads:
        raise Read.DoesNotExist
    _refresh_reader(reader, reads[0])
    return reads[0]


def save_read_fields(read: Read, *names: str) -> None:
    update_rows_by_id(Read, [read.pk], {name: getattr(read, name) for name in names})


def renew_claim(read: Read, *changed_fields: str) -> bool:
    """Extend the claim of a locked `read`, or reclaim a free slot. Return whether it has one or needs none.

    `changed_fields` are saved in either case.
    """
    is_expired = read.held_until is None
    needs_slot = read.purpose in Read.OFFERED_PURPOSES
    if needs_slot and (not is_expired or _has_free_slot(read)):
        read.held_until = timezone.now() + CLAIM_DURATION
    save_read_fields(read, "held_until", *changed_fields)
    if needs_slot and is_expired:
        read_counts.recount_case_reads([read.case_id])
    return read.held_until is not None or not needs_slot


def revoke_vote_if_ineligible(reader: Reader, read: Read) -> None:
    """Before `read` finishes, remove the vote that its reader has lost since claiming it.

    Sets `read.cohort` and `read.came_as_surplus`, and does not save them.
    """
    role = reader.cohort.role
    if read.purpose == Read.Purpose.ADJUDICATION:
        is_requested = read.cohort.offers.filter(case_id=read.case_id).exists()
        read.came_as_surplus = reader.suspended or role != Cohort.Role.ADJUDICATING or not is_requested
    elif read.purpose == Read.Purpose.STUDY:
        was_voting = not read.answer_only and read.cohort.role == Cohort.Role.VOTING
        read.came_as_surplus = reader.suspended or was_voting and role == Cohort.Role.ADJUDICATING
        if was_voting and role == Cohort.Role.COMPARED:
            read.cohort = reader.cohort


def _has_free_slot(read: Read) -> bool:
    if (offer := _find_cohort_case_offer(read.case_id, read.cohort)) is None:
        return False
    # An answered read is already among the attempts, so the cap does not stop it.
    is_answered = read.state == Read.State.LABELLING
    return offer.state == Offer.State.OPEN or is_answered and offer.counted + offer.claimed < offer.target


@prepared_queries.compile_queryset_once
def _query_expired_claim_case_ids(now: datetime) -> QuerySet[Read, int]:
    return Read.objects.filter(held_until__lt=now).values_list("case_id", flat=True)


def release_expired_claims() -> None:
    now = timezone.now()
    for case_id in set(_query_expired_claim_case_ids(now)):
        with transaction.atomic():
            offers.lock_case(case_id)
            Read.objects.filter(held_until__lt=now, case_id=case_id).update(held_until=None)
            aggregation.recount_after_claim_release(case_id)
