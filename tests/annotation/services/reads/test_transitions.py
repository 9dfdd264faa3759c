from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from annotation.models import Flag, Read
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_read, add_reader
from tests.support.physician_client import PhysicianTestClient


def test_wrong_answer_finishes_read_and_shows_next_case(answering):
    first = answering.read
    response = answering.post("answer", answer="A")
    first.refresh_from_db()

    assert (first.state, first.correct, first.counted, first.surplus) == ("finished", False, False, False)
    assert "Thank you" in response.text
    assert (answering.read.family, answering.read.state) == ("c2", "answering")


def test_answer_is_graded_once(answering):
    token = answering.token
    answering.post("answer", answer="A")
    response = answering.post("answer", token, answer="B")

    assert "first answer stands" in response.text
    assert Read.objects.values_list("answers", "correct").get(token=token) == ({"answer": "A"}, False)


@pytest.mark.parametrize("answer", ["", "E", "b", "Option b", "\0"])
def test_invalid_option_is_rejected(answering, answer):
    assert answering.post("answer", answer=answer).status_code == 400
    assert (answering.read.state, answering.read.answers) == ("answering", {})


@pytest.mark.parametrize("step", ["save_labels", "submit"])
@pytest.mark.parametrize("previous_step", [None, "answer", "skip"])
def test_labels_are_rejected_without_correct_answer(answering, previous_step, step):
    token = answering.token
    if previous_step:
        answering.post(previous_step, answer="A")

    assert answering.post(step, token, s1="high", s2="high", s3="high").status_code == 400
    assert Read.objects.values_list("labels", "counted").get(token=token) == ([], False)


def test_labels_are_saved_individually_and_can_be_changed(labelling):
    labelling.post("save_labels", s1="high")
    labelling.post("save_labels", s3="low")

    assert labelling.post("save_labels", s1="irrelevant").json()["labels"] == ["irrelevant", None, "low"]
    assert labelling.get().text.count(" checked") == 2


@pytest.mark.parametrize("invalid_label", [{"s0": "high"}, {"s4": "high"}, {"s2": "HIGH"}, {"s2": ""}])
def test_invalid_label_saves_nothing(labelling, invalid_label):
    assert labelling.post("save_labels", s1="high", **invalid_label).status_code == 400
    assert labelling.read.labels == [None] * 3


def test_submit_requires_every_label(labelling):
    assert "still need a label" in labelling.post("submit", s1="high", s2="low").text
    assert (labelling.read.state, labelling.read.labels) == ("labelling", ["high", "low", None])


def test_finished_read_ignores_submit_skip_and_labels(study, labelling):
    token = labelling.token
    labelling.post("submit", s1="high", s2="high", s3="high")
    next_token = labelling.token
    labelling.post("submit", token, s1="low", s2="low", s3="low")
    labelling.post("skip", token)

    assert labelling.post("save_labels", token, s1="low").json()["closed"]
    assert labelling.token == next_token
    assert Read.objects.get(token=token, counted=True).labels == ["high"] * 3
    assert study.jobs.count() == 1


def test_skip_from_answering_phase_does_not_discard_labels(labelling):
    labelling.post("save_labels", s1="high")
    labelling.post("skip", phase="answering")
    assert (labelling.read.state, labelling.read.labels[0]) == ("labelling", "high")


def test_answering_and_labelling_are_timed_separately(answering):
    earlier = timezone.now() - timedelta(minutes=5)
    token = answering.token
    Read.objects.update(claimed_at=earlier)
    answering.post("answer", answer="B", seconds="41.5")
    Read.objects.update(answered_at=earlier)
    answering.post("save_labels", s1="high", seconds="20")
    answering.post("submit", s2="low", s3="low", seconds="12")  # From a tab that has been open less long.

    assert Read.objects.values_list("answer_seconds", "label_seconds").get(token=token) == (41.5, 20)


@pytest.mark.parametrize("reported_seconds", ["", "nan", "inf", "-1", "9999", "soon"])
def test_invalid_reported_time_falls_back_to_server_time(answering, reported_seconds):
    Read.objects.update(claimed_at=timezone.now() - timedelta(seconds=100))
    answering.post("answer", answer="B", seconds=reported_seconds)
    assert 100 <= answering.read.answer_seconds < 160


