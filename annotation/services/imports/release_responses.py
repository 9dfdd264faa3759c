"""Parsing a release's responses to read questions, and matching their questions with the study's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.question_kinds import CHOICE, CONFIDENCE, KINDS, TEXT, QuestionSpec
from annotation.domain.text import format_quoted
from annotation.models import Question, Study
from annotation.parsers.cell_parsers import parse_name_cell
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.release_reader import ReleaseRow
from annotation.parsers.responses import parse_response


class ExportedResponse(NamedTuple):
    name: str
    kind: str
    value: str


def parse_exported_responses(row: ReleaseRow) -> Iterator[ExportedResponse]:
    """Yield the responses in a `row` of the answers table, except withheld ones."""
    for item in [{"name": CONFIDENCE, "kind": CONFIDENCE, "value": row.get(CONFIDENCE)}, *row.get("responses", ())]:
        name, kind = parse_name_cell(item["name"], "a response's name", max_length=40), item["kind"]
        if not name or kind not in KINDS or (kind == CONFIDENCE) != (name == CONFIDENCE):
            raise InvalidRowError(f"the response {format_quoted(name)} has the kind {format_quoted(kind)}")
        # A release does not list a choice's options.
        if value := parse_response(QuestionSpec(name, TEXT if kind == CHOICE else kind), item["value"]):
            yield ExportedResponse(name, kind, value)


def build_missing_questions(study: Study, responses: Iterable[ExportedResponse]) -> list[Question]:
    """Return an unsaved, retired question for each name that `study` lacks. Raise if a name has two kinds."""
    stored, missing = study.load_read_question_specs(), dict[str, Question]()
    choices: set[tuple[str, str]] = set()
    for name, kind, value in responses:
        if name not in stored and name not in missing:
            missing[name] = Question(
                study=study, when=Question.When.READ, name=name, text=name, kind=kind, retired=True
            )
        if (known_kind := (stored.get(name) or missing[name]).kind) != kind:
            raise InvalidInputError(
                f"The extra question {format_quoted(name)} has the kind {kind} in the export, and {known_kind} here."
            )
        if name in missing and kind == CHOICE and (name, value) not in choices:
            choices.add((name, value))
            missing[name].options.append(value)
    return list(missing.values())
