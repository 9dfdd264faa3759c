"""The state machine of a read. The functions change a read in memory; the reading service and preview mode share them.

answering --correct answer--> labelling --submit--> finished
answering --any other answer--> finished
answering, labelling <--skip, undo--> skipped
answering <--"I don't know", undo--> dont_know
"""

from datetime import datetime
from typing import Any, Protocol

from annotation.domain.protocols import KEYED_QUESTION

ANSWERING, LABELLING, FINISHED, SKIPPED, DONT_KNOW = "answering", "labelling", "finished", "skipped", "dont_know"


class ReadState(Protocol):
    """The fields of a `Read` that the transitions use."""

    state: str
    answer_only: bool
    answers: Any
    correct: bool | None
    labels: Any
    awaits_submit: bool
    owes_labels: bool
    held_until: datetime | None
    answered_at: datetime | None
    finished_at: datetime | None


def grade_and_advance_read(
    read: ReadState, answers: dict[str, str], *, key: str | None, sentence_count: int, now: datetime
) -> None:
    """Grade `answers` against `key`, which is None for an unkeyed protocol, then start labelling or finish."""
    read.answers, read.answered_at = answers, now
    read.correct = None if key is None else answers[KEYED_QUESTION] == key
    if read.correct and not read.answer_only:
        read.state, read.awaits_submit, read.labels = LABELLING, True, [None] * sentence_count
    else:
        mark_read_finished(read, now)


def mark_read_finished(read: ReadState, now: datetime) -> None:
    read.state, read.held_until, read.finished_at = FINISHED, None, now
    read.owes_labels = read.awaits_submit = False


def mark_read_skipped(read: ReadState, now: datetime) -> None:
    read.state, read.held_until, read.finished_at = SKIPPED, None, now
    read.awaits_submit = False


def mark_read_dont_know(read: ReadState, now: datetime) -> None:
    read.state, read.held_until, read.finished_at = DONT_KNOW, None, now


def mark_read_unskipped(read: ReadState) -> None:
    """Return `read` to its phase. One that a key correction reopened keeps `finished_at`, as its answer counts."""
    read.state = LABELLING if read.answered_at else ANSWERING
    read.awaits_submit = read.state == LABELLING
    read.finished_at = read.finished_at if read.owes_labels else None
