"""Editing a study's questionnaires and read questions, and storing the responses to questionnaires."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Count, F, Max, Q, QuerySet

from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consent, Question, Read, Reader, Response, Study
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.read_parser import is_reserved_field_name
from annotation.parsers.tables import normalize_column_name
from annotation.services import audit
from annotation.services.consensus import offers

_MAX_QUESTION_COUNT, _MAX_OPTION_COUNT, _MAX_OPTION_LENGTH = 50, 30, 200
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,39}")
_DEFAULT_CONFIDENCE_TEXT = "How sure are you of your answer?"
# The fields that are fixed once a question has responses.
_WORDING_FIELDS = ("when", "name", "text", "kind", "options")
EDITABLE_FIELDS = (*_WORDING_FIELDS, "required")


@transaction.atomic
def save_questionnaire_question(
    *,
    study: Study,
    question: Question | None = None,
    when: str,
    kind: str,
    text: str = "",
    name: str = "",
    options: Sequence[str] = (),
    required: bool = False,
) -> Question:
    offers.lock_study(study.pk)
    if kind == Question.Kind.CONFIDENCE:
        if when != Question.When.READ:
            raise InvalidInputError("Confidence is asked with each answer.")
        name, text = kind, text or _DEFAULT_CONFIDENCE_TEXT
    if not text:
        raise InvalidInputError("A question needs its wording.")
    options = _clean_question_options(options) if kind == Question.Kind.CHOICE else []
    name = (
        name or (question and question.name) or _generate_question_name(study, kind)
        if when == Question.When.READ
        else ""
    )
    wording = dict(zip(_WORDING_FIELDS, (when, name, text, kind, options), strict=True))
    if question and any(getattr(question, key) != value for key, value in wording.items()) and has_responses(question):
        raise InvalidInputError("Readers have answered this question as it stands. Remove it and add a new one.")
    question = question or _build_questionnaire_question(study)
    if name and (name, kind) != (question.name, question.kind):
        _reserve_question_name(study, question, name, kind, text)
    for key, value in wording.items():
        setattr(question, key, value)
    question.required = required
    question.save()
    audit.record_audit_event(study, "question.saved", question=question.pk)
    return question


def _generate_question_name(study: Study, kind: str) -> str:
    names = itertools.chain(["rationale"] * (kind == Question.Kind.TEXT), (f"{kind}_{n}" for n in itertools.count(1)))
    used_keys = set(map(normalize_column_name, [*study.load_read_question_specs(), *study.question_names]))
    return next(name for name in names if normalize_column_name(name) not in used_keys)


def _reserve_question_name(study: Study, question: Question, name: str, kind: str, text: str) -> None:
    """Raise unless `question` may take `name`. It replaces a retired question whose responses mean the same."""
    if not _NAME_PATTERN.fullmatch(name):
        raise InvalidInputError("A short name is up to 40 small letters, digits or underscores, such as rationale.")
    key = normalize_column_name(name)
    is_reserved = kind != Question.Kind.CONFIDENCE and is_reserved_field_name(name)
    if is_reserved or key in map(normalize_column_name, study.question_names):
        raise InvalidInputError(f"The short name {name} is in use for something else. Choose another.")
    for other in study.questionnaire.filter(when=Question.When.READ).exclude(pk=question.pk):
        if normalize_column_name(other.name) == key:
            # A question that was imported from a release has its name as its text.
            is_same = other.name == name and other.kind == kind and (name == kind or other.text in (text, name))
            if not (other.retired and is_same):
                raise InvalidInputError(f"The study has, or had, a question with the short name {other.name}.")
            other.delete()


def _filter_responding_reads(question: Question) -> QuerySet[Read]:
    return Read.objects.filter(reader__study=question.study_id, responses__has_key=question.name)


def has_responses(question: Question) -> bool:
    """Return whether a response refers to `question`. A draft, and a questionnaire item that was left blank, do."""
    return (_filter_responding_reads(question) if question.name else question.responses).exists()


def count_responses(study: Study, questions: Collection[Question]) -> dict[int, int]:
    """Return the count by question ID. The read questions share one pass over the reads."""
    rows = Response.objects.filter(question__in=questions).exclude(value="").values_list("question")
    counts = dict.fromkeys((question.pk for question in questions), 0) | dict(rows.annotate(Count("pk")))
    if read_counts := {
        f"{row.pk}": Count("pk", filter=Q(responses__has_key=row.name)) for row in questions if row.name
    }:
        # Without `+ 0`, SQLite would fetch each row through an index on the reader, which is slower than a scan.
        reads = Read.objects.alias(unindexed_reader=F("reader") + 0).filter(unindexed_reader__in=study.readers.all())
        counts |= {int(pk): count for pk, count in reads.aggregate(**read_counts).items()}
    return counts


def _clean_question_options(lines: Sequence[str]) -> list[str]:
    options = list(dict.fromkeys(filter(None, (" ".join(sanitize_cell_value(line).split()) for line in lines))))
    if not 2 <= len(options) <= _MAX_OPTION_COUNT:
        raise InvalidInputError(f"A choice needs from 2 to {_MAX_OPTION_COUNT} options, one on each line.")
    if any(len(option) > _MAX_OPTION_LENGTH for option in options):
        raise InvalidInputError(f"An option has at most {_MAX_OPTION_LENGTH} characters.")
    return options


def _build_questionnaire_question(study: Study) -> Question:
    if study.questionnaire.filter(retired=False).count() >= _MAX_QUESTION_COUNT:
        raise InvalidInputError(f"A study asks at most {_MAX_QUESTION_COUNT} questions.")
    return Question(study=study, position=study.questionnaire.aggregate(last=Max("position", default=0))["last"] + 1)


@transaction.atomic
def remove_questionnaire_question(*, study: Study, question: Question) -> None:
    """Delete `question`, or retire it if it has responses, which stay in the exports."""
    audit.record_audit_event(study, "question.removed", question=question.pk)
    if count_responses(study, [question])[question.pk]:
        study.questionnaire.filter(pk=question.pk).update(retired=True)
    else:
        question.delete()


@transaction.atomic
def move_question_up(*, study: Study, question: Question) -> None:
    siblings = study.questionnaire.filter(when=question.when, retired=False)
    if previous := siblings.filter(position__lt=question.position).last():
        previous.position, question.position = question.position, previous.position
        Question.objects.bulk_update([previous, question], ["position"])
        audit.record_audit_event(study, "question.moved", question=question.pk)


def filter_unanswered_questions(reader: Reader, when: str) -> QuerySet[Question]:
    questions = Question.objects.filter(study_id=reader.study_id, when=when, retired=False)
    return questions.exclude(responses__reader=reader)


@transaction.atomic
def save_questionnaire_responses(*, reader: Reader, values: Mapping[Question, str]) -> None:
    """Store `values`, ignoring questions that are already answered, so that a repeated POST is idempotent."""
    row = Reader.objects.filter(pk=reader.pk)
    lock_rows(row)
    if row.filter(withdrawn_at=None).exists():
        responses = (Response(reader=reader, question=question, value=value) for question, value in values.items())
        Response.objects.bulk_create(responses, ignore_conflicts=True)


def iter_questionnaire_csv_rows(study: Study) -> Iterator[list[Any]]:
    """Yield a header, then each invited reader's pseudonym, profile, latest consent and responses."""
    questions = list(study.questionnaire.exclude(when=Question.When.READ))
    responses = Response.objects.filter(question__study=study).values_list("reader_id", "question_id", "value")
    values = {(reader_id, question_id): value for reader_id, question_id, value in responses}
    consents = Consent.objects.filter(text__study=study).order_by("text__version")
    latest_consents = {
        reader_id: [version, consented_at.isoformat(timespec="seconds")]
        for reader_id, version, consented_at in consents.values_list("reader_id", "text__version", "at")
    }
    profile_columns = ["reader", "cohort", "training", "specialty", "years", "consent_version", "consented_at"]
    yield profile_columns + [
        f"{question.when} {number}: {question.text}" for number, question in enumerate(questions, 1)
    ]
    readers = study.readers.exclude(user=None).exclude(approval__in=Reader.UNAPPROVED)
    for reader in readers.select_related("cohort").order_by("pseudonym"):
        profile = [reader.pseudonym, reader.cohort.name, reader.training, reader.specialty, reader.years]
        answers = [
            _format_response_for_csv(question, values.get((reader.pk, question.pk), "")) for question in questions
        ]
        yield profile + latest_consents.get(reader.pk, ["", ""]) + answers


def _format_response_for_csv(question: Question, value: str) -> str | float:
    """Convert a negative number to float, so that it is not escaped as a spreadsheet formula."""
    return float(value) if question.kind == Question.Kind.NUMBER and value.startswith("-") else value
