"""The format-independent model of a report, which the page, charts, CSV and terminal render."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from evaluation.reports.formatting import format_integer, format_percent, join_with_and
from evaluation.statistics.schema import Statistics

NumberFormatter = Callable[[float], str]

DOT, RING, SOLID, DASHED, DIAMOND = "dot", "ring", "solid", "dashed", "diamond"
_MISSING_VALUE_TEXT = "–"
# These keep the summary on one screen.
_MAX_FINDING_COUNT, _MAX_WARNING_COUNT = 5, 2


@dataclass(frozen=True)
class Row:
    name: str
    statistics: Statistics
    group: str = ""
    # The URL of the row's case list, and the same case IDs by heading for the standalone file.
    link: str = ""
    cases: Sequence[tuple[str, Sequence[str]]] = ()
    # False omits the row from the chart, but not from the table.
    is_charted: bool = True

    def get_interval(self, key: str) -> list[float] | None:
        return self.statistics.get(f"{key}_interval")


class Cell(NamedTuple):
    value: str
    interval: str


@dataclass(frozen=True)
class Column:
    heading: str
    key: str
    formatter: NumberFormatter = format_percent
    # Whether tables show the interval. The CSV always has it.
    with_interval: bool = False

    def format_cell(self, row: Row) -> Cell:
        if (value := row.statistics.get(self.key)) is None:
            return Cell(_MISSING_VALUE_TEXT if self.key in row.statistics else "", "")
        interval = row.get_interval(self.key) if self.with_interval else None
        return Cell(self.formatter(value), " to ".join(map(self.formatter, interval or ())))

    def get_missing_reason(self, row: Row) -> str:
        """Return why the statistic or its interval is missing, or ""."""
        interval_reason = row.statistics.get(f"{self.key}_interval_reason", "") if self.with_interval else ""
        return row.statistics.get(f"{self.key}_reason") or interval_reason


class Marker(NamedTuple):
    key: str
    name: str
    shape: str = DOT


@dataclass(frozen=True)
class Plot:
    """A dot plot: an estimate and its interval per row, with reference markers."""

    axis: str
    dot: Marker
    references: Sequence[Marker] = ()
    formatter: NumberFormatter = format_percent
    # The axis covers these values as well as the data.
    min_axis_range: Sequence[float] = (0, 1)

    def can_draw(self, row: Row) -> bool:
        return row.statistics.get(self.dot.key) is not None


@dataclass(frozen=True)
class MovementPlot:
    """How answers move between rounds: per row, one bar for each state before, divided by the state after.

    A row's statistics hold a case count under each `BEFORE_to_AFTER` of `states`, such as `right_to_unparsed`.
    """

    states: tuple[str, str, str] = ("right", "wrong", "unparsed")

    @property
    def columns(self) -> list[Column]:
        return [
            Column(f"{before.capitalize()} to {after}", f"{before}_to_{after}", format_integer)
            for before in self.states
            for after in self.states
        ]

    def get_counts(self, row: Row, before: str) -> list[int]:
        """Return the number of cases that moved from `before` to each of `states`."""
        return [row.statistics.get(f"{before}_to_{after}") or 0 for after in self.states]

    def can_draw(self, row: Row) -> bool:
        return any(any(self.get_counts(row, before)) for before in self.states)


@dataclass(frozen=True)
class Finding:
    """A candidate for the report's summary. It must make sense without its section, in about 50 words in all."""

    # The estimate with its interval and count. See `formatting.format_estimate`.
    sentence: str
    # A full sentence: what chance, the majority answer or a control gives on the same cases.
    baseline: str = ""
    # A full sentence: what most limits the conclusion.
    caveat: str = ""
    # The summary takes the findings with the lowest values: 1 for a protocol's main result, 9 for a minor one.
    priority: int = 5

    @property
    def text(self) -> str:
        return " ".join(filter(None, (self.sentence, self.baseline, self.caveat)))


