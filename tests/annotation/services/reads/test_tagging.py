"""Tagging a case as hard to judge."""

import re
from datetime import timedelta

import pytest

from annotation.models import Role, Study, Tag
from annotation.services.participants.withdrawal import withdraw_from_study
from tests.support.factories import add_case, add_member, add_reader
from tests.support.physician_client import PhysicianTestClient


def get_stored_notes():
    return dict(Tag.objects.values_list("kind", "note"))


def find_pressed_tags(page):
    return re.findall(r'value="(\w+)" aria-pressed="true"', page.text)


@pytest.fixture
def tagger(study, physician):
    add_case(study)
    physician.get()
    physician.post("tag", missing_context="true", note="No age\0")
    return physician


def test_tag_is_idempotent_shares_note_and_can_be_removed(tagger):
    for _ in range(2):
        tagger.post("tag", ambiguous_wording="true")
    assert get_stored_notes() == {"missing_context": "No age", "ambiguous_wording": "No age"}
    revision = tagger.read.case.revision
    tagger.post("tag", missing_context="false", note="Which drug?")
    assert get_stored_notes() == {"ambiguous_wording": "Which drug?"}
    assert tagger.read.case.revision > revision


def test_tags_are_shown_after_reload_and_during_labelling(tagger):
    for page in (tagger.get(), tagger.post("answer", answer="B")):
        assert find_pressed_tags(page) == ["missing_context"] and 'value="No age"' in page.text


def test_tag_received_after_answer_is_stored(tagger):
    token = tagger.token
    tagger.post("answer", answer="A")
    assert tagger.post("tag", token, medical_uncertainty="true").status_code == 200
    assert len(get_stored_notes()) == 2


def test_long_note_and_other_readers_token_are_rejected(study, tagger):
    assert tagger.post("tag", note="x" * 2001).status_code == 400
    other = PhysicianTestClient(add_reader(study))
    assert other.post("tag", tagger.token, missing_context="false").status_code == 404
    assert find_pressed_tags(other.get()) == []
    assert get_stored_notes() == {"missing_context": "No age"}


def test_repeat_neither_shows_nor_changes_first_read_tags(tagger):
    Study.objects.update(repeat_share=1, repeat_delay=timedelta(0))
    tagger.complete()
    page = tagger.get()
    assert tagger.read.purpose == "repeat" and find_pressed_tags(page) == [] and "No age" not in page.text
    tagger.post("tag", missing_context="true", ambiguous_wording="true")
    tagger.post("tag", missing_context="false")
    assert find_pressed_tags(tagger.get()) == ["ambiguous_wording"]
    assert list(Tag.objects.in_results().values_list("kind", "note")) == [("missing_context", "No age")]


@pytest.mark.parametrize(("keep_reads", "expected"), [(True, {"missing_context": ""}), (False, {})])
def test_withdrawal_erases_notes_and_deletes_tags_with_reads(tagger, keep_reads, expected):
    tagger.complete()
    withdraw_from_study(reader=tagger.reader, keep_reads=keep_reads)
    assert get_stored_notes() == expected


@pytest.mark.parametrize("role", [Role.ADMIN, Role.RESEARCHER])
def test_case_page_shows_tags_to_staff_and_notes_to_admins(study, tagger, client, role):
    tagger.post("tag", note="<b>As I told Dr X</b>")
    client.force_login(add_member(study, role))
    page = client.get(f"/studies/pilot/cases/{tagger.read.case_id}/").text
    assert "Missing context" in page and "<b>As" not in page
    assert ("As I told Dr X" in page, tagger.reader.user.email in page) == (role == Role.ADMIN,) * 2
