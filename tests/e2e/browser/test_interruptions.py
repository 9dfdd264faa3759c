"""Reloads, network failures, expired sessions and second tabs neither lose nor duplicate work."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from annotation.models import Flag, Read
from tests.support import chromium as ui
from tests.support.factories import add_case, add_reader

LABELS = ["high", "low", "irrelevant"]


@pytest.fixture
def reader(study):
    for _ in range(3):
        add_case(study)
    reader = add_reader(study)
    reader.user.set_password(ui.PASSWORD)
    reader.user.save()
    return reader


@pytest.fixture
def answering(reader, reading_page):
    return reading_page(reader, failing_requests=True)


@pytest.fixture
def page(answering):
    """Return the labelling page, with the first label saved."""
    ui.submit_answer_by_keyboard(answering, "B")
    ui.enter_labels(answering, LABELS[:1])
    assert_status(answering, "✓ Saved")
    return answering


def assert_status(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def get_stored_labels():
    return Read.objects.get(family="c1").labels


def list_read_states():
    return list(Read.objects.order_by("pk").values_list("state", flat=True))


def open_second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    ui.get_reading_phase(tab)
    return tab


def test_reload_keeps_selected_option_without_submitting(answering):
    answering.keyboard.press("c")
    answering.reload()
    expect(answering.get_by_label("Option c")).to_be_checked()
    assert Read.objects.get().answers == {}


def test_reload_back_and_forward_resume_at_the_next_sentence(page):
    page.reload()
    ui.get_reading_phase(page)
    ui.enter_labels(page, LABELS[1:2])
    page.get_by_role("link", name="0 read").click()
    page.wait_for_url("**/start/")
    page.go_back()
    ui.get_reading_phase(page)
    ui.submit_labels_by_keyboard(page, LABELS[2:])
    page.go_forward()
    page.go_back()

    assert ui.get_reading_phase(page) == "answering"
    assert (get_stored_labels(), list_read_states()) == (LABELS, ["finished", "answering"])


def test_saved_status_appears_only_after_every_label_is_stored(page):
    pending_routes = []
    page.route("**/labels/", lambda route: pending_routes.append(route))
    ui.enter_labels(page, LABELS[1:])
    for expected_labels in (["high", None, None], ["high", "low", None]):
        while not pending_routes:
            page.wait_for_timeout(10)
        assert_status(page, "Saving…")
        assert get_stored_labels() == expected_labels
        pending_routes.pop().continue_()
    assert_status(page, "✓ Saved")
    assert get_stored_labels() == LABELS


def test_proxy_response_is_not_reported_as_saved(page):
    page.route("**/labels/", lambda route: route.fulfill(body="<h1>Hospital Wi-Fi</h1>", content_type="text/html"))
    ui.enter_labels(page, LABELS[1:2])
    assert_status(page, "Not saved yet")


def test_proxy_response_does_not_replace_case(page):
    page.route("**/submit/", lambda route: route.fulfill(body="<h1>Hospital Wi-Fi</h1>"), times=1)
    assert ui.submit_labels_by_keyboard(page, LABELS[1:]) == "answering"
    assert get_stored_labels() == LABELS


def test_offline_work_is_sent_after_reconnecting(page):
    page.context.set_offline(True)
    ui.enter_labels(page, LABELS[1:])
    page.keyboard.press("Enter")
    assert_status(page, "Not saved yet: no connection")
    assert get_stored_labels() == ["high", None, None]
    with ui.expect_next_stage(page):
        page.context.set_offline(False)
    assert (get_stored_labels(), list_read_states()) == (LABELS, ["finished", "answering"])


def test_labels_survive_tab_closed_offline(page):
    page.context.set_offline(True)
    ui.enter_labels(page, LABELS[1:])
    assert_status(page, "Not saved yet")
    page.close()
    page.context.set_offline(False)
    assert_status(open_second_tab(page), "✓ Saved")
    assert get_stored_labels() == LABELS


def test_answer_with_lost_response_is_graded_once(answering):
    def drop_response(route):
        route.fetch()
        route.abort()

    answering.route("**/answer/", drop_response, times=1)
    ui.submit_answer_by_keyboard(answering, "A")
    expect(answering.locator(".notice")).to_contain_text("differs from the key")
    assert list_read_states() == ["finished", "answering"]


def test_option_changed_after_failed_submit_is_not_retried(answering):
    answering.route("**/answer/", lambda route: route.abort(), times=1)
    answering.keyboard.press("a")
    answering.keyboard.press("Enter")
    assert_status(answering, "Not saved yet")
    answering.keyboard.press("b")
    answering.wait_for_timeout(2500)
    assert Read.objects.get().answers == {}


def test_failed_flag_shows_error_and_keeps_note(page):
    page.route("**/flag/", lambda route: route.abort(), times=1)
    page.get_by_text("Flag", exact=True).click()
    page.get_by_label("Something else").check()
    page.get_by_label("Note").fill("Two answers fit.")
    page.get_by_role("button", name="Send flag").click()
    expect(page.locator("output")).to_have_text("Not sent: no connection.")
    page.get_by_role("button", name="Send flag").click()

    expect(page.get_by_text("✓ Flagged")).to_be_visible()
    assert Flag.objects.get().note == "Two answers fit."


def test_labels_entered_after_session_expiry_are_saved_after_sign_in(page, reader):
    Session.objects.all().delete()
    ui.enter_labels(page, LABELS[1:])
    assert_status(page, "you are signed out")
    page.get_by_role("link", name="Sign in").click()
    ui.sign_in(page, reader.user.email)
    assert_status(page, "✓ Saved")
    assert get_stored_labels() == LABELS


def test_sign_in_from_second_tab_restores_first_tab(page, reader):
    Session.objects.all().delete()
    tab = page.context.new_page()
    tab.goto(page.url)
    ui.sign_in(tab, reader.user.email)
    assert ui.submit_labels_by_keyboard(page, LABELS[1:]) == "answering"
    assert get_stored_labels() == LABELS


def test_second_tab_shares_read_and_synchronizes(page):
    tab = open_second_tab(page)
    ui.enter_labels(tab, LABELS[1:2])
    assert_status(tab, "✓ Saved")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#label-count")).to_have_text("2 of 3 labelled")
    ui.submit_labels_by_keyboard(page, LABELS[2:])

    tab.keyboard.press("1")
    expect(tab.locator("#stage")).to_have_attribute("data-phase", "answering")
    assert (get_stored_labels(), list_read_states()) == (LABELS, ["finished", "answering"])


def test_second_tab_cannot_answer_again(answering):
    tab = open_second_tab(answering)
    ui.submit_answer_by_keyboard(answering, "A")
    assert ui.submit_answer_by_keyboard(tab, "B") == "answering"
    expect(tab.locator(".notice")).to_contain_text("your first answer stands")
    assert Read.objects.get(family="c1").correct is False


def test_double_submit_finishes_one_read(page):
    ui.enter_labels(page, LABELS[1:])
    with ui.expect_next_stage(page):
        page.get_by_role("button", name="Submit").dblclick()
    assert list_read_states() == ["finished", "answering"]


def test_slow_double_click_on_skip_skips_one_case(answering):
    with ui.expect_next_stage(answering):
        answering.get_by_role("button", name="Skip").click()
    with ui.expect_next_stage(answering):  # Both cases now come with a notice, so Skip stays under the pointer.
        answering.get_by_role("button", name="Skip").click()
    answering.mouse.down(click_count=2)
    answering.mouse.up(click_count=2)
    answering.wait_for_timeout(300)
    assert list_read_states() == ["skipped", "skipped", "answering"]


def test_rate_limited_requests_are_retried(page, settings):
    default_rates = settings.REQUEST_RATES
    settings.REQUEST_RATES = default_rates | {"reading": (0, 1)}
    ui.enter_labels(page, LABELS[1:])
    page.keyboard.press("Enter")
    assert_status(page, "the server is busy")
    assert get_stored_labels() == ["high", None, None]
    settings.REQUEST_RATES = default_rates | {"reading": (10**9, 1000)}
    expect(page.locator("#stage")).to_have_attribute("data-phase", "answering")
    assert (get_stored_labels(), list_read_states()) == (LABELS, ["finished", "answering"])


def test_sign_out_ends_a_session_that_began_in_second_tab(page, reader):
    Session.objects.all().delete()
    tab = page.context.new_page()
    tab.goto(page.url)
    ui.sign_in(tab, reader.user.email)
    page.get_by_text("Account", exact=True).click()
    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    assert not Session.objects.exists()


def test_labels_are_submitted_if_only_htmx_loaded(answering):
    answering.route("**/reads/page.js", lambda route: route.abort())
    answering.reload()
    answering.get_by_label("Option b").check()
    answering.get_by_role("button", name="Confirm answer").click()
    for position, label in enumerate(LABELS, 1):
        answering.locator(f"[name=s{position}][value={label}]").check(force=True)
    with answering.expect_response("**/submit/"):
        answering.get_by_role("button", name="Submit").click()
    assert (get_stored_labels(), list_read_states()) == (LABELS, ["finished", "answering"])
