"""Starting, retrying, invalidating and cancelling runs. Each enqueued case has pending results and belongs to a job."""

from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from annotation import jobs
from annotation.database import build_id_list_sql, iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Consensus, Job, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs.withholding import find_phi_withheld_ids, get_cached_phi_withheld_ids, is_external_model

_Status = ModelResult.Status
_UNFINISHED_STATUSES = [_Status.PENDING, _Status.FAILED]

# Small enough to distribute a study among workers. A local model merges further jobs as it has room.
_CASES_PER_JOB = 16
_DELETION_MESSAGE = "This run is being deleted."


def filter_model_run_jobs(run: ModelRun) -> QuerySet[Job]:
    return Job.objects.filter(study_id=run.study_id, queue=jobs.INFERENCE_QUEUE, arguments__run_id=run.pk)


def filter_unscored_cases(run: ModelRun, *, include_failed: bool = False) -> QuerySet[Case]:
    """Return the cases that lack a result and are not withheld, those with a consensus first."""
    unfinished_statuses = _UNFINISHED_STATUSES if include_failed else [_Status.PENDING]
    results = ModelResult.objects.filter(run_id=run.pk, case=OuterRef("pk"))
    finished_results = results.exclude(status__in=unfinished_statuses)
    is_complete = Q(*(Exists(finished_results.filter(question=name)) for name in run.study.question_names))
    withheld_ids = build_id_list_sql(get_cached_phi_withheld_ids(run.study, [run]))
    cases = run.study.cases.in_results().exclude(is_complete).exclude(pk__in=withheld_ids)
    has_consensus = Exists(Consensus.objects.filter(case=OuterRef("pk")))
    return cases.order_by(has_consensus.desc(), "pk")


def _lock_model_run(run: ModelRun) -> None:
    """Call it after `enqueue_change`, which may lock cases: a worker locks its case and then the run."""
    run.refresh_from_db(from_queryset=ModelRun.objects.select_for_update(no_key=True))


def _require_runnable_model(run: ModelRun) -> None:
    if run.backend == ModelRun.Backend.IMPORTED:
        raise InvalidInputError("These results were imported, so there is no model to run.")
    if run.closed:
        raise InvalidInputError(run.error)


@transaction.atomic
def _enqueue_case_inference(run: ModelRun, case_ids: Sequence[int]) -> None:
    """Create pending results and jobs for the `case_ids` that have no result and are not withheld from `run`."""
    withheld_ids = find_phi_withheld_ids(run, case_ids)
    case_ids = [case_id for case_id in case_ids if case_id not in withheld_ids]
    _lock_model_run(run)
    existing_keys: set[tuple[int, str]] = set()
    for batch in iter_batches(case_ids):
        existing_keys.update(run.results.filter(case_id__in=batch).values_list("case_id", "question"))
    new_keys = [key for key in product(case_ids, run.study.question_names) if key not in existing_keys]
    if not new_keys or run.closed:
        return
    if not run.results.filter(status=_Status.PENDING).exists():
        run.busy_since = timezone.now()
        run.save(update_fields=["busy_since"])
    results = (ModelResult(run_id=run.pk, case_id=case_id, question=question) for case_id, question in new_keys)
    ModelResult.objects.bulk_create(results, batch_size=2000)
    for batch in iter_batches(dict.fromkeys(case_id for case_id, _ in new_keys), _CASES_PER_JOB):
        jobs.enqueue_job("score_cases", run.study, queue=jobs.INFERENCE_QUEUE, run_id=run.pk, case_ids=batch)


@register_operation("enqueue_inference", is_local=False)
def _enqueue_run_cases(study: Study, case_ids: list[int], *, run_id: int, replace_failed: bool = False) -> None:
    for run in study.model_runs.filter(pk=run_id, closed=False):
        if replace_failed:
            _delete_run_results(study, case_ids, run_id=run_id, statuses=[_Status.FAILED])
        existing_ids = set(Case.objects.filter(pk__in=case_ids).values_list("pk", flat=True))
        _enqueue_case_inference(run, [pk for pk in case_ids if pk in existing_ids])


