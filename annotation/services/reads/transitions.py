"""Validating and saving a reader's actions on a read: answer, "I don't know", label, submit, skip, undo and flag.

Each is idempotent: a request that is repeated, or comes from a stale tab and no longer applies, changes no state.
"""

from collections.abc import Mapping
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from annotation.domain import protocols, read_transitions
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from annotation.domain.sampling import HASH_RANGE, compute_stable_hash
from annotation.models import Case, Flag, Read, Reader, Study
from annotation.models.tags import MAX_NOTE_LENGTH
from annotation.services.assignment.claims import lock_read, renew_claim, revoke_vote_if_ineligible, save_read_fields
from annotation.services.assignment.selection import get_reader_blocking_reason, grade_qualifying_set
from annotation.services.consensus import aggregation, read_counts
from annotation.services.reads import responses, timing
from annotation.services.reads.versions import accept_non_stale_edits

_ANSWER_FIELDS = ("answers", "correct", "answered_at", *responses.RESPONSE_FIELDS, *timing.TIME_FIELDS)
_LABEL_FIELDS = ("labels", "edit_versions", *timing.TIME_FIELDS)
_FINISH_FIELDS = (
    *("state", "held_until", "finished_at", "owes_labels", "awaits_submit", "repeat_after"),
    *("cohort_id", "came_as_surplus"),
)


@transaction.atomic
def submit_answer(
    *,
    reader: Reader,
    token: UUID,
    answers: Mapping[str, str],
    posted: responses.PostedResponses = responses.NO_RESPONSES,
    time: timing.TimeReport = timing.EMPTY_TIME_REPORT,
) -> Read:
    read = lock_read(reader, token)
    if read.state != Read.State.ANSWERING:
        responses.save_text_edits(read, posted)
        timing.save_read_time_spent(read, Read.State.ANSWERING, time)
        return read
    study, case = reader.study, read.case
    valid_answers = list(case.option_texts) if study.is_relevance else [protocols.YES, protocols.NO]
    if any(answers.get(name) not in valid_answers for name in study.question_names):
        raise InvalidInputError("Choose an answer first.")

    responses.apply_responses_to_read(read, posted)
    timing.add_time_spent_to_read(read, Read.State.ANSWERING, time)
    apply_answers_to_read(study, read, answers)
    if read.state == Read.State.LABELLING:
        renew_claim(read, *_ANSWER_FIELDS, "state", "labels", "awaits_submit")
    else:
        _save_finished_read(reader, read, *_ANSWER_FIELDS)
    return read


def can_answer_dont_know(read: Read) -> bool:
    """Return False in the qualifying set, where it would either count as wrong or let one answer pass the set."""
    return read.purpose != Read.Purpose.QUALIFYING


@transaction.atomic
def submit_dont_know(
    *,
    reader: Reader,
    token: UUID,
    posted: responses.PostedResponses = responses.NO_RESPONSES,
    time: timing.TimeReport = timing.EMPTY_TIME_REPORT,
) -> Read:
    """End an unanswered read and free its slot. It counts as an attempt, and keeps only its free text."""
    read = lock_read(reader, token)
    if not can_answer_dont_know(read):
        raise InvalidInputError("A qualifying case needs an answer.")
    responses.save_text_edits(read, posted)
    if read.state != Read.State.ANSWERING:
        timing.save_read_time_spent(read, Read.State.ANSWERING, time)
        return read
    timing.add_time_spent_to_read(read, Read.State.ANSWERING, time)
    read_transitions.mark_read_dont_know(read, timezone.now())
    save_read_fields(read, "state", "held_until", "finished_at", *timing.TIME_FIELDS)
    aggregation.refresh_cases_after_reads(reader.study, [read.case_id])
    return read


def apply_answers_to_read(study: Study, read: Read, answers: Mapping[str, str]) -> None:
    """Apply the `answers` to the study's questions to `read`, without validating or saving them."""
    read_transitions.grade_and_advance_read(
        read,
        {name: answers[name] for name in study.question_names},
        key=read.case.answer if study.is_relevance else None,
        sentence_count=len(read.case.sentences),
        now=timezone.now(),
    )


@transaction.atomic
def save_labels(
    *,
    reader: Reader,
    token: UUID,
    labels: Mapping[int, str],
    versions: Mapping[str, int] | None = None,
    time: timing.TimeReport = timing.EMPTY_TIME_REPORT,
    submit: bool = False,
) -> Read:
    """Save labels by position, except where a later one is stored. `versions` has the keys `s1`, `s2`, ...

    With `submit`, the read finishes if every sentence has a label and none differs from `labels`, so a
    stale submit cannot end the work on another device. A finished read's labels never change.
    """
    read = lock_read(reader, token, with_related=submit)
    # A key correction can make a read incorrect while it is being labelled.
    if not (read.correct or read.labels) or read.answer_only or read.answered_at is None:
        raise InvalidInputError("Only a case that you answered correctly can be labelled.")
    if read.state == Read.State.FINISHED:
        timing.save_read_time_spent(read, Read.State.LABELLING, time)
        return read
    # Not `asked_positions`: an adjudication's can change while its page is open.
    if not (all(1 <= position <= len(read.labels) for position in labels) and {*labels.values()} <= {*LABELS}):
        raise InvalidInputError("That label or sentence does not exist.")
    for name in accept_non_stale_edits(read, (f"s{position}" for position in labels), versions):
        position = int(name[1:])
        read.labels[position - 1] = labels[position]
    if read.state == Read.State.SKIPPED:
        # The labels count only if the skip is undone.
        save_read_fields(read, "labels", "edit_versions")
        timing.save_read_time_spent(read, Read.State.LABELLING, time)
        return read
    timing.add_time_spent_to_read(read, Read.State.LABELLING, time)
    is_complete = all(read.labels[position - 1] for position in read.asked_positions)
    if submit and is_complete and matches_stored_labels(read, labels):
        read_transitions.mark_read_finished(read, timezone.now())
        _save_finished_read(reader, read, *_LABEL_FIELDS)
    else:
        read.awaits_submit = True
        renew_claim(read, *_LABEL_FIELDS, "awaits_submit")
    return read


