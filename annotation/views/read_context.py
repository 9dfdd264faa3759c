"""The reading page's template context. It has plain values, never a `Case`, so that it cannot leak an answer key."""

from typing import Any

from annotation.domain import case_layout, protocols
from annotation.forms.onboarding import QuestionnaireForm, build_unbound_form
from annotation.models import Flag, Question, Read, Reader, Study
from annotation.services.assignment import progress, repeats
from annotation.services.participants.mail import get_study_contact
from annotation.services.participants.panel_signups import issue_completion_code
from annotation.services.reads import responses, tagging, transitions
from annotation.services.reads.versions import get_current_edit_timestamp

NOTICES = {
    "wrong": "Thank you. Your last answer differs from the key, so there is nothing to label. "
    "These are hard cases, and it still helps the study.",
    "labelled": "Thank you. Your labels are in.",
    "answered": "Thank you. Your answer is in.",
    "qualified": "You have passed the qualifying set. The study's own cases start here.",
    "skipped": "You skipped that case.",
    "dont_know": "Thank you. “I don't know” is recorded. It is no wrong answer, and your time counts.",
    "already_dont_know": "You had chosen “I don't know” in another tab or on another device, so no answer was stored.",
    "incomplete": "Some sentences still need a label.",
    "already_answered": "You had already answered that case, and your first answer stands.",
    "already_skipped": "That case had been skipped in another tab or on another device, so nothing was submitted.",
    "already_submitted": "That case had been submitted in another tab or on another device. Those labels "
    "stand, and the different ones on this page were not stored.",
    "label_conflict": "Not submitted yet: you changed some labels later, in another tab or on another "
    "device. They are shown here. Check them and submit.",
    "key_corrected": "The key of the case that you were labelling has been corrected. Your answer now "
    "differs from the key, so the case needs no labels from you. Your answer and your time are recorded.",
    "skip_final": "That case can no longer be taken up again.",
}
# Notices that the request did not take effect as sent.
WARNING_NOTICE_CODES = {
    *("incomplete", "already_answered", "already_skipped", "already_dont_know", "already_submitted"),
    *("label_conflict", "key_corrected", "skip_final"),
}
# A template takes several times as long to look up an undefined variable as a defined one.
READING_CONTEXT: dict[str, Any] = {"flag_reasons": tuple(Flag.Reason.choices), "preview_prefix": "", "feedback": None}


def list_reader_questions(reader: Reader) -> list[Question]:
    """Return the study's read questions. `claims.get_reader` sets `reader.has_read_questions`."""
    return responses.list_read_questions(reader.study) if getattr(reader, "has_read_questions", True) else []


def get_responses_by_field(read: Read) -> dict[str, str]:
    return {responses.FIELD_PREFIX + name: value for name, value in read.responses.items()}


def get_read_outcome_code(read: Read) -> str:
    if read.state != Read.State.FINISHED:
        return str(read.state) if read.state in Read.UNDOABLE else ""
    if read.answer_only or read.correct is None:
        return "answered"
    if read.correct:
        return "labelled"
    # Only a read that was correct has a list of labels.
    return "key_corrected" if read.labels else "wrong"


def build_read_notice_context(notice_code: str, read: Read | None = None) -> dict[str, Any]:
    """Return the context of a notice about `read`, which may offer to flag it or to undo its skip."""
    context = {
        "notice": NOTICES.get(notice_code),
        "notice_code": notice_code,
        "is_warning": notice_code in WARNING_NOTICE_CODES,
    }
    if read is None:
        return context
    return context | {
        "disputable_token": read.token if notice_code in ("wrong", "key_corrected", "dont_know") else None,
        "skipped_token": read.token if notice_code != "skip_final" and transitions.can_undo_skip(read) else None,
    }


def build_practice_feedback(read: Read) -> dict[str, Any]:
    """Return the only context that shows a reader an answer key. No case is claimed or timed while it is displayed."""
    case, chosen_letter = read.case, read.answers.get(protocols.KEYED_QUESTION, "")
    return {
        "token": read.token,
        "blocks": case_layout.build_vignette_blocks(case),
        "turns": case.turns,
        "reply": case.reply,
        "question": case.question,
        "correct": read.correct,
        "correct_option": (case.answer, case.option_texts.get(case.answer)),
        "chosen_option": (chosen_letter, case.option_texts.get(chosen_letter)),
        "note": case.feedback,
    }


def _build_no_cases_left_context(reader: Reader) -> dict[str, Any]:
    closing_form = QuestionnaireForm(reader, Question.When.AFTER)
    return {
        "empty_reason": progress.get_no_next_case_reason(reader),
        "last_repeat_time": repeats.get_last_repeat_due_time(reader),
        "contact": get_study_contact(reader.study),
        "completion_code": issue_completion_code(reader),
        "awaits_completion_code": reader.panel_link_id and not reader.completed_at,
        "closing_form": closing_form if closing_form.fields and progress.has_finished_study(reader) else None,
    }


def build_reading_page_context(reader: Reader, read: Read | None) -> dict[str, Any]:
    context = READING_CONTEXT | progress.count_finished_reads(reader)
    if read is None:
        return context | _build_no_cases_left_context(reader)
    questions = list_reader_questions(reader) if read.state == Read.State.ANSWERING else []
    return context | build_case_display_context(reader.study, read, questions)


def _build_answering_context(read: Read, questions: list[Question]) -> dict[str, Any]:
    fields = {responses.FIELD_PREFIX + row.name: row for row in responses.filter_asked_questions(questions, read)}
    return {
        "blocks": case_layout.build_vignette_blocks(read.case),
        "turns": read.case.turns,
        "reply": read.case.reply,
        "can_answer_dont_know": transitions.can_answer_dont_know(read),
        "response_form": build_unbound_form(fields, get_responses_by_field(read)) if fields else None,
    }


def build_case_display_context(study: Study, read: Read, questions: list[Question]) -> dict[str, Any]:
    case = read.case
    context = {
        "token": read.token,
        "phase": str(read.state),
        "now": get_current_edit_timestamp(),
        # Never expose the purpose of a repeat.
        "warm_up_purpose": read.purpose if read.purpose in Read.ONBOARDING_PURPOSES else "",
        "question": case.question,
        "options": list(case.option_texts.items()),
        "figures": case.figures,
        "model_written": case.model_written and not case.variant and study.is_relevance,
        **tagging.build_tag_template_context(read),
    }
    if read.state == Read.State.ANSWERING:
        return context | _build_answering_context(read, questions)
    chosen_letter = read.answers[protocols.KEYED_QUESTION]
    labels = {position: read.labels[position - 1] for position in read.asked_positions}
    return context | {
        "blocks": case_layout.build_labelling_blocks(case, labels),
        "is_adjudication": bool(read.positions),
        "key_corrected": read.owes_labels,
        "chosen_letter": chosen_letter,
        "chosen_text": case.option_texts[chosen_letter],
        "rendered_labels": ",".join(label or "" for label in read.labels),
        "has_no_slot": read.held_until is None and read.purpose in Read.OFFERED_PURPOSES,
    }
