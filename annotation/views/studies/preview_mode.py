"""Preview mode, in which an admin uses the reading pages and no read is saved.

A preview read's token encodes its whole state: `node` is the case ID, and `time_mid` the number of cases read.
"""

import secrets
from contextlib import suppress
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Q, QuerySet
from django.http import FileResponse, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from annotation.domain import protocols, read_transitions
from annotation.forms.onboarding import build_unbound_form
from annotation.models import Case, Question, Read, Role, Study
from annotation.permissions import StudyRequest, require_roles
from annotation.services.participants import consent, mail
from annotation.services.reads.responses import list_read_questions
from annotation.services.reads.transitions import apply_answers_to_read
from annotation.views import figures, read_context

# The reading templates prepend this to their URL names.
_PREVIEW_CONTEXT = {"preview_prefix": "preview_"}


def _filter_preview_cases(study: Study) -> QuerySet[Case]:
    """Return the practice, qualifying and study cases, in that order, which is also alphabetical."""
    cases = study.cases.filter(retired=False, review__in=Case.OFFERABLE_REVIEWS).order_by("purpose", "pk")
    return cases.filter(variant="") if study.is_relevance else cases


def _build_preview_read(case: Case, cases_read: int) -> Read:
    # The random part keeps the browser from restoring the drafts of an earlier preview.
    token = UUID(fields=(secrets.randbits(32), cases_read % 2**16, 0, 0, 0, case.pk))
    return Read(case=case, token=token, purpose=case.purpose, answer_only=case.purpose == Case.Purpose.QUALIFYING)


def _decode_preview_token(request: StudyRequest, token: UUID) -> Read:
    read = _build_preview_read(get_object_or_404(_filter_preview_cases(request.study), pk=token.node), token.time_mid)
    read.token = token
    return read


def _render_preview_read(request: StudyRequest, read: Read | None, **context: Any) -> HttpResponse:
    context = read_context.READING_CONTEXT | context | _PREVIEW_CONTEXT
    if read:
        context |= read_context.build_case_display_context(request.study, read, list_read_questions(request.study)) | {
            "cases_read": read.token.time_mid,
            "has_no_slot": False,
        }
    return render(request, "annotation/reads/stage.html" if request.htmx else "annotation/reads/read.html", context)


def _find_next_preview_read(study: Study, case: Case, cases_read: int) -> Read | None:
    is_later = Q(purpose=case.purpose, pk__gt=case.pk) | Q(purpose__gt=case.purpose)
    next_case = _filter_preview_cases(study).filter(is_later).exclude(external_id=case.external_id).first()
    return _build_preview_read(next_case, cases_read) if next_case else None


def _render_next_preview_step(request: StudyRequest, read: Read) -> HttpResponse:
    is_finished, notice_code = read.state == Read.State.FINISHED, read_context.get_read_outcome_code(read)
    is_counted = read.state != Read.State.SKIPPED and read.purpose not in Read.ONBOARDING_PURPOSES
    if is_finished and read.purpose == Read.Purpose.PRACTICE:
        return _render_preview_read(
            request, None, feedback=read_context.build_practice_feedback(read), feedback_token=read.token
        )
    return _render_preview_read(
        request,
        _find_next_preview_read(request.study, read.case, read.token.time_mid + is_counted),
        empty_reason="complete",
        **read_context.build_read_notice_context(notice_code, read),
    )


def _build_questionnaire_form(study: Study, when: str) -> forms.Form:
    questions = study.questionnaire.filter(when=when, retired=False)
    return build_unbound_form({f"q{question.pk}": question for question in questions})


@require_roles(Role.ADMIN)
def preview_start_page(request: StudyRequest) -> HttpResponse:
    study = request.study
    context = {
        "consent_text": consent.get_current_consent_text(study).text,
        "terms": consent.WITHDRAWAL_TERMS,
        "agreement_label": consent.AGREEMENT_LABEL,
        "questionnaires": [(label, _build_questionnaire_form(study, when)) for when, label in Question.When.choices],
        "contact": mail.get_study_contact(study),
    }
    return render(request, "annotation/reads/start.html", context | _PREVIEW_CONTEXT)


@require_roles(Role.ADMIN)
def preview_read_page(request: StudyRequest) -> HttpResponse:
    """Show the first case, or the case that follows the read whose token is the `after` query parameter."""
    with suppress(ValueError):
        previous_read = _decode_preview_token(request, UUID(request.GET.get("after", "")))
        return _render_preview_read(
            request,
            _find_next_preview_read(request.study, previous_read.case, previous_read.token.time_mid),
            empty_reason="complete",
        )
    case = _filter_preview_cases(request.study).first()
    return _render_preview_read(request, _build_preview_read(case, 0) if case else None, empty_reason="no_cases")


@require_roles(Role.ADMIN)
@require_POST
def preview_answer(request: StudyRequest, token: UUID) -> HttpResponse:
    read = _decode_preview_token(request, token)
    apply_answers_to_read(
        request.study, read, {name: request.POST.get(name, "") for name in request.study.question_names}
    )
    if read.state == Read.State.LABELLING:
        return _render_preview_read(request, read)
    return _render_next_preview_step(request, read)


@require_roles(Role.ADMIN)
@require_POST
def preview_dont_know(request: StudyRequest, token: UUID) -> HttpResponse:
    read = _decode_preview_token(request, token)
    read_transitions.mark_read_dont_know(read, timezone.now())
    return _render_next_preview_step(request, read)


@require_roles(Role.ADMIN)
@require_POST
def preview_save_labels(request: StudyRequest, token: UUID) -> HttpResponse:
    _decode_preview_token(request, token)
    return JsonResponse({"labels": [], "closed": False})


@require_roles(Role.ADMIN)
@require_POST
def submit_preview_labels(request: StudyRequest, token: UUID) -> HttpResponse:
    read = _decode_preview_token(request, token)
    # The token stores no answer, but only a correct one leads to labelling.
    read.answers, read.correct = {protocols.KEYED_QUESTION: read.case.answer}, True
    read_transitions.mark_read_finished(read, timezone.now())
    return _render_next_preview_step(request, read)


@require_roles(Role.ADMIN)
@require_POST
def preview_skip(request: StudyRequest, token: UUID) -> HttpResponse:
    read = _decode_preview_token(request, token)
    read_transitions.mark_read_skipped(read, timezone.now())
    return _render_next_preview_step(request, read)


@require_roles(Role.ADMIN)
@require_POST
def preview_undo_skip(request: StudyRequest, token: UUID) -> HttpResponse:
    return _render_preview_read(request, _decode_preview_token(request, token))


@require_roles(Role.ADMIN)
@require_POST
def preview_flag(request: StudyRequest, token: UUID) -> HttpResponse:
    _decode_preview_token(request, token)
    return HttpResponse("✓ Flagged, but not saved")


@require_roles(Role.ADMIN)
@require_safe
def serve_preview_figure(request: StudyRequest, token: UUID, position: int) -> FileResponse:
    return figures.build_figure_response(request, _decode_preview_token(request, token).case.figures, position)
