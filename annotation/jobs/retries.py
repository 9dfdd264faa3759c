"""When a failed job runs again, and when it stops. A stopped job has no `due_at`, and waits for a manual retry."""

from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from annotation.jobs.registry import find_task
from annotation.models import Job

# Both count the tries since the job last made progress. The second takes about two hours.
MAX_TRY_COUNT = 5
MAX_EXPECTED_FAILURE_TRY_COUNT = 20
_MAX_BACKOFF = timedelta(minutes=10)


class JobFailure(NamedTuple):
    cause: str
    # The task named the cause, which may be temporary, such as a model server that is down.
    is_expected: bool


def record_job_failure(job_id: int, failure: JobFailure) -> None:
    """Store the cause, and delay the job's next try with exponential backoff, or stop the job after its last try."""
    if not (job := Job.objects.filter(pk=job_id).select_related("study").first()):
        return
    job_row, error = Job.objects.filter(pk=job_id), " ".join(failure.cause.replace("\0", "").split())[:500]
    if job.tries < (MAX_EXPECTED_FAILURE_TRY_COUNT if failure.is_expected else MAX_TRY_COUNT):
        job_row.update(due_at=timezone.now() + min(timedelta(seconds=2**job.tries), _MAX_BACKOFF), error=error)
        return
    with transaction.atomic():
        if (task := find_task(job.task)) and task.on_stop:
            task.on_stop(job.study, error, **job.arguments)
        job_row.update(due_at=None, error=error)


def retry_failed_jobs(jobs: QuerySet[Job]) -> int:
    """Make those of `jobs` that have an error due, with all their tries. Return how many they are."""
    return jobs.exclude(error="").update(error="", tries=0, due_at=timezone.now())
