"""Fixtures for real Chromium, and a physician's actions in it.

tests/e2e/browser/conftest.py imports the fixtures. CHROMIUM names the executable if it is not on PATH.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from django.db import connections
from playwright.sync_api import expect, sync_playwright

from annotation.domain.labels import LABELS
from tests.support.requirements import require_or_skip

# The headless shell opens a context in a sixth of the CPU time.
_EXECUTABLE_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}
PASSWORD = "a long and quiet ward round"
_TIMEOUT_MS = 20_000


@contextmanager
def launch_chromium():
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else _EXECUTABLE_NAMES
    path = require_or_skip(next(filter(None, map(shutil.which, names)), None), "Chromium is not on PATH or in CHROMIUM")
    expect.set_options(timeout=_TIMEOUT_MS)
    # Playwright runs an event loop on this thread. Django then rejects queries without DJANGO_ALLOW_ASYNC_UNSAFE,
    # and opens separate connections, which nothing else would close.
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        try:
            yield playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS)
        finally:
            connections.close_all()


@pytest.fixture(scope="module")
def chromium():
    """Launch one browser per module, so that its event loop has stopped before other tests run."""
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def new_page(chromium):
    """Yield a function that opens a page in a new browser context: `new_page()` or `new_page(PHONE)`.

    A script error or console error, including a CSP violation, fails the test. A test that makes requests
    fail on purpose passes `failing_requests=True`.
    """
    contexts, errors = [], []

    def open_page(device=LAPTOP, *, failing_requests=False, **options):
        def record_console_error(message):
            is_request_error = message.text.startswith(("Failed to load resource", "htmx:", "Response Status"))
            if message.type == "error" and not (failing_requests and is_request_error):
                errors.append(f"{message.text} ({message.location['url']})")

        context = chromium.new_context(**device, **options)
        contexts.append(context)
        context.set_default_timeout(_TIMEOUT_MS)
        context.on("console", record_console_error)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        return context.new_page()

    yield open_page
    errors_before_close = list(errors)
    for context in contexts:
        context.close()
    assert not errors_before_close, errors_before_close


def accept_invitation(page, link, *, email=None, password=PASSWORD):
    """Create an account from `link`. Only the operator's link needs `email`."""
    page.goto(link)
    if email:
        page.get_by_label("Email").fill(email)
    page.get_by_label("Choose a password").fill(password)
    page.get_by_label("The same password again").fill(password)
    with page.expect_navigation():
        page.get_by_role("button", name="Create account").click()


def sign_in(page, email, password=PASSWORD):
    """Submit the sign-in form, which `page` must be showing."""
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def start_reading(page):
    """Start from the study's instructions, fill in any consent and profile fields, and return the phase."""
    start_button = page.locator("#begin")
    start_button.wait_for()
    if page.get_by_label("Training level").count():
        page.get_by_label("Training level").select_option("resident")
        page.get_by_label("Years in practice").fill("3")
    if page.get_by_label("I agree to take part").count():
        page.get_by_label("I agree to take part").check()
    start_button.click()
    return get_reading_phase(page)


def get_reading_phase(page):
    """Wait until the page accepts keys, and return `answering`, `labelling`, or "" if no case is left."""
    return page.locator("#stage[data-ready]").get_attribute("data-phase")


def get_vignette_text(page):
    return page.locator(".vignette .case-text").inner_text()


def get_sentence_texts(page):
    return page.locator(".sentence .case-text").all_inner_texts()


@contextmanager
def expect_next_stage(page):
    """On exit, wait until the server's response has replaced `#stage`."""
    stage = page.locator("#stage[data-ready]").element_handle()
    yield
    page.wait_for_function("stage => !stage.isConnected", arg=stage)
    get_reading_phase(page)


def submit_answer_by_keyboard(page, letter):
    """Select and confirm option `letter`, and return the next phase."""
    with expect_next_stage(page):
        page.keyboard.press(letter.lower())
        page.keyboard.press("Enter")
    return get_reading_phase(page)


def enter_labels(page, labels):
    for label in labels:
        page.keyboard.press(str(LABELS.index(label) + 1))


def submit_labels_by_keyboard(page, labels):
    """Enter one label per sentence, submit, and return the next phase."""
    with expect_next_stage(page):
        enter_labels(page, labels)
        page.keyboard.press("Enter")
    return get_reading_phase(page)
