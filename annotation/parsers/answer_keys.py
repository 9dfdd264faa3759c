"""Resolving an answer key or a reader's answer to an option letter. The other rows decide an ambiguous value."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers import cell_parsers
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.options import Options

_LETTER_NOTATION, _TEXT_NOTATION, _NUMBER_NOTATION = "letter", "text", "number"
_LETTER_ANSWER_PATTERN = re.compile(
    r"(?:option |choice )?[(\[]?([a-z])(?:[)\]]?|(?:[)\]][.:]?|[.:]| [-–]|[ 、。]) ?(.+))"
)
_WORD_CAPITAL_PATTERN = re.compile(r"\b[A-Z](?=[a-z]{3})")
_KEY_REGEX = r"(?:(?:option|choice)[ _]?)?(?:[a-j]|\d\d?)"
_SEVERAL_KEYS_PATTERN = re.compile(rf"{_KEY_REGEX}(?:(?: ?[,;/&|、] ?| and | ){_KEY_REGEX})+|(?=..)a?b?c?d?e?f?")


@dataclass(slots=True)
class ParsedChoice:
    """A cell's value, and the option that it names under each notation."""

    value: str
    letters: list[str]
    letters_by_notation: dict[str, str] = field(default_factory=dict)
    number: int | None = None
    has_numeric_options: bool = False

    @property
    def notations(self) -> set[str]:
        return set(self.letters_by_notation) | ({_NUMBER_NOTATION} if self.number is not None else set())


# Each row's number and the key in each of its answer columns. It is iterated twice.
_KeyRows = Iterable[tuple[int, list[ParsedChoice]]]


def parse_answer_choice(value: Any, options: Options, *, allow_number: bool) -> ParsedChoice:
    """Find each notation under which `value` names one of `options`. `allow_number` admits an option's number."""
    items = cell_parsers.parse_collection_literal(value)
    if isinstance(items, list) and value not in options.values():
        if len(items) > 1:
            raise InvalidRowError(f"the answer {format_quoted(value)} names more than one option")
        value = items[0] if items else ""
    choice = ParsedChoice(cell_parsers.parse_text_cell(value, "answer"), list(options))
    if not choice.value:
        raise InvalidRowError("the answer is blank")
    normalized = cell_parsers.normalize_for_matching(choice.value)
    match = _LETTER_ANSWER_PATTERN.fullmatch(normalized)
    if (
        match
        and (text := options.get(match[1].upper()))
        and (not match[2] or match[2] == cell_parsers.normalize_for_matching(text))
    ):
        choice.letters_by_notation[_LETTER_NOTATION] = match[1].upper()
    # "Co" and "CO" differ, so an exact match comes first.
    matching_letters = [letter for letter, text in options.items() if text == choice.value] or [
        letter for letter, text in options.items() if text and cell_parsers.normalize_for_matching(text) == normalized
    ]
    if len(matching_letters) == 1:
        choice.letters_by_notation[_TEXT_NOTATION] = matching_letters[0]
    number = cell_parsers.parse_integer(normalized)
    if allow_number and number is not None and 0 <= number <= len(options):
        choice.number = number
        choice.has_numeric_options = any(text.isdigit() for text in options.values())
    if not choice.notations:
        if number == -1:
            raise InvalidRowError("the answer is -1, which means that the file withholds it")
        if not matching_letters and _SEVERAL_KEYS_PATTERN.fullmatch(normalized):
            raise InvalidRowError(f"the answer {format_quoted(choice.value)} names more than one option")
        letters = ", ".join(filter(options.get, options))
        cause = "is the text of two options" if matching_letters else f"is not an option ({letters})"
        raise InvalidRowError(f"the answer {format_quoted(choice.value)} {cause}")
    return choice


def validate_answer_key(letter: str, options: Options) -> None:
    """Require that option `letter` exists and has no duplicate, whose choice would be graded as wrong."""
    if not options.get(letter):
        raise InvalidRowError(f"the answer is option {letter}, which is blank")
    texts = {other: _normalize_option_text(text) for other, text in options.items()}
    if duplicates := [other for other, text in texts.items() if other != letter and text == texts[letter]]:
        raise InvalidRowError(f"the answer is option {letter}, and option {duplicates[0]} has the same text")


def _normalize_option_text(text: str) -> str:
    """Fold letter case only in words, because symbols such as "Co" and "CO", or "Aa" and "aa", differ."""
    return _WORD_CAPITAL_PATTERN.sub(lambda match: match[0].lower(), " ".join(text.split()).rstrip(".。"))


