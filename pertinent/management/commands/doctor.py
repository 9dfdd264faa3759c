from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from pertinent.management.base import DJANGO_OPTIONS
from pertinent.operations import diagnostics


class Command(BaseCommand):
    """Not a `SiteCommand`, which would migrate the database and fail if there is no site."""

    help = "Check the database, migrations, broker, workers, backups, GPU and mail, and suggest a fix for each failure."
    requires_system_checks: list[str] = []
    suppressed_base_arguments = DJANGO_OPTIONS

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--gpu", action="store_true", help="fail if this machine has no GPU")

    def handle(self, gpu: bool, **options: Any) -> None:
        failed_checks = []
        for name, result in diagnostics.run_diagnostics(gpu_required=gpu):
            self.stdout.write(f"{result.severity:<7}{name:<18}{result.text}")
            if result.fix:
                self.stdout.write(f"{'':<25}{result.fix}")
            if result.severity == diagnostics.FAULT:
                failed_checks.append(name)
        if failed_checks:
            raise CommandError(f"Failed checks: {', '.join(failed_checks)}.")
