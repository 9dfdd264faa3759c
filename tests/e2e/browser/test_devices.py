"""One physician on a phone and a laptop, each in its own browser context."""

import time

import pytest
from playwright.sync_api import expect

from annotation.models import Read, Tag
from annotation.services.moderation.answer_keys import correct_answer_key
from tests.support import chromium as ui
from tests.support.factories import add_case, add_reader

HIGH, LOW = ["high"] * 3, ["low"] * 3


@pytest.fixture
def reader(study):
    add_case(study), add_case(study)
    return add_reader(study)


@pytest.fixture
def laptop(reader, reading_page):
    page = reading_page(reader)
    ui.submit_answer_by_keyboard(page, "B")
    return page


@pytest.fixture
def offline_phone(request, laptop, reader, reading_page):
    """Return an offline phone page. `request.param` is its optional clock offset in seconds."""
    page = reading_page(reader, ui.PHONE, failing_requests=True)
    page.clock.set_system_time(time.time() + getattr(request, "param", 0))
    page.reload()
    ui.get_reading_phase(page)
    page.context.set_offline(True)
    return page


def get_first_read():
    return Read.objects.get(family="c1")


def label_and_wait(page, labels, status):
    ui.enter_labels(page, labels)
    expect(page.locator("#status")).to_contain_text(status)
    # A version can be early by the page's load time. A reader needs longer to change devices.
    page.wait_for_timeout(1000)


def assert_notice(page, code):
    expect(page.locator(".notice")).to_have_attribute("data-code", code)


def get_displayed_labels(page):
    return page.locator(".sentence :checked").evaluate_all("inputs => inputs.map(input => input.value)")


@pytest.mark.parametrize("offline_phone", [3600], indirect=True)
def test_older_offline_labels_fill_only_unlabelled_sentences(laptop, offline_phone):
    label_and_wait(offline_phone, HIGH, "Not saved yet")
    label_and_wait(laptop, LOW[:2], "✓ Saved")
    offline_phone.context.set_offline(False)
    expect(offline_phone.locator("#status")).to_contain_text("another tab or device")
    assert get_first_read().labels == get_displayed_labels(offline_phone) == ["low", "low", "high"]


@pytest.mark.parametrize("offline_phone", [-3600], indirect=True)
def test_later_offline_labels_replace_saved_ones(laptop, offline_phone):
    label_and_wait(laptop, LOW, "✓ Saved")
    label_and_wait(offline_phone, HIGH[:2], "Not saved yet")
    offline_phone.context.set_offline(False)
    expect(offline_phone.locator("#status")).to_contain_text("✓ Saved")
    laptop.keyboard.press("Enter")
    assert_notice(laptop, "label_conflict")
    assert get_first_read().labels == get_displayed_labels(laptop) == ["high", "high", "low"]


@pytest.mark.parametrize("delayed_step", ["labels", "submit"])
def test_offline_submit_does_not_discard_later_labels(laptop, offline_phone, delayed_step):
    ui.enter_labels(offline_phone, HIGH)
    offline_phone.get_by_role("button", name="Submit").tap()
    label_and_wait(offline_phone, [], "Not saved yet")
    label_and_wait(laptop, LOW, "✓ Saved")
    # The phone retries both its save and its submit, and either can arrive first.
    offline_phone.route(f"**/{delayed_step}/", lambda route: route.abort())
    offline_phone.context.set_offline(False)
    expect(offline_phone.get_by_text("another tab or")).to_be_visible()
    offline_phone.unroute_all()
    expect(offline_phone.locator(".sentence .low :checked")).to_have_count(3)
    offline_phone.wait_for_timeout(2500)
    assert get_first_read().state == "labelling"
    laptop.keyboard.press("Enter")
    assert_notice(laptop, "labelled")
    assert (get_first_read().labels, get_first_read().counted) == (LOW, True)


def test_labels_for_read_submitted_elsewhere_are_reported_as_not_stored(laptop, offline_phone):
    ui.submit_labels_by_keyboard(laptop, LOW)
    ui.enter_labels(offline_phone, HIGH[:1])
    offline_phone.context.set_offline(False)
    assert_notice(offline_phone, "already_submitted")
    assert get_first_read().labels == LOW


def test_key_correction_during_labelling_is_explained(laptop):
    correct_answer_key(case=get_first_read().case, letter="C")
    ui.enter_labels(laptop, LOW[:1])
    assert_notice(laptop, "key_corrected")


def test_older_offline_tag_note_does_not_replace_later_one(laptop, offline_phone):
    for page, keys in [(offline_phone, "70Older\n"), (laptop, "80Later\n")]:
        page.keyboard.type(keys)
        page.wait_for_timeout(1000)
    offline_phone.context.set_offline(False)
    expect(offline_phone.locator("#unsent-edits")).to_be_hidden()
    expected = {"missing_context": "Later", "ambiguous_wording": "Later"}
    assert dict(Tag.objects.values_list("kind", "note")) == expected


@pytest.mark.parametrize("is_hidden", [True, False])
def test_answering_time_includes_first_device(reader, reading_page, is_hidden):
    laptop = reading_page(reader)
    laptop.wait_for_timeout(2000 if is_hidden else 5500)
    if is_hidden:
        laptop.goto("about:blank")
    ui.submit_answer_by_keyboard(reading_page(reader, ui.PHONE), "B")
    assert get_first_read().answer_seconds >= (2 if is_hidden else 5.5)


def test_case_takes_one_request_per_answer_label_and_submit(reader, reading_page):
    page, steps = reading_page(reader), []
    page.on("request", lambda request: request.method == "POST" and steps.append(request.url.split("/")[-2]))
    ui.submit_answer_by_keyboard(page, "B")
    for label in LOW:
        ui.enter_labels(page, [label])
        expect(page.locator("#status")).to_contain_text("✓ Saved")
    ui.submit_labels_by_keyboard(page, [])
    assert steps == ["answer", "labels", "labels", "labels", "submit"]