@dataclass(frozen=True)
class Section:
    """A summary sentence with a table and a plot. Without `rows`, `sentence` states what is missing."""

    slug: str
    title: str
    sentence: str
    rows: Sequence[Row] = ()
    columns: Sequence[Column] = ()
    plot: Plot | MovementPlot | None = None
    note: str = ""
    finding: Finding | None = None
    # A reason to distrust the results, such as a judge at chance level. The summary repeats it.
    warning: str = ""

    @property
    def plotted_rows(self) -> list[Row]:
        rows = (row for row in self.rows if row.is_charted)
        return [row for row in rows if self.plot and self.plot.can_draw(row)]

    @property
    def is_abridged(self) -> bool:
        return not all(row.is_charted for row in self.rows)

    @property
    def table(self) -> list[tuple[str, list[tuple[str, list[Cell]]]]]:
        """The row names and cells, by group."""
        return [
            (group, [(row.name, [column.format_cell(row) for column in self.columns]) for row in rows])
            for group, rows in groupby(self.rows, lambda row: row.group)
        ]

    def collapse_if_unplotted(self) -> Section:
        """Reduce a section without plotted rows to its sentence, which gives the reason."""
        return self if self.plotted_rows else Section(self.slug, self.title, self.sentence, warning=self.warning)

    def list_missing_reasons(self, *rows: Row) -> list[str]:
        reasons = (column.get_missing_reason(row) for row in rows or self.rows for column in self.columns)
        return list(dict.fromkeys(filter(None, reasons)))


class SummaryCount(NamedTuple):
    name: str
    value: str
    remark: str


@dataclass(frozen=True)
class Document:
    title: str
    # The build time and the consensus rule.
    provenance: str
    # Which data is simulated, model-written or withheld. Every output format includes it.
    caveat: str
    counts: list[SummaryCount]
    topics: dict[str, list[Section]]
    # The flow from imported to compared cases, which precedes the findings.
    flow: str = ""
    # Empty for an unfiltered report. Every output format includes it.
    filter_description: str = ""
    # The sections whose findings and warnings can enter the summary.
    summary_candidates: Sequence[Section] = ()

    @property
    def sections(self) -> dict[str, Section]:
        return {section.slug: section for sections in self.topics.values() for section in sections}

    @property
    def disclosure(self) -> str:
        """What a file that holds only one section must still state."""
        return f"{self.filter_description} {self.caveat}".strip()

    @property
    def summary_sections(self) -> list[Section]:
        """The sections whose findings form the summary, by priority and then in the document's order."""
        ranked = [(section.finding.priority, section) for section in self.summary_candidates if section.finding]
        return [section for _, section in sorted(ranked, key=lambda pair: pair[0])[:_MAX_FINDING_COUNT]]

    @property
    def summary_warnings(self) -> list[str]:
        """The first distinct warnings. The last one names the sections of those that are left out."""
        titles = {section.warning: section.title for section in self.summary_candidates if section.warning}
        warnings = list(titles)[:_MAX_WARNING_COUNT]
        if other_titles := list(titles.values())[_MAX_WARNING_COUNT:]:
            warnings[-1] += f" More warnings are under {join_with_and([f'“{title}”' for title in other_titles])}."
        return warnings

    @property
    def no_findings_reason(self) -> str:
        """The first sentence that states what is missing."""
        reasons = [section.sentence for section in self.summary_candidates if not section.rows]
        return " ".join(["No finding is supported by an interval yet.", *reasons[:1]])

    def list_section_records(self, section: Section) -> list[list[Any]]:
        """Return a header and the rows, with rates as fractions. A missing statistic's reason is in `note`."""
        fields = [
            (column.key, suffix)
            for column in section.columns
            for suffix in ("", "_low", "_high")
            if not suffix or any(f"{column.key}_interval" in row.statistics for row in section.rows)
        ]
        records: list[list[Any]] = [["group", "name", *(key + suffix for key, suffix in fields), "note"]]
        for row in section.rows:
            values = [
                (row.get_interval(key) or (None, None))[suffix == "_high"] if suffix else row.statistics.get(key)
                for key, suffix in fields
            ]
            note = " ".join(filter(None, [self.disclosure, section.warning, *section.list_missing_reasons(row)]))
            records.append([row.group, row.name, *values, note])
        return records

    def map_rows(self, transform: Callable[[Row], Row]) -> Document:
        topics = {
            topic: [replace(section, rows=list(map(transform, section.rows))) for section in sections]
            for topic, sections in self.topics.items()
        }
        return replace(self, topics=topics)
