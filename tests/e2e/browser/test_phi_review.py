"""An admin follows the release preview to the flagged cases, and confirms them."""

from django.conf import settings
from playwright.sync_api import expect

from tests.evaluation.services.phi_withholding.cases import (
    IDENTIFIED_ID,
    RECORD_NUMBER,
    add_identified_case,
    get_withheld_names,
)
from tests.support.factories import add_case, add_member


def test_admin_confirms_cases_that_release_preview_leaves_out(study, live_server, new_page, client):
    add_case(study, "clean"), add_identified_case(study), add_case(study, IDENTIFIED_ID)
    client.force_login(add_member(study, "admin"))
    page, name = new_page(), settings.SESSION_COOKIE_NAME
    page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
    page.goto(f"{live_server.url}/studies/pilot/releases/new/")
    page.get_by_role("link", name="Review patient identifiers").click()
    article = page.get_by_role("article", name="identified")
    expect(article.locator("mark", has_text=RECORD_NUMBER)).to_be_visible()

    article.get_by_role("checkbox").check()
    article.get_by_role("checkbox").press("Enter")
    page.get_by_role("article", name=IDENTIFIED_ID).get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("article")).to_have_count(1)
    assert get_withheld_names(study) == {("identified", "")}
    article.get_by_role("checkbox").check()
    page.get_by_role("button", name="Confirm selected").click()
    expect(page.get_by_role("article")).to_have_count(0)
    assert get_withheld_names(study) == set()
