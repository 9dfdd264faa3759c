"""Blocking a command until inference jobs finish, with or without a worker."""

import threading
import time
from collections.abc import Callable, Iterable

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone
from tqdm import tqdm

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat
from annotation.models import Job, Study
from annotation.services.consensus import changes
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs.scheduling import filter_model_run_jobs

_POLL_INTERVAL_SECONDS = 0.3


def wait_for_inference_jobs(
    get_jobs: Callable[[], QuerySet[Job]], get_pending_ids: Callable[[], set[int]], *, title: str, case_count: int
) -> None:
    """Show a progress bar until `get_pending_ids` returns no case ID. Raise InvalidInputError if a job fails."""
    if not case_count:
        return
    finished = threading.Event()

    def show_progress() -> None:
        with tqdm(total=case_count, desc=title, unit="case") as bar:
            is_finished = False
            while not is_finished:
                is_finished = finished.wait(1)
                bar.update(case_count - len(get_pending_ids()) - bar.n)
        connection.close()

    progress_thread = threading.Thread(target=show_progress, daemon=True)
    progress_thread.start()
    try:
        while pending_ids := get_pending_ids():
            _run_or_poll_job(get_jobs(), pending_ids)
    finally:
        finished.set()
        progress_thread.join()


def _run_or_poll_job(inference_jobs: QuerySet[Job], pending_ids: set[int]) -> None:
    """Run the first due job for `pending_ids` in this process if no worker is alive; otherwise sleep."""
    if failed_job := inference_jobs.exclude(error="").first():
        raise InvalidInputError(failed_job.error)
    if not heartbeat.filter_live_workers(jobs.INFERENCE_QUEUE).exists():
        for job in inference_jobs.filter(due_at__lte=timezone.now()).order_by("pk"):
            if pending_ids.intersection(job.arguments["case_ids"]):
                return jobs.run_job_by_id(job.pk, merge_case_ids=pending_ids)
    return time.sleep(_POLL_INTERVAL_SECONDS)


def wait_for_model_results(run: ModelRun, case_ids: Iterable[int]) -> None:
    if not (requested_ids := set(case_ids)):
        return
    changes.apply_pending_changes(run.study)
    pending_results = run.results.filter(status=ModelResult.Status.PENDING)
    wait_for_inference_jobs(
        lambda: filter_model_run_jobs(run),
        lambda: requested_ids.intersection(pending_results.values_list("case_id", flat=True)),
        title=run.name,
        case_count=len(requested_ids),
    )
    run.refresh_from_db()
    if run.closed:
        raise InvalidInputError(run.error)


def wait_for_variant_inference(study: Study, variant: str) -> None:
    for run in study.model_runs.filter(attached=True).order_by("pk"):
        pending_results = run.results.filter(status=ModelResult.Status.PENDING, case__variant=variant)
        wait_for_model_results(run, pending_results.values_list("case_id", flat=True))
