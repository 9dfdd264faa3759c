"""Enqueue, lease, run and retry jobs. A job can run twice, so every task must be idempotent."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, partial
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Greatest, Least
from django.utils import timezone

from annotation.database import insert_instance
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs.registry import BULK_QUEUE, DEFAULT_QUEUE, INFERENCE_QUEUE, QUEUES, UPLOAD_QUEUE, get_task
from annotation.jobs.retries import MAX_TRY_COUNT, JobFailure, record_job_failure
from annotation.models import Job, Study
lazy from annotation.jobs.celery_dispatcher import CeleryDispatcher, count_broker_messages

log = logging.getLogger(__name__)

# With Redis, Celery delivers the jobs of the first queues, and workers poll the database for those of the others.
CELERY_QUEUES, POLLED_QUEUES = (DEFAULT_QUEUE, INFERENCE_QUEUE), (BULK_QUEUE, UPLOAD_QUEUE)
WORKER_LOST_MESSAGE = "Its worker exited during each try. It may have run out of memory."
LEASE_DURATION = timedelta(seconds=settings.LEASE_SECONDS)
# The delay between batches, during which mergeable jobs accumulate.
BATCH_DELAY_SECONDS = 0.5
_MAX_MERGED_CASE_COUNT = 200
# It bounds the row of a job that `iter_merged_case_ids` extends.
_MAX_EXTENDED_CASE_COUNT = 4096

# The running job, and the `merge_case_ids` of its `run_job_by_id`.
_running_job: ContextVar[tuple[Job, Collection[int] | None] | None] = ContextVar("running_job", default=None)

# These wake the threads of this process that poll a queue.
wakeup_events = {queue: threading.Event() for queue in QUEUES}


@cache
def _get_celery_dispatcher() -> CeleryDispatcher:
    """Create the dispatcher on first use, because its thread would not survive the fork of a worker pool."""
    return CeleryDispatcher(BATCH_DELAY_SECONDS)


def enqueue_job(task_name: str, study: Study, /, *, queue: str = "", **arguments: Any) -> Job:
    """Create a job that calls the task with `study` and `arguments`, in the current transaction."""
    task = get_task(task_name)
    job = Job(study=study, queue=queue or task.queue, task=task_name, arguments=arguments)
    insert_instance(job)
    transaction.on_commit(lambda: _dispatch_job(job))
    return job


def _dispatch_job(job: Job) -> None:
    if settings.REDIS_URL and job.queue in CELERY_QUEUES:
        _get_celery_dispatcher().add_job(job)
    else:
        wakeup_events[job.queue].set()


def filter_due_jobs(queue: str) -> QuerySet[Job]:
    return Job.objects.filter(queue=queue, due_at__lte=timezone.now()).order_by("pk")


def publish_lost_jobs() -> None:
    """Republish the due jobs of each empty broker queue: their message was lost, or their worker died."""
    for queue in CELERY_QUEUES:
        if not count_broker_messages(queue):
            for job in filter_due_jobs(queue).defer("arguments")[:5000]:
                _get_celery_dispatcher().add_job(job)


def start_periodic_thread(interval: timedelta, action: Callable[[], object], *, until: threading.Event) -> None:
    """Call `action`, a database write, on a new thread every `interval` until the event `until` is set."""

    def run_loop() -> None:
        while not until.wait(interval.total_seconds()):
            try:
                action()
            except DatabaseError as error:
                log.warning("Periodic database write failed: %s", error)
            finally:
                connection.close()

    threading.Thread(target=run_loop, daemon=True).start()


def run_job_by_id(
    job_id: int,
    *,
    merge_case_ids: Collection[int] | None = None,
    call_task: Callable[[int], JobFailure | None] | None = None,
) -> None:
    """Run the job unless it is complete, leased or stopped. On failure, keep its row, with the cause.

    `merge_case_ids` limits `iter_merged_case_ids` to the jobs that have one of those cases.
    `call_task` replaces `call_job_task`, to call it in another process.
    """
    job_row, now = Job.objects.filter(pk=job_id), timezone.now()
    # A running job has no error, so a due one that was tried and has none has lost its worker.
    due_row, is_exhausted = job_row.filter(due_at__lte=now), Q(error="", tries__gte=MAX_TRY_COUNT)
    if not due_row.exclude(is_exhausted).update(due_at=now + LEASE_DURATION, tries=F("tries") + 1, error=""):
        if due_row.filter(is_exhausted).exists():
            record_job_failure(job_id, JobFailure(WORKER_LOST_MESSAGE, is_expected=False))
        return
    finished_event = threading.Event()
    start_periodic_thread(
        LEASE_DURATION / 3,
        lambda: job_row.filter(error="").update(due_at=timezone.now() + LEASE_DURATION),
        until=finished_event,
    )
    try:
        failure = call_task(job_id) if call_task else call_job_task(job_id, merge_case_ids)
    except KeyboardInterrupt:
        job_row.update(due_at=timezone.now(), tries=Least(Greatest("tries", 1), MAX_TRY_COUNT) - 1)
        raise
    finally:
        finished_event.set()
    if failure:
        record_job_failure(job_id, failure)
    else:
        job_row.delete()


def call_job_task(job_id: int, merge_case_ids: Collection[int] | None = None) -> JobFailure | None:
    """Call the task of a job whose lease the caller holds."""
    try:
        if job := Job.objects.filter(pk=job_id).select_related("study").first():
            with _running_job.set((job, merge_case_ids)):
                _call_job_function(job)
    except InvalidInputError as error:
        log.info("Job %s failed", job_id)
        return JobFailure(str(error), is_expected=True)
    except MemoryError:
        log.error("Job %s ran out of memory", job_id)
        return JobFailure("There was not enough memory.", is_expected=False)
    except Exception as error:
        log.exception("Job %s failed", job_id)
        return JobFailure(f"{type(error).__name__}: {error}", is_expected=False)
    return None


def record_job_progress() -> None:
    """Make the running job's try its first. A long task calls this when it has stored a part of its result."""
    if (context := _running_job.get()) and (job := context[0]).tries > 1:
        job.tries = 1
        Job.objects.filter(pk=job.pk).update(tries=1)


