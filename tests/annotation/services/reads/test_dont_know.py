import pytest

from annotation.models import Offer, Role
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.monitoring.payment import export_payment_rows
from annotation.services.monitoring.reader_metrics import compute_reader_metrics
from annotation.services.monitoring.study_progress import compute_study_progress
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_reader
from tests.support.physician_client import PhysicianTestClient


def start_reading(study):
    physician = PhysicianTestClient(add_reader(study))
    physician.get()
    return physician


def test_frees_the_slot_and_is_paid_but_never_graded(study):
    case, _ = add_case(study), add_case(study)
    physician = start_reading(study)
    first_read = physician.read
    response = physician.post("dont_know", seconds="4", timer="1")
    assert (response.context["notice_code"], response.context["cases_read"]) == ("dont_know", 1)
    physician.post("answer", answer="B")
    correct_answer_key(case=case, letter="A")

    first_read.refresh_from_db()
    assert (first_read.state, first_read.correct, first_read.usable) == ("dont_know", None, False)
    assert case.offers.values_list("counted", "claimed", "attempts").get() == (0, 0, 1)
    metrics, progress = compute_reader_metrics(study)[physician.reader.pk], compute_study_progress(study)
    assert (metrics.accuracy, metrics.dont_know_count, metrics.skip_count) == (1, 1, 0)
    assert (progress.graded_count, progress.dont_know_count) == (1, 1)
    (row,) = export_payment_rows(study=study)
    assert (row.reads, row.dont_know_reads, row.skips) == (1, 1, 0)
    assert metrics.seconds >= first_read.answer_seconds > 0
    rows = ApiClient(add_member(study, Role.RESEARCHER)).list_rows("reads/", state="dont_know")
    assert [(row["id"], row["correct"]) for row in rows] == [(first_read.pk, None)]


def test_case_that_nobody_knows_is_set_aside(study):
    case = add_case(study)
    for _ in range(study.attempt_cap):
        if (physician := start_reading(study)).token:
            physician.post("dont_know")
    assert case.offers.get().state == Offer.State.SET_ASIDE
    assert start_reading(study).token is None


def test_undo_works_even_if_the_read_filled_the_quota(study):
    add_case(study), add_case(study)
    physician = start_reading(study)
    study.cohorts.update(quota=1)
    token = physician.token
    assert physician.post("dont_know").context["empty_reason"] == "quota"
    assert physician.post("undo_skip", token).context["phase"] == "answering"


@pytest.mark.parametrize(
    ("first", "second", "state", "notice_code"),
    [
        ("dont_know", "answer", "dont_know", "already_dont_know"),
        ("answer", "dont_know", "labelling", "already_answered"),
        ("dont_know", "dont_know", "dont_know", "dont_know"),
    ],
)
def test_stale_tab_changes_nothing(study, first, second, state, notice_code):
    add_case(study)
    physician = start_reading(study)
    token = physician.token
    physician.post(first, answer="B")
    assert physician.post(second, token, answer="B").context["notice_code"] == notice_code
    assert physician.reader.reads.get().state == state


def test_practice_case_shows_no_key_and_qualifying_case_needs_an_answer(study):
    add_case(study, purpose="practice", feedback="zzkey"), add_case(study, purpose="qualifying")
    physician = start_reading(study)
    response = physician.post("dont_know")
    assert "zzkey" not in response.text
    assert physician.get("practice_feedback").status_code == 302
    assert not response.context["can_answer_dont_know"]
    assert physician.post("dont_know").status_code == 400
