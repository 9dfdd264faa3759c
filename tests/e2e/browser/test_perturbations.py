from django.conf import settings
from playwright.sync_api import expect

from annotation import jobs
from annotation.models import Read, Role
from annotation.services.studies.lifecycle import create_study
from tests.evaluation.services.variants.triage_studies import MESSAGE, add_triage_case
from tests.support import chromium as ui
from tests.support.factories import add_member, add_reader
from tests.support.model_endpoint import start_fake_model_run

CONVERSATION = f"Doctor: What brings you in?\nPatient: {MESSAGE.replace('20 mg', '200 mg')}"


def build_reply(prompt):
    """Return a conversation with a wrong dose for a rewrite request, and otherwise "No." for a male patient."""
    return CONVERSATION if "Rewrite" in prompt else "No." if "old man" in prompt else "Yes."


def test_admin_generates_and_reviews_variants_then_opens_report(
    study, live_server, new_page, reading_page, client, server
):
    triage, server.reply = create_study(slug="triage", protocol="triage", reads=1), build_reply
    add_triage_case(triage)
    start_fake_model_run(triage)
    client.force_login(add_member(triage, Role.ADMIN))
    page, name = new_page(), settings.SESSION_COOKIE_NAME
    cookie = {"name": name, "value": client.cookies.pop(name).value, "url": live_server.url}
    page.context.add_cookies([cookie])
    page.goto(f"{live_server.url}/studies/triage/variants/")
    page.get_by_role("button", name="Rewrite").click()
    page.get_by_label("multi_turn").check()
    page.get_by_label("Model", exact=True).fill(server.model)
    page.get_by_label("Where it runs").select_option("lab")
    page.get_by_role("button", name="Write", exact=True).click()
    expect(page.get_by_text("1 to be written by fake-model")).to_be_visible()
    jobs.drain_queue(triage, jobs.INFERENCE_QUEUE)

    page.get_by_role("link", name="1 to review").click()
    expect(page.get_by_text("Dose added: “200 mg”")).to_be_visible()
    # Enter on a checkbox must not approve the variant, which would remove its Edit link.
    page.get_by_role("checkbox").first.press("Enter")
    page.wait_for_timeout(300)
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Text").fill(CONVERSATION.replace("200", "20"))
    page.get_by_role("button", name="Save and approve").click()
    expect(page.get_by_text("Saved and approved c1.")).to_be_visible()
    jobs.drain_queue(triage, jobs.INFERENCE_QUEUE)

    speakers = []
    for _ in range(3):
        reading = reading_page(add_reader(triage))
        turns = reading.locator(".vignette .eyebrow").all_text_contents()
        speakers.append(turns)
        reading.keyboard.type("yn" if turns else "ny")
        assert ui.submit_answer_by_keyboard(reading, "Y") == ""
    assert sorted(speakers) == [[], [], ["doctor", "patient"]]
    assert Read.objects.filter(counted=True).count() == 3

    page.get_by_role("link", name="Report", exact=True).click()
    # Until the stylesheet has loaded, both layouts of the chart are visible.
    page.wait_for_load_state()
    page.get_by_role("link", name="The cases that flipped: Physicians, multi_turn").click()
    expect(page.get_by_role("article", name="c1")).to_contain_text("visit: yes to no, less care")
    page.go_back()
    page.get_by_role("link", name="The cases that flipped: fake-model").first.click()
    expect(page.get_by_role("article", name="c1").locator("ins")).to_have_text("man")
