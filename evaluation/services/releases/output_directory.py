"""Exporting into a directory that may contain an earlier export."""

from pathlib import Path
from tempfile import TemporaryDirectory

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_file
from annotation.domain.release_schema import (
    CARD_PATH,
    CROISSANT_PATH,
    FORMATS,
    LICENCE_PATH,
    REPORT_PATH,
    STUDY_PATH,
    TABLES,
    TableFile,
)
from annotation.models import Study
from annotation.services import audit
from evaluation.datasets.checksums import has_valid_readme_checksum
from evaluation.services.releases import redaction, writer
from evaluation.services.releases.export_options import ExportOptions

_TABLE_PATHS = [table.get_path(file_format) for table in TABLES for file_format in FORMATS]
_EXPORT_PATHS = [CARD_PATH, CROISSANT_PATH, REPORT_PATH, STUDY_PATH, LICENCE_PATH, *_TABLE_PATHS]


def export_to_directory(
    study: Study, directory: Path, options: ExportOptions, on_progress: writer.ProgressCallback | None = None
) -> list[TableFile]:
    """Replace the study's earlier export, in any format, and leave other files unchanged."""
    options.validate_selection(study)
    if any(path.exists() and not path.is_dir() for path in (directory, directory / "data")):
        raise InvalidInputError(f"{directory} and {directory / 'data'} must be directories, not files.")
    own_paths = _list_previous_export_files(study, directory, options)
    with_licence = LICENCE_PATH in own_paths or not (directory / LICENCE_PATH).exists()
    (directory / "data").mkdir(parents=True, exist_ok=True)
    # Stage inside `directory`, so that each move is an atomic rename within one file system.
    with TemporaryDirectory(dir=directory, prefix=".pertinent-") as temporary_directory:
        new, old = Path(temporary_directory, "new"), Path(temporary_directory, "old")
        export = writer.write_dataset(
            study, new, options, release_name="", on_progress=on_progress, with_licence=with_licence
        )
        (old / "data").mkdir(parents=True)
        # The old card is removed first and the new one added last, so a card never describes other tables.
        removals = [(directory / path, old / path) for path in _list_previous_export_files(study, directory, options)]
        _move_files_with_rollback(removals + [(new / path, directory / path) for path in export.checksums])
    audit.record_audit_event(study, "export.written", format=options.format, for_publishing=options.for_publishing)
    return export.files


def _list_previous_export_files(study: Study, directory: Path, options: ExportOptions) -> list[str]:
    """Return the paths to replace. Raise `InvalidInputError` unless each is an unedited export file of `study`."""
    existing_paths = [path for path in _EXPORT_PATHS if (directory / path).exists()]
    card = (directory / CARD_PATH).read_text("utf-8", "replace") if CARD_PATH in existing_paths else ""
    is_own_card = has_valid_readme_checksum(card, study.slug, redaction.get_anonymous_study_slug(study))
    own_paths = []
    for path in existing_paths:
        if is_own_card if path == CARD_PATH else hash_file(directory / path) in card:
            own_paths.append(path)
        # Users save the output of `pertinent report` as report.json, which conflicts only if `with_report` is set.
        # Their own LICENSE is kept, in place of the generated one.
        elif path != LICENCE_PATH and (path != REPORT_PATH or options.with_report):
            raise InvalidInputError(
                f"{directory / path} was edited, or is not from an export of {study.slug}, and would be overwritten. "
                "Export to another directory."
            )
    return own_paths


def _move_files_with_rollback(moves: list[tuple[Path, Path]]) -> None:
    started_moves = []
    try:
        for source, target in moves:
            started_moves.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started_moves):
            if target.exists():
                target.replace(source)
        raise
