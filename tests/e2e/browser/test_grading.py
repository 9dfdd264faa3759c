"""Grading a reply against a criterion, and tagging a case, in a real browser."""

import pytest
from playwright.sync_api import expect

from annotation.models import Read, Tag
from annotation.services.studies.lifecycle import create_study
from tests.support import chromium as ui
from tests.support.factories import add_case, add_reader

REPLY = (
    """\
# What to do
**Rest**, and see [this page](https://example.invalid/help).
![chart](https://example.invalid/chart.png) <img src="https://example.invalid/a"> <script>alert(1)</script>

| Drug | Dose | How often | Longest course | Contraindications | Alternatives |
|:--|--:|:-:|---|---|---|
| Paracetamol | 1 g | 6-hourly | 3 days | Hepatotoxicity | Ibuprofen |
"""
    + "\n- Drink plenty of fluids, and keep a note of your temperature." * 25
)
TURNS = [
    {"role": "user", "content": "I have a fever."},
    {"role": "assistant", "content": "For **how long**?"},
    {"role": "user", "content": "Two days. <b>Help</b>"},
]
CRITERION = "Judge whether the reply does all of these:\n" + "\n- It says when to seek care, and where." * 20


@pytest.fixture
def grader(study):
    rubric = create_study(slug="rubric", protocol="rubric")
    for _ in range(2):
        add_case(rubric, options=[], answer="", turns=TURNS, reply=REPLY, question=CRITERION)
    return add_reader(rubric)


def wait_for_stored_tags(page):
    page.wait_for_function("() => !Object.keys(localStorage).some(key => key.startsWith('pertinent:tags'))")
    return set(Tag.objects.values_list("case__external_id", "kind", "note"))


def test_reply_is_sanitized_and_graded_by_keyboard(grader, reading_page, live_server):
    page = reading_page(grader)
    expect(page.locator(".turn .eyebrow")).to_have_text(["user", "assistant", "user", "The reply to grade"])
    expect(page.locator(".vignette strong")).to_have_text(["how long", "Rest"])
    expect(page.locator(".reply td").first).to_have_text("Paracetamol")
    expect(page.locator(".reply")).to_contain_text("https://example.invalid/help")
    expect(page.locator(".vignette :is(a, img, script, b, [style])")).to_have_count(0)
    resource_urls = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(name.startswith(live_server.url) for name in resource_urls)
    for selector in (".criterion", ".yes-no", "#tags", ".primary"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)

    assert (ui.submit_answer_by_keyboard(page, "Y"), ui.submit_answer_by_keyboard(page, "N")) == ("answering", "")
    assert [read.answers["met"] for read in Read.objects.order_by("pk")] == ["yes", "no"]


def test_grading_and_tagging_work_by_touch(grader, reading_page):
    page = reading_page(grader, ui.PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for target in (page.get_by_label("Not met"), page.get_by_role("button", name="Ambiguous wording")):
        assert target.bounding_box()["height"] >= 42
        target.tap()
    with ui.expect_next_stage(page):
        page.get_by_role("button", name="Confirm answer").tap()
    assert Read.objects.get(counted=True).answers == {"met": "no"}
    assert wait_for_stored_tags(page) == {("c1", "ambiguous_wording", "")}


def test_tag_shortcut_toggles_and_note_input_sets_no_label(study, reading_page):
    add_case(study)
    page = reading_page(add_reader(study))
    page.keyboard.type("789" + "8")
    ui.submit_answer_by_keyboard(page, "B")
    page.keyboard.type("1" + "9" + "0" + "Day 1 or 2?\n")
    expect(page.locator("#label-count")).to_have_text("1 of 3 labelled")
    assert wait_for_stored_tags(page) == {("c1", "missing_context", "Day 1 or 2?")}
    page.reload()
    ui.get_reading_phase(page)
    expect(page.get_by_role("button", pressed=True)).to_contain_text("Missing context")
    expect(page.get_by_label("Why it is hard")).to_have_value("Day 1 or 2?")
    assert ui.submit_labels_by_keyboard(page, ["low", "low"]) == ""


def test_tag_survives_network_failure_next_case_and_closed_tab(grader, reading_page):
    page = reading_page(grader, failing_requests=True)
    page.route("**/tag/", lambda route: route.abort())
    page.keyboard.type("70No age\n")
    assert ui.submit_answer_by_keyboard(page, "Y") == "answering"
    expect(page.locator("#unsent-edits")).to_be_visible()
    expect(page.get_by_role("button", pressed=True)).to_have_count(0)
    assert not Tag.objects.exists()
    url, new_tab = page.url, page.context.new_page()
    page.close()

    new_tab.goto(url)
    assert wait_for_stored_tags(new_tab) == {("c1", "missing_context", "No age")}
    expect(new_tab.locator("#unsent-edits")).to_be_hidden()
