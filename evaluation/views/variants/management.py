"""The variants page: creating variants, showing their status, and opening and closing second rounds."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consensus, Role, Study
from annotation.permissions import STAFF_ROLES, StudyRequest, require_roles
from evaluation.forms.runs import WriterForm
from evaluation.forms.variants import RoundForm
from evaluation.inference.endpoints import ExternalEndpointError
from evaluation.perturbations import kinds, pruning
from evaluation.services.variants import capacity, dispatch, llm_scheduling, variant_status
from evaluation.services.variants.pruned_variants import list_sentence_pruning_kinds
from evaluation.services.variants.second_round import CloseRoundSummary, OpenRoundSummary, close_round, open_round


def _build_variant_status_context(study: Study) -> dict[str, Any]:
    rows = variant_status.list_variant_statuses(study)
    return {"rows": rows, "is_generating": any(row.counts["waiting"] for row in rows)}


def _render_variants_page(request: StudyRequest, writer_form: WriterForm, warning: str = "") -> HttpResponse:
    study = request.study
    context = _build_variant_status_context(study) | {
        "reader_advice": capacity.describe_required_reader_count(study),
        "has_cases": study.cases.in_results().exists(),
        "rule_based_kinds": kinds.RULE_BASED_KINDS.items(),
        "model_written_kinds": kinds.MODEL_WRITTEN_KINDS.items(),
        "writer_form": writer_form,
        "selected_kind": request.POST.get("kind", next(iter(kinds.MODEL_WRITTEN_KINDS))),
        "external_warning": warning,
        "pruning_kinds": [(kind, pruning.describe_pruned_variant(kind)) for kind in list_sentence_pruning_kinds(study)],
        "has_consensus": Consensus.objects.filter(case__study=study, case__variant="").exists(),
        "form": RoundForm(study),
    }
    return render(request, "evaluation/variants/variants.html", context)


@require_roles(*STAFF_ROLES)
def variants_page(request: StudyRequest) -> HttpResponse:
    if request.htmx:
        return render(request, "evaluation/variants/status.html", _build_variant_status_context(request.study))
    last_writer = request.study.writers.order_by("pk").values("model", "endpoint").last()
    return _render_variants_page(request, WriterForm(initial=last_writer))


def _redirect_with_message(request: StudyRequest, result: object) -> HttpResponse:
    match result:
        case OpenRoundSummary(is_readable=False) | CloseRoundSummary(cancelled_read_count=0):
            level = messages.WARNING
        case _:
            level = messages.SUCCESS
    messages.add_message(request, level, str(result).replace("`", ""))
    return redirect("variants", request.study.slug)


def _run_action_and_redirect(request: StudyRequest, action: Callable[[], object]) -> HttpResponse:
    try:
        return _redirect_with_message(request, action())
    except InvalidInputError as error:
        messages.error(request, str(error).replace("`", ""))
        return redirect("variants", request.study.slug)


@require_roles(Role.ADMIN)
@require_POST
def create_variants(request: StudyRequest) -> HttpResponse:
    study, kind = request.study, request.POST.get("kind", "")
    if kind not in kinds.MODEL_WRITTEN_KINDS:
        return _run_action_and_redirect(request, lambda: dispatch.create_or_enqueue_variants(study=study, kind=kind))
    form = WriterForm(request.POST)
    if form.is_valid():
        try:
            summary = dispatch.create_or_enqueue_variants(study=study, kind=kind, **form.get_model_arguments())
            return _redirect_with_message(request, summary)
        except ExternalEndpointError as warning:
            return _render_variants_page(request, form, str(warning))
        except InvalidInputError as error:
            form.add_error(None, str(error))
    return _render_variants_page(request, form)


@require_roles(Role.ADMIN)
@require_POST
def resume_or_cancel_generation(request: StudyRequest, pk: int, action: str) -> HttpResponse:
    writer = get_object_or_404(request.study.writers, pk=pk)
    if action == "resume":
        return _run_action_and_redirect(request, lambda: llm_scheduling.resume_variant_generation(writer=writer))
    if action != "cancel":
        raise Http404
    llm_scheduling.cancel_variant_generation(writer=writer)
    return _redirect_with_message(request, "Cancelled. What has been written stays.")


@require_roles(Role.ADMIN)
@require_POST
def open_second_round(request: StudyRequest) -> HttpResponse:
    def open_from_form() -> OpenRoundSummary:
        form = RoundForm(request.study, request.POST)
        for field, errors in form.errors.items():
            raise InvalidInputError(f"{form[field].label}: {errors[0]}")
        data = form.cleaned_data
        options = {"variant": data["variant"], "read_target": data["reads"], "sample_size": data["sample"]}
        return open_round(study=request.study, cohort=request.study.cohorts.get(name=data["cohort"]), **options)

    return _run_action_and_redirect(request, open_from_form)


@require_roles(Role.ADMIN)
@require_POST
def close_second_round(request: StudyRequest) -> HttpResponse:
    variant = request.POST.get("variant", "")
    return _run_action_and_redirect(request, lambda: close_round(study=request.study, variant=variant))
