"""The kinds of file that can be uploaded. `evaluation` registers its own at start-up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from annotation.domain import phi_detection, protocols
from annotation.models import Study, Tag
from annotation.parsers.case_index import IndexedCase
from annotation.parsers.case_parser import build_case_schema
from annotation.parsers.import_results import ImportSummary, ParseResult
from annotation.parsers.parsed_case import CaseDraft
from annotation.parsers.read_parser import ReadDraft, build_read_schema
from annotation.parsers.tables import FieldSchema
from annotation.services.imports import cases, reads, tags


class RowPreview(TypedDict, total=False):
    """The value of `UploadLine.shown`."""

    title: str
    facts: list[tuple[str, str]]
    sentences: list[str]
    question: str
    options: list[dict[str, object]]


@dataclass(frozen=True)
class Importer:
    label: str
    build_schema: Callable[[Study, Mapping[str, Any]], FieldSchema]
    parse: Callable[..., ParseResult[Any]]
    save: Callable[..., ImportSummary]
    build_preview: Callable[[Any], RowPreview]


def format_preview_title(case: CaseDraft | IndexedCase) -> str:
    return f"{case.external_id} · {case.variant}" if case.variant else case.external_id


def _build_upload_row_preview(case: CaseDraft | IndexedCase, facts: list[tuple[str, str]]) -> RowPreview:
    return {"title": format_preview_title(case), "facts": [(name, value) for name, value in facts if value]}


def _build_case_upload_preview(draft: CaseDraft) -> RowPreview:
    facts = [("Source", draft.source), ("Reply", draft.reply), ("Feedback", draft.feedback)]
    facts += [(f"Reference for {question}", answer) for question, answer in draft.reference.items()]
    facts += [(f"Seems to be {kind}", excerpt) for kind, excerpt in phi_detection.find_phi_in_draft(draft)]
    options: list[dict[str, object]] = [{**option, "key": option["letter"] == draft.answer} for option in draft.options]
    return _build_upload_row_preview(draft, facts) | {
        "sentences": draft.sentences,
        "question": draft.question,
        "options": options,
    }


def _build_read_upload_preview(draft: ReadDraft) -> RowPreview:
    facts = [("Reader", draft.reader), ("Cohort", draft.cohort)]
    if draft.dont_know:
        facts.append(("Answer", "I don't know"))
    elif draft.case.answer:
        letter = draft.answers[protocols.KEYED_QUESTION]
        outcome = "correct" if draft.correct else f"the key is {draft.case.answer}"
        facts.append(("Answer", f"{letter}. {draft.case.options[letter]} ({outcome})"))
    else:
        facts += draft.answers.items()
    facts += draft.responses.items()
    if any(draft.labels):
        labels = [f"{position} {label or 'none'}" for position, label in enumerate(draft.labels, 1)]
        facts.append(("Labels", ", ".join(labels)))
    if draft.seconds is not None:
        facts.append(("Seconds", f"{draft.seconds:g}"))
    return _build_upload_row_preview(draft.case, facts)


def _build_tag_upload_preview(draft: tags.TagDraft) -> RowPreview:
    facts = [("Tag", Tag.Kind(draft.kind).label), ("Reader", draft.reader), ("Note", draft.note)]
    return _build_upload_row_preview(draft.case, facts)


IMPORTERS = {
    "cases": Importer(
        "Cases",
        lambda study, choices: build_case_schema(study.protocol, choices.get("purpose", ""), study.question_names),
        cases.parse_case_file,
        cases.save_cases,
        _build_case_upload_preview,
    ),
    "reads": Importer(
        "Reads collected elsewhere",
        lambda study, _: build_read_schema(study.protocol, study.question_names, study.load_read_question_specs()),
        reads.parse_read_file,
        reads.save_reads,
        _build_read_upload_preview,
    ),
    "tags": Importer(
        "Tags that say why cases are hard to judge",
        lambda study, _: tags.build_tag_schema(study),
        tags.parse_tag_file,
        tags.save_tags,
        _build_tag_upload_preview,
    ),
}
