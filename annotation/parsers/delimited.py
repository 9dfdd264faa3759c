"""Parsing delimited text and worksheet rows into a `Table`, with detection of the delimiter and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from string import ascii_uppercase
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import unescape_csv_formula
from annotation.parsers import cell_parsers, tables
from annotation.parsers.tables import MAX_ROW_COUNT, MAX_ROW_LENGTH, FieldSchema, Table
from annotation.parsers.text_decoding import DecodedText

_Cells = Sequence[Any]
MAX_HEADER_SEARCH_ROWS = 50
_DELIMITER_SAMPLE_LENGTH = 500_000
# Qualtrics describes these columns by their own names. Its xlsx export has no `ImportId` row.
_SURVEY_HEADER_PAIRS = {(key, key) for key in ("startdate", "responseid", "recordeddate", "durationinseconds")}
csv.field_size_limit(MAX_ROW_LENGTH)


def parse_delimited_table(text: DecodedText, schema: FieldSchema) -> Table:
    sample = text.rewind().read(_DELIMITER_SAMPLE_LENGTH)
    delimiter = max(",\t;|", key=lambda char: _score_csv_delimiter(sample, char, schema))
    # Counting is much faster than parsing, so check the limits first.
    tables.enforce_cell_limit(text.count_characters(delimiter))
    if text.line_end_count > MAX_ROW_COUNT:
        tables.enforce_row_limit(sum(1 for _ in islice(_iter_csv_rows(text, delimiter), MAX_ROW_COUNT + 1)))
    rows = _iter_csv_rows(text, delimiter)
    if schema.has_escaped_formulas:
        # This must precede `sanitize_cell_value`, which rewrites a tab or carriage return after the apostrophe.
        rows = (list(map(unescape_csv_formula, row)) for row in rows)
    return build_table_from_rows(map(_sanitize_text_cells, rows), schema)


def _sanitize_text_cells(row: list[str]) -> list[str]:
    is_plain = (text := "".join(row)).isascii() and text.isprintable()
    return list(map(str.strip if is_plain else cell_parsers.sanitize_cell_value, row))


def _score_csv_delimiter(sample: str, delimiter: str, schema: FieldSchema) -> tuple[int, int]:
    """Return the count of known column names under `delimiter`, then the count of rows of the commonest width."""
    reader = csv.reader(StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = list(islice(reader, MAX_HEADER_SEARCH_ROWS))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return count_known_headers(rows, schema), max(widths.values(), default=0)


def count_known_headers(rows: Iterable[_Cells], schema: FieldSchema) -> int:
    return max(map(schema.count_known_columns, islice(rows, MAX_HEADER_SEARCH_ROWS)), default=0)


def _iter_csv_rows(text: DecodedText, delimiter: str) -> Iterator[list[str]]:
    row_number, line_number, row_length = 1, 1, 0

    def iter_lines() -> Iterator[str]:
        nonlocal row_length
        for line in text.iter_lines():
            if (row_length := row_length + len(line)) > MAX_ROW_LENGTH:
                raise csv.Error(f"the row is longer than {MAX_ROW_LENGTH:,} characters")
            yield line

    # Without `strict`, an unclosed quote would absorb the following rows.
    reader = csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield row
            row_number, line_number, row_length = row_number + 1, reader.line_num + 1, 0
    except csv.Error as error:
        raise InvalidInputError(
            f"Row {row_number} (line {line_number}) has a quotation mark that is left open or followed by more text "
            f"({error}). Put the whole cell in quotes, and double each quote inside it."
        ) from None


def build_table_from_rows(grid: Iterable[list[Any]], schema: FieldSchema, *, ignore_extra_cells: bool = False) -> Table:
    """Build a `Table` from sanitized cells. A row wider than the header is invalid, unless `ignore_extra_cells`."""
    rows = _iter_nonempty_rows(grid)
    first_rows = _take_header_candidates(rows)
    table = Table(has_fixed_columns=True)
    if not first_rows:
        return table
    start, header = _find_header_row([row for _, row in first_rows], schema)
    keys = _add_header_columns(table, header)
    for row_number, row in chain(first_rows[start:], rows):
        if not ignore_extra_cells and _count_nonempty_cells(row[len(keys) :]):
            cause = f"it has {len(row)} cells under a header of {len(keys)}; quote cells that hold the separator"
            table.add_problem(row_number, cause)
        elif row != header:
            table.add_row(row_number, dict(zip(keys, row, strict=False)))
    return table


def _iter_nonempty_rows(grid: Iterable[list[Any]]) -> Iterator[tuple[int, list[Any]]]:
    for row_number, row in enumerate(grid, 1):
        tables.enforce_row_limit(row_number)
        tables.enforce_column_limit(len(row))
        if _count_nonempty_cells(row):
            yield row_number, row


def _take_header_candidates(rows: Iterator[tuple[int, list[Any]]]) -> list[tuple[int, list[Any]]]:
    """Return the first `MAX_HEADER_SEARCH_ROWS` of `rows`, or fewer if those are very long."""
    candidates, length = [], 0
    for row_number, row in islice(rows, MAX_HEADER_SEARCH_ROWS):
        candidates.append((row_number, row))
        if (length := length + sum(len(cell) for cell in row if isinstance(cell, str))) > MAX_ROW_LENGTH:
            break
    return candidates


def _count_nonempty_cells(row: _Cells) -> int:
    return len(row) - row.count("")


def _find_header_row(rows: list[list[Any]], schema: FieldSchema) -> tuple[int, _Cells]:
    """Return the index of the first data row, and the column names. Titles may precede the header."""
    best_row, widest_row = max(rows, key=schema.count_known_columns), max(rows, key=_count_nonempty_cells)
    start = next((index for index, row in enumerate(rows) if _count_nonempty_cells(row) > 2), 0)
    if _is_mmlu_row(rows[start], schema) and (
        not schema.count_known_columns(best_row) or _is_mmlu_row(best_row, schema)
    ):
        left_offset = next(index for index, cell in enumerate(widest_row) if cell != "")
        names = ["question", *ascii_uppercase[: _count_nonempty_cells(widest_row) - 2], "answer"]
        return start, [*[""] * left_offset, *names, *[""] * (len(widest_row) - left_offset - len(names))]
    index = rows.index(best_row if schema.count_known_columns(best_row) else widest_row)
    if index and _is_description_row(rows, index):
        index -= 1
    start = index + 1 + _is_description_row(rows, index + 1)
    return start + _is_import_id_row(rows, start), rows[index]


def _is_description_row(rows: list[list[Any]], index: int) -> bool:
    """Return whether the row `index` is the second header row of a survey export, with the questions' text."""
    pairs = (
        zip(rows[index - 1], rows[index], strict=True)
        if rows[index:] and len(rows[index - 1]) == len(rows[index])
        else ()
    )
    names = {tuple(tables.normalize_column_name(str(cell)[:200]) for cell in pair) for pair in pairs}
    return bool(names) and (_is_import_id_row(rows, index + 1) or not names.isdisjoint(_SURVEY_HEADER_PAIRS))


