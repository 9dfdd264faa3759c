"""The types of a report. This module imports no pandas, so a page can render a cached report without it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypedDict

# A block of the report's JSON. A statistic NAME comes with NAME_interval, or with NAME_reason if it is null.
Statistics = dict[str, Any]
# A model name and a scoring method.
JudgeKey = tuple[str, str]


class ReportedStudy(Protocol):
    """A `Study`, or a release's `StudyDescription`."""

    @property
    def slug(self) -> str: ...

    @property
    def protocol(self) -> str: ...

    @property
    def rule(self) -> str: ...

    @property
    def min_reads(self) -> int: ...


class ReaderCounts(TypedDict):
    total: int
    simulated: int


class VariantCounts(TypedDict):
    cases: int
    stale: int
    model_written: int


class Report(TypedDict, total=False):
    """The output of `pertinent report --json`."""

    study: str
    protocol: str
    rule: str
    min_reads: int
    # The fields of the `ReportFilter` that are set.
    filters: dict[str, Any]
    cases: int
    sentences: int
    model_written_cases: int
    # By model, the originals that are left out because it was not shown their figures.
    omitted_figure_cases: dict[str, int]
    readers: ReaderCounts
    reads: Statistics
    answers: Statistics
    agreement: Statistics
    variant_cases: dict[str, VariantCounts]
    variants: Statistics
    # Relevance studies only.
    unlabelled_figures: int
    selection: Statistics
    consensus: Statistics
    alignment: Statistics
    relevant_sentences: Statistics
    # Studies with reference answers, or with a model that has repeats.
    reference: Statistics
    repeats: Statistics
    # Studies with perturbations only.
    perturbations: Statistics
    # Added by the disagreement analysis.
    disagreement: Statistics
    slow_fits: bool
    # Only in the report of a release for publishing: a statement of what is missing, by cause.
    withheld: dict[str, str]


class CaseDistance(NamedTuple):
    """A model's scores against the consensus of one case."""

    concordance: float
    chance: float
    # None without a parsed answer.
    is_correct: bool | None
    has_other_evidence: bool


# `CaseDistance` fields by case ID, as plain tuples for the cache.
DistancesByCase = dict[int, tuple[float, float, bool | None, bool]]
DistancesByJudge = dict[JudgeKey, DistancesByCase]


def get_run_score_method(backend: str, provenance: Mapping[str, Any]) -> str | None:
    """Return None for imported scores. A run of version 0.1.0 recorded no `score_method`, and used log-odds."""
    return provenance.get("score_method") or (None if backend == "imported" else "log_odds")


def rename_statistic(stats: Statistics, key: str, name: str) -> Statistics:
    """Return the statistic `key`, with its interval and reasons, under `name`."""
    suffixes = ("", "_interval", "_reason", "_interval_reason")
    return {name + suffix: stats[key + suffix] for suffix in suffixes if key + suffix in stats}
