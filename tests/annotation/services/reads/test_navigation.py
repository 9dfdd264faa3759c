"""Undoing a skip, repeating a flag, returning to feedback, and the reader's start page."""

import pytest
from django.urls import reverse

from annotation.models import Flag, Offer, Read, Reader
from annotation.services.moderation import review_queue
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient


def test_undo_skip_restores_read_and_reopens_case_that_skip_set_aside(study, physician):
    case, _ = add_case(study), add_case(study)
    case.offers.update(attempt_cap=1)
    physician.get()
    token = physician.post("skip").context["skipped_token"]
    assert case.offers.get().state == Offer.State.SET_ASIDE
    for _ in range(2):
        assert physician.post("undo_skip", token).context["token"] == token
    assert physician.get().context["token"] == token
    assert (physician.read.finished_at, case.offers.get().claimed) == (None, 1)
    physician.complete()
    assert case.reads.get().counted and physician.read.family == "c2"


def test_undo_skip_restores_labels_including_those_in_transit(study, physician):
    add_case(study)
    physician.get()
    physician.post("answer", answer="B")
    physician.post("save_labels", s1="high")
    token = physician.post("skip").context["skipped_token"]
    physician.post("save_labels", token, s2="low")
    physician.post("undo_skip", token)
    assert (physician.read.state, physician.read.labels) == ("labelling", ["high", "low", None])


@pytest.mark.parametrize("cause", ["slot_taken", "suspended", "qualifying"])
def test_undo_skip_is_rejected(study, physician, cause):
    case = add_case(study, purpose="qualifying" if cause == "qualifying" else "study")
    case.offers.update(target=1)
    token = physician.get().context["token"]
    physician.post("skip")
    if cause == "slot_taken":
        PhysicianTestClient(add_reader(study)).get()
    Reader.objects.update(suspended=cause == "suspended")
    assert physician.post("undo_skip", token).context["notice_code"] == "skip_final"
    assert Read.objects.get(token=token).state == "skipped"


def test_skip_without_javascript_offers_undo(study, physician):
    add_case(study)
    arguments = [study.slug, physician.get().context["token"]]
    undo_url = reverse("undo_skip", args=arguments)
    assert undo_url in physician.client.post(reverse("skip", args=arguments)).text
    assert physician.client.post(undo_url, follow=True).context["token"] == arguments[1]


@pytest.mark.parametrize(("note", "expected"), [("", "No ECG."), ("No ECG.", "No ECG."), ("ECG", "No ECG.\nECG")])
def test_flag_repeated_after_dismissal_returns_to_queue(study, physician, note, expected):
    case = add_case(study)
    physician.get()
    physician.post("flag", reason="other", note="No ECG.")
    review_queue.dismiss_case_from_review(case=case)
    physician.post("flag", reason="other", note=note)
    assert review_queue.find_case_ids_to_review(study)[review_queue.FLAGGED] == [case.pk]
    assert Flag.objects.get().note == expected


def test_practice_feedback_page_lists_only_finished_practice_reads(study, physician):
    for text in ("First feedback", "Second feedback", "Third feedback"):
        add_case(study, purpose="practice", feedback=text)
    assert physician.get("practice_feedback").status_code == 302
    for _ in range(2):
        physician.get()
        physician.post("answer", answer="A")
    for page in (physician.get(), physician.get("start")):
        assert reverse("practice_feedback", args=[study.slug]) in page.text
    text = physician.get("practice_feedback").text
    assert text.index("Second feedback") < text.index("First feedback") and "Third feedback" not in text


def test_warm_up_reads_are_not_counted_as_cases_read(study, physician):
    add_case(study, purpose="practice"), add_case(study, purpose="qualifying"), add_case(study)
    for _ in range(2):
        physician.get()
        physician.post("answer", answer="B" if physician.read.purpose == "qualifying" else "A")
    assert "Case 1 " in physician.get().text
    assert physician.get("start").context["progress"]["read_count"] == 0


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize("fields", [{"suspended": True}, {"excluded": True}, {"qualified": False}])
def test_start_page_does_not_offer_reading_to_blocked_reader(study, physician, fields, has_read):
    add_case(study), add_case(study)
    if has_read:
        physician.complete()
    assert 'id="begin"' in physician.get("start").text
    Reader.objects.update(**fields)
    page = physician.get("start")
    assert 'id="begin"' not in page.text and f'data-code="{page.context["blocking_reason"]}"' in page.text
