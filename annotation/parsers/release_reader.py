"""Reading a release's tables, with the paths and column types that `release_schema` declares."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import ANSWERS_TABLE, CASES_TABLE, FORMATS, SENTENCES_TABLE, Column, Table
from annotation.domain.text import format_count, format_quoted
from annotation.parsers.cell_parsers import is_blank, parse_collection_literal, parse_integer, parse_text_cell
from annotation.parsers.file_formats import EmptyTableError, read_table_file
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.parsed_case import MAX_CASE_LENGTH
from annotation.parsers.spool import Spool, SpooledGroups
from annotation.parsers.tables import FieldSchema, normalize_column_name

# A case's `case_id` and `variant`.
CaseIdentity = tuple[str, str]
# The requested cells by column name, and the row's `CaseIdentity` under "identity".
ReleaseRow = dict[str, Any]
_CellParser = Callable[[Any], Any]


def _parse_integer_cell(cell: Any) -> int:
    if (number := parse_integer(cell)) is None:
        raise InvalidRowError("the cell is not an integer")
    return number


_PARSERS_BY_DTYPE: dict[str, _CellParser] = {
    "string": lambda cell: parse_text_cell(cell, "a cell"),
    "bool": lambda cell: {"true": True, "false": False}[str(cell).lower()],
    "int64": _parse_integer_cell,
    "float64": float,
}


def build_cell_parser(column: Column, null_text: str | None) -> _CellParser:
    if not isinstance(column.dtype, str):
        return lambda cell: [
            {name: None if item[name] is None else parse_text_cell(item[name], name) for name in column.dtype}
            for item in parse_collection_literal(cell) or []
        ]
    parse, null = _PARSERS_BY_DTYPE[column.dtype], null_text if column.dtype == "string" else None
    return (lambda cell: null if is_blank(cell) else parse(cell)) if column.optional else parse


def detect_release_format(has_file: Callable[[str], bool]) -> str | None:
    """Return the format whose required tables `has_file` finds, given paths relative to the release."""
    tables = (CASES_TABLE, SENTENCES_TABLE, ANSWERS_TABLE)
    return next((name for name in FORMATS if all(has_file(table.get_path(name)) for table in tables)), None)


def is_cases_or_answers_file(path: PurePosixPath | Path) -> bool:
    """Return whether `path` selects its whole release: alone, these tables lack the sentences and labels."""
    return path.parent.name == "data" and path.stem in (CASES_TABLE.name, ANSWERS_TABLE.name)


@dataclass(frozen=True)
class ReleaseReader:
    directory: Path
    format: str

    @classmethod
    def from_path(cls, path: Path) -> ReleaseReader | None:
        """Open the release at `path`, a directory or a main table. Return None for any other file."""
        directory = (
            path.resolve().parent.parent if path.is_file() and is_cases_or_answers_file(path.resolve()) else path
        )
        if file_format := detect_release_format(lambda name: (directory / name).is_file()):
            return cls(directory, file_format)
        if path.is_dir():
            raise InvalidInputError(f"{path} is a directory, but not one that Pertinent exported. Name a file in it.")
        return None

    def read_rows(self, table: Table, *arguments: Any, **options: Any) -> Spool[tuple[int, ReleaseRow]]:
        """Return what `iter_rows` yields for the same arguments."""
        return Spool(self.iter_rows(table, *arguments, **options))

    def iter_rows(
        self,
        table: Table,
        column_names: Sequence[str] | None = None,
        *,
        parsers: Mapping[str, _CellParser] | None = None,
        null_text: str | None = "",
    ) -> Iterator[tuple[int, ReleaseRow]]:
        """Yield each row's number and its cells in `column_names` (default: all) and the two key columns.

        `parsers` adds columns that need a stricter parser than their type's. A null in a text column is `null_text`.
        A column that was added after the release was made is omitted.
        """
        path = table.get_path(self.format)
        declared = {column.name: build_cell_parser(column, null_text) for column in table.columns}
        names = declared if column_names is None else ("case_id", "variant", *column_names)
        parsers = {name: declared[name] for name in names} | dict(parsers or {})
        schema = FieldSchema(dict.fromkeys(parsers, ""), has_escaped_formulas=True)
        try:
            content = read_table_file(self.directory / path, schema)
        except EmptyTableError as error:
            content = error.table
        if content.problems:
            raise InvalidInputError(f"{path} is damaged. {min(content.problems)}")
        keys = {name: normalize_column_name(name) for name in parsers}
        for column in table.columns:
            if not column.in_every_release and keys.get(column.name) not in content.columns:
                parsers.pop(column.name, None)
        if content.rows and (missing := [name for name in parsers if keys[name] not in content.columns]):
            raise InvalidInputError(f"{path} has no column {missing[0]}, so it is not as Pertinent exported it.")
        for row_number, record in content.rows:
            row = {}
            for name, parse in parsers.items():
                cell = record.get(keys[name])
                try:
                    row[name] = parse(cell)
                except InvalidRowError, KeyError, TypeError, ValueError:
                    message = f"{path} is damaged. Row {row_number}: {name} is {format_quoted(cell)}."
                    raise InvalidInputError(message) from None
            row["identity"] = (row["case_id"], row["variant"])
            yield row_number, row

    def read_sentences(
        self, column_names: Sequence[str] | None = None, **options: Any
    ) -> SpooledGroups[CaseIdentity, ReleaseRow]:
        """Return each case's rows of the sentences table, ordered by position. The arguments are `iter_rows`'s."""
        rows = self.iter_rows(SENTENCES_TABLE, column_names and ("position", *column_names), **options)
        sentences = SpooledGroups(((row["identity"], row) for _, row in rows), sort_key=itemgetter("position"))
        for case_id, variant in sentences:
            positions = range(1, sentences.get_size((case_id, variant)) + 1)
            if len(positions) > MAX_CASE_LENGTH or [row["position"] for row in sentences[case_id, variant]] != [
                *positions
            ]:
                path = SENTENCES_TABLE.get_path(self.format)
                raise InvalidInputError(f"{path} lacks or repeats a sentence of {format_quoted(case_id)}.")
        return sentences


def is_case_text_withheld(case: ReleaseRow) -> bool:
    """Return whether `case` lacks its text. A release for the team has the text of its `restricted` cases."""
    return case["restricted"] and not case["text"]


def find_textless_cases(
    rows: Iterable[tuple[int, ReleaseRow]], *, skip_invalid: bool
) -> tuple[set[CaseIdentity], list[str]]:
    """Return the cases without text, and warnings about them. Raise unless `skip_invalid` is set and others remain."""
    identities, case_count = set(), 0
    for _, case in rows:
        case_count += 1
        if is_case_text_withheld(case):
            identities.add(case["identity"])
    if not (count := len(identities)):
        return identities, []
    if skip_invalid and count < case_count:
        return identities, [f"Left out, as they were published without their text: {count:,} of {case_count:,} cases"]
    hint = ", or take the rest with --skip-invalid" if count < case_count else ""
    raise InvalidInputError(
        f"Nothing was imported: {count:,} of {format_count(case_count, 'case')} "
        f"{'was published without its' if count == 1 else 'were published without their'} text. "
        f"If you hold their source, run `pertinent join_text RELEASE SOURCE OUT` and import OUT{hint}."
    )
