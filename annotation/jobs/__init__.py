"""The transactional outbox. `Job` rows record pending work, which Celery, a child process or a command executes."""

from annotation.jobs.queue import enqueue_job, iter_merged_case_ids, record_job_progress, run_job_by_id
from annotation.jobs.registry import BULK_QUEUE, DEFAULT_QUEUE, INFERENCE_QUEUE, UPLOAD_QUEUE, register_task
from annotation.jobs.retries import retry_failed_jobs
from annotation.jobs.waiting import drain_queue, wait_for_job

__all__ = [
    "BULK_QUEUE",
    "DEFAULT_QUEUE",
    "INFERENCE_QUEUE",
    "UPLOAD_QUEUE",
    "drain_queue",
    "enqueue_job",
    "iter_merged_case_ids",
    "record_job_progress",
    "register_task",
    "retry_failed_jobs",
    "run_job_by_id",
    "wait_for_job",
]
