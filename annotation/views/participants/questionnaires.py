from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_GET

from annotation.forms.participants import QuestionForm
from annotation.forms.versioning import lock_study_on_post
from annotation.models import Question, Role
from annotation.permissions import StudyRequest, require_roles
from annotation.services import audit
from annotation.services.participants import questionnaires
from annotation.views.shortcuts import build_csv_response, get_post_data, run_if_form_valid


@require_roles(Role.ADMIN)
def questionnaire_editor_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    form = QuestionForm(get_post_data(request), initial={"when": request.GET.get("when")})
    if run_if_form_valid(form, lambda: questionnaires.save_questionnaire_question(study=study, **form.cleaned_data)):
        messages.success(request, "Added the question.")
        return redirect(f"{request.path}?when={form.cleaned_data['when']}")
    questions = study.questionnaire.filter(retired=False).order_by("position")
    counts = questionnaires.count_responses(study, questions)
    sections = [
        (when.label, [(row, counts[row.pk]) for row in questions if row.when == when]) for when in Question.When
    ]
    return render(request, "annotation/participants/questionnaires.html", {"form": form, "sections": sections})


@require_roles(Role.ADMIN)
@lock_study_on_post
def edit_question(request: StudyRequest, question: int) -> HttpResponse:
    study = request.study
    row = get_object_or_404(study.questionnaire, pk=question, retired=False)
    initial = {name: getattr(row, name) for name in QuestionForm.base_fields}
    form = QuestionForm(get_post_data(request), initial=initial | {"options": "\n".join(row.options)})
    if "up" in request.POST:
        questionnaires.move_question_up(study=study, question=row)
    elif "remove" in request.POST:
        questionnaires.remove_questionnaire_question(study=study, question=row)
        messages.success(request, "That question is no longer asked. Any answers to it are kept.")
    elif not run_if_form_valid(
        form, lambda: questionnaires.save_questionnaire_question(study=study, question=row, **form.cleaned_data)
    ):
        context = {"form": form, "has_responses": questionnaires.has_responses(row)}
        return render(request, "annotation/participants/question.html", context)
    return redirect("questionnaires", study.slug)


@require_roles(Role.ADMIN)
@require_GET
def download_questionnaire_csv(request: StudyRequest) -> HttpResponse:
    audit.record_audit_event(request.study, "questionnaires.exported")
    rows = questionnaires.iter_questionnaire_csv_rows(request.study)
    return build_csv_response(f"{request.study.slug}-questionnaires.csv", rows)
