"""A summary of what a release would contain. The sample rows are built by the code that writes the files."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.db.models import Count

from annotation.database import iter_batches, open_db_snapshot
from annotation.domain.release_schema import TABLES, Table
from annotation.domain.units import Figure
from annotation.models import Study
from evaluation.datasets.redaction import ExportRedactor
from evaluation.datasets.rows import build_export_table_rows
from evaluation.models import Release
from evaluation.services.releases import case_batches, metadata, redaction
from evaluation.services.releases.export_options import ExportOptions, ExportSelection, select_exportable_cases

_MAX_SOURCE_COUNT = _SAMPLE_CASE_COUNT = 20


@dataclass(frozen=True)
class ReleasePreview:
    options: ExportSelection
    redactor: ExportRedactor
    title: str
    case_count: int
    read_count: int
    included_figure_count: int
    withheld_figure_count: int
    # Each source's name, its case count, and whether its text is withheld.
    sources: list[tuple[str, int, bool]]
    unlisted_source_count: int
    # Each cohort's name and published name.
    cohort_names: list[tuple[str, str]]
    excludes_compared_reads: bool
    model_names: list[str]
    hides_guide: bool
    sample_rows: list[tuple[Table, dict[str, Any]]]


def build_release_preview(study: Study, options: ExportOptions) -> ReleasePreview:
    # Screening may write to the cache, and a snapshot is read-only.
    options = select_exportable_cases(study, options, use_cache=True)
    with open_db_snapshot():
        read_counts, cases = options.count_cohort_reads(study), options.filter_cases(study)
        redactor = redaction.load_export_redactor(study, options, read_counts)
        sources = list(cases.values_list("source").annotate(count=Count("pk")).order_by("-count", "source"))
        figure_counts = _count_figures(study, options, redactor)
        return ReleasePreview(
            included_figure_count=figure_counts[False],
            withheld_figure_count=figure_counts[True],
            options=options,
            redactor=redactor,
            title=redactor.redact_text(study.title),
            case_count=sum(count for _, count in sources),
            read_count=sum(sum(counts.values()) for counts in read_counts.values()),
            sources=[(name, count, redactor.hides_text(name)) for name, count in sources[:_MAX_SOURCE_COUNT]],
            unlisted_source_count=len(sources[_MAX_SOURCE_COUNT:]),
            cohort_names=[(name, redactor.redact_cohort_name(name)) for name in sorted(read_counts)],
            excludes_compared_reads=options.excludes_compared_reads(study),
            model_names=[redactor.redact_model_name(run.name) for run in options.filter_runs(study)],
            hides_guide=study.is_relevance and not metadata.can_export_labeling_guide(study.guide, redactor),
            sample_rows=_build_release_sample_rows(study, options, redactor),
        )


def list_release_images(release: Release) -> list[tuple[int, str, Figure]]:
    """Return each distinct image that `release` publishes, after the id and name of the first case that has it."""
    hashes, images = release.image_hashes, []
    cases = release.study.cases.with_figures().order_by("retired", "pk")
    for pk, family, variant, figures in cases.values_list("pk", "external_id", "variant", "figures").iterator():
        for figure in figures:
            if figure["sha256"] in hashes:
                hashes.remove(figure["sha256"])
                images.append((pk, f"{family} · {variant}" if variant else family, Figure(**figure)))
    return images


def _count_figures(study: Study, options: ExportOptions, redactor: ExportRedactor) -> Counter[bool]:
    """Count the rows of the figures table by whether they are withheld."""
    cases, counts = options.filter_cases(study).with_figures(), Counter[bool]()
    rows = list(cases.values_list("external_id", "variant", "source", "figures"))
    original_sources: dict[str, str] = {}
    for families in iter_batches({family for family, variant, _, _ in rows if variant}):
        originals = study.cases.filter(variant="", external_id__in=families)
        original_sources.update(originals.values_list("external_id", "source"))
    for family, _, source, figures in rows:
        counts[redactor.hides_text(source, original_sources.get(family, source))] += len(figures)
    return counts


def _build_release_sample_rows(
    study: Study, options: ExportOptions, redactor: ExportRedactor
) -> list[tuple[Table, dict[str, Any]]]:
    """Return each table with its first row, which is empty if the first `_SAMPLE_CASE_COUNT` cases have none."""
    bundles = next(case_batches.iter_export_case_batches(study, options, limit=_SAMPLE_CASE_COUNT))
    rows = build_export_table_rows(bundles, study.question_names, redactor)
    return [
        (
            table,
            {
                column.name: f"{value.media_type}, {value.width} × {value.height}"
                if isinstance(value, Figure)
                else value
                for row in rows[table.name][:1]
                for column, value in zip(table.columns, row, strict=True)
            },
        )
        for table in TABLES
    ]
