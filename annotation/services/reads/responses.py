"""A read's responses to the study's read questions. They are stored with the answer, before its result is shown.

Free text is also saved as it is typed, with the versions of `annotation.services.reads.versions`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Question, Read, Reader, Study
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.responses import parse_response
from annotation.services.assignment.claims import lock_read, save_read_fields
from annotation.services.reads.versions import UNEDITED_VERSION, accept_non_stale_edits

# A form field's name, and its key in `Read.edit_versions`, is this prefix and `Question.name`.
FIELD_PREFIX = "response."
RESPONSE_FIELDS = ("responses", "edit_versions")
# No analysis would use the responses of these reads.
_UNASKED_PURPOSES = (Read.Purpose.QUALIFYING, Read.Purpose.ADJUDICATION)


@dataclass(frozen=True)
class PostedResponses:
    """The values that one request gives for `questions`. `values` and `versions` are by form field."""

    questions: list[Question] = field(default_factory=list)
    values: Mapping[str, str] = field(default_factory=dict)
    versions: Mapping[str, int] | None = None

    def parse_value(self, question: Question) -> str:
        try:
            return parse_response(question.spec, sanitize_cell_value(self.values.get(FIELD_PREFIX + question.name)))
        except InvalidRowError as error:
            raise InvalidInputError(f"The response to {error}.") from None

    def parse_edited_texts(self) -> dict[str, str]:
        """Return the free texts that were edited on the posting page, by question name."""
        texts = {}
        for question in self.questions:
            if question.kind == Question.Kind.TEXT and (name := FIELD_PREFIX + question.name) in self.values:
                text = self.parse_value(question)
                if text if self.versions is None else self.versions.get(name) != UNEDITED_VERSION:
                    texts[question.name] = text
        return texts

    def parse_other_values(self) -> dict[str, str]:
        return {row.name: self.parse_value(row) for row in self.questions if row.kind != Question.Kind.TEXT}


NO_RESPONSES = PostedResponses()


def list_read_questions(study: Study) -> list[Question]:
    return list(study.questionnaire.filter(when=Question.When.READ, retired=False))


def filter_asked_questions(questions: list[Question], read: Read) -> list[Question]:
    return [] if read.purpose in _UNASKED_PURPOSES else questions


def _merge_responses(read: Read, values: dict[str, str]) -> None:
    read.responses = {name: value for name, value in (read.responses | values).items() if value}


def _apply_text_edits(read: Read, posted: PostedResponses) -> None:
    texts = {FIELD_PREFIX + name: text for name, text in posted.parse_edited_texts().items()}
    if read.answered_at:
        # An offline device can deliver text late, but it must have been typed before the result was shown.
        answer_version, versions = read.answered_at.timestamp() * 1000, posted.versions or {}
        texts = {name: text for name, text in texts.items() if text and versions.get(name, math.inf) <= answer_version}
    accepted_names = accept_non_stale_edits(read, texts, posted.versions)
    _merge_responses(read, {name.removeprefix(FIELD_PREFIX): texts[name] for name in accepted_names})


def apply_responses_to_read(read: Read, posted: PostedResponses) -> None:
    """Set the `RESPONSE_FIELDS` of the unanswered `read`, without saving. Raise if a required response is blank."""
    if questions := filter_asked_questions(posted.questions, read):
        _apply_text_edits(read, posted)
        _merge_responses(read, posted.parse_other_values())
    for question in questions:
        if question.required and question.name not in read.responses:
            raise InvalidInputError(f"Answer this first: {question.text}")


def save_text_edits(read: Read, posted: PostedResponses) -> None:
    """Save only the free text of `posted`. The caller holds the case row lock."""
    if filter_asked_questions(posted.questions, read):
        _apply_text_edits(read, posted)
        save_read_fields(read, *RESPONSE_FIELDS)


@transaction.atomic
def submit_text_edits(*, reader: Reader, token: UUID, posted: PostedResponses) -> Read:
    read = lock_read(reader, token)
    if not reader.withdrawn_at:
        save_text_edits(read, posted)
    return read


def erase_free_text(study: Study, queryset: QuerySet[Read]) -> None:
    """Remove the free text from the reads of `queryset`, drafts included. The caller holds the case row locks."""
    specs = study.load_read_question_specs()
    kept_names = {Question.Kind.CONFIDENCE, *(name for name in specs if specs[name].kind != Question.Kind.TEXT)}
    reads = list(queryset.exclude(responses={}).only("responses"))
    for read in reads:
        read.responses = {name: value for name, value in read.responses.items() if name in kept_names}
    Read.objects.bulk_update(reads, ["responses"], batch_size=500)
