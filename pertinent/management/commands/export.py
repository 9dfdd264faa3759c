from argparse import ArgumentParser
from dataclasses import fields
from pathlib import Path
from typing import Any

from django.template.defaultfilters import pluralize
from tqdm import tqdm

from annotation.domain.release_schema import FORMATS
from annotation.models import Study
from annotation.services.studies.phi_screening import describe_phi_withheld_count
from evaluation.datasets.licences import LICENCES
from evaluation.services.releases.export_options import ExportOptions, select_exportable_cases
from evaluation.services.releases.output_directory import export_to_directory
from pertinent.management.base import StudyCommand


class Command(StudyCommand):
    help = "Write the study as a Hugging Face dataset."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("output_directory", metavar="DIRECTORY", type=Path, help="created if it does not exist")
        add("--format", choices=FORMATS, default="parquet", help="(default: parquet)")
        for flag, name in {"--cohort": "cohorts", "--source": "sources", "--model": "model_runs"}.items():
            add(flag, dest=name, action="append", metavar="NAME", help="export only this one; repeatable")
        add("--for-publishing", action="store_true", help="apply the redactions of a published release")
        add("--with-report", action="store_true", help="include the report's statistics, which takes longer")
        add(
            "--with-free-text",
            action="store_true",
            help="with --for-publishing, keep readers' free text where the case's text is published",
        )
        add("--licence", choices=list(LICENCES), default="", help="the licence of the study's own labels")

    def handle_study(self, study: Study, /, **options: Any) -> None:
        output_directory = options["output_directory"].expanduser()
        export_options = ExportOptions(**{field.name: options[field.name] for field in fields(ExportOptions)})
        selection = select_exportable_cases(study, export_options, use_cache=True)
        with tqdm(total=selection.filter_cases(study).count(), unit=" cases", delay=1, leave=False) as progress_bar:
            files = export_to_directory(study, output_directory, export_options, progress_bar.update)
        self.stdout.write(f"Exported {study.slug} to {output_directory}:")
        for file in files:
            self.stdout.write(f"  {file.path:<32}{file.row_count:>10,} row{pluralize(file.row_count)}")
        if selection.withheld_count:
            self.stdout.write(describe_phi_withheld_count(selection.withheld_count))
        if empty_tables := [file.table.name for file in files if not file.row_count]:
            self.write_stderr(f"No rows in {', '.join(empty_tables)}; `datasets` loads only tables that have rows.")
