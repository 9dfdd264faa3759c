"""Feedback, form drafts, the flag menu, scrolling and Skip."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from annotation.models import Flag, Question, Read
from tests.support import chromium as ui
from tests.support.factories import add_case, add_reader

LONG_CASE = [f"Finding {number} is present, and it takes a good many words to describe." for number in range(30)]


@pytest.fixture
def reader(study):
    reader = add_reader(study)
    reader.user.set_password(ui.PASSWORD)
    reader.user.save()
    return reader


def test_practice_feedback_survives_second_enter_and_reload(study, reader, reading_page):
    add_case(study), add_case(study, purpose="practice", feedback="Check the potassium.")
    page = reading_page(reader)
    feedback = page.get_by_text("Check the potassium.")
    ui.submit_answer_by_keyboard(page, "A")
    page.keyboard.press("Enter")
    page.wait_for_timeout(300)
    page.reload()
    expect(feedback).to_be_visible()
    assert Read.objects.count() == 1
    expect(page.get_by_role("link", name="Next case")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("link", name="practice feedback").click()
    expect(feedback).to_be_visible()


@pytest.mark.parametrize("when", ["before", "after"])
def test_questionnaire_and_profile_survive_expired_session(study, reader, reading_page, when):
    add_case(study)
    page = reading_page(reader)
    study.questionnaire.create(when=when, text="Comments", kind=Question.Kind.TEXT)
    study.questionnaire.create(when=when, text="Setting", kind=Question.Kind.CHOICE, options=["Ward", "GP"])
    if when == "before":
        reader.consents.all().delete()
        page.reload()
        page.get_by_label("Training level").select_option("resident")
        page.get_by_label("Years in practice").fill("3")
        page.get_by_label("I agree to take part").check()
    else:
        ui.submit_answer_by_keyboard(page, "A")
    page.get_by_label("Comments").fill("Line 1\nLine 2")
    page.get_by_label("Ward").check()
    Session.objects.all().delete()
    page.locator("button.primary").click()
    ui.sign_in(page, reader.user.email)
    if when == "before":
        expect(page.get_by_label("I agree to take part")).not_to_be_checked()
        page.get_by_label("I agree to take part").check()
    with page.expect_navigation():
        page.locator("button.primary").click()

    values = {value.replace("\r", "") for value in reader.responses.values_list("value", flat=True)}
    assert values == {"Line 1\nLine 2", "Ward"}
    reader.refresh_from_db()
    assert when == "after" or (reader.training, reader.years) == ("resident", 3)


def test_flag_note_survives_expired_session_and_reload(study, reader, reading_page):
    add_case(study)
    page = reading_page(reader, failing_requests=True)
    page.get_by_text("Flag", exact=True).click()
    page.get_by_label("Something else").check()
    page.get_by_label("Note").fill("Two answers fit.")
    Session.objects.all().delete()
    page.get_by_role("button", name="Send flag").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in").click()
    ui.sign_in(opened.value, reader.user.email)
    page.reload()
    ui.get_reading_phase(page)
    page.get_by_text("Flag", exact=True).click()
    page.get_by_role("button", name="Send flag").click()
    expect(page.get_by_text("✓ Flagged")).to_be_visible()
    assert Flag.objects.get().note == "Two answers fit."
    page.reload()
    ui.get_reading_phase(page)
    expect(page.locator(".flag textarea")).to_have_value("")


def test_open_flag_menu_disables_answer_keys(study, reader, reading_page):
    add_case(study)
    page = reading_page(reader)
    page.get_by_text("Flag", exact=True).click()
    page.get_by_text("What is wrong with the case?").click()
    page.keyboard.type("bad\n")
    expect(page.locator("#read-form :checked")).to_have_count(0)
    page.keyboard.press("Escape")
    assert ui.submit_answer_by_keyboard(page, "B") == "labelling"


def test_resumed_case_scrolls_to_current_sentence(study, reader, reading_page):
    add_case(study, sentences=LONG_CASE)
    page = reading_page(reader)
    ui.submit_answer_by_keyboard(page, "B")
    ui.enter_labels(page, ["low"] * 24)
    expect(page.locator("#status")).to_contain_text("✓ Saved")
    for device in (ui.LAPTOP, ui.PHONE):
        expect(reading_page(reader, device).locator(".sentence.current")).to_be_in_viewport(ratio=0.99)


def test_skip_on_phone_has_touch_target_visible_error_and_undo(study, reader, reading_page):
    add_case(study, sentences=LONG_CASE), add_case(study)
    page = reading_page(reader, ui.PHONE, failing_requests=True)
    skip = page.get_by_role("button", name="Skip")
    box, flag_box = skip.bounding_box(), page.get_by_text("Flag", exact=True).bounding_box()
    assert min(box["width"], box["height"], flag_box["width"], flag_box["height"]) >= 44
    assert box["x"] - flag_box["x"] - flag_box["width"] >= 16
    page.route("**/skip/", lambda route: route.abort(), times=1)
    skip.tap()
    expect(page.get_by_text("no connection")).to_be_in_viewport(ratio=0.99)
    for button in (skip, page.get_by_role("button", name="Undo")):
        with ui.expect_next_stage(page):
            button.tap()
    assert ui.submit_answer_by_keyboard(page, "B") == "labelling"
    assert Read.objects.get(family="c1").state == "labelling"
    assert Read.objects.get(family="c2").answer_seconds is not None