def _call_job_function(job: Job) -> None:
    task = get_task(job.task)
    if task.is_mergeable:
        with transaction.atomic():
            task.function(job.study, case_ids=_merge_pending_jobs(job))
    else:
        task.function(job.study, **job.arguments)


def _merge_pending_jobs(job: Job) -> list[int]:
    """Delete the untried jobs of the same study and task, and return their case IDs with those of `job`.

    Jobs that were tried are never merged, so that a failing one cannot block the rest.
    """
    case_ids = set(job.arguments["case_ids"])
    merged_job_ids: list[int] = []
    untried_jobs = filter_due_jobs(job.queue).filter(study_id=job.study_id, task=job.task, tries=0)
    for other_job in untried_jobs.select_for_update(skip_locked=True)[: _MAX_MERGED_CASE_COUNT + 1]:
        if max(len(merged_job_ids) + 1, len(case_ids) + len(other_job.arguments["case_ids"])) > _MAX_MERGED_CASE_COUNT:
            transaction.on_commit(partial(_dispatch_job, other_job))
            break
        case_ids.update(other_job.arguments["case_ids"])
        merged_job_ids.append(other_job.pk)
    Job.objects.filter(pk__in=merged_job_ids).delete()
    return sorted(case_ids)


def iter_merged_case_ids() -> Iterator[list[int]]:
    """Each time it is advanced, merge the queue's next job into the running one, and yield its `case_ids`.

    It ends at a job that was tried or differs in more than `case_ids`, so other work keeps its turn. The running job's
    row stores the merged cases, so its lease and retries cover them.
    """
    if not (context := _running_job.get()):
        return
    job, allowed_ids = context
    while len(job.arguments["case_ids"]) < _MAX_EXTENDED_CASE_COUNT:
        with transaction.atomic():
            # Neither lock waits: a cancellation deletes both rows, in any order.
            own_row = Job.objects.filter(pk=job.pk).select_for_update(skip_locked=True)
            other = filter_due_jobs(job.queue).exclude(pk=job.pk).select_for_update(skip_locked=True).first()
            if not other or other.tries or (other.study_id, other.task) != (job.study_id, job.task):
                return
            case_ids = other.arguments["case_ids"]
            is_allowed = allowed_ids is None or any(case_id in allowed_ids for case_id in case_ids)
            if not is_allowed or other.arguments != job.arguments | {"case_ids": case_ids} or not own_row.first():
                return
            job.arguments = job.arguments | {"case_ids": job.arguments["case_ids"] + case_ids}
            job.save(update_fields=["arguments"])
            other.delete()
        yield case_ids
