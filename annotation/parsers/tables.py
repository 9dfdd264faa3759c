"""A file's rows in a format-independent `Table`, and the `FieldSchema` of what to find in them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers.cell_parsers import cache_short_texts, is_blank, normalize_for_matching, sanitize_cell_value
from annotation.parsers.import_results import InvalidRowError, RowProblem, RowProblems
from annotation.parsers.spool import Spool, SpooledFiles

if TYPE_CHECKING:
    from annotation.parsers.record_mapping import RecordMapper

Record = dict[str, Any]
MAX_FILE_BYTES = 200 * 10**6
MAX_ROW_COUNT = 2_000_000
# A file is refused if none of its first so many rows is valid.
SAMPLE_ROW_COUNT = 50_000
MAX_COLUMN_COUNT = 2_000
# A row is held in memory. Each field has a lower limit of its own later.
MAX_ROW_LENGTH = 10_000_000
MAX_ROW_VALUE_COUNT = 1_000_000
# These fields may span several columns.
SERIES_FIELDS = ("options", "labels", "sentences", "figures")
EMBEDDED_FILE_PREFIX = "embedded:"
_MAX_VALUE_COUNT = 30_000_000
_NUMBERED_COLUMN_PATTERN = re.compile(r"(.*?)(\d{1,4})")
_sample_check: ContextVar[Callable[[Table], object] | None] = ContextVar("table_sample_check", default=None)


@cache_short_texts
def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `Case ID`, `case_id` and `caseId`, but not for `Q1_1` and `Q11`."""
    return re.sub(r"(?<!\d)_|_(?!\d)", "", re.sub(r"[\W_]+", "_", normalize_for_matching(name))) or name


@dataclass
class ParseTrace:
    """The state of a parse so far, from which a preview is built even if the file is rejected."""

    on_progress: Callable[[int, int], object] = lambda count, total: None
    table: Table | None = None
    mapper: RecordMapper | None = None


@dataclass
class Table:
    """Records are keyed by `normalize_column_name`; `columns` gives each key's name as the file spells it."""

    columns: dict[str, str] = field(default_factory=dict)
    rows: Spool[tuple[int, Record]] = field(default_factory=Spool)
    problems: RowProblems = field(default_factory=RowProblems)
    warnings: list[str] = field(default_factory=list)
    # False for JSON, where any row can add a column.
    has_fixed_columns: bool = False
    # A cell holds the name, which starts with `EMBEDDED_FILE_PREFIX`, of each binary file that it embeds.
    embedded_files: SpooledFiles = field(default_factory=SpooledFiles, repr=False)
    trace: ParseTrace = field(default_factory=ParseTrace, repr=False, compare=False)
    _header_length: int = field(default=0, repr=False, compare=False)

    def add_column(self, name: str) -> str:
        key = normalize_column_name(name)
        if key not in self.columns:
            self.columns[key] = sanitize_cell_value(name)
            enforce_column_limit(len(self.columns))
            self._header_length += len(name)
            enforce_row_length_limit(self._header_length, "The list of column names")
        return key

    def add_row(self, row_number: int, record: Record) -> None:
        enforce_row_limit(row_number)
        if len(self.rows) == SAMPLE_ROW_COUNT and (check := _sample_check.get()):
            check(self)
        self.rows.append((row_number, record))

    def add_object(self, row_number: int, value: Any) -> None:
        try:
            if not isinstance(value, dict):
                raise InvalidRowError("this is not an object with named fields")
            record = {self.add_column(name): sanitize_cell_value(item, 1) for name, item in value.items()}
            if len(record) < len(value):
                raise InvalidRowError("two fields have the same name")
        except InvalidRowError as error:
            self.add_problem(row_number, str(error))
        else:
            if record:
                self.add_row(row_number, record)

    def add_problem(self, row_number: int, cause: str) -> None:
        enforce_row_limit(row_number)
        self.problems.append(RowProblem(row_number, cause))
        if row_number > SAMPLE_ROW_COUNT and not self.rows:
            raise build_invalid_sample_error(self.problems)

    def find_nonblank_keys(self, keys: Iterable[str]) -> set[str]:
        """Return those of `keys` whose columns have a value."""
        blank_keys = set(all_keys := set(keys))
        for _, record in self.rows:
            if not blank_keys:
                break
            blank_keys -= {key for key in record.keys() & blank_keys if not is_blank(record[key])}
        return all_keys - blank_keys

    def iter_values(self, key: str) -> Iterator[Any]:
        return (record.get(key) for _, record in self.rows)


