"""Read questions: how an admin sets them, and how a reader's responses are stored."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotation.models import Role
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.reads.versions import get_current_edit_timestamp
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read_question, add_reader
from tests.support.physician_client import PhysicianTestClient


def build_fields(version=None, **values):
    """Return the form fields of `values`. With `version`, the rationale was edited at that time."""
    versions = {} if version is None else {"versions": json.dumps({"response.rationale": version})}
    return {f"response.{name}": value for name, value in values.items()} | versions


@pytest.fixture
def physician(study):
    add_case(study)
    add_read_question(study, "confidence", required=True)
    add_read_question(study, "text", "rationale")
    physician = PhysicianTestClient(add_reader(study))
    physician.get()
    return physician


@pytest.mark.parametrize("values", [{}, {"confidence": "6"}, {"confidence": "3", "rationale": "x" * 2001}])
def test_result_is_withheld_until_the_responses_are_valid(physician, values):
    assert physician.post("answer", answer="B", **build_fields(**values)).status_code == 400
    assert (physician.read.state, physician.read.responses) == ("answering", {})


def test_responses_cannot_change_after_the_result(physician):
    physician.post("answer", answer="B", **build_fields(confidence="1", rationale=" a\r\nb\0"))
    late_fields = build_fields(get_current_edit_timestamp() + 1000, confidence="5", rationale="late")
    physician.post("save_responses", **late_fields)
    context = physician.post("answer", answer="B", **late_fields).context
    assert (context["notice_code"], context["unstored_texts"]) == ("already_answered", ["late"])
    assert physician.read.responses == {"confidence": "1", "rationale": "a\nb"}


def test_draft_reaches_another_device_and_survives_its_unedited_submit(physician):
    physician.post("save_responses", **build_fields(get_current_edit_timestamp(), confidence="5", rationale="draft"))
    assert physician.get().context["response_form"].initial == {"response.rationale": "draft"}
    physician.post("answer", answer="B", **build_fields(0, confidence="2", rationale=""))
    assert physician.read.responses == {"confidence": "2", "rationale": "draft"}


def test_text_typed_offline_before_the_answer_is_stored_after_it(physician):
    typed_at = get_current_edit_timestamp()
    physician.post("answer", answer="B", **build_fields(0, confidence="2", rationale=""))
    physician.post("save_responses", **build_fields(typed_at, rationale="offline"))
    assert physician.read.responses["rationale"] == "offline"


def test_dont_know_needs_no_response_and_keeps_only_text(physician):
    physician.post("dont_know", **build_fields(confidence="1", rationale="no idea"))
    assert physician.reader.reads.get().responses == {"rationale": "no idea"}


def test_withdrawal_erases_free_text(physician):
    physician.post("answer", answer="A", **build_fields(confidence="4", rationale="private"))
    withdraw_from_study(reader=physician.reader, keep_reads=True)
    assert physician.reader.reads.get().responses == {"confidence": "4"}


def test_study_without_read_questions_does_not_query_them(study):
    add_case(study), add_case(study)
    physician = PhysicianTestClient(add_reader(study))
    with CaptureQueriesContext(connection) as queries:
        physician.complete()
    assert not [query for query in queries if query["sql"].startswith('SELECT "annotation_question"')]
    assert physician.reader.reads.filter(counted=True).count() == 1


def test_api_validates_questions_and_keeps_responses(study, physician):
    api = ApiClient(add_member(study, Role.ADMIN))
    for fields in (
        {"kind": "confidence"},
        {"kind": "confidence", "when": "after"},
        {"kind": "text"},
        {"kind": "choice", "text": "Why?", "options": ["One"]},
        *(
            {"kind": "text", "text": "Why?", "name": name}
            for name in ("answer", "rater", "s1", "Bad name", "rationale")
        ),
    ):
        assert api.post("questions/", **fields).status_code == 400
    assert api.post("questions/", kind="scale", text="It is realistic.").json()["name"] == "scale_1"

    physician.post("answer", answer="A", **build_fields(confidence="4", scale_1="5"))
    path = f"questions/{study.questionnaire.get(name='confidence').pk}/"
    assert api.send("patch", path, text="Sure?").status_code == 400
    assert api.send("patch", path, required=False).json()["required"] is False
    assert api.send("delete", path).status_code == 204
    assert api.list_rows("reads/")[0]["responses"] == {"confidence": "4", "scale_1": "5"}
    assert api.post("questions/", kind="confidence").status_code == 201