def matches_stored_labels(read: Read, labels: Mapping[int, str]) -> bool:
    return labels.items() <= dict(enumerate(read.labels, 1)).items()


@transaction.atomic
def submit_read_time_spent(*, reader: Reader, token: UUID, phase: str, time: timing.TimeReport) -> None:
    read = lock_read(reader, token)
    if phase not in Read.UNFINISHED:
        raise InvalidInputError(f"`phase` must be one of {', '.join(Read.UNFINISHED)}.")
    timing.save_read_time_spent(read, phase, time)


@transaction.atomic
def skip_read(
    *, reader: Reader, token: UUID, phase: str = "", time: timing.TimeReport = timing.EMPTY_TIME_REPORT
) -> Read:
    """Skip the read if it is in the displayed `phase`, so that a tab still on the question cannot discard labels."""
    read = lock_read(reader, token)
    if read.state in Read.UNFINISHED and phase in ("", read.state):
        timing.add_time_spent_to_read(read, read.state, time)
        read_transitions.mark_read_skipped(read, timezone.now())
        read.save()
        aggregation.refresh_cases_after_reads(reader.study, [read.case_id])
        if read.purpose == Read.Purpose.QUALIFYING:
            grade_qualifying_set(reader)
    elif phase in Read.UNFINISHED:
        timing.save_read_time_spent(read, phase, time)
    return read


def can_undo_skip(read: Read) -> bool:
    """Return whether the skip can be undone: not if it is graded, or if the case's key or purpose has changed."""
    case_purpose = read.purpose if read.purpose in Read.ONBOARDING_PURPOSES else Case.Purpose.STUDY
    is_resumable = read.correct is not False and not read.case.retired and read.case.purpose == case_purpose
    return read.state in Read.UNDOABLE and read.purpose != Read.Purpose.QUALIFYING and is_resumable


@transaction.atomic
def undo_skip(*, reader: Reader, token: UUID) -> Read:
    """Undo a skip or an "I don't know". An unanswered read stays as it is if its case has no free slot."""
    read = lock_read(reader, token)
    if not can_undo_skip(read):
        return read
    with transaction.atomic():
        read_transitions.mark_read_unskipped(read)
        save_read_fields(read, "state", "awaits_submit", "finished_at")
        # The skip counted as an attempt, and may have set the case aside.
        aggregation.refresh_cases_after_reads(reader.study, [read.case_id])
        # Checked after the change, because an "I don't know" may have filled the reader's quota.
        if not get_reader_blocking_reason(reader) and (renew_claim(read) or read.state == Read.State.LABELLING):
            return read
        transaction.set_rollback(True)
    return lock_read(reader, token)


@transaction.atomic
def flag_case_problem(*, reader: Reader, token: UUID, reason: str, note: str = "") -> Read:
    read = lock_read(reader, token)
    if reason not in Flag.Reason.values:
        raise InvalidInputError("Choose a reason first.")
    note = clean_reader_note(note)
    flag, _ = read.flags.get_or_create(reason=reason)
    if f"\n{note}\n" not in f"\n{flag.note}\n":
        flag.note = f"{flag.note}\n{note}".strip()
    if len(flag.note) > 5 * MAX_NOTE_LENGTH:
        raise InvalidInputError("This flag has no room for another note.")
    flag.dismissed = False
    flag.save()
    return read


def clean_reader_note(note: str) -> str:
    note = note.replace("\0", "").replace("\r\n", "\n").strip()
    if len(note) > MAX_NOTE_LENGTH:
        raise InvalidInputError(f"A note has at most {MAX_NOTE_LENGTH:,} characters.")
    return note


def _save_finished_read(reader: Reader, read: Read, *changed_fields: str) -> None:
    study = reader.study
    revoke_vote_if_ineligible(reader, read)
    is_repeatable = read.purpose == Read.Purpose.STUDY and read.correct is not False and not read.answer_only
    is_sampled = compute_stable_hash(reader.pseudonym, "repeat", read.family) < study.repeat_share * HASH_RANGE
    if is_repeatable and is_sampled and read.finished_at:
        read.repeat_after = read.finished_at + study.repeat_delay
    save_read_fields(read, *changed_fields, *_FINISH_FIELDS)
    if read.purpose == Read.Purpose.QUALIFYING:
        grade_qualifying_set(reader)
    aggregation.refresh_cases_after_reads(study, [read.case_id])
    for name in read_counts.READ_STATUS_FIELDS:
        delattr(read, name)  # Defer the field, so that Django reloads it on access.
