import re
from datetime import timedelta

import pytest

from annotation.models import Cohort, Read, Reader, Study
from annotation.services.consensus import offers
from annotation.services.participants.cohorts import save_cohort
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient


@pytest.fixture
def physician(study):
    return PhysicianTestClient(add_reader(study))


@pytest.mark.parametrize("letter", "AB")
def test_practice_comes_first_shows_feedback_and_is_not_counted(study, physician, letter):
    add_case(study, feedback="Never shown")
    add_case(study, purpose="practice", feedback="Think of the **potassium**.")
    assert "Practice case" in physician.get().text
    page = physician.post("answer", answer=letter)
    if letter == "B":
        page = physician.post("submit", s1="high", s2="low", s3="low")
    assert "<strong>potassium</strong>" in page.text and "B. Option b" in page.text
    assert sum("potassium" in response.text for response in physician.responses) == 1
    assert Read.objects.count() == 1 and not Read.objects.in_results().exists()

    physician.get()
    page = physician.post("answer", answer="A")
    assert "Never shown" not in page.text and "Option b" not in page.text


def submit_qualifying_answers(study, physician, letters):
    add_case(study)
    for _ in range(5):
        add_case(study, purpose="qualifying", feedback="Never shown")
    physician.get()
    for letter in letters:
        page = physician.post("answer", answer=letter) if letter != "-" else physician.post("skip")
        assert "Never shown" not in page.text and "differs" not in page.text
    return page


@pytest.mark.parametrize(("letters", "passes"), [("BABAB", True), ("BBAAA", False), ("BBAA-", False)])
def test_pass_mark_determines_qualification(study, physician, letters, passes):
    page = submit_qualifying_answers(study, physician, letters)
    assert ("You have passed" in page.text, "asks for 60%" in page.text) == (passes, not passes)
    assert bool(physician.token) == passes and not Read.objects.in_results().exists()


def test_admit_overrides_failed_qualification(study, physician, admin):
    submit_qualifying_answers(study, physician, "AAAAA")
    admin.post("change_readers", action="admit", chosen=physician.reader.pk)
    assert physician.get().context["phase"] == "answering"


def test_retiring_qualifying_case_does_not_bypass_pass_mark(study, physician):
    submit_qualifying_answers(study, physician, "AAAA")
    study.cases.filter(pk=physician.read.case_id).update(retired=True)
    assert physician.get().context["empty_reason"] == "not_qualified"


@pytest.mark.parametrize(
    ("model", "change", "expected_text"),
    [
        (Study, {"status": "draft"}, "has not opened yet"),
        (Study, {"status": "paused"}, "is paused"),
        (Study, {"status": "closed"}, "has closed"),
        (Reader, {"suspended": True}, "on hold"),
        (Reader, {"excluded": True}, "on hold"),
        (Cohort, {"quota": 1}, "done your share"),
    ],
)
def test_blocking_reason_shows_message_and_contact(study, physician, model, change, expected_text):
    add_case(study), add_case(study), add_case(study)
    Study.objects.update(contact="the study office")
    physician.complete()
    model.objects.update(**change)
    page = physician.get().text
    assert expected_text in page and "the study office" in page
    assert physician.get("start").context["progress"]["available_count"] == 0


def test_reopened_read_shows_key_correction_notice(study, physician):
    add_case(study)
    physician.get()
    physician.post("answer", answer="B")
    assert "corrected" not in physician.get().text
    Read.objects.update(owes_labels=True)
    assert physician.get().text.count("has been corrected") == 1


def test_adjudicator_labels_only_tied_sentences(study):
    cohort = save_cohort(study=study, name="judges", role="adjudicating")
    offers.build_offer(add_case(study), positions=[2], **offers.build_cohort_offer_fields(cohort, 1)).save()
    adjudicator = PhysicianTestClient(add_reader(study, "judges"))
    adjudicator.get()
    page = adjudicator.post("answer", answer="B").text
    assert set(re.findall(r'name="(s\d)"', page)) == {"s2"} and page.count("is present.") == 3
    assert page.count("were split") == 1
    assert adjudicator.post("submit", s4="high", s2="low").status_code == 400
    adjudicator.post("submit", s2="low")
    assert Read.objects.values_list("labels", "usable", "counted").get() == ([None, "low", None], True, False)


def test_repeat_page_is_identical_to_first_read(study, physician):
    def normalize_page(page):
        return re.sub(r'[0-9a-f-]{36}|"\w{64}"|Case \d|\d read|data-now="[^"]*"', "", page.text)

    add_case(study)
    Study.objects.update(repeat_share=1, repeat_delay=timedelta(0))
    pages = []
    for _ in range(2):
        pages.append([normalize_page(physician.get()), normalize_page(physician.post("answer", answer="B"))])
        physician.post("submit", s1="high", s2="low", s3="low")
    assert pages[0] == pages[1]
    assert list(Read.objects.order_by("pk").values_list("purpose", "counted")) == [("study", True), ("repeat", False)]
