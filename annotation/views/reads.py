"""The reading loop's views."""

import json
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Reader, Role, Tag
from annotation.permissions import StudyRequest, View, require_roles
from annotation.services.assignment import claims, progress
from annotation.services.reads import responses, tagging, transitions
from annotation.services.reads.timing import DEFAULT_TIMER_ID, TimeReport
from annotation.services.reads.versions import UNEDITED_VERSION, get_current_edit_timestamp
from annotation.views.read_context import (
    NOTICES,
    WARNING_NOTICE_CODES,
    build_practice_feedback,
    build_read_notice_context,
    build_reading_page_context,
    get_read_outcome_code,
    get_responses_by_field,
    list_reader_questions,
)


def get_request_reader(request: StudyRequest) -> Reader:
    return claims.get_reader(request.study, request.user.pk)


def _get_deferred_reader(request: Any) -> Reader:
    return claims.build_deferred_reader(request.study.member_reader_id)


def _wrap_read_step_view(
    view: Callable[[StudyRequest, Reader, UUID], HttpResponse],
    get_reader: Callable[[StudyRequest], Reader] = get_request_reader,
) -> View:
    @require_roles(Role.PHYSICIAN)
    @require_POST
    @wraps(view)
    def wrapper(request: Any, token: UUID) -> HttpResponse:
        try:
            return view(request, get_reader(request), token)
        except Read.DoesNotExist:
            raise Http404 from None
        except InvalidInputError as error:
            return HttpResponse(str(error), status=400, content_type="text/plain; charset=utf-8")

    return wrapper


@require_roles(Role.PHYSICIAN)
@require_GET
def case_reading_page(request: StudyRequest) -> HttpResponse:
    reader = get_request_reader(request)
    context = build_reading_page_context(reader, claims.get_or_claim_read(reader))
    if context.get("empty_reason") == "consent":
        return redirect("start", request.study.slug)
    notice_code = "key_corrected" if progress.consume_regrade_notice(reader) else ""
    return render(request, "annotation/reads/read.html", context | build_read_notice_context(notice_code))


@require_roles(Role.PHYSICIAN)
@require_GET
def show_practice_feedback(request: StudyRequest) -> HttpResponse:
    """Show the feedback on every finished practice case, the latest first."""
    reads = get_request_reader(request).reads.filter(purpose=Read.Purpose.PRACTICE, state=Read.State.FINISHED)
    feedback = [build_practice_feedback(read) for read in reads.select_related("case").order_by("-finished_at")]
    if not feedback:
        return redirect("read", request.study.slug)
    return render(request, "annotation/reads/read.html", {"feedback": feedback[0], "earlier_feedback": feedback[1:]})