@register_operation("delete_model_results", is_local=False)
def _delete_run_results(study: Study, case_ids: list[int], *, run_id: int, statuses: list[str]) -> None:
    # With `status` in the filter, SQLite would scan every such result of the run.
    rows = ModelResult.objects.filter(run=run_id, case__in=case_ids).values_list("pk", "status")
    ModelResult.objects.filter(pk__in=[pk for pk, status in rows if status in statuses]).delete()


def start_model_run(run: ModelRun, *, limit: int | None = None, attach: bool = True) -> list[int]:
    """Enqueue the first `limit` cases that have no result, or all of them, and return their IDs."""
    # The selection reads every case, so it precedes the lock.
    result_case_ids = run.study.cases.in_results().values_list("pk", flat=True)
    known_ids = set(result_case_ids.all())
    case_ids = list(filter_unscored_cases(run).values_list("pk", flat=True)[:limit])
    with transaction.atomic():
        # Imports take this lock, so each imported case is either added below or enqueued for the attached run.
        offers.lock_study(run.study_id)
        if limit is None and result_case_ids.count() != len(known_ids):
            case_ids += sorted(set(result_case_ids.all()) - known_ids - set(case_ids))
        changes.enqueue_change(run.study, case_ids, "enqueue_inference", run_id=run.pk)
        _lock_model_run(run)
        _require_runnable_model(run)
        run.attached |= attach
        run.save(update_fields=["attached"])
        reset_run_backoff(run)
        audit.record_audit_event(run.study, "run.started", run=run.pk, cases=len(case_ids), outside=run.may_leave)
    return case_ids


def reset_run_backoff(run: ModelRun) -> None:
    """Clear the run's error and pause, and make its failed jobs due immediately."""
    ModelRun.objects.filter(pk=run.pk, closed=False).update(error="", paused=False)
    jobs.retry_failed_jobs(filter_model_run_jobs(run))


@transaction.atomic
def retry_failed_cases(run: ModelRun) -> list[int]:
    offers.lock_study(run.study_id)
    failed = run.results.filter(status=_Status.FAILED)
    case_ids = list(failed.order_by("case_id").values_list("case_id", flat=True).distinct())
    if case_ids:
        audit.record_audit_event(run.study, "run.retried", run=run.pk, cases=len(case_ids))
    changes.enqueue_change(run.study, case_ids, "enqueue_inference", run_id=run.pk, replace_failed=True)
    _lock_model_run(run)
    _require_runnable_model(run)
    return case_ids


@transaction.atomic
def enqueue_pending_result_deletion(run: ModelRun) -> None:
    offers.lock_study(run.study_id)
    operations = ["enqueue_inference", "delete_model_results"]
    run.study.pending_changes.filter(operation__in=operations, arguments__run_id=run.pk).delete()
    case_ids = set(run.results.filter(status=_Status.PENDING).values_list("case_id", flat=True))
    changes.enqueue_change(run.study, case_ids, "delete_model_results", run_id=run.pk, statuses=[_Status.PENDING])


@transaction.atomic
def cancel_model_run(run: ModelRun) -> None:
    """Detach `run` and delete its pending results and jobs. A running job stops at its next save."""
    enqueue_pending_result_deletion(run)
    _lock_model_run(run)
    filter_model_run_jobs(run).delete()
    run.attached, run.paused, run.error = False, False, run.error if run.closed else ""
    run.save(update_fields=["attached", "paused", "error"])
    audit.record_audit_event(run.study, "run.cancelled", run=run.pk)


def is_model_run_empty(run: ModelRun) -> bool:
    return not run.results.filter(status__in=set(_Status).difference(_UNFINISHED_STATUSES)).exists()


