from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from annotation.forms.studies import NewStudyForm, QuestionsForm, SettingsForm, TextsForm
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Role, Study
from annotation.models.studies import MAX_STUDY_TEXT_LENGTH
from annotation.permissions import StudyRequest, require_roles
from annotation.services.participants import consent
from annotation.services.studies import lifecycle, questions
from annotation.views.shortcuts import get_post_data, run_and_flash_result, run_if_form_valid

_STATUS_NOTICES = {
    "open": "The study is open. Physicians can read.",
    "paused": "The study is paused. Physicians can finish the case on their screen, and get no more.",
    "closed": "The study is closed. Its reports and exports stay available.",
}


def _flash_saved_and_reload(request: StudyRequest) -> HttpResponse:
    messages.success(request, "Saved.")
    return redirect(request.path)


@login_required
def new_study(request: Any) -> HttpResponse:
    if not lifecycle.can_create_studies(request.user):
        raise PermissionDenied
    form = NewStudyForm(get_post_data(request))
    if run_if_form_valid(
        form, lambda: lifecycle.create_study(**form.cleaned_data, status=Study.Status.DRAFT, admin=request.user)
    ):
        return redirect("study", form.cleaned_data["slug"])
    return render(request, "annotation/studies/new_study.html", {"form": form})


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_study_settings(request: StudyRequest) -> HttpResponse:
    form = SettingsForm(request.study, get_post_data(request))
    if run_if_form_valid(form, lambda: lifecycle.update_study(study=request.study, **form.cleaned_data)):
        return _flash_saved_and_reload(request)
    return render(request, "annotation/studies/settings.html", {"form": form})


@require_roles(Role.ADMIN)
@require_POST
def change_status(request: StudyRequest) -> HttpResponse:
    status = request.POST.get("status", "")
    notice = _STATUS_NOTICES.get(status, "The study is a draft.")
    run_and_flash_result(request, lambda: lifecycle.set_study_status(study=request.study, status=status), notice)
    return redirect("study", request.study.slug)


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_instructions_and_consent(request: StudyRequest) -> HttpResponse:
    study = request.study
    form = TextsForm(study, consent.get_current_consent_text(study).text, get_post_data(request))

    @transaction.atomic
    def save_texts() -> None:
        changes = {name: form.cleaned_data[name] for name in form.changed_data}
        if "consent" in changes:
            consent.set_consent_text(study=study, text=changes.pop("consent"))
        lifecycle.update_study(study=study, **changes)

    if run_if_form_valid(form, save_texts):
        return _flash_saved_and_reload(request)
    return render(
        request, "annotation/studies/texts.html", {"form": form, "withdrawal_terms": consent.WITHDRAWAL_TERMS}
    )


@require_roles(Role.ADMIN)
@require_POST
def preview_text(request: StudyRequest) -> HttpResponse:
    text = request.POST.get(request.GET.get("of", ""), "")[:MAX_STUDY_TEXT_LENGTH]
    return render(request, "annotation/studies/text_preview.html", {"text": text})


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_study_questions(request: StudyRequest) -> HttpResponse:
    study = request.study
    form = QuestionsForm(study, get_post_data(request))
    if run_if_form_valid(form, lambda: lifecycle.update_study(study=study, questions=form.get_questions())):
        return _flash_saved_and_reload(request)
    return render(
        request,
        "annotation/studies/questions.html",
        {"form": form, "frozen_reason": questions.get_questions_frozen_reason(study)},
    )