@_wrap_read_step_view
def submit_answer(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    answers = {name: request.POST.get(name, "") for name in request.study.question_names}
    posted = _parse_posted_responses(request, reader)
    read = transitions.submit_answer(
        reader=reader, token=token, answers=answers, posted=posted, time=_parse_posted_reading_time(request)
    )
    if read.state in Read.UNDOABLE:
        notice_code = f"already_{read.state}"
    else:
        is_stored = read.answers == answers and not _list_unstored_values(read, posted.parse_other_values())
        notice_code = "" if is_stored else "already_answered"
    return _render_next_reading_step(request, reader, read, notice_code, posted)


@_wrap_read_step_view
def submit_dont_know(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    posted, time = _parse_posted_responses(request, reader), _parse_posted_reading_time(request)
    read = transitions.submit_dont_know(reader=reader, token=token, posted=posted, time=time)
    notice_code = "" if read.state in Read.UNDOABLE else "already_answered"
    return _render_next_reading_step(request, reader, read, notice_code, posted)


@_wrap_read_step_view
def save_responses(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    """Save the free text that is being typed, and return the stored drafts by form field, or null once it is final."""
    read = responses.submit_text_edits(reader=reader, token=token, posted=_parse_posted_responses(request, reader))
    return JsonResponse({"drafts": get_responses_by_field(read) if read.state == Read.State.ANSWERING else None})


def _parse_posted_responses(request: StudyRequest, reader: Reader) -> responses.PostedResponses:
    return responses.PostedResponses(list_reader_questions(reader), request.POST, _parse_posted_field_versions(request))


def _list_unstored_values(read: Read, values: dict[str, str]) -> list[str]:
    return [value for name, value in values.items() if value and value != read.responses.get(name)]


def _save_posted_labels(request: StudyRequest, reader: Reader, token: UUID, *, submit: bool) -> Read:
    labels = _parse_posted_labels(request)
    if (versions := _parse_posted_field_versions(request)) is None:
        # The form without JavaScript: a label that differs from the rendered one is edited now.
        rendered_labels = dict(enumerate(request.POST.get("rendered_labels", "").split(","), 1))
        versions = {f"s{position}": UNEDITED_VERSION for position, _ in labels.items() & rendered_labels.items()}
    return transitions.save_labels(
        reader=reader,
        token=token,
        labels=labels,
        versions=versions,
        time=_parse_posted_reading_time(request),
        submit=submit,
    )


@partial(_wrap_read_step_view, get_reader=_get_deferred_reader)
def save_labels(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    read = _save_posted_labels(request, reader, token, submit=False)
    # Not an error: the submit request, which contains every label, often arrives before the last save.
    is_closed = read.state != Read.State.LABELLING
    return JsonResponse({"labels": read.labels, "closed": is_closed, "now": get_current_edit_timestamp()})


@_wrap_read_step_view
def submit_labels(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    read = _save_posted_labels(request, reader, token, submit=True)
    is_stored = transitions.matches_stored_labels(read, _parse_posted_labels(request))
    if read.state == Read.State.LABELLING:
        notice_code = "incomplete" if is_stored else "label_conflict"
    elif read.state == Read.State.SKIPPED:
        notice_code = "already_skipped"
    else:
        notice_code = "already_submitted" if read.correct and not is_stored else ""
    return _render_next_reading_step(request, reader, read, notice_code)


@_wrap_read_step_view
def skip_read(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    phase = request.POST.get("phase", "")
    read = transitions.skip_read(reader=reader, token=token, phase=phase, time=_parse_posted_reading_time(request))
    return _render_next_reading_step(request, reader, read, "already_answered" if read.state in Read.UNFINISHED else "")


@_wrap_read_step_view
def undo_skip(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    read = transitions.undo_skip(reader=reader, token=token)
    return _render_next_reading_step(request, reader, read, "skip_final" if read.state in Read.UNDOABLE else "")


@_wrap_read_step_view
def save_active_time(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    phase = request.POST.get("phase", "")
    transitions.submit_read_time_spent(
        reader=reader, token=token, phase=phase, time=_parse_posted_reading_time(request)
    )
    return JsonResponse({})


@_wrap_read_step_view
def flag_read(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    form = request.POST
    transitions.flag_case_problem(reader=reader, token=token, reason=form.get("reason", ""), note=form.get("note", ""))
    if request.htmx:
        return HttpResponse("✓ Flagged")
    messages.info(request, "Flagged for the study's admin. Thank you.")
    return redirect("read", request.study.slug)


@_wrap_read_step_view
def tag_read(request: StudyRequest, reader: Reader, token: UUID) -> HttpResponse:
    kinds = {kind: request.POST[kind] == "true" for kind in Tag.Kind.values if kind in request.POST}
    note, versions = request.POST.get("note"), _parse_posted_field_versions(request)
    tagging.update_read_tags(reader=reader, token=token, kinds=kinds, note=note, versions=versions)
    return JsonResponse({})


def _parse_posted_reading_time(request: StudyRequest) -> TimeReport:
    timer = request.POST.get("timer", "")
    started_at = int(timer) if re.fullmatch(r"[0-9]{1,15}", timer) else DEFAULT_TIMER_ID
    try:
        return TimeReport(float(request.POST.get("seconds", "")), started_at)
    except ValueError:
        return TimeReport()


def _parse_posted_field_versions(request: StudyRequest) -> dict[str, int] | None:
    """Return a version for each posted field, or None if the request has no `versions` field."""
    if "versions" not in request.POST:
        return None
    try:
        versions = json.loads(request.POST.get("versions", ""))
    except ValueError, RecursionError:
        versions = None
    if not isinstance(versions, dict) or any(type(version) is not int for version in versions.values()):
        raise InvalidInputError("`versions` must be a JSON object of integers.")
    return dict.fromkeys(request.POST, UNEDITED_VERSION) | versions


def _parse_posted_labels(request: StudyRequest) -> dict[int, str]:
    return {int(name[1:]): str(request.POST[name]) for name in request.POST if re.fullmatch(r"s[0-9]{1,4}", name)}


def _render_next_reading_step(
    request: StudyRequest,
    reader: Reader,
    read: Read,
    notice_code: str = "",
    posted: responses.PostedResponses = responses.NO_RESPONSES,
) -> HttpResponse:
    has_qualified = read.purpose == Read.Purpose.QUALIFYING and reader.qualified
    notice_code = notice_code or ("qualified" if has_qualified else get_read_outcome_code(read))
    if notice_code == "key_corrected":
        progress.consume_regrade_notice(reader)
    has_feedback = read.purpose == Read.Purpose.PRACTICE and read.state == Read.State.FINISHED
    if has_feedback and notice_code not in WARNING_NOTICE_CODES:
        notice_code = ""
    unstored_texts = _list_unstored_values(read, posted.parse_edited_texts())
    # A redirect would lose the undo button, and the text that was not stored.
    if not (request.htmx or read.state in Read.UNDOABLE or unstored_texts):
        if notice_code:
            messages.info(request, NOTICES[notice_code])
        return redirect("practice_feedback" if has_feedback else "read", request.study.slug)
    if has_feedback:
        context: dict[str, Any] = {"feedback": build_practice_feedback(read)}
    else:
        next_read = read if read.state in Read.UNFINISHED else claims.get_or_claim_read(reader)
        context = build_reading_page_context(reader, next_read)
    context |= {"unstored_texts": unstored_texts, "is_fragment": bool(request.htmx)}
    template = "annotation/reads/stage.html" if request.htmx else "annotation/reads/read.html"
    return render(request, template, context | build_read_notice_context(notice_code, read))
