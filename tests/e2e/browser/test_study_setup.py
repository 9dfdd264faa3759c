from django.apps import apps
from django.conf import settings
from playwright.sync_api import expect

from annotation.models import Role, Study
from tests.support.chromium import (
    get_reading_phase,
    start_reading,
    submit_answer_by_keyboard,
    submit_labels_by_keyboard,
)
from tests.support.factories import add_member

CASES = b"""ref,story,A,B,solution
c1,She has a fever. Her neck is stiff. What next?,Wait,Lumbar puncture,B
c2,He has a cough. What next?,Wait,X-ray,A
"""


def dump_annotation_tables():
    return [list(model.objects.values()) for model in apps.get_app_config("annotation").get_models()]


def test_admin_creates_study_and_preview_stores_nothing(study, live_server, new_page, client):
    client.force_login(add_member(study, Role.ADMIN))
    page, name = new_page(), settings.SESSION_COOKIE_NAME
    page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
    page.goto(live_server.url)
    page.get_by_role("link", name="New study").click()
    page.get_by_label("Title").fill("Meningitis")
    page.get_by_role("button", name="Create the study").click()

    page.get_by_role("link", name="Upload cases").first.click()
    page.get_by_label("File", exact=True).set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": CASES})
    page.get_by_role("button", name="Upload and preview").click()
    page.get_by_label("Vignette").select_option("story")
    page.get_by_label("Answer key").select_option("solution")
    page.get_by_role("button", name="Check again").click()
    expect(page.locator(".key").first).to_contain_text("B. Lumbar puncture")
    page.get_by_role("button", name="Import 2 cases").click()

    page.get_by_role("link", name="Instructions and consent").click()
    page.get_by_role("textbox", name="Instructions").fill("Take **your time**.")
    expect(page.get_by_label("Preview: instructions").locator("strong")).to_have_text(["your time"])
    page.get_by_role("button", name="Save texts").click()

    page.get_by_role("link", name="Try as a physician").click()
    before = dump_annotation_tables()
    expect(page.locator(".prose strong").first).to_have_text("your time")
    assert start_reading(page) == "answering"
    assert submit_answer_by_keyboard(page, "B") == "labelling"
    assert submit_labels_by_keyboard(page, ["high", "low"]) == "answering"
    submit_answer_by_keyboard(page, "B")
    expect(page.locator("#stage")).to_contain_text("differs from the key")
    assert get_reading_phase(page) == ""
    assert dump_annotation_tables() == before

    page.get_by_role("link", name="Leave the trial").click()
    page.get_by_role("button", name="Open the study").click()
    expect(page.get_by_text("The study is open")).to_be_visible()
    assert Study.objects.get(slug="meningitis").status == "open"
