from argparse import ArgumentParser
from collections.abc import Collection
from functools import partial
from typing import Any

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import IMPORTED_TABLES, Table
from annotation.models import Study
from annotation.parsers.hub_download import download_if_hf_uri
from annotation.parsers.import_results import ImportSummary, ImportValidationError
from annotation.parsers.mapping_arguments import parse_mapping_arguments
from annotation.parsers.release_reader import ReleaseReader
from annotation.services.imports.history import bind_commit_hook, set_import_file_name
from pertinent.management.base import StudyCommand

_LARGE_FILE_BYTES = 5 * 10**6


class ImportCommand(StudyCommand):
    release_tables: Collection[Table] = IMPORTED_TABLES

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("path", metavar="FILE", help="path or hf://datasets/ URL of CSV, TSV, xlsx, JSON, JSON Lines or Parquet")
        add_mapping_arguments(parser)
        add("--dry-run", action="store_true", help="validate the file and write nothing")
        add("--skip-invalid", action="store_true", help="import the valid rows even if others are not")

    def handle_study(self, study: Study, /, *args: Any, **options: Any) -> None:
        with download_if_hf_uri(options["path"], self.release_tables) as path:
            self.import_path(study, options | {"path": path})

    def import_path(self, study: Study, options: dict[str, Any]) -> None:
        import_options = {field_name: options[field_name] for field_name in ("path", "dry_run", "skip_invalid")}
        if options["path"].is_file() and (size := options["path"].stat().st_size) > _LARGE_FILE_BYTES:
            self.write_stderr(f"Reading {size / 10**6:.0f} MB...")
        try:
            with bind_commit_hook(partial(set_import_file_name, file_name=options["path"].resolve().name)):
                summary = self.run_import(study, options, **parse_mapping_arguments(options), **import_options)
        except ImportValidationError as error:
            self.print_problems(error.summary)
            raise
        self.print_problems(summary)
        for warning in summary.warnings:
            self.write_stderr(f"Warning: {warning}")
        self.stdout.write(str(summary))
        if not summary.dry_run:
            jobs.drain_queue(study)

    def run_import(self, study: Study, options: dict[str, Any], **import_options: Any) -> ImportSummary:
        raise NotImplementedError

    def print_problems(self, summary: ImportSummary) -> None:
        if summary.problems:
            self.write_stderr("\n".join([*map(str, summary.problems), *summary.describe_unlisted_rows()]))


def add_mapping_arguments(parser: ArgumentParser) -> None:
    add = partial(parser.add_argument, action="append", default=[])
    add("--map", metavar="FIELD=COLUMN", help="the column, range, dotted path or pattern that holds a field")
    add("--set", metavar="FIELD=VALUE", help="a field's value in every row")
    add("--recode", metavar="FIELD:FROM=TO", help="read a field's value FROM as TO")
    parser.add_argument("--encoding", metavar="NAME", help="the encoding of a text file that is not UTF-8")


def open_import_path_if_release(import_options: dict[str, Any]) -> ReleaseReader | None:
    """Return a reader if the path is a release, and then remove `path` and the mapping from `import_options`."""
    if release := ReleaseReader.from_path(import_options["path"]):
        remove_file_options(import_options)
    return release


def remove_file_options(import_options: dict[str, Any]) -> None:
    """Remove `path` and the mapping, which must be empty for files that Pertinent wrote."""
    del import_options["path"]
    mapping_options = [import_options.pop(name) for name in parse_mapping_arguments({})]
    if any(mapping_options):
        raise InvalidInputError(
            "A Pertinent export has fixed columns and values. Omit --map, --set, --recode and --encoding."
        )
