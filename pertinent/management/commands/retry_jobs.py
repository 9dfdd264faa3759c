from typing import Any

from annotation import jobs
from annotation.domain.text import format_count
from annotation.models import Job
from pertinent.management.base import SiteCommand


class Command(SiteCommand):
    help = "Queue the failed and stopped jobs again, each with all its tries."

    def handle(self, **options: Any) -> None:
        self.stdout.write(f"Queued {format_count(jobs.retry_failed_jobs(Job.objects.all()), 'failed job')} again.")
