"""The `score_cases` task: judge a batch of cases, and commit each result separately."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any

from django.db import transaction
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import Figure
from annotation.models import Case, Study
from annotation.services import figure_files
from annotation.services.consensus import offers
from evaluation.inference.backends.interface import Backend
from evaluation.inference.case_input import build_case_vignette
from evaluation.inference.run_settings import find_provenance_change
from evaluation.inference.thinking import contains_thinking
from evaluation.inference.types import (
    BalanceExhaustedError,
    CaseInferenceError,
    InferenceSettings,
    JudgeUnavailableError,
    Judgment,
    Vignette,
    format_one_line_error,
)
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs import backend_factory, creation, scheduling, stored_responses, withholding
lazy from evaluation.inference import pipeline

_PENDING = ModelResult.Status.PENDING


def score_cases(study: Study, run_id: int, case_ids: list[int]) -> None:
    run = ModelRun.objects.filter(pk=run_id).first()
    if run is None or not (results := _load_screened_pending_results(run, case_ids)):
        return
    if run.closed:
        # The job that closed it was interrupted, or the deletion is in progress.
        scheduling.enqueue_pending_result_deletion(run)
        return
    if run.paused:
        raise InvalidInputError(run.error)
    open_runs = ModelRun.objects.filter(pk=run_id, closed=False)
    try:
        settings = creation.get_run_settings(run)
        _judge_and_save_results(run, _load_probed_backend(run, settings), settings, results)
    except BalanceExhaustedError as error:
        message = f"Paused: add credit to the account, then press Resume or repeat run_model. {error}"
        # A run that was cancelled meanwhile has nothing to resume.
        open_runs.filter(results__status=_PENDING).update(paused=True, error=message)
        raise InvalidInputError(message) from None
    except (JudgeUnavailableError, InvalidInputError) as error:
        open_runs.filter(paused=False).update(error=str(error))
        raise InvalidInputError(str(error)) from None
    if ModelRun.objects.filter(pk=run_id, closed=True).exists():
        scheduling.enqueue_pending_result_deletion(run)
    stored_responses.delete_finished_responses()


def store_run_error(study: Study, cause: str, *, run_id: int, **_: Any) -> None:
    study.model_runs.filter(pk=run_id, closed=False, paused=False).update(error=cause)


def _load_probed_backend(run: ModelRun, settings: InferenceSettings) -> Backend:
    backend = backend_factory.load_model_backend(run)
    if not (run.endpoint and run.provenance):
        return backend
    # Version 0.1.0 left thinking at the server's default, so the mode of a model that can think is unknown.
    if "thinking" not in run.provenance and backend.get_capabilities(thinking=True).thinks:
        ModelRun.objects.filter(pk=run.pk, closed=False).update(provenance=run.provenance | {"thinking": None})
    probed, recorded = pipeline.get_provenance(backend, settings), creation.get_recorded_provenance(run)
    has_changed = any(recorded.get(key, probed[key]) != probed[key] for key in ("revision", "score_method", "thinking"))
    # A change closes the run, so a second probe must confirm it: a transient error can look like a missing feature.
    return backend_factory.load_model_backend(run) if has_changed else backend


def _judge_and_save_results(
    run: ModelRun, backend: Backend, settings: InferenceSettings, first_results: list[ModelResult]
) -> None:
    study, started_results = run.study, {}
    # A local model continues with the next jobs' cases, so that its batch does not drain at the end of each job.
    later_results = map(
        partial(_load_screened_pending_results, run), () if run.endpoint else jobs.iter_merged_case_ids()
    )

    def iter_vignettes() -> Iterator[Vignette]:
        for index, result in enumerate(chain(first_results, chain.from_iterable(later_results))):
            started_results[index] = result
            vignette = build_model_input(study, result.case, result.question)
            yield replace(vignette, response_directory=stored_responses.get_response_directory(result))

    study_provenance = {} if study.is_relevance else {"questions": study.questions}
    with closing(pipeline.iter_indexed_judgments(backend, iter_vignettes(), settings)) as judgments:
        for index, judgment in judgments:
            provenance = pipeline.get_provenance(backend, settings) | study_provenance
            if not save_judgment(started_results.pop(index), judgment, provenance):
                return
            jobs.record_job_progress()


def _load_screened_pending_results(run: ModelRun, case_ids: list[int]) -> list[ModelResult]:
    """Return the pending results with their cases, after deleting those that are withheld from `run`."""
    pending = run.results.filter(case_id__in=case_ids, status=_PENDING).select_related("case").order_by("pk")
    if not withholding.is_external_model(run):
        return list(pending)
    with transaction.atomic():
        # Lock the cases, so that their text and confirmations cannot change between the scan and the load.
        offers.lock_cases(case_ids)
        pending.filter(case_id__in=withholding.find_phi_withheld_ids(run, case_ids)).delete()
        return list(pending)


@transaction.atomic
def save_judgment(result: ModelResult, judgment: Judgment, provenance: dict[str, Any]) -> bool:
    """Store `judgment` in `result`. Return False if the run was cancelled or closed, so that the job must stop."""
    offers.lock_case(result.case_id)
    run = ModelRun.objects.select_for_update(no_key=True).filter(pk=result.run_id).first()
    if run is None or not _close_run_on_provenance_change(run, provenance, judgment):
        return False
    row = run.results.filter(pk=result.pk)
    if row.filter(status=_PENDING).update(**replace_nul_characters(asdict(judgment)), finished_at=timezone.now()):
        offers.increment_revisions([result.case_id])
    # Editing a case also deletes its row, but the job must then continue with its other cases.
    return row.exists() or run.results.filter(status=_PENDING).exists()


def _close_run_on_provenance_change(run: ModelRun, provenance: dict[str, Any], judgment: Judgment) -> bool:
    """Store the first result's `provenance`, close `run` if a later one differs, and return whether it is open."""
    if judgment.status == ModelResult.Status.FAILED or run.closed:
        return not run.closed
    run.provenance, run.error = run.provenance or replace_nul_characters(provenance), run.error if run.paused else ""
    if "thinking" not in run.provenance:
        # Version 0.1.0 left a served model's thinking at the server's default, which only its replies show.
        replies = run.results.filter(status=ModelResult.Status.OK).values_list("reply", flat=True)[:1]
        has_thought = bool(run.endpoint) and any(map(contains_thinking, replies))
        run.provenance["thinking"] = has_thought or provenance.get("thinking")
    # Only a case with figures shows whether the model takes them.
    if figure_state := next(iter(judgment.details.get("figures", {}).values()), run.provenance.get("figures")):
        run.provenance.setdefault("figures", figure_state)
        provenance = provenance | {"figures": figure_state}
    if name := find_provenance_change(creation.get_recorded_provenance(run), provenance):
        run.closed, run.attached = True, False
        run.error = f"The {name} has changed since this run began. Attach the model again for a new run."
    run.save(update_fields=["provenance", "error", "closed", "attached"])
    return not run.closed


def replace_nul_characters(value: Any) -> Any:
    """Recursively replace NUL, which PostgreSQL rejects, with U+FFFD."""
    if isinstance(value, dict):
        return {key: replace_nul_characters(item) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_nul_characters(item) for item in value]
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


def build_model_input(study: Study, case: Case, question: str) -> Vignette:
    question_text = next((entry["text"] for entry in study.questions if entry["name"] == question), "")
    return build_case_vignette(case, question_text, _load_figure_content, is_relevance=study.is_relevance)


def _load_figure_content(figure: Figure) -> bytes:
    try:
        return figure_files.load_figure_content(figure)
    except Exception as error:
        raise CaseInferenceError(
            f"The inference worker cannot read figure {figure.number}. Give it the site's figure storage with "
            f"PERTINENT_FIGURE_STORAGE, and retry. {format_one_line_error(error)}"
        ) from error
