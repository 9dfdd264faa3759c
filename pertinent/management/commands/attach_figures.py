from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from annotation.domain.text import format_count
from annotation.models import Study
from annotation.parsers.figure_sources import open_figure_source
from annotation.services.consensus.changes import apply_pending_changes
from annotation.services.moderation import missing_figures
from pertinent.management.base import StudyCommand


class Command(StudyCommand):
    help = "Attach figures to the cases that lack them. Name each file as the case file did, or ID.png, or ID_2.png."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("path", type=Path, metavar="DIRECTORY", help="a directory or zip of images")
        parser.add_argument("--retire-rest", action="store_true", help="retire the cases that still lack a figure")

    def handle_study(self, study: Study, /, *args: Any, **options: Any) -> None:
        with open_figure_source(options["path"]) as source:
            summary = missing_figures.attach_missing_figures(study=study, source=source)
        self.stdout.write(str(summary))
        if summary.problems:
            self.write_stderr("\n".join(summary.problems))
            raise CommandError(f"The figures of {format_count(len(summary.problems), 'case')} were not attached.")
        if options["retire_rest"] and (case_ids := missing_figures.find_cases_lacking_figures(study)):
            count = missing_figures.retire_cases_lacking_figures(study=study, case_ids=case_ids)
            apply_pending_changes(study)
            self.stdout.write(f"Retired {format_count(count, 'case')}.")
