"""Parsing "I don't know" and the responses to read questions, from a file's cell or the reading form."""

from typing import Any

from annotation.domain import question_kinds
from annotation.domain.question_kinds import QuestionSpec
from annotation.domain.text import format_quoted
from annotation.parsers import cell_parsers
from annotation.parsers.import_results import InvalidRowError

_DONT_KNOW_SYNONYMS = {
    *("idk", "dk"),
    *(f"{subject}{verb} know" for subject in ("", "i ") for verb in ("don't", "dont", "do not")),
}


def is_dont_know_text(value: Any) -> bool:
    return isinstance(value, str) and cell_parsers.normalize_label_text(value) in _DONT_KNOW_SYNONYMS


def parse_response(question: QuestionSpec, value: Any, *, decimal_commas: bool = False) -> str:
    """Return `value` as it is stored, or "" if it is blank."""
    text = cell_parsers.parse_text_cell(value, question.name)
    if question.kind == question_kinds.TEXT:
        if len(text) > question_kinds.MAX_TEXT_LENGTH:
            raise InvalidRowError(f"{question.name} is longer than {question_kinds.MAX_TEXT_LENGTH:,} characters")
        return text
    if question.kind != question_kinds.NUMBER:
        return _parse_choice_response(question, text)
    if (number := cell_parsers.parse_number(value, question.name, decimal_commas=decimal_commas)) is None:
        return ""
    if abs(number) > question_kinds.MAX_NUMBER_MAGNITUDE:
        raise InvalidRowError(f"{question.name} exceeds {question_kinds.MAX_NUMBER_MAGNITUDE:,} in magnitude")
    return question_kinds.format_number_response(number)


def _parse_choice_response(question: QuestionSpec, text: str) -> str:
    if text in (choices := question.choices):
        return text
    is_scale = question.kind in question_kinds.SCALE_LABELS
    if is_scale and (number := str(cell_parsers.parse_integer(text))) in choices:
        return number
    key = cell_parsers.normalize_id_text(text)
    if len(matches := [value for value, label in choices.items() if cell_parsers.normalize_id_text(label) == key]) == 1:
        return matches[0]
    if key in cell_parsers.MISSING_VALUES:
        return ""
    expected = "from 1 to 5" if is_scale else f"one of {', '.join(map(format_quoted, choices))}"
    hint = cell_parsers.format_recode_hint(question.name, text, "NUMBER" if is_scale else "OPTION")
    raise InvalidRowError(f"{question.name} is {format_quoted(text)}, not {expected}{hint}")
