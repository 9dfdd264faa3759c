"""An admin creates a cohort and a physician joins, reads and withdraws, each in a browser."""

from playwright.sync_api import expect

from annotation.models import Read, Reader
from annotation.services.consensus import offers
from annotation.services.participants.cohorts import save_cohort
from tests.support import chromium as ui
from tests.support.factories import add_case, add_member, add_reader


def test_cohort_workflow_from_invitation_to_withdrawal(study, live_server, new_page, settings):
    settings.SITE_URL = live_server.url
    add_case(study), add_case(study, purpose="practice", feedback="Mind the potassium.")
    user = add_member(study, "admin")
    user.set_password(ui.PASSWORD)
    user.save()
    admin = new_page(permissions=["clipboard-read", "clipboard-write"])
    admin.goto(f"{live_server.url}/studies/pilot/people/")
    ui.sign_in(admin, user.email)
    admin.get_by_role("link", name="New cohort").click()
    admin.get_by_label("Name").fill("trainees")
    admin.get_by_label("A random sample").check()
    admin.get_by_label("Cases in the sample").fill("1")
    admin.get_by_role("button", name="Save cohort").click()
    admin.get_by_role("link", name="Invite to trainees").click()
    admin.get_by_label("Email addresses").fill("Dr Jo <jo@example.org>")
    admin.get_by_role("button", name="Check the list").click()
    with admin.expect_navigation():
        admin.get_by_role("button", name="Invite those ticked").click()
    admin.get_by_role("button", name="Copy", exact=True).click()
    expect(admin.locator("#copied")).to_have_text("Copied")

    page = new_page()
    ui.accept_invitation(page, admin.evaluate("navigator.clipboard.readText()"))
    ui.start_reading(page)
    assert ui.submit_answer_by_keyboard(page, "A") == ""
    expect(page.get_by_text("Mind the potassium.")).to_be_visible()
    with page.expect_navigation():
        page.get_by_role("link", name="Next case").click()
    ui.get_reading_phase(page)
    ui.submit_answer_by_keyboard(page, "B")
    ui.submit_labels_by_keyboard(page, ["high", "low", "low"])
    page.get_by_role("link", name="Your progress").click()
    page.get_by_role("link", name="Withdraw from the study").click()
    page.get_by_label("Keep them").check()
    page.get_by_role("button", name="Withdraw and erase").click()
    expect(page.get_by_text("Your account is deleted.")).to_be_visible()
    assert Read.objects.get(counted=True).cohort.name == "trainees" and Reader.objects.get().user is None


def test_adjudication_shortcuts_label_only_tied_sentences(study, reading_page):
    cohort = save_cohort(study=study, name="judges", role="adjudicating")
    offers.build_offer(
        add_case(study, sentences=4), positions=[2, 4], **offers.build_cohort_offer_fields(cohort, 1)
    ).save()
    page = reading_page(add_reader(study, "judges"))
    ui.submit_answer_by_keyboard(page, "B")
    ui.submit_labels_by_keyboard(page, ["high", "irrelevant"])
    assert Read.objects.get().labels == [None, "high", None, "irrelevant"]
