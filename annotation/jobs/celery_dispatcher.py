"""Publish job IDs to Celery. The `Job` row is the source of truth; the periodic sweep republishes lost messages."""

import logging
import threading
import time
from collections.abc import Hashable

import redis
from celery import Celery
from django.conf import settings
from kombu.exceptions import OperationalError

from annotation.jobs.registry import find_task
from annotation.models import Job

log = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 5


def get_job_deduplication_key(job: Job) -> Hashable:
    """Return a key that is equal for jobs that merge, which therefore need only one message."""
    task = find_task(job.task)
    return (job.study_id, job.task) if task and task.is_mergeable and not job.tries else job.pk


def count_broker_messages(queue: str) -> int:
    with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=5) as client:
        return client.llen(queue)


class CeleryDispatcher:
    """Publishes on a background thread, so that no request blocks on a slow or unreachable Redis."""

    def __init__(self, batch_delay_seconds: float) -> None:
        # This app only publishes, by task name. The workers' app defines the task.
        self._app = Celery(set_as_current=False, fixups=[], config_source=settings.CELERY_BROKER_CONFIG)
        self._pending_jobs: dict[Hashable, Job] = {}
        self._condition = threading.Condition()
        threading.Thread(target=self._run_publish_loop, args=[batch_delay_seconds], name="outbox", daemon=True).start()

    def add_job(self, job: Job) -> None:
        with self._condition:
            self._pending_jobs[get_job_deduplication_key(job)] = job
            self._condition.notify()

    def _pop_pending_jobs(self) -> list[Job]:
        with self._condition:
            self._condition.wait_for(lambda: self._pending_jobs)
            jobs, self._pending_jobs = self._pending_jobs, {}
        return list(jobs.values())

    def _run_publish_loop(self, batch_delay_seconds: float) -> None:
        while True:
            try:
                for job in self._pop_pending_jobs():
                    self._app.send_task("run_job", [job.pk], queue=job.queue, ignore_result=True)
            except (OperationalError, redis.RedisError, OSError) as error:
                log.warning("Cannot publish to Redis (%s); jobs stay pending in the database.", type(error).__name__)
                time.sleep(_RETRY_DELAY_SECONDS)
            time.sleep(batch_delay_seconds)
