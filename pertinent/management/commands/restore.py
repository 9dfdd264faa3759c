from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from tqdm import tqdm

from annotation.models import Study
from pertinent.management.base import SiteCommand
from pertinent.operations.backup.restore import restore_backup


class Command(SiteCommand):
    help = "Load a backup into an empty site, on SQLite or PostgreSQL."
    creates_site = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, file: Path, **options: Any) -> None:
        with tqdm(unit=" rows", delay=1) as progress_bar:
            warnings = restore_backup(file, progress_bar.update)
        for warning in warnings:
            self.write_stderr(warning)
        study_count = Study.objects.count()
        self.stdout.write(f"Restored {study_count:,} {'study' if study_count == 1 else 'studies'} from {file}.")
