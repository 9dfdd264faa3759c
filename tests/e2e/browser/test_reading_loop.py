"""The reading loop, by keyboard and by touch."""

from playwright.sync_api import expect

from annotation.models import Flag, Read
from annotation.services.participants import invitations
from annotation.services.studies.lifecycle import create_study
from tests.support import chromium as ui
from tests.support.factories import add_case, add_reader

LONG_CASE = [f"Finding {number} is present, and it takes a good many words to describe." for number in range(20)]


def test_keyboard_flow_from_invitation_to_empty_queue(study, live_server, new_page, settings):
    settings.SITE_URL = live_server.url
    add_case(study), add_case(study)
    (link,) = invitations.invite_users(study=study, emails=["a@example.org"], role="physician").values()
    page = new_page()
    ui.accept_invitation(page, link)
    while page.evaluate("document.activeElement.name") != "training":
        page.keyboard.press("Tab")
    for key in ("r", "Tab", "Tab", "3", "Tab", "Space", "Tab"):
        page.keyboard.press(key)
    page.keyboard.press("Enter")

    assert ui.get_reading_phase(page) == "answering"
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Choose an answer first.")
    assert ui.submit_answer_by_keyboard(page, "A") == "answering"
    expect(page.locator(".notice")).to_contain_text("differs from the key")
    page.keyboard.press("c")
    assert ui.submit_answer_by_keyboard(page, "B") == "labelling"
    with ui.expect_next_stage(page):
        # A correction, a premature submit, and an extra keypress.
        for key in ("1", "1", "ArrowUp", "2", "ArrowUp", "Enter", "3", "1", "Enter"):
            page.keyboard.press(key)

    expect(page.get_by_role("heading")).to_have_text("You have done your part")
    read = Read.objects.get(counted=True)
    assert read.labels == ["high", "low", "irrelevant"]
    assert read.answer_seconds > 0 and read.label_seconds > 0


def test_key_repeat_labels_one_sentence(study, reading_page):
    add_case(study)
    page = reading_page(add_reader(study))
    ui.submit_answer_by_keyboard(page, "B")
    for _ in range(3):
        page.keyboard.down("1")
    expect(page.locator("#label-count")).to_have_text("1 of 3 labelled")


def test_sentence_question_and_guide_stay_in_viewport_on_long_case(study, reading_page):
    add_case(study, sentences=LONG_CASE)
    page = reading_page(add_reader(study))
    ui.submit_answer_by_keyboard(page, "B")
    ui.enter_labels(page, ["low"] * 18)
    for selector in (".sentence.current", ".question", ".guide .prose", "#label-count"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)


def test_tap_labels_sentence_on_phone(study, reading_page):
    add_case(study, sentences=LONG_CASE[:7] + ["Serum:\nSodium 128 mEq/L\n" + "Unbroken" * 12])
    page = reading_page(add_reader(study), ui.PHONE)
    page.get_by_label("Option b").tap()
    with ui.expect_next_stage(page):
        page.get_by_role("button", name="Confirm answer").tap()
    for row in page.get_by_role("radiogroup").all():
        target = row.get_by_label("Low")
        assert target.bounding_box()["height"] >= 42
        target.tap()

    for selector in (".question", ".guide summary", "#status"):
        expect(page.locator(selector)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    with ui.expect_next_stage(page):
        page.get_by_role("button", name="Submit").tap()
    assert Read.objects.get(counted=True).labels == ["low"] * 8


def test_flag_note_input_does_not_trigger_shortcuts(study, reading_page):
    add_case(study)
    page = reading_page(add_reader(study))
    ui.submit_answer_by_keyboard(page, "B")
    page.get_by_text("Flag", exact=True).click()
    page.get_by_label("It needs an image").check()
    page.get_by_label("Note").press_sequentially("Figure 1\nand 2")
    page.get_by_role("button", name="Send flag").click()

    expect(page.get_by_text("✓ Flagged")).to_be_visible()
    expect(page.locator(".flag form")).to_be_hidden()
    assert Flag.objects.values_list("reason", "note").get() == ("needs_image", "Figure 1\nand 2")
    expect(page.locator("#label-count")).to_have_text("0 of 3 labelled")
    assert ui.submit_labels_by_keyboard(page, ["high"] * 3) == ""


def test_key_can_be_flagged_after_wrong_answer(study, reading_page):
    add_case(study), add_case(study)
    page = reading_page(add_reader(study))
    ui.submit_answer_by_keyboard(page, "A")
    notice = page.locator(".notice")
    notice.get_by_text("Flag that case").click()
    notice.get_by_label("The answer key is wrong").check()
    notice.get_by_role("button", name="Send flag").click()

    expect(notice).to_contain_text("✓ Flagged")
    assert Flag.objects.get().read.family == "c1"


def test_skip_requires_confirmation_only_during_labelling(study, reading_page):
    add_case(study), add_case(study)
    page = reading_page(add_reader(study))
    skip = page.get_by_role("button", name="Skip")
    with ui.expect_next_stage(page):
        skip.click()
    ui.submit_answer_by_keyboard(page, "B")
    page.once("dialog", lambda dialog: dialog.dismiss())
    skip.click()
    assert Read.objects.get(family="c2").state == "labelling"

    page.once("dialog", lambda dialog: dialog.accept())
    with ui.expect_next_stage(page):
        skip.click()
    assert list(Read.objects.values_list("state", flat=True)) == ["skipped"] * 2


def test_triage_questions_take_one_key_each(study, reading_page):
    triage = create_study(slug="triage", protocol="triage")
    add_case(triage, options=[], answer="", question="")
    page = reading_page(add_reader(triage))
    page.keyboard.type("yn")
    ui.submit_answer_by_keyboard(page, "N")
    assert Read.objects.get().answers == {"manage": "yes", "visit": "no", "resource": "no"}


def test_labelling_page_is_small_and_makes_no_external_requests(study, reading_page, live_server):
    add_case(study, sentences=LONG_CASE)
    reader = add_reader(study)
    ui.submit_answer_by_keyboard(reading_page(reader), "B")
    entries = reading_page(reader).evaluate(
        "performance.getEntries().filter(entry => 'transferSize' in entry).map(entry => entry.toJSON())"
    )
    assert all(entry["name"].startswith(live_server.url) for entry in entries)
    assert 10_000 < sum(entry["transferSize"] for entry in entries) < 120_000