def _is_import_id_row(rows: list[list[Any]], index: int) -> bool:
    return index < len(rows) and any(str(cell).startswith('{"ImportId"') for cell in rows[index])


def _is_mmlu_row(row: _Cells, schema: FieldSchema) -> bool:
    """Return whether `row` is a question, options and a key letter, as in MMLU's headerless files."""
    cells = [str(cell) for cell in row if cell != ""]
    if "options" not in schema.synonyms or schema.mapping or not 4 <= len(cells) <= 28:
        return False
    is_question = " " in cells[0] and not schema.count_known_columns(cells[:1])
    # A header may end in a letter too: that of its last option column.
    ends_with_key = (
        bool(re.fullmatch(r"[A-Za-z]\.?", cells[-1])) and cells[-2].upper() + cells[-1].upper() not in ascii_uppercase
    )
    return is_question and ends_with_key


def _add_header_columns(table: Table, header: _Cells) -> list[str]:
    keys, occurrences = [], Counter[str]()
    for column_number, cell in enumerate(header, 1):
        name = str(cell) or f"column {column_number}"
        key = tables.normalize_column_name(name)
        occurrences[key] += 1
        if occurrences[key] == 1:
            keys.append(table.add_column(name))
        else:
            keys.append(tables.format_duplicate_column_key(key, occurrences[key]))
            table.columns[keys[-1]] = tables.format_duplicate_column_key(name, occurrences[key])
    return keys
