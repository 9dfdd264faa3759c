from typing import Any

from annotation.domain.release_schema import MODEL_RESULT_TABLES
from annotation.models import Study
from annotation.parsers.import_results import ImportSummary
from evaluation.datasets.result_files import find_result_tables
from evaluation.services.runs.release_results import import_evaluation_results, import_exported_model_results
from evaluation.services.runs.result_import import import_model_results
from pertinent.management.import_command import ImportCommand, open_import_path_if_release, remove_file_options


class Command(ImportCommand):
    help = "Import models' results from a file, an export or `evaluate`'s output. An invalid row writes nothing."
    release_tables = MODEL_RESULT_TABLES

    def run_import(self, study: Study, options: dict[str, Any], **import_options: Any) -> ImportSummary:
        if output := find_result_tables(import_options["path"]):
            remove_file_options(import_options)
            return import_evaluation_results(study, *output, **import_options)
        if release := open_import_path_if_release(import_options):
            return import_exported_model_results(study, release, **import_options)
        return import_model_results(study, **import_options)
