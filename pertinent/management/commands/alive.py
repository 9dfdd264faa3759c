from argparse import ArgumentParser
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat, queue
from pertinent.management.base import SiteCommand
from pertinent.operations import auto_migrate


class Command(SiteCommand):
    help = "Exit with status 0 if this host's worker or scheduler has a recent heartbeat. For health checks."
    # An inference worker's machine has neither the data directory nor the secret key.
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("queue", choices=[*queue.CELERY_QUEUES, heartbeat.SCHEDULER])

    def handle(self, queue: str, **options: Any) -> None:
        if auto_migrate.get_sqlite_path():
            auto_migrate.require_initialized_database()
        if not heartbeat.has_local_worker(queue):
            raise InvalidInputError(f"No recent heartbeat from `{queue}` on this host.")
