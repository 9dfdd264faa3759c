"""Writing one snapshot of a study into an empty directory."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_file
from annotation.domain.release_schema import (
    CARD_PATH,
    CROISSANT_PATH,
    FIGURES_TABLE,
    LICENCE_PATH,
    REPORT_PATH,
    STUDY_PATH,
    TABLES,
    TableFile,
)
from annotation.domain.text import format_quoted
from annotation.domain.units import Figure
from annotation.models import Study
from annotation.services.consensus.changes import open_settled_snapshot
from annotation.services.figure_files import load_figure_content
from evaluation.datasets.checksums import append_readme_checksum, write_and_hash_json_file, write_and_hash_text_file
from evaluation.datasets.croissant import build_croissant_metadata
from evaluation.datasets.formats import IMAGE_BATCH_SIZE, TABLE_WRITERS
from evaluation.datasets.redaction import build_redacted_report
from evaluation.datasets.rows import TableRow, build_export_table_rows
from evaluation.datasets.summary import ExportCounts, SummaryMetrics
from evaluation.services.releases import case_batches, redaction
from evaluation.services.releases.dataset_card import render_dataset_card, render_licence_terms
from evaluation.services.releases.export_options import ExportOptions, select_exportable_cases
from evaluation.services.releases.metadata import ExportMetadata, build_export_metadata, build_study_description
lazy from evaluation.services.reports.frame_loader import load_disagreement_inputs

# Called with the number of cases in each batch that has been written.
ProgressCallback = Callable[[int], object]


class ReleaseTerms(TypedDict):
    """The value of `Release.terms`, which `get_release_outdated_reason` later compares with the study."""

    withdrawals: int
    hides_keys: bool
    open_sources: list[str]
    confirmations: dict[str, str]
    withheld_count: int
    import_ids: list[int]
    # The SHA-256 of each distinct image in a release for publishing.
    image_hashes: list[str]


@dataclass(frozen=True)
class ExportResult:
    files: list[TableFile]
    # The SHA-256 of every file, by relative path.
    checksums: dict[str, str]
    terms: ReleaseTerms


def write_dataset(
    study: Study,
    directory: Path,
    options: ExportOptions,
    release_name: str,
    on_progress: ProgressCallback | None = None,
    *,
    with_licence: bool = True,
) -> ExportResult:
    (directory / "data").mkdir(parents=True)
    with open_settled_snapshot(study):
        options = select_exportable_cases(study, options)
        redactor = redaction.load_export_redactor(study, options, options.count_cohort_reads(study))
        counts, metrics = ExportCounts(redactor), SummaryMetrics(is_relevance=study.is_relevance)
        files = _write_dataset_tables(study, directory, options, counts, metrics, on_progress)
        metadata = build_export_metadata(study, options, files, counts, metrics)
        terms = ReleaseTerms(
            withdrawals=redaction.count_reader_withdrawals(study),
            hides_keys=redactor.hides_keys,
            open_sources=sorted(counts.sources_with_text) if options.for_publishing else [],
            confirmations={str(pk): digest for pk, digest in options.confirmations.items()},
            withheld_count=options.withheld_count,
            import_ids=list(study.imports.filter(undone_at=None).order_by("pk").values_list("pk", flat=True)),
            image_hashes=sorted(counts.image_hashes) if options.for_publishing else [],
        )
        if options.with_report:
            report_inputs = load_disagreement_inputs(study, options.filter_cases(study))
    report = build_redacted_report(report_inputs, redactor) if options.with_report else None
    checksums = write_metadata_files(directory, metadata, report, release_name, with_licence=with_licence)
    return ExportResult(files, checksums, terms)


def _write_dataset_tables(
    study: Study,
    directory: Path,
    options: ExportOptions,
    counts: ExportCounts,
    metrics: SummaryMetrics,
    on_progress: ProgressCallback | None,
) -> list[TableFile]:
    row_counts: Counter[str] = Counter()
    paths, open_writer = [(table, table.get_path(options.format)) for table in TABLES], TABLE_WRITERS[options.format]
    with ExitStack() as stack:
        appenders = {table.name: stack.enter_context(open_writer(table, directory / path)) for table, path in paths}
        for bundles in case_batches.iter_export_case_batches(study, options):
            for name, rows in build_export_table_rows(bundles, study.question_names, counts.redactor).items():
                row_counts[name] += len(rows)
                if name == FIGURES_TABLE.name:
                    for batch in iter_batches(rows, IMAGE_BATCH_SIZE):
                        appenders[name](list(map(_load_row_image, batch)))
                elif rows:
                    appenders[name](rows)
            counts.add_batch(bundles)
            metrics.add_batch(bundles)
            if on_progress:
                on_progress(len(bundles))
    return [TableFile(table, path, row_counts[table.name], hash_file(directory / path)) for table, path in paths]


def _load_row_image(row: TableRow) -> TableRow:
    try:
        return tuple(load_figure_content(cell) if isinstance(cell, Figure) else cell for cell in row)
    except FileNotFoundError:
        raise InvalidInputError(
            f"The storage lacks the file of a figure of {format_quoted(row[0])}. Restore it, or retire the case."
        ) from None


def write_metadata_files(
    directory: Path, metadata: ExportMetadata, report: dict[str, Any] | None, release_name: str, *, with_licence: bool
) -> dict[str, str]:
    """Write the other files and then the card, which lists their checksums. Return every file's checksum."""
    checksums = {file.path: file.digest for file in metadata.files}
    croissant = build_croissant_metadata(metadata, metadata.options.format)
    study = asdict(build_study_description(metadata))
    for path, document in {CROISSANT_PATH: croissant, STUDY_PATH: study, REPORT_PATH: report}.items():
        if document:
            checksums |= write_and_hash_json_file(directory, path, document)
    # The Hub asks for this file where the card says `license: other`.
    if with_licence and not metadata.licence:
        checksums |= write_and_hash_text_file(directory, LICENCE_PATH, render_licence_terms(metadata))
    card = append_readme_checksum(render_dataset_card(metadata, report, checksums, release_name), metadata.slug)
    return checksums | write_and_hash_text_file(directory, CARD_PATH, card)