def bind_sample_check(check: Callable[[Table], object] | None) -> AbstractContextManager[object]:
    """Call `check` with a longer table when it has `SAMPLE_ROW_COUNT` rows. An exception stops the reading."""
    return _sample_check.set(check)


def build_invalid_sample_error(problems: RowProblems) -> InvalidInputError:
    return InvalidInputError(
        f"Nothing was imported: none of the first {SAMPLE_ROW_COUNT:,} rows is valid. {min(problems)}"
    )


def enforce_row_limit(count: int) -> None:
    if count > MAX_ROW_COUNT:
        raise InvalidInputError(f"The file has more than {MAX_ROW_COUNT:,} rows. Import it in parts.")


def enforce_row_length_limit(length: int, subject: str) -> None:
    if length > MAX_ROW_LENGTH:
        raise InvalidInputError(f"{subject} is longer than {MAX_ROW_LENGTH:,} characters.")


def validate_row_size(length: int, value_count: int) -> None:
    if length > MAX_ROW_LENGTH:
        raise InvalidRowError(f"it is longer than {MAX_ROW_LENGTH:,} characters")
    if value_count > MAX_ROW_VALUE_COUNT:
        raise InvalidRowError(f"it has more than {MAX_ROW_VALUE_COUNT:,} values")


def enforce_column_limit(count: int) -> None:
    if count > MAX_COLUMN_COUNT:
        raise InvalidInputError(f"The file has more than {MAX_COLUMN_COUNT:,} columns.")


def enforce_cell_limit(count: int) -> None:
    if count > _MAX_VALUE_COUNT:
        raise InvalidInputError(f"The file has more than {_MAX_VALUE_COUNT:,} values. Import it in parts.")


def enforce_unpacked_size_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidInputError(f"The file unpacks to more than {MAX_FILE_BYTES // 10**6} MB. Import it in parts.")


@dataclass
class FieldSchema:
    """The fields of one kind of file, each with its space-separated `aliases`, and the user's `mapping`."""

    aliases: Mapping[str, str]
    mapping: Mapping[str, str] = field(default_factory=dict)
    question_names: Sequence[str] = ()
    # For each field that holds a value for every question, the field of each question.
    question_fields: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    has_escaped_formulas: bool = False

    @cached_property
    def synonyms(self) -> dict[str, list[str]]:
        """The column keys of each field, in order of priority."""
        return {
            name: list(dict.fromkeys(map(normalize_column_name, [name, *aliases.split()])))
            for name, aliases in self.aliases.items()
        }

    @cached_property
    def known_keys(self) -> set[str]:
        names = [name for text in self.mapping.values() for name in (text, *re.split("[,:]", text)) if name]
        names += [name.partition(".")[0] for name in names]
        return {key for keys in self.synonyms.values() for key in keys} | set(map(normalize_column_name, names))

    def with_mapping(self, mapping: Mapping[str, str] | None) -> Self:
        return replace(self, mapping={self.find_field(name): column for name, column in (mapping or {}).items()})

    def find_field(self, name: str) -> str:
        """Return the field that has the name, or else the alias, `name`."""
        key = normalize_column_name(name)
        if fields := [(keys.index(key), field_name) for field_name, keys in self.synonyms.items() if key in keys]:
            return min(fields)[1]
        raise InvalidInputError(f"There is no field {format_quoted(name)}. The fields are {', '.join(self.aliases)}.")

    def count_known_columns(self, names: Iterable[Any]) -> int:
        keys = (normalize_column_name(name) for name in names if isinstance(name, str) and len(name) < 200)
        return len(self.known_keys.intersection(keys))


def format_duplicate_column_key(key: str, occurrence: int) -> str:
    """Return the key of a repeated column name, in a form that `normalize_column_name` never produces."""
    return f"{key} ({occurrence})"


def get_natural_sort_key(key: str) -> tuple[str, int]:
    match = _NUMBERED_COLUMN_PATTERN.fullmatch(key)
    return (match[1], int(match[2])) if match else (key, 0)
