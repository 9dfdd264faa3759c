from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import call_command

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role
from evaluation.services.runs.backend_factory import MISSING_EXTRA_MESSAGE, can_run_local_models
from pertinent import server
from pertinent.demo import seed, views
from pertinent.management.base import SiteCommand


class Command(SiteCommand):
    help = "Try Pertinent on a ready-made study, isolated from real studies."
    creates_site = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--reset", action="store_true", help="delete the demo's data and seed it again")

    def handle(self, port: int, reset: bool, **options: Any) -> None:
        if not settings.DEMO:
            raise InvalidInputError("Start the demo with `pertinent demo`, which isolates it from real studies.")
        if reset:
            call_command("flush", interactive=False, verbosity=0)
        jobs.drain_queue(seed.seed_demo_studies())
        server.run_server("127.0.0.1", port, self.print_startup_message)

    def print_startup_message(self) -> None:
        self.stdout.write("The Pertinent demo is running. Its cases are model-written and its readers simulated.\n\n")
        for role in (Role.PHYSICIAN, Role.ADMIN, Role.RESEARCHER):
            self.stdout.write(f"  {role.label + ':':<12}{views.build_demo_sign_in_url(role.value)}")
        self.stdout.write("\nRead one case as the physician, then find it as the researcher. Ctrl+C stops.")
        self.stdout.flush()
        if not can_run_local_models():
            self.write_stderr(MISSING_EXTRA_MESSAGE)
