import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from annotation.domain.hashing import hash_text
from annotation.parsers.images import EncodedImage
from annotation.parsers.import_results import InvalidRowError

_MAX_SENTENCE_COUNT = 200
MAX_CASE_LENGTH = 50_000


class FigureReference(NamedTuple):
    name: str
    caption: str


@dataclass(slots=True)
class CaseDraft:
    """An unsaved case, with the fields of `Case` and the `warnings` about its row."""

    external_id: str = ""
    variant: str = ""
    source: str = ""
    specialty: str = ""
    text: str = ""
    sentences: list[str] = field(default_factory=list)
    figures: list[dict[str, Any]] = field(default_factory=list)
    table_headers: dict[str, str] = field(default_factory=dict)
    question: str = ""
    options: list[dict[str, str]] = field(default_factory=list)
    answer: str = ""
    reference: dict[str, str] = field(default_factory=dict)
    turns: list[dict[str, str]] = field(default_factory=list)
    reply: str = ""
    category: str = ""
    purpose: str = "study"
    feedback: str = ""
    model_written: bool = False
    derivation: dict[str, Any] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    not_for_redistribution: bool = False
    warnings: list[str] = field(default_factory=list)
    has_generated_id: bool = False
    # For a variant whose file has no column of figures.
    inherits_figures: bool = False
    # The figures that the row names, until they are loaded into `figures`.
    figure_references: list[FigureReference] = field(default_factory=list)
    # By SHA-256, a function that loads the files of each of `figures` that is not stored yet.
    image_loaders: dict[str, Callable[[], EncodedImage]] = field(default_factory=dict)
    # What an earlier version may have parsed differently: the vignette as the file has it, with a question that
    # ends it, and the letters of the options that are blank or padding.
    unsplit_text: str = ""
    unused_option_letters: set[str] = field(default_factory=set)


def join_case_text_fields(case: Any) -> str:
    """Join all text that a reader can see of `case`, a `CaseDraft` or a `Case`."""
    options = [option["text"] for option in case.options]
    return "\n".join([case.text, case.question, *options, case.reply, case.feedback])


def validate_case_length(text: str) -> str:
    if len(text) > MAX_CASE_LENGTH:
        raise InvalidRowError(f"the case is longer than {MAX_CASE_LENGTH:,} characters")
    return text


def validate_case_purpose(draft: CaseDraft) -> None:
    if draft.purpose == "qualifying" and not draft.answer:
        raise InvalidRowError("a qualifying case needs an answer key")
    if draft.purpose != "study" and draft.variant:
        raise InvalidRowError(f"a variant cannot be a {draft.purpose} case")


def validate_case_and_fill_id(draft: CaseDraft) -> CaseDraft:
    """Validate the size of `draft`, and derive a missing `external_id` from its text."""
    if not draft.sentences and not draft.figure_references:
        raise InvalidRowError("there is no vignette before the question" if draft.options else "the text is blank")
    # Sentences are labelled only in the originals of a relevance study.
    if draft.options and not draft.variant and len(draft.sentences) > _MAX_SENTENCE_COUNT:
        raise InvalidRowError(f"the case has more than {_MAX_SENTENCE_COUNT} sentences")
    texts = [draft.text, draft.question, draft.reply, *(option["text"] for option in draft.options)]
    validate_case_length("".join(texts))
    if not draft.external_id:
        if draft.variant:
            raise InvalidRowError("a variant needs the id of its original")
        draft.external_id = hash_text(json.dumps([" ".join(text.split()) for text in texts]))[:16]
        draft.has_generated_id = True
    return draft
