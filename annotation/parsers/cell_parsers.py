"""Parsing one cell as text, a name, a collection, a number, a label, or yes or no."""

import ast
import json
import math
import re
import shlex
import unicodedata
import warnings
from collections.abc import Callable, Container, Iterable
from functools import lru_cache
from typing import Any, Literal

from annotation.domain.labels import HIGH, IRRELEVANT, LOW
from annotation.domain.protocols import NO, YES
from annotation.domain.text import format_quoted
from annotation.parsers.import_results import InvalidRowError

MAX_NESTING_DEPTH = 20
NESTING_ERROR_MESSAGE = f"values are nested more than {MAX_NESTING_DEPTH} deep"
_MAX_NAME_LENGTH = 200
_MAX_LIST_CELL_LENGTH = 200_000
# NUL and surrogates, which cannot be stored, and invisible control characters and ANSI colour codes.
_UNPRINTABLE_PATTERN = re.compile("\x1b\\[[0-9;]{0,20}m|[\0-\x08\x0e-\x1f\x7f\ud800-\udfff\ufeff]")
_LINE_END_PATTERN = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
# A chunk ends before an ASCII character if one is near, because that never combines with its predecessor.
_NORMALIZATION_CHUNK_PATTERN = re.compile(r".{1,500}[^\0-\x7f]{0,500}", re.S)
_STRING_LITERAL_REGEX = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# NumPy prints arrays without commas, and Python would read that as one long string.
_NUMPY_ARRAY_PATTERN = re.compile(rf"\[(?:{_STRING_LITERAL_REGEX}\s++)++{_STRING_LITERAL_REGEX}\]")
MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_LIST_SEPARATOR_PATTERN = re.compile(r"[,;|\n]")
_INTEGER_PATTERN = re.compile(r"(-?\d{1,9})(?:[.,]0{1,2})?")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?")
_THOUSANDS_COMMA_PATTERN = re.compile(r"[+-]?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
LABEL_SYNONYMS: dict[str, str | None] = {
    **dict.fromkeys(("high", "high relevance", "highly relevant", "high relevant"), HIGH),
    **dict.fromkeys(("low", "low relevance", "low relevant"), LOW),
    **dict.fromkeys(("irrelevant", "not relevant", "no relevance", "non relevant", "irrelevance"), IRRELEVANT),
    # "None" is rejected, because it could mean no label or no relevance.
    **dict.fromkeys((*MISSING_VALUES - {"none"}, "not applicable")),
}
_YES_NO_SYNONYMS = {
    **dict.fromkeys(("yes", "y", "true", "1", "met"), YES),
    **dict.fromkeys(("no", "n", "false", "0", "not met", "unmet"), NO),
}


def normalize_unicode(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Normalize `text` in chunks, because `unicodedata` takes quadratic time on a long run of combining marks."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, chunk) for chunk in _NORMALIZATION_CHUNK_PATTERN.findall(text))


def sanitize_cell_value(value: Any, depth: int = 0) -> Any:
    """Convert `value` to JSON-compatible data that every database can store, with its strings trimmed."""
    if isinstance(value, str):
        if not value.isprintable():
            value = _UNPRINTABLE_PATTERN.sub("", _LINE_END_PATTERN.sub("\n", value)).replace("\xa0", " ")
        return normalize_unicode("NFC", value).strip()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    if depth >= MAX_NESTING_DEPTH:
        raise InvalidRowError(NESTING_ERROR_MESSAGE)
    if isinstance(value, dict):
        return {str(sanitize_cell_value(key)): sanitize_cell_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [sanitize_cell_value(item, depth + 1) for item in value]
    return sanitize_cell_value(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def is_blank(value: Any) -> bool:
    return value is None or value in ("", [], {})


def parse_text_cell(value: Any, field: str) -> str:
    if isinstance(value, str):
        return value
    if is_blank(value):
        return ""
    if isinstance(value, list | dict):
        # Other values of `field` describe a part of a cell, such as "an option".
        hint = f"; name the part with --map {field}=COLUMN.KEY" if isinstance(value, dict) and " " not in field else ""
        raise InvalidRowError(f"{field} holds a list or an object, not text{hint}")
    return str(value)


def parse_name_cell(value: Any, field: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    name = "" if value is None else " ".join(parse_text_cell(value, field).split())
    if len(name) > max_length:
        raise InvalidRowError(f"{field} is longer than {max_length} characters")
    return name


def parse_variant_name(value: Any) -> str:
    name = parse_name_cell(value, "variant")
    return "" if name.casefold() == "original" else name


def cache_short_texts(function: Callable[[str], str]) -> Callable[[str], str]:
    """Cache the results of `function` for names and labels. A cache of long texts could hold a whole file."""
    cached_function = lru_cache(maxsize=4096)(function)
    return lambda text: cached_function(text) if len(text) <= _MAX_NAME_LENGTH else function(text)


@cache_short_texts
def normalize_for_matching(text: str) -> str:
    """Fold letter case, white space, full-width characters and trailing periods."""
    return " ".join(normalize_unicode("NFKC", text).casefold().replace("’", "'").split()).rstrip(".")


def normalize_id_text(name: str) -> str:
    """Normalize a name, so that "R1" equals "r1", and "7" equals a data frame's "7.0"."""
    name = normalize_for_matching(name)
    return name[:-2] if name.endswith(".0") and name[:-2].isdigit() else name


def parse_collection_literal(value: Any) -> Any:
    """Parse a JSON, Python or NumPy literal of a list or dict. Return any other `value` unchanged."""
    if not isinstance(value, str) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    if len(value) > _MAX_LIST_CELL_LENGTH:
        raise InvalidRowError(f"a cell with a list is longer than {_MAX_LIST_CELL_LENGTH:,} characters")
    try:
        return sanitize_cell_value(json.loads(value))
    except RecursionError:
        raise InvalidRowError(NESTING_ERROR_MESSAGE) from None
    except ValueError:
        is_array = _NUMPY_ARRAY_PATTERN.fullmatch(value)
        literal = f"[{','.join(re.findall(_STRING_LITERAL_REGEX, value))}]" if is_array else value
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.literal_eval(literal)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return value
    return sanitize_cell_value(parsed) if isinstance(parsed, list | dict) else value


def parse_answers_by_question(cell: Any) -> Any:
    """Parse as `parse_collection_literal` does, and convert an export's list of `question` and `answer` to a dict."""
    items = parse_collection_literal(cell)
    if isinstance(items, list) and all(isinstance(item, dict) and {*item} == {"question", "answer"} for item in items):
        return {str(item["question"]): item["answer"] for item in items}
    return items


def split_list_cell(value: Any, codes: Container[str] = ()) -> list[Any]:
    """Return the items of a list or delimited text. Spaces separate only numbers, labels and `codes`."""
    value = parse_collection_literal(value)
    if isinstance(value, list) or is_blank(value):
        return value or []
    text = parse_text_cell(value, "a list").strip("[]")
    words = text.split()
    if (
        "\n" not in text
        and (codes or "," not in text)
        and all(
            word.isdecimal() or normalize_id_text(word) in codes or LABEL_SYNONYMS.get(normalize_label_text(word))
            for word in words
        )
    ):
        return words
    return [item.strip() for item in _LIST_SEPARATOR_PATTERN.split(text)]


def parse_integer(value: Any) -> int | None:
    match = _INTEGER_PATTERN.fullmatch(str(value))
    return int(match[1]) if match else None


def has_decimal_commas(column: Iterable[Any]) -> bool:
    """Return whether a value in `column`, such as 0,25 or 12,5, can only have a decimal comma."""
    return any(
        isinstance(value, str)
        and "," in value
        and _DECIMAL_COMMA_PATTERN.fullmatch(value)
        and not _THOUSANDS_COMMA_PATTERN.fullmatch(value.lstrip("0"))
        for value in column
    )


def parse_number(value: Any, field: str, *, decimal_commas: bool) -> float | None:
    text = normalize_unicode("NFKC", parse_text_cell(value, field)).replace("−", "-")
    if text.casefold() in MISSING_VALUES:
        return None
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", text)
    ambiguous = _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)
    if ambiguous and isinstance(value, str) and (ambiguous[1] == ",") != decimal_commas:
        raise InvalidRowError(
            f"{field} {format_quoted(value)} could be a decimal or thousands; write the column as 1234.5"
        )
    if decimal_commas and _DECIMAL_COMMA_PATTERN.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif _THOUSANDS_COMMA_PATTERN.fullmatch(text):
        text = text.replace(",", "")
    try:
        number = float(text)
    except ValueError:
        raise InvalidRowError(f"{field} {format_quoted(value)} is not a number") from None
    if not math.isfinite(number):
        raise InvalidRowError(f"{field} {format_quoted(value)} is not a finite number")
    return number


@cache_short_texts
def normalize_label_text(text: str) -> str:
    return normalize_for_matching(text.replace("_", " ").replace("-", " "))


def _get_choice_text(value: Any, field: str) -> str:
    """Return the text of a choice, which Label Studio wraps in a list."""
    return parse_text_cell(value[0] if isinstance(value, list) and len(value) == 1 else value, field)


def format_recode_hint(field: str, code: str, metavar: str) -> str:
    return (
        f"; say what it means with --recode {shlex.quote(f'{field}:{code[:60]}={metavar}')}" if field and code else ""
    )


def parse_relevance_label(value: Any, field: str = "") -> str | None:
    """Return None for no vote. Reject numbers, because 1 is the top of some scales and the bottom of others."""
    if isinstance(value, str) and value in LABEL_SYNONYMS:
        return LABEL_SYNONYMS[value]
    word = normalize_label_text(text := _get_choice_text(value, "a label"))
    if word not in LABEL_SYNONYMS:
        hint = format_recode_hint(field, text, "LABEL")
        raise InvalidRowError(f"the label {format_quoted(text)} is not high, low, irrelevant or blank{hint}")
    return LABEL_SYNONYMS[word]


def parse_yes_no(value: Any, question: str) -> str:
    word = normalize_id_text((text := _get_choice_text(value, question)).replace("_", " "))
    if word not in _YES_NO_SYNONYMS:
        hint = format_recode_hint(question, text, "ANSWER") if text.isdecimal() else ""
        raise InvalidRowError(f"{question} is {format_quoted(text) if word else 'blank'}, not yes or no{hint}")
    return _YES_NO_SYNONYMS[word]
