"""Pages that attach models and show the progress of their runs."""

from collections.abc import Callable

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role
from annotation.permissions import STAFF_ROLES, StudyRequest, require_roles
from evaluation.forms.runs import ModelRunForm
from evaluation.inference.endpoints import ExternalEndpointError, authorize_model_endpoint
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs import creation, estimates, outputs, progress, scheduling, withholding
from evaluation.services.runs.backend_factory import MISSING_EXTRA_MESSAGE, can_run_local_models

_MAX_LISTED_RESULT_COUNT = 10


def _try_model_on_one_case(run: ModelRun) -> None:
    if not scheduling.start_model_run(run, limit=1, attach=False):
        raise InvalidInputError("There is no case left for this model to try.")


_RUN_ACTIONS: dict[str, Callable[[ModelRun], object]] = {
    "try": _try_model_on_one_case,
    "start": scheduling.start_model_run,
    "wake": scheduling.reset_run_backoff,
    "retry": scheduling.retry_failed_cases,
    "cancel": scheduling.cancel_model_run,
    "remove": scheduling.delete_empty_model_run,
}


@require_roles(*STAFF_ROLES)
def model_run_list(request: StudyRequest) -> HttpResponse:
    form, warning, estimate = ModelRunForm(request.POST or None), "", None
    if request.method == "POST" and request.role != Role.ADMIN:
        raise PermissionDenied
    if form.is_valid():
        try:
            arguments = form.get_model_arguments()
            allow_external = arguments.pop("allow_external")
            run = creation.find_or_build_model_run(study=request.study, settings=form.build_settings(), **arguments)
            estimate = estimates.estimate_model_run(run)
            if run.endpoint:
                authorize_model_endpoint(run.endpoint, allow_external=allow_external)
            if not _must_show_estimate(request, run, estimate):
                return redirect("model_run", request.study.slug, _create_and_start_model_run(request, form).pk)
        except ExternalEndpointError as error:
            warning = str(error)
        except InvalidInputError as error:
            form.add_error(None, str(error))
    context = {
        "runs": progress.list_run_progress(request.study),
        "form": form,
        "external_warning": warning,
        "estimate": estimate,
        # With Redis, the workers have an installation of their own.
        "missing_extra_message": "" if settings.REDIS_URL or can_run_local_models() else MISSING_EXTRA_MESSAGE,
    }
    return render(request, "evaluation/runs/summaries.html" if request.htmx else "evaluation/runs/list.html", context)


def _must_show_estimate(request: StudyRequest, run: ModelRun, estimate: estimates.RunEstimate) -> bool:
    """Context scores on an outside service start only from a page that showed their current request count."""
    is_costly = withholding.is_external_model(run) and estimate.usage.context_score_requests > 0
    was_shown = request.POST.get("estimated_requests") == str(estimate.usage.requests)
    return "estimate" in request.POST or is_costly and "start" in request.POST and not was_shown


def _create_and_start_model_run(request: StudyRequest, form: ModelRunForm) -> ModelRun:
    run = creation.get_or_create_model_run(
        study=request.study, settings=form.build_settings(), **form.get_model_arguments()
    )
    _RUN_ACTIONS["start" if "start" in request.POST else "try"](run)
    return run


def _list_model_run_settings(run: ModelRun) -> list[tuple[str, str]]:
    details = run.settings | run.provenance
    details |= details.pop("versions", {})
    return [(name.replace("_", " "), str(value)) for name, value in details.items() if value not in (None, "")]


@require_roles(*STAFF_ROLES)
def model_run_page(request: StudyRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(request.study.model_runs, pk=pk)
    finished = run.results.exclude(finished_at=None).select_related("case").order_by("-finished_at")
    [run_progress] = progress.list_run_progress(request.study, pk=pk)
    # The page polls while results are pending, and an estimate loads every remaining case.
    can_start = run.endpoint and run_progress.is_runnable and run_progress.unqueued_count
    context = {
        "progress": run_progress,
        "estimate": estimates.estimate_model_run(run) if can_start and not run_progress.pending_count else None,
        "outputs": outputs.describe_run_outputs(run),
        "missing_outputs": outputs.describe_missing_outputs(run),
        "run": run,
        "details": _list_model_run_settings(run),
        "latest_results": finished.exclude(status=ModelResult.Status.FAILED)[:_MAX_LISTED_RESULT_COUNT],
        "failures": finished.filter(status=ModelResult.Status.FAILED)[:_MAX_LISTED_RESULT_COUNT],
    }
    return render(request, "evaluation/runs/state.html" if request.htmx else "evaluation/runs/run.html", context)


@require_roles(Role.ADMIN)
@require_POST
def apply_model_run_action(request: StudyRequest, pk: int, action: str) -> HttpResponse:
    run = get_object_or_404(request.study.model_runs, pk=pk)
    if action not in _RUN_ACTIONS:
        raise Http404
    try:
        _RUN_ACTIONS[action](run)
    except InvalidInputError as error:
        messages.error(request, str(error))
    if run.pk is None:
        return redirect("model_runs", request.study.slug)
    return redirect("model_run", request.study.slug, pk)
