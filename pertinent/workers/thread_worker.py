"""Threads that poll the database for jobs, and pass each to a child process.

Without Redis, `serve` consumes every queue this way. With it, the `default` Celery worker consumes `POLLED_QUEUES`.
"""

import logging
import math
import multiprocessing
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.utils import timezone

from annotation.jobs import BULK_QUEUE, DEFAULT_QUEUE, INFERENCE_QUEUE, UPLOAD_QUEUE, heartbeat, run_job_by_id
from annotation.jobs.queue import BATCH_DELAY_SECONDS, filter_due_jobs, wakeup_events
from annotation.jobs.registry import QUEUES
from annotation.jobs.retries import JobFailure
from annotation.jobs.waiting import local_queues
from annotation.models import Job
from annotation.services.studies.hours_budget import pause_studies_over_budget
from pertinent.tasks import clean_up_expired_rows
from pertinent.workers.job_process import JobProcessPool

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1
_SHUTDOWN_TIMEOUT_SECONDS = 3


class _QueueOptions(NamedTuple):
    process_count: int
    # 0 for jobs that take locks which readers need.
    niceness: int = 0
    idle_timeout_seconds: float = 600
    batch_delay_seconds: float = 0


_OPTIONS_BY_QUEUE = {
    DEFAULT_QUEUE: _QueueOptions(1, batch_delay_seconds=BATCH_DELAY_SECONDS),
    UPLOAD_QUEUE: _QueueOptions(2),
    BULK_QUEUE: _QueueOptions(2),
    # The process keeps its model loaded.
    INFERENCE_QUEUE: _QueueOptions(1, niceness=10, idle_timeout_seconds=math.inf),
}
_shutdown_event, _cleanup_event, _budget_event = threading.Event(), threading.Event(), threading.Event()
_threads: list[threading.Thread] = []


def run_due_jobs(queue: str, run_job: Callable[[int], None]) -> bool:
    """Run the jobs that are due at the time of the call, and return whether there were any."""
    job_ids = filter_due_jobs(queue).values_list("pk", flat=True)
    max_job_id, job_id = job_ids.last() or 0, 0
    while job_id < max_job_id and (job_id := job_ids.filter(pk__gt=job_id, pk__lte=max_job_id).first() or 0):
        run_job(job_id)
    return bool(max_job_id)


def _call_task_in_pool(pool: JobProcessPool, job_id: int) -> JobFailure | None:
    if _shutdown_event.is_set() or ((failure := pool.call_job_task(job_id)) and _shutdown_event.is_set()):
        raise KeyboardInterrupt
    return failure


def _poll_queue(queue: str, pool: JobProcessPool, is_standby: bool) -> None:
    options = _OPTIONS_BY_QUEUE[queue]
    pool.stop_idle_processes(options.idle_timeout_seconds)
    if is_standby and heartbeat.filter_live_workers(queue).exists():
        return
    if run_due_jobs(queue, partial(run_job_by_id, call_task=partial(_call_task_in_pool, pool))):
        time.sleep(options.batch_delay_seconds)


def _start_polling_thread(name: str, poll: Callable[[], None], wakeup_event: threading.Event, seconds: float) -> None:
    def run_loop() -> None:
        with suppress(KeyboardInterrupt):
            while not _shutdown_event.is_set():
                wakeup_event.clear()
                try:
                    poll()
                except Exception as error:
                    log.warning("Polling for %s failed and will be retried: %s", name, error)
                    with suppress(Exception):
                        connection.close()
                    time.sleep(_POLL_INTERVAL_SECONDS)
                wakeup_event.wait(seconds)

    _threads.append(thread := threading.Thread(target=run_loop, name=name, daemon=True))
    thread.start()


def start_queue_consumers(*queues: str, poll_seconds: float = _POLL_INTERVAL_SECONDS, is_standby: bool = False) -> None:
    """Start polling `queues`. A standby has no heartbeat, and takes jobs only while no other consumer has one."""
    if not is_standby:
        heartbeat.start_heartbeat(*queues)
    local_queues.update(queues)
    for queue in queues:
        options = _OPTIONS_BY_QUEUE[queue]
        poll = partial(_poll_queue, queue, JobProcessPool(options.niceness), is_standby)
        for _ in range(options.process_count):
            _start_polling_thread(f"{queue} jobs", poll, wakeup_events[queue], poll_seconds)


def start_worker_threads() -> None:
    """Start the background work of `serve`."""
    # Physicians read while the workers are down or busy, so the process that serves them checks the budget.
    _start_polling_thread("hours budget", pause_studies_over_budget, _budget_event, _POLL_INTERVAL_SECONDS)
    if settings.REDIS_URL:
        # An API request waits for its import, also while the worker is down.
        start_queue_consumers(UPLOAD_QUEUE, is_standby=True)
        return
    # Retry failed jobs immediately: the cause, such as a missing extra, may have been fixed before this start.
    Job.objects.exclude(error="").exclude(due_at=None).update(due_at=timezone.now())
    start_queue_consumers(*QUEUES)
    _start_polling_thread("expired rows", clean_up_expired_rows, _cleanup_event, _POLL_INTERVAL_SECONDS)


def stop_worker_threads() -> None:
    """Kill the child processes. Their jobs become due, and the interrupted try does not count."""
    for event in (_shutdown_event, _cleanup_event, _budget_event, *wakeup_events.values()):
        event.set()
    deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
    while True:
        for child in multiprocessing.active_children():
            child.kill()
        if time.monotonic() > deadline or not any(thread.is_alive() for thread in _threads):
            return
        time.sleep(0.02)
