"""An admin sets a source's terms, and previews, creates and downloads a release."""

import zipfile

from django.conf import settings
from playwright.sync_api import expect

from annotation import jobs
from tests.evaluation.services.releases.studies import create_marked_study
from tests.support.factories import add_member


def test_preview_updates_with_options_and_release_page_polls_until_built(live_server, new_page, client):
    study, page = create_marked_study(status="open"), new_page()
    client.force_login(add_member(study, "admin"))
    name = settings.SESSION_COOKIE_NAME
    page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
    page.goto(f"{live_server.url}/studies/{study.slug}/releases/")
    page.get_by_role("link", name="Sources and licences").click()
    exam = page.locator("form", has=page.get_by_role("heading", name="exam"))
    exam.get_by_label("Licence").fill("All rights reserved")
    exam.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")

    page.get_by_role("link", name="Releases").click()
    page.get_by_role("link", name="New release").click()
    preview = page.locator("#preview")
    expect(preview).to_contain_text("exam (3) withheld")
    page.get_by_label("exam").uncheck()
    expect(preview).not_to_contain_text("exam (")
    page.get_by_role("button", name="Make the release").click()
    expect(page.get_by_role("status")).to_contain_text("being built")
    jobs.drain_queue(study)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert "relevance-v1/data/cases.parquet" in zipfile.ZipFile(download.value.path()).namelist()
    assert study.releases.get().rows["cases"] == 7
