"""Merging imported replies and sentence values into model results. A stored value is never overwritten."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from annotation.domain.text import format_quoted
from annotation.models import Changeset
from annotation.parsers.case_index import IndexedCase
from annotation.parsers.import_results import InvalidRowError
from annotation.services.imports import changesets
from evaluation.inference.figures import OMITTED, build_figure_record
from evaluation.inference.repeats import RepeatedReply, list_repeats, vote_on_repeats
from evaluation.models import ModelResult

_MAX_REPEAT_COUNT = 1_000
# The fields of `ModelResult` with a value per sentence, each with its noun and its attribute of `ResultRow`.
SENTENCE_FIELDS = {
    "context_scores": ("context score", "context_score"),
    "context_score_se": ("standard error", "context_score_se"),
    "self_reports": ("self-report", "self_report"),
    "perplexities": ("perplexity", "perplexity"),
}
_MERGED_FIELDS = ("status", "reply", "answer", "repeats", "r_squared", *SENTENCE_FIELDS, "details")
_ResultStatus = ModelResult.Status


@dataclass(slots=True)
class ResultRow:
    """A model's reply, or its score and self-report for one sentence, or both."""

    model: str
    case: IndexedCase
    question: str
    reply: str | None = None
    answer: str = ""
    # The status of a reply without an `answer`.
    failure_status: str = _ResultStatus.UNPARSED.value
    repeat: int = 1
    r_squared: float | None = None
    position: int = 0
    context_score: float | None = None
    context_score_se: float | None = None
    score_method: str = ""
    self_report: str | None = None
    perplexity: float | None = None
    figures_omitted: bool | None = None


@dataclass(slots=True)
class ResultDraft:
    """The next version of a `ModelResult`, or without `pk` a new one. It is quicker to build and to pickle."""

    case_id: int
    question: str
    run_id: int | None = None
    pk: int | None = None
    status: str = _ResultStatus.UNANSWERED.value
    reply: str = ""
    answer: str = ""
    repeats: list[RepeatedReply] = field(default_factory=list)
    r_squared: float | None = None
    context_scores: list[Any] = field(default_factory=list)
    context_score_se: list[Any] = field(default_factory=list)
    self_reports: list[Any] = field(default_factory=list)
    perplexities: list[Any] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # By field name, the repeat numbers, positions and figure hashes that an import has added to the stored result.
    additions: dict[str, list[Any]] = field(default_factory=dict)


def iter_result_drafts(results: QuerySet[ModelResult]) -> Iterator[ResultDraft]:
    return (ResultDraft(**row) for row in results.values("pk", "run_id", "case_id", "question", *_MERGED_FIELDS))


def _add_reply_to_repeats(result: ResultDraft, row: ResultRow) -> list[RepeatedReply] | None:
    """Return the repeats of `result` with the reply of `row`, or None if that adds nothing. Raise on a conflict."""
    if row.reply is None:
        return None
    repeats = list_repeats(result.repeats, result.status, result.reply, result.answer)
    if stored := next((repeat for repeat in repeats if repeat["repeat"] == row.repeat), None):
        # A published release can have the answer without the reply.
        if stored["reply"] == row.reply and (row.reply or stored["answer"] == row.answer):
            return None
        raise InvalidRowError(
            f"{format_quoted(row.model)} already has another reply to {row.case} as repeat {row.repeat}; "
            "number repeated replies in a `repeat` column"
        )
    if len(repeats) >= _MAX_REPEAT_COUNT:
        raise InvalidRowError(f"{format_quoted(row.model)} has over {_MAX_REPEAT_COUNT:,} replies to {row.case}")
    status = _ResultStatus.OK.value if row.answer else row.failure_status
    repeats.append({"repeat": row.repeat, "status": status, "reply": row.reply, "answer": row.answer})
    return sorted(repeats, key=lambda repeat: repeat["repeat"])


def merge_row_into_model_result(result: ResultDraft, row: ResultRow) -> dict[str, Any]:
    """Fill the empty fields of `result` from `row`. Raise on a conflict.

    Return the position or repeat number that was added, by field name, and under `figures` the hashes.
    """
    record = result.details.get("figures", {})
    if row.figures_omitted is False and OMITTED in map(record.get, row.case.figure_hashes):
        raise InvalidRowError(
            f"{format_quoted(row.model)} already has a result on {row.case} with figures_omitted set to yes; "
            "give this model another name"
        )
    repeats = _add_reply_to_repeats(result, row)
    new_values = {}
    for field_name, (noun, attribute) in SENTENCE_FIELDS.items():
        value, values = getattr(row, attribute), getattr(result, field_name)
        stored_value = values[row.position - 1] if values else None
        if value is not None and stored_value is None:
            new_values[field_name] = value
        elif value is not None and stored_value != value:
            raise InvalidRowError(
                f"{format_quoted(row.model)} already has another {noun} for sentence {row.position} of {row.case}"
            )
    additions: dict[str, Any] = dict.fromkeys(new_values, row.position)
    for field_name, value in new_values.items():
        values = getattr(result, field_name)
        values += [None] * (row.case.sentence_count - len(values))
        values[row.position - 1] = value
    if repeats:
        set_result_repeats(result, repeats)
        additions["repeats"] = row.repeat
        if result.r_squared is None and row.r_squared is not None:
            result.r_squared, additions["r_squared"] = row.r_squared, row.repeat
    # A row that adds no value can still state that a stored result was made with the figures.
    updates_record = row.figures_omitted is not None and (additions or (result.pk and not row.figures_omitted))
    if updates_record and (hashes := [sha256 for sha256 in row.case.figure_hashes if sha256 not in record]):
        result.details["figures"] = record | build_figure_record(hashes, is_shown=not row.figures_omitted)
        additions["figures"] = hashes
    return additions


def set_result_repeats(result: ResultDraft, repeats: list[RepeatedReply]) -> None:
    """Set `repeats` and their majority. A single reply numbered 1 is stored without `repeats`."""
    majority = vote_on_repeats(repeats or [{"repeat": 1, "status": "unanswered", "reply": "", "answer": ""}])
    result.status, result.reply, result.answer = majority["status"], majority["reply"], majority["answer"]
    result.repeats = [] if [repeat["repeat"] for repeat in repeats] == [1] else repeats


def stage_result_drafts(changeset: Changeset, drafts: Iterable[ResultDraft]) -> None:
    """Stage `drafts`, of which all or none have a `pk`. The commit swaps each stored result for its next version."""
    replaced_ids = array("q")

    def build_row(draft: ResultDraft) -> dict[str, Any]:
        row = {name: getattr(draft, name) for name in ("question", *_MERGED_FIELDS)}
        if draft.pk:
            replaced_ids.append(draft.pk)
            row["id"] = -draft.pk
        return row | {"run": draft.run_id, "case": draft.case_id}

    changesets.stage_rows(changeset, ModelResult, map(build_row, drafts), finished_at=timezone.now())
    changesets.stage_removal(changeset, ModelResult, replaced_ids)