def detect_answer_notations(choices: Iterable[ParsedChoice]) -> set[str]:
    """Return the notations of those `choices` that fit only one."""
    return {notation for choice in choices if len(notations := choice.notations) == 1 for notation in notations}


def resolve_option_letter(choice: ParsedChoice, file_notations: set[str], base: int | None = None) -> str:
    """Return the letter that `choice` names under `file_notations`, with option numbers starting at `base`.

    The value alone can be ambiguous: the blood group "A" may be option B, and "2" a dose or an option's number.
    """
    notations = choice.notations & file_notations or choice.notations & {_LETTER_NOTATION} or choice.notations
    letters = {choice.letters_by_notation[notation] for notation in notations - {_NUMBER_NOTATION}}
    if _NUMBER_NOTATION in notations and choice.number is not None:
        if base is None:
            raise InvalidRowError(
                f"the answer {format_quoted(choice.value)} may be an option's number, counted from 0 or 1; "
                "give the letter, or --answer-base"
            )
        if not 0 <= choice.number - base < len(choice.letters):
            raise InvalidRowError(f"the answer {format_quoted(choice.value)} is not an option, counting from {base}")
        letters.add(choice.letters[choice.number - base])
    if len(letters) > 1:
        raise InvalidRowError(
            f"the answer {format_quoted(choice.value)} could mean option {' or '.join(sorted(letters))}"
        )
    return letters.pop()


class AnswerKeyResolver:
    """Resolves the keys of one file. A row may give its key in several columns, such as a number and a text."""

    def __init__(self, rows: _KeyRows, answer_base: int | None) -> None:
        self.file_notations = detect_answer_notations(choices[0] for _, choices in rows)
        if answer_base is not None and not self.file_notations:
            self.file_notations = {_NUMBER_NOTATION}
        self.base = self.infer_base(rows, answer_base)

    def infer_base(self, rows: _KeyRows, answer_base: int | None) -> int | None:
        rows_by_base = self.find_base_evidence(rows)
        if len(rows_by_base) == 1:
            [(inferred_base, row_number)] = rows_by_base.items()
            if answer_base not in (None, inferred_base):
                raise InvalidInputError(
                    f"--answer-base is {answer_base}, but the answer in row {row_number} counts from {inferred_base}."
                )
            return inferred_base
        # If the other keys are letters or texts, a number invalidates only its own row.
        if answer_base is not None or self.file_notations != {_NUMBER_NOTATION}:
            return answer_base
        message = (
            f"Row {rows_by_base[0]} counts its answer from 0 and row {rows_by_base[1]} from 1."
            if rows_by_base
            else "The answers are numbers, and the file does not show whether the first option is 0 or 1."
        )
        raise InvalidInputError(f"{message} Say which with --answer-base 0 or --answer-base 1.")

    def find_base_evidence(self, rows: _KeyRows) -> dict[int, int]:
        """Return, for each base, the number of the first row that fits only that base."""
        rows_by_base: dict[int, int] = {}
        for row_number, choices in rows:
            letters = _find_unambiguous_answers(choices)
            for choice in choices:
                if choice.number is None:
                    continue
                if letters and choice.notations == {_NUMBER_NOTATION}:
                    rows_by_base.setdefault(choice.number - choice.letters.index(min(letters)), row_number)
                elif not letters and choice.number in (0, len(choice.letters)) and self.is_option_number(choice):
                    rows_by_base.setdefault(min(choice.number, 1), row_number)
        return {base: row_number for base, row_number in rows_by_base.items() if base in (0, 1)}

    def is_option_number(self, choice: ParsedChoice) -> bool:
        """Return False for a number that is more likely a mistyped text of a numeric option."""
        return self.file_notations == {_NUMBER_NOTATION} or (
            _NUMBER_NOTATION in self.file_notations and not choice.has_numeric_options
        )

    def resolve_letter(self, choices: list[ParsedChoice]) -> str:
        if len(choices) == 1:
            return resolve_option_letter(choices[0], self.file_notations, self.base)
        numbers = [choice for choice in choices if choice.notations == {_NUMBER_NOTATION}]
        letters = _find_unambiguous_answers(choices)
        letters |= {resolve_option_letter(choice, self.file_notations, self.base) for choice in numbers}
        if len(letters) > 1:
            raise InvalidRowError(f"the answer is given twice, as option {' and as '.join(sorted(letters))}")
        return letters.pop() if letters else resolve_option_letter(choices[0], self.file_notations, self.base)


def _find_unambiguous_answers(choices: list[ParsedChoice]) -> set[str]:
    """Return the letters of those `choices` that fit only the letter or only the text notation."""
    return {
        letter for choice in choices if len(choice.notations) == 1 for letter in choice.letters_by_notation.values()
    }
