import time

from playwright.sync_api import expect

from tests.support.chromium import PHONE, expect_next_stage, get_reading_phase
from tests.support.factories import add_case, add_read_question, add_reader


def test_responses_by_keyboard_across_devices_and_a_lost_connection(study, reading_page):
    add_case(study), add_case(study)
    add_read_question(study, "confidence", required=True)
    add_read_question(study, "choice", "basis", required=True)
    add_read_question(study, "text", "rationale")
    reader = add_reader(study)
    phone, laptop = reading_page(reader, PHONE, failing_requests=True), reading_page(reader)

    phone.route("**/responses/", lambda route: route.abort())
    phone.locator("#read-questions textarea").fill("B? 7 days\n2")
    expect(phone.locator("#unsent-edits")).to_be_visible()
    phone.reload()
    expect(phone.locator("#read-questions textarea")).to_have_value("B? 7 days\n2")
    with phone.expect_response("**/responses/"):
        phone.unroute("**/responses/")

    laptop.evaluate("dispatchEvent(new Event('focus'))")
    expect(laptop.locator("#read-questions textarea")).to_have_value("B? 7 days\n2")
    with expect_next_stage(laptop):
        laptop.keyboard.press("?")
    with expect_next_stage(laptop):
        laptop.get_by_role("button", name="Undo").click()
    # The first Enter focuses the required choice, which the next digit answers.
    for key in ("a", "4", "2", "b", "Enter", "2", "Tab", "Control+End", "?", "a"):
        laptop.keyboard.press(key)
    with expect_next_stage(laptop):
        laptop.keyboard.press("Control+Enter")
    assert get_reading_phase(laptop) == "labelling"
    responses = {"confidence": "2", "basis": "Reasoning", "rationale": "B? 7 days\n2?a"}
    assert reader.reads.get(state="labelling").responses == responses


def test_tab_reaches_required_text_and_white_space_does_not_answer_it(study, reading_page):
    add_case(study)
    add_read_question(study, "text", "rationale", required=True)
    page = reading_page(reader := add_reader(study))
    for key in ("b", "Tab", "Space", "Control+Enter"):
        page.keyboard.press(key)
    expect(page.locator("#read-questions textarea:invalid")).to_be_focused()
    page.keyboard.type("a clue")
    with expect_next_stage(page):
        page.keyboard.press("Control+Enter")
    assert reader.reads.values_list("answers", "responses").get() == ({"answer": "B"}, {"rationale": "a clue"})


def test_slow_page_load_does_not_backdate_text(study, reading_page):
    add_case(study)
    add_read_question(study, "text", "rationale")
    page = reading_page(reader := add_reader(study))
    page.route("**/reads/timer.js", lambda route: (time.sleep(1), route.continue_()))
    page.reload()
    get_reading_phase(page)
    with page.expect_response("**/responses/"):
        page.locator("#read-questions textarea").fill("a clue")
    rendered_at = int(page.locator("#stage").get_attribute("data-now"))
    assert reader.reads.get().edit_versions["response.rationale"] >= rendered_at + 1000
