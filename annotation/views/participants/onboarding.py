"""A physician's start page, closing questionnaire and withdrawal page."""

from django.contrib import auth, messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.forms.onboarding import OnboardingForm, QuestionnaireForm
from annotation.forms.participants import WithdrawalForm
from annotation.models import Question, Role, User
from annotation.permissions import StudyRequest, require_roles
from annotation.services.assignment import progress, selection
from annotation.services.participants import panel_signups, readers, withdrawal
from annotation.services.participants.mail import get_study_contact
from annotation.views.reads import get_request_reader
from annotation.views.shortcuts import get_post_data, run_and_flash_result, run_if_form_valid


@require_roles(Role.PHYSICIAN)
def onboarding_page(request: StudyRequest) -> HttpResponse:
    reader = get_request_reader(request)
    form = OnboardingForm(reader, get_post_data(request))
    if form.is_valid():
        try:
            form.save()
            return redirect("read", request.study.slug)
        except InvalidInputError as error:
            messages.error(request, str(error))
            return redirect("start", request.study.slug)
    if "agree" in form.errors:
        form.data = {name: value for name, value in form.data.items() if name != "agree"}
    closing_form = QuestionnaireForm(reader, Question.When.AFTER)
    summary = progress.summarize_reader_progress(reader)
    may_be_finished = bool(closing_form.fields) and not summary["available_count"]
    context = {
        "form": form,
        "progress": summary,
        "practice_count": progress.count_finished_reads(reader)["practice_count"],
        "blocking_reason": selection.get_status_blocking_reason(reader),
        "is_closing_form_due": may_be_finished and progress.has_finished_study(reader),
        "contact": get_study_contact(request.study),
        "completion_code": panel_signups.issue_completion_code(reader),
    }
    return render(request, "annotation/reads/start.html", context)


@require_roles(Role.PHYSICIAN)
@require_POST
def save_specialties(request: StudyRequest) -> HttpResponse:
    reader = get_request_reader(request)

    def save() -> str:
        readers.set_reader_specialties(reader=reader, specialties=request.POST.get("specialties", ""))
        return f"Your specialties are now: {reader.specialty or 'none'}."

    run_and_flash_result(request, save)
    return redirect("start", request.study.slug)


@require_roles(Role.PHYSICIAN)
def closing_questions(request: StudyRequest) -> HttpResponse:
    reader = get_request_reader(request)
    form = QuestionnaireForm(reader, Question.When.AFTER, get_post_data(request))
    # Accept a POST even if a case has become available since the GET, so that the responses are not lost.
    is_due = (
        selection.filter_reads_toward_quota(reader).exists() if form.is_bound else progress.has_finished_study(reader)
    )
    if not (is_due and form.fields):
        return redirect("start", request.study.slug)
    if not form.is_valid():
        return render(request, "annotation/reads/closing.html", {"closing_form": form})
    form.save()
    messages.success(request, "Thank you. Your answers are in.")
    return redirect("start", request.study.slug)


@require_roles(Role.PHYSICIAN)
def withdraw_self(request: StudyRequest) -> HttpResponse:
    reader = get_request_reader(request)
    form = WithdrawalForm(get_post_data(request))
    if run_if_form_valid(form, lambda: withdrawal.withdraw_from_study(reader=reader, keep_reads=form.keep_reads)):
        has_account = User.objects.filter(pk=request.user.pk).exists()
        if not has_account:
            auth.logout(request)
        del request.study
        return render(
            request, "annotation/reads/withdrawn.html", {"keeps_reads": form.keep_reads, "has_account": has_account}
        )
    context = {
        "form": form,
        "read_count": reader.reads.completed().count(),
        "contact": get_study_contact(request.study),
    }
    return render(request, "annotation/reads/withdraw.html", context)