def delete_empty_model_run(run: ModelRun) -> None:
    """Close `run`, so that it gets no result, and delete it with the last of its pending and failed results."""
    with changes.open_change_transaction(run.study):
        run.study.pending_changes.filter(arguments__run_id=run.pk).delete()
        case_ids = set(run.results.values_list("case_id", flat=True))
        changes.enqueue_change(run.study, case_ids, "delete_model_run", run_id=run.pk)
        _lock_model_run(run)
        if not is_model_run_empty(run):
            raise InvalidInputError("This run has results, so it stays.")
        run.closed, run.attached, run.paused, run.error = True, False, False, _DELETION_MESSAGE
        run.save(update_fields=["closed", "attached", "paused", "error"])
        filter_model_run_jobs(run).delete()
        audit.record_audit_event(run.study, "run.removed", run=run.pk)
        _delete_run_batch(run.study, [], run_id=run.pk)


@register_operation("delete_model_run", is_local=False)
def _delete_run_batch(study: Study, case_ids: list[int], *, run_id: int) -> None:
    _delete_run_results(study, case_ids, run_id=run_id, statuses=list(_UNFINISHED_STATUSES))
    if not ModelResult.objects.filter(run=run_id).exists():
        study.model_runs.filter(pk=run_id, error=_DELETION_MESSAGE).delete()


def enqueue_cases_for_model_runs(study: Study, case_ids: Sequence[int]) -> None:
    for run in study.model_runs.filter(attached=True).order_by("pk"):
        _enqueue_case_inference(run, case_ids)


def enqueue_inference_on_new_cases(study: Study, case_ids: Collection[int], **_: Any) -> None:
    """Handle `cases_added`. An original of a relevance study is enqueued when it gets a consensus."""
    if study.model_runs.filter(attached=True).exists():
        cases = study.cases.in_results().filter(pk__in=build_id_list_sql(case_ids))
        if study.is_relevance:
            cases = cases.exclude(variant="", consensus=None)
        enqueue_cases_for_model_runs(study, list(cases.order_by("pk").values_list("pk", flat=True)))


def enqueue_phi_cleared_cases(study: Study, case_ids: Collection[int], **_: Any) -> None:
    """Handle `cases_cleared`: enqueue the previously withheld cases for attached external runs."""
    cases = study.cases.in_results().filter(pk__in=build_id_list_sql(case_ids)).order_by("pk")
    for run in filter(is_external_model, study.model_runs.filter(attached=True).order_by("pk")):
        _enqueue_case_inference(run, list(cases.values_list("pk", flat=True)))


def enqueue_inference_on_consensus(study: Study, case_ids: Collection[int], **_: Any) -> None:
    consensuses = Consensus.objects.filter(pk__in=case_ids).order_by("pk")
    if study.model_runs.filter(attached=True).exists():
        enqueue_cases_for_model_runs(study, list(consensuses.values_list("pk", flat=True)))


def invalidate_case_model_results(case: Case, reworded: bool, **_: Any) -> None:
    """Delete the results of `case`, and enqueue it again for each run that is attached or has pending results.

    Unless `reworded`, only the sentence boundaries changed, so imported results keep their answers.
    """
    for run in ModelRun.objects.filter(pk__in=case.model_results.values("run")).order_by("pk"):
        results = run.results.filter(case=case)
        if run.backend == ModelRun.Backend.IMPORTED and not reworded:
            results.filter(status=ModelResult.Status.UNANSWERED).delete()
            results.update(context_scores=[], context_score_se=[], self_reports=[], perplexities=[], r_squared=None)
        else:
            discard_case_results(run, case)


def discard_case_results(run: ModelRun, case: Case) -> None:
    """Delete the results of `run` on `case`, and enqueue it again if `run` is attached or has pending results."""
    is_active = run.attached or run.results.filter(status=ModelResult.Status.PENDING).exists()
    # Pending rows are deleted too, so that a worker that loaded the old text has no row to update.
    run.results.filter(case=case).delete()
    if is_active and case.is_for_study:
        _enqueue_case_inference(run, [case.pk])


def requeue_pending_results(case: Case) -> None:
    """Replace the pending results of `case`, so that a worker that loaded its old units has no row to update."""
    pending_results = case.model_results.filter(status=_Status.PENDING)
    for run in list(ModelRun.objects.filter(pk__in=pending_results.values("run")).order_by("pk")):
        pending_results.filter(run=run).delete()
        _enqueue_case_inference(run, [case.pk])
