from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.phi_detection import find_phi_in_text
from annotation.domain.text import format_count
from annotation.forms.figures import FigureForm, FigureZipForm
from annotation.models import Case, Role
from annotation.parsers.case_figures import find_citing_text, list_missing_figure_names
from annotation.parsers.images import MAX_IMAGE_BYTES
from annotation.permissions import StudyRequest, require_roles
from annotation.services.consensus import offers
from annotation.services.imports import direct_uploads, uploads
from annotation.services.moderation import figure_editing, missing_figures
from annotation.services.studies.phi_screening import hash_value_repr
from annotation.views.shortcuts import paginate_rows, run_and_flash_result, run_if_form_valid


@require_roles(Role.ADMIN)
def edit_case_figures(request: StudyRequest, pk: int) -> HttpResponse:
    case = get_object_or_404(request.study.cases, pk=pk)
    figures = {str(unit.figure.number): unit.figure for unit in case.units if unit.figure} | {"new": None}
    posted_key = request.POST.get("figure")
    forms = [
        FigureForm(case, figure, *((request.POST, request.FILES) if key == posted_key else ()))
        for key, figure in figures.items()
    ]
    if request.method == "POST":
        form = next((form for form in forms if form.is_bound), None)
        if not form:
            messages.error(request, "Nothing was changed: that figure has been removed.")
        if not form or run_if_form_valid(form, lambda: _save_figure_form(request, case, form)):
            return redirect(request.path)
    context = {"case": case, "forms": forms, "frozen_reason": figure_editing.get_figures_frozen_reason(case)}
    return render(request, "annotation/moderation/figure_editing.html", context)


def _save_figure_form(request: StudyRequest, case: Case, form: FigureForm) -> None:
    fields = form.cleaned_data
    # Encoding is slow, so it precedes the lock.
    file = fields.pop("image", None)
    image = file and figure_editing.encode_figure_file(file.name, file.read(MAX_IMAGE_BYTES + 1))
    with transaction.atomic():
        offers.lock_study(case.study_id)
        if not Case.objects.filter(pk=case.pk, revision=case.revision).exists():
            raise InvalidInputError("Not saved: the case has just changed. Reload the page.")
        if not form.figure:
            figure = figure_editing.attach_figure(case=case, image=image, **fields)
        elif "remove" not in request.POST:
            figure = figure_editing.update_figure(case=case, number=form.figure.number, **fields)
        else:
            figure_editing.remove_figure(case=case, number=form.figure.number)
            messages.success(request, f"Removed figure {form.figure.number}.")
            return
    messages.success(request, f"Saved figure {figure.number}, at position {figure.position} of {len(case.sentences)}.")
    for kind, excerpt in find_phi_in_text(figure.caption):
        messages.warning(request, f"The caption seems to hold {kind}: {excerpt}")


@require_roles(Role.ADMIN)
def missing_figures_page(request: StudyRequest) -> HttpResponse:
    case_ids = missing_figures.find_cases_lacking_figures(request.study)
    form = FigureZipForm(*((request.POST, request.FILES) if "attach" in request.POST else ()))
    if form.is_bound and (response := run_if_form_valid(form, lambda: _attach_zip(request, form))):
        return response
    if request.method == "POST" and not form.is_bound:
        run_and_flash_result(request, lambda: _retire_or_dismiss_cases(request, case_ids))
        return redirect(request.path)
    page = paginate_rows(request, case_ids)
    rows = [
        {"case": case, "file_names": list_missing_figure_names(case).values(), "citation": find_citing_text(case)}
        for case in request.study.cases.filter(pk__in=list(page)).order_by("pk")
    ]
    context = {"form": form, "page": page, "rows": rows, "list_digest": hash_value_repr(case_ids)}
    return render(request, "annotation/moderation/missing_figures.html", context)


def _attach_zip(request: StudyRequest, form: FigureZipForm) -> HttpResponse:
    """Show the result on this page if the job is quick, and otherwise redirect to the upload's page."""
    job = direct_uploads.start_direct_upload(
        study=request.study, kind=direct_uploads.FIGURES_KIND, file=form.cleaned_data["file"], actor_id=request.user.pk
    )
    jobs.wait_for_job(job, uploads.WAIT_SECONDS)
    upload = get_object_or_404(request.study.uploads, pk=job.arguments["upload_id"])
    if upload.is_busy:
        return redirect("upload", request.study.slug, upload.pk)
    uploads.delete_uploads(request.study.uploads.filter(pk=upload.pk))
    if upload.refusal:
        raise InvalidInputError(upload.refusal)
    level = messages.SUCCESS if upload.findings["result"]["figures"] else messages.WARNING
    messages.add_message(request, level, upload.findings["outcome"])
    for error in upload.findings["errors"]:
        messages.error(request, error)
    return redirect(request.path)


def _retire_or_dismiss_cases(request: StudyRequest, listed_ids: list[int]) -> str:
    if list_digest := request.POST.get("retire_all"):
        if list_digest != hash_value_repr(listed_ids):
            raise InvalidInputError("Nothing was retired: the list has changed since you saw it. Review it again.")
        case_ids = listed_ids
    else:
        case_ids = [int(value) for value in request.POST.getlist("chosen") if value.isdecimal() and len(value) < 18]
    if "dismiss" in request.POST:
        count = missing_figures.dismiss_cases_lacking_figures(study=request.study, case_ids=case_ids)
        return f"Marked {format_count(count, 'case')} as needing no figure."
    count = missing_figures.retire_cases_lacking_figures(study=request.study, case_ids=case_ids)
    return f"Retired {format_count(count, 'case')}."
