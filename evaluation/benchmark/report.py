"""The report of a release, computed by the functions that compute a study's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import pandas as pd

from annotation.domain.protocols import TAG_NAMES
from evaluation.benchmark.release import Release
from evaluation.benchmark.report_inputs import build_report_inputs
from evaluation.benchmark.withholding import mark_withheld_statistics
from evaluation.datasets.model_results import ModelResults
from evaluation.reports import charts, notebook, sections, terminal
from evaluation.reports.document import Document, Section
from evaluation.statistics import schema
from evaluation.statistics.analysis import analyze_study, build_report_header
from evaluation.statistics.disagreement import analysis
from evaluation.statistics.filters import filter_disagreement_inputs, validate_report_filter


@dataclass(frozen=True, eq=False, repr=False)
class ReportSection:
    """A finding with its table and chart. A notebook shows all three."""

    _document: Document
    _section: Section

    @cached_property
    def table(self) -> pd.DataFrame:
        """The section's CSV file on the site: rates are fractions, and `_low` and `_high` bound a 95% interval."""
        header, *rows = self._document.list_section_records(self._section)
        return pd.DataFrame(rows, columns=header)

    def to_svg(self) -> str | None:
        """Return the chart as an SVG file, or None if the section has none."""
        return charts.render_standalone_chart(self._document, self._section)

    def __repr__(self) -> str:
        return terminal.render_sections_text(self._document, [self._section.slug])

    def _repr_html_(self) -> str:
        return notebook.render_section_html(self._document, self._section)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The statistics of a release. `print` gives the summary, and a notebook shows every table and chart too."""

    title: str
    _content: schema.Report
    built_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def withheld(self) -> dict[str, str]:
        """What publishing has taken from the statistics, by cause. It is empty for a team's export."""
        return dict(self._content.get("withheld", {}))

    @cached_property
    def document(self) -> Document:
        document = sections.build_report_document(
            self._content,
            title=self.title,
            built_at=self.built_at,
            flips_url="",
            tag_names=TAG_NAMES,
            only_disagreement=False,
        )
        return document.map_rows(lambda row: replace(row, link=""))

    @cached_property
    def sections(self) -> dict[str, ReportSection]:
        """The sections, by the names that `pertinent report --section` takes."""
        return {slug: ReportSection(self.document, section) for slug, section in self.document.sections.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `pertinent report --json`."""
        return json.loads(json.dumps(self._content, allow_nan=False))

    def to_html(self) -> str:
        """Return a self-contained page."""
        return notebook.render_report_page(self.document)

    def __repr__(self) -> str:
        return terminal.render_summary_text(self.document)

    def _repr_html_(self) -> str:
        return notebook.render_report_html(self.document)


def compute_report(
    release: Release,
    results: ModelResults | Sequence[ModelResults] | None = None,
    *,
    source: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    cohort: str | Sequence[str] = (),
    rule: str | None = None,
    min_reads: int | None = None,
    logistic: bool = False,
) -> Report:
    """Compute the report of `release`, with the models of `results` beside its own.

    The keywords are the options of `pertinent report`. Raise `InvalidInputError` for an unknown value.
    """
    if not isinstance(release, Release):
        raise TypeError(f"`release` must be the result of `load_release`, not a {type(release).__name__}.")
    merged, study = release.add_results(results), release.study
    inputs = build_report_inputs(merged)
    choices = {
        "source": set(inputs.frames.originals["source"]) - {""},
        "model": inputs.frames.model_answers,
        "cohort": set(release.answers["cohort"]),
    }
    report_filter = validate_report_filter(
        study, choices.__getitem__, source=source, model=model, cohort=cohort, rule=rule, min_reads=min_reads
    )
    inputs = filter_disagreement_inputs(inputs, report_filter)
    content = build_report_header(study, inputs.frames, report_filter) | analyze_study(inputs.frames).statistics
    content = analysis.merge_disagreement_statistics(content, analysis.analyze_disagreement(inputs))
    if logistic:
        content["disagreement"] = analysis.add_logistic_and_embedding_fits(content["disagreement"], inputs, None)
    content["slow_fits"] = logistic
    return Report(study.title, mark_withheld_statistics(content, release, merged.study.runs.keys() - study.runs.keys()))
