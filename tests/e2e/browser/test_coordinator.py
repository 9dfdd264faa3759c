"""A coordinator's whole workflow, from an empty site to a dataset, with no command after `pertinent serve`."""

import zipfile

import pytest
from playwright.sync_api import expect

from harness.sites import run_embedded_site
from tests.support import chromium as ui
from tests.support.exports import load_table

CASES = b"""ref,story,A,B,solution
meningitis,She has a fever. Her neck is stiff. What next?,Wait,Lumbar puncture,B
cough,He has a cough. He keeps bees. What next?,Wait,X-ray,A
fracture,She fell. The film is shown. What next?,Wait,Cast,B
"""
H, L, I = "high", "low", "irrelevant"  # noqa: E741
# By a word of the vignette: the answer, and then the labels if it is right.
PHYSICIANS = {
    "jo@example.org": {"fever": ("B", [L, H]), "cough": ("A", [H, I]), "film": ("B", [H, H])},
    "sam@example.org": {"fever": ("B", [L, H]), "cough": ("B", None), "film": ("B", [H, L])},
    "kim@example.org": {"cough": ("A", [H, I])},
}


@pytest.fixture
def site(chromium, tmp_path):
    with run_embedded_site(tmp_path) as running:
        yield running


def click_links(page, *links):
    for name in links:
        page.get_by_role("link", name=name).first.click()


def click_button(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def create_study(page):
    click_links(page, "New study")
    page.get_by_label("Title").fill("Night shift")
    click_button(page, "Create the study")

    click_links(page, "Name a contact")
    page.get_by_label("Whom readers contact").fill("coordinator@example.org")
    page.get_by_label("Read target").fill("2")
    page.get_by_label("Reads for a consensus").fill("2")
    click_button(page, "Save settings")

    click_links(page, "Overview", "Write the instructions")
    page.get_by_role("textbox", name="Instructions").fill("Take **your time**.")
    expect(page.get_by_label("Preview: instructions").locator("strong")).to_have_text(["your time"])
    page.get_by_role("textbox", name="Consent text").fill("The ethics board has seen this study.")
    click_button(page, "Save texts")


def upload_cases(page):
    click_links(page, "Cases", "Upload cases")
    file = {"name": "cases.csv", "mimeType": "text/csv", "buffer": CASES}
    page.get_by_label("File", exact=True).set_input_files(file)
    page.get_by_role("button", name="Upload and preview").click()
    page.get_by_label("Case id").select_option("ref")
    page.get_by_label("Vignette").select_option("story")
    page.get_by_label("Answer key").select_option("solution")
    click_button(page, "Check again")
    expect(page.locator(".row-preview", has=page.locator(".warning"))).to_contain_text("The film is shown.")
    click_links(page, "No remarks")
    expect(page.locator(".key").first).to_contain_text("B. Lumbar puncture")
    click_button(page, "Import 3 cases")
    click_links(page, "Go to the overview")


def preview_study(page, site):
    click_links(page, "Try it as a physician")
    assert ui.start_reading(page) == "answering"
    assert ui.submit_answer_by_keyboard(page, "B") == "labelling"
    assert ui.submit_labels_by_keyboard(page, [H, L]) == "answering"
    ui.submit_answer_by_keyboard(page, "B")
    expect(page.locator("#stage")).to_contain_text("differs from the key")
    click_links(page, "Leave the trial")
    for table in ("read", "reader", "consent"):
        assert site.fetch_rows(f"SELECT * FROM annotation_{table}") == []


def invite_cohort(page):
    """Return the invitation link of each physician, by email address."""
    click_links(page, "People", "New cohort")
    page.get_by_label("Name").fill("trainees")
    click_button(page, "Save cohort")
    click_links(page, "Invite to trainees")
    page.get_by_label("Email addresses").fill("\n".join(f"Dr Who <{email}>" for email in PHYSICIANS))
    click_button(page, "Check the list")
    click_button(page, "Invite those ticked")
    page.get_by_role("button", name="Copy all").click()
    expect(page.locator("#copied")).to_contain_text("Copied")
    return dict(line.split() for line in page.evaluate("navigator.clipboard.readText()").splitlines())


def complete_reads(page, link, script):
    ui.accept_invitation(page, link)
    expect(page.get_by_text("The ethics board has seen this study.")).to_be_visible()
    phase = ui.start_reading(page)
    for _ in script:
        assert phase == "answering"
        [(letter, labels)] = [script[word] for word in script if word in ui.get_vignette_text(page)]
        if labels == [H, L]:
            page.get_by_text("Flag", exact=True).click()
            page.get_by_role("radio", name="It needs an image").check()
            page.get_by_role("button", name="Send flag").click()
            expect(page.locator(".toolbar .flag summary")).to_contain_text("Flagged")
        phase = ui.submit_answer_by_keyboard(page, letter)
        if labels:
            phase = ui.submit_labels_by_keyboard(page, labels)
    assert phase == ""


def retire_flagged_case(page):
    click_links(page, "Open the queue")
    expect(page.get_by_text("It needs an image")).to_be_visible()
    click_button(page, "Retire fracture")
    expect(page.get_by_text("Nothing needs your decision")).to_be_visible()


def download_release(page, output_directory):
    click_links(page, "Releases", "New release")
    page.get_by_label("team").check()
    click_button(page, "Make the release")
    with page.expect_download() as download:
        click_links(page, "Download")
    zipfile.ZipFile(download.value.path()).extractall(output_directory)
    [release] = output_directory.iterdir()
    return release


def test_coordinator_runs_study_from_empty_site_to_dataset(site, new_page, tmp_path):
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    ui.accept_invitation(page, site.wait_for_operator_link(), email="coordinator@example.org")
    create_study(page)
    upload_cases(page)
    preview_study(page, site)
    links = invite_cohort(page)
    click_links(page, "Overview")
    click_button(page, "Open the study")

    for email, script in PHYSICIANS.items():
        complete_reads(new_page(), links[email], script)

    # The overview page has stayed open, and updates by polling.
    expect(page.locator(".stats")).to_contain_text("Cases complete3 of 3")
    expect(page.locator(".stats")).to_contain_text("Correct answers86% of 7")
    retire_flagged_case(page)
    click_links(page, "People", "Readers' work")
    expect(page.get_by_role("row", name="sam@example.org")).to_contain_text("trainees")
    click_links(page, "Report")
    expect(page.locator(".finding").first).to_be_visible()

    release = download_release(page, tmp_path / "downloads")
    columns = ("case_id", "position", "text", "label")
    assert sorted(tuple(map(row.get, columns)) for row in load_table(release, "sentences")) == [
        ("cough", 1, "He has a cough.", H),
        ("cough", 2, "He keeps bees.", I),
        ("meningitis", 1, "She has a fever.", L),
        ("meningitis", 2, "Her neck is stiff.", H),
    ]
    answers = load_table(release, "answers")
    assert [row["case_id"] for row in answers if not row["correct"]] == ["cough"]
    assert len(answers) == 5 and "example.org" not in str(answers)