def test_repeated_flag_is_stored_once_and_leaves_read_open(answering):
    for note in ("No ECG.", "No ECG.", "Nor a film."):
        answering.post("flag", reason="needs_image", note=note)

    assert Flag.objects.values_list("reason", "note").get() == ("needs_image", "No ECG.\nNor a film.")
    assert answering.read.state == "answering"


@pytest.mark.parametrize("fields", [{}, {"reason": "dull"}, {"reason": "other", "note": "x" * 2001}])
def test_invalid_flag_is_rejected(answering, fields):
    assert answering.post("flag", **fields).status_code == 400
    assert not Flag.objects.exists()


def test_reading_loop_works_without_javascript(study, answering):
    def post_form(step, **fields):
        return answering.client.post(reverse(step, args=[study.slug, answering.token]), fields, follow=True)

    assert "Flagged" in post_form("flag", reason="other").text
    assert "label each sentence" in post_form("answer", answer="B").text
    assert "Your labels are in" in post_form("submit", s1="high", s2="low", s3="low").text


def test_signed_out_htmx_request_gets_401_and_page_redirects(labelling):
    labelling.client.logout()
    assert labelling.post("save_labels", s1="high").status_code == 401
    assert labelling.get().url == "/accounts/login/?next=/studies/pilot/read/"


def test_step_requires_csrf_token(answering):
    answering.client = Client(enforce_csrf_checks=True)
    answering.client.force_login(answering.reader.user)
    assert answering.post("skip").status_code == 403


def test_non_member_gets_404_as_for_missing_study(study, physician):
    create_study(slug="other")
    assert {physician.client.get(f"/studies/{slug}/read/").status_code for slug in ("other", "none")} == {404}


def test_progress_counts_only_own_reads(study, physician):
    cases = [add_case(study) for _ in range(5)]
    add_read(cases[4], ["high"] * 3)
    physician.complete()
    physician.post("answer", answer="A")
    physician.post("skip")
    physician.reader.reads.filter(state="finished").update(answer_seconds=60, label_seconds=30)

    assert physician.get("start").context["progress"] == {
        "read_count": 2,
        "labelled_count": 1,
        "active_minutes": 3,
        "available_count": 2,
        "has_more_available": False,
    }


def test_triage_read_requires_every_answer_and_is_not_graded(db):
    study = create_study(slug="triage", protocol="triage")
    add_case(study, options=[], answer="", question="")
    physician = PhysicianTestClient(add_reader(study))
    assert "manage this at home" in physician.get().text
    assert physician.post("answer", manage="yes").status_code == 400
    physician.post("answer", manage="yes", visit="no", resource="no")

    assert Read.objects.values_list("correct", "counted").get() == (None, True)


def count_queries_by_request(slug, *, case_count, sentence_count, finished_count):
    study = create_study(slug=slug)
    for case in [add_case(study, sentences=sentence_count) for _ in range(case_count)]:
        add_read(case, ["low"] * sentence_count)
    physician = PhysicianTestClient(add_reader(study))
    labels = {f"s{position + 1}": "high" for position in range(sentence_count)}
    for _ in range(finished_count):
        physician.complete(**labels)
    physician.get()
    requests = {
        "start": lambda: physician.get("start"),
        "reload": physician.get,
        "right": lambda: physician.post("answer", answer="B"),
        "label": lambda: physician.post("save_labels", **labels),
        "submit": lambda: physician.post("submit", **labels),
        "flag": lambda: physician.post("flag", reason="other"),
        "wrong": lambda: physician.post("answer", answer="A"),
        "skip": lambda: physician.post("skip"),
    }
    counts = {}
    for name, request in requests.items():
        with CaptureQueriesContext(connection) as queries:
            assert request().status_code == 200
        counts[name] = len(queries)
    return counts


def test_query_count_is_independent_of_cases_sentences_and_reads(db):
    small = count_queries_by_request("small", case_count=4, sentence_count=3, finished_count=0)
    assert count_queries_by_request("large", case_count=25, sentence_count=30, finished_count=10) == small
    assert max(small.values()) <= 32
