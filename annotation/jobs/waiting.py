"""Waiting for jobs in a request or command."""

import math
import time

from django.db.models import Q
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat
from annotation.jobs.queue import POLLED_QUEUES, run_job_by_id
from annotation.jobs.registry import DEFAULT_QUEUE
from annotation.models import Job, Study

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.01, 0.25
# The queues that this process passes to child processes.
local_queues: set[str] = set()


def wait_for_job(job: Job, timeout_seconds: float = math.inf) -> None:
    """Wait until `job` has finished or stopped. In a script, which has no worker, try it once in this process."""
    if job.queue not in local_queues and not heartbeat.filter_live_workers(job.queue).exists():
        run_job_by_id(job.pk)
        return
    started_at, active_row = time.monotonic(), Job.objects.filter(pk=job.pk).exclude(due_at=None)
    while (elapsed_seconds := time.monotonic() - started_at) < timeout_seconds and active_row.exists():
        time.sleep(min(_MIN_POLL_SECONDS + elapsed_seconds / 20, _MAX_POLL_SECONDS))


def drain_queue(study: Study, queue: str = DEFAULT_QUEUE) -> None:
    """Run the pending jobs of `study` in this process, and wait for those that other processes have leased.

    The default queue includes `POLLED_QUEUES`, without their stopped jobs, which could kill this process.
    """
    polled_jobs = Q(queue__in=POLLED_QUEUES if queue == DEFAULT_QUEUE else (), due_at__isnull=False)
    for job_id in list(study.jobs.filter(Q(queue=queue) | polled_jobs).order_by("pk").values_list("pk", flat=True)):
        job_row = Job.objects.filter(pk=job_id)
        job_row.exclude(error="").update(due_at=timezone.now())
        run_job_by_id(job_id)
        while job := job_row.first():
            if job.error:
                raise InvalidInputError(job.error)
            time.sleep(0.1)
            run_job_by_id(job_id)
