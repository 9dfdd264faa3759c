"""Validation of the yes/no questions of a triage or rubric study."""

import re
from typing import Any

from annotation.database import lock_rows
from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Study

MAX_STUDY_QUESTION_COUNT = 12
_MAX_QUESTION_LENGTH = 500
_QUESTION_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,31}")
# A question name is also a column of read files and a field of the reading form, so it must not shadow these.
_RESERVED_NAME_PATTERN = re.compile(
    r"caseid|case|id|variant|reader|cohort|seconds|labels|answer|completionid|category|phase|dontknow"
    r"|csrfmiddlewaretoken|action|method|target|elements|length|item|name|closest|matches|dataset"
)


def get_questions_frozen_reason(study: Study) -> str:
    if study.is_relevance:
        return "In a relevance study each case has its own question."
    if Read.objects.filter(reader__study=study).exists():
        return "The questions are frozen, as cases have been read."
    if any(run.results.exists() for run in study.model_runs.all()):
        return "The questions are frozen, as models have answered them."
    return ""


def validate_study_questions(study: Study, questions: Any) -> None:
    """Validate `questions` in the transaction that saves them, which holds the study lock."""
    # Wait for the claims in progress, each of which locks its reader.
    lock_rows(study.readers.all())
    if frozen_reason := get_questions_frozen_reason(study):
        raise InvalidInputError(frozen_reason)
    if not isinstance(questions, list) or len(questions) > MAX_STUDY_QUESTION_COUNT:
        raise InvalidInputError(f"A study has a list of at most {MAX_STUDY_QUESTION_COUNT} questions.")
    for question in questions:
        _validate_study_question(question)
    names = [question["name"] for question in questions]
    if len({name.replace("_", "") for name in names}) < len(names):
        raise InvalidInputError("Two questions have the same short name.")
    for default_question in protocols.DEFAULT_QUESTIONS[study.protocol]:
        if default_question["name"] not in names:
            raise InvalidInputError(f"The question {default_question['name']} can be reworded, but not removed.")


def _validate_study_question(question: Any) -> None:
    if not isinstance(question, dict) or question.keys() != {"name", "text"}:
        raise InvalidInputError("Each question has a name and a text.")
    name, text = question["name"], question["text"]
    if not isinstance(name, str) or not _QUESTION_NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "A question's short name is up to 32 small letters, digits or underscores: urgent, say."
        )
    if _RESERVED_NAME_PATTERN.fullmatch(name.replace("_", "")):
        raise InvalidInputError(f"The short name {name} is in use for something else. Choose another.")
    if not isinstance(text, str) or not text.strip() or len(text) > _MAX_QUESTION_LENGTH:
        raise InvalidInputError(f"The wording of {name} must have 1 to {_MAX_QUESTION_LENGTH} characters.")
