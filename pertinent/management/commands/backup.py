from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from tqdm import tqdm

from pertinent.management.base import SiteCommand
from pertinent.operations.backup.create import create_backup
from pertinent.operations.backup.daily import create_daily_backup


class Command(SiteCommand):
    help = "Write the whole site to one file. The site can keep running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", metavar="FILE", type=Path, nargs="?", help="by default, make today's daily backup now"
        )

    def handle(self, file: Path | None, **options: Any) -> None:
        with tqdm(unit=" rows", delay=1) as progress_bar:
            if file:
                create_backup(file, progress_bar.update)
            location = file or f"{settings.BACKUP_LOCATION.rstrip('/')}/{create_daily_backup(progress_bar.update)}"
        self.stdout.write(f"Wrote {location}. It contains names, keys and password hashes: keep it private.")
