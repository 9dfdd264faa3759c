"""The results of parsing and of importing a file, and their errors."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.parsers.spool import Spool

MAX_LISTED_PROBLEM_COUNT = 10_000
_MAX_ROWS_PER_WARNING = 10


class InvalidRowError(Exception):
    """One row cannot be imported. The message is a clause that names the cause."""


class RowProblem(NamedTuple):
    row: int
    cause: str

    def __str__(self) -> str:
        return f"Row {self.row}: {self.cause}."


class RowProblems:
    """The invalid rows of a file. Iteration gives only the first `MAX_LISTED_PROBLEM_COUNT` problems, by row."""

    def __init__(self, problems: Iterable[RowProblem] = ()) -> None:
        self._listed: set[RowProblem] = set()
        # By row number, 1 if the row is invalid.
        self._row_flags = bytearray()
        for problem in problems:
            self.append(problem)

    def __copy__(self) -> Self:
        other = type(self)()
        other._listed, other._row_flags = self._listed.copy(), self._row_flags.copy()
        return other

    def __bool__(self) -> bool:
        return bool(self._listed)

    def __iter__(self) -> Iterator[RowProblem]:
        return iter(sorted(self._listed)[:MAX_LISTED_PROBLEM_COUNT])

    @property
    def row_count(self) -> int:
        return self._row_flags.count(1)

    def has_row(self, row: int) -> bool:
        return row < len(self._row_flags) and bool(self._row_flags[row])

    def append(self, problem: RowProblem) -> None:
        self._row_flags += bytes(max(0, problem.row + 1 - len(self._row_flags)))
        self._row_flags[problem.row] = 1
        self._listed.add(problem)
        if len(self._listed) > 2 * MAX_LISTED_PROBLEM_COUNT:
            self._listed = set(self)


def build_row_list() -> MutableSequence[int]:
    """Return an empty list of row numbers that takes 4 bytes for each."""
    return array("I")


@dataclass
class ParseResult[T]:
    """A parsed file: the `valid` items with their row numbers, and the `problems` of the other rows.

    Each iteration of `valid` reads copies from disk. Change items with `map_valid` or `update_valid`.
    """

    valid: Spool[tuple[int, T]] = field(default_factory=Spool)
    problems: RowProblems = field(default_factory=RowProblems)
    # The row numbers of each warning; empty if it applies to the whole file.
    warnings: dict[str, MutableSequence[int]] = field(default_factory=lambda: defaultdict(build_row_list))

    def reject_row(self, row: int, error: InvalidRowError) -> None:
        self.problems.append(RowProblem(row, str(error)))

    def add_warning(self, warning: str, row: int) -> None:
        """Add `row` to `warning`, once even if several of its records cause it."""
        if not (rows := self.warnings[warning]) or rows[-1] != row:
            rows.append(row)

    def map_valid[U](self, convert: Callable[[T], U]) -> ParseResult[U]:
        """Return the result of converting each valid item. An `InvalidRowError` from `convert` rejects its row."""
        converted: ParseResult[U] = ParseResult(problems=self.problems, warnings=self.warnings)
        for row, item in self.valid:
            try:
                converted.valid.append((row, convert(item)))
            except InvalidRowError as error:
                converted.reject_row(row, error)
        return converted

    def update_valid(self, update: Callable[[list[tuple[int, T]]], object]) -> None:
        """Call `update` with each batch of `valid`, and keep the changes that it makes to the batch."""
        batches, self.valid = self.valid.iter_batches(), Spool()
        for batch in batches:
            update(batch)
            self.valid.extend(batch)


@dataclass
class ImportSummary:
    noun: str
    problems: RowProblems
    warnings: list[str]
    dry_run: bool
    added: int = 0
    unchanged: int = 0
    # Stored cases that get figures.
    completed: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    rows_by_warning: dict[str, Sequence[int]] = field(default_factory=dict)
    # None unless the import added rows.
    import_id: int | None = None

    @classmethod
    def from_parse_result(cls, parsed: ParseResult, noun: str, *, dry_run: bool) -> ImportSummary:
        summary = cls(noun, copy(parsed.problems), [], dry_run)
        for warning, rows in parsed.warnings.items():
            summary.add_warning(warning, rows)
        return summary

    @property
    def invalid_row_count(self) -> int:
        return self.problems.row_count

    @property
    def valid_count(self) -> int:
        return self.added + self.unchanged + self.completed

    def reject_row(self, row: int, cause: str) -> None:
        self.problems.append(RowProblem(row, cause))

    def add_warning(self, warning: str, rows: Sequence[int]) -> None:
        self.rows_by_warning[warning] = rows
        row_list = ", ".join(map(str, rows[:_MAX_ROWS_PER_WARNING]))
        suffix = f" and {len(rows) - _MAX_ROWS_PER_WARNING:,} more" if len(rows) > _MAX_ROWS_PER_WARNING else ""
        self.warnings.append(warning + (f" (row{'s' if len(rows) > 1 else ''} {row_list}{suffix})." if rows else "."))

    def describe_unlisted_rows(self) -> list[str]:
        """Return a message if `problems` lists only some of the invalid rows."""
        count = self.invalid_row_count - len({problem.row for problem in self.problems})
        return [f"Other invalid rows, which are not listed: {count:,}."] if count else []

    def require_valid(self, *, skip_invalid: bool) -> None:
        """Raise `ImportValidationError` for invalid rows, unless `skip_invalid` is set and a valid row remains."""
        if self.problems and not (skip_invalid and self.valid_count):
            raise ImportValidationError(self)

    def __str__(self) -> str:
        counts = ", ".join(f"{name}: {count:,}" for name, count in self.counts.items() if count)
        verb = "Dry run: would import" if self.dry_run else "Imported"
        parts = [f"{verb} {format_count(self.added, self.noun)}" + (f" ({counts})." if counts else ".")]
        if self.unchanged:
            parts.append(f"Already there: {self.unchanged:,}.")
        if self.problems:
            parts.append(f"Skipped {format_count(self.invalid_row_count, 'invalid row')}.")
        if self.import_id:
            parts.append(f"Import ID: {self.import_id}.")
        return " ".join(parts)


class ImportValidationError(InvalidInputError):
    """The file has rows that cannot be imported. `summary.problems` names them."""

    def __init__(self, summary: ImportSummary) -> None:
        self.summary = summary
        problem = min(summary.problems)
        hint = " Correct the file, or take the rest with --skip-invalid."
        super().__init__(
            f"Nothing was imported: {format_count(summary.invalid_row_count, 'invalid row')}, from row {problem.row} "
            f"({problem.cause}).{hint if summary.valid_count else ''}"
        )
