from django.conf import settings
from playwright.sync_api import expect

from annotation.models import Role
from annotation.services.participants.cohorts import save_cohort
from tests.annotation.services.moderation.reading import read_next_case
from tests.annotation.services.moderation.test_ties import add_tied_case
from tests.support.chromium import PHONE
from tests.support.factories import add_member, add_reader


def test_admin_cancels_tie_request_that_nobody_can_take(study, live_server, new_page, client):
    adjudicators = save_cohort(study=study, name="judges", role="adjudicating")
    add_tied_case(study)
    client.force_login(add_member(study, Role.ADMIN))
    page, name = new_page(PHONE), settings.SESSION_COOKIE_NAME
    page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
    page.goto(f"{live_server.url}/studies/pilot/queue/ties/")
    page.get_by_role("button", name="Settle all").click()
    expect(page.get_by_text("waiting for judges")).to_be_visible()
    read_next_case(study, "C", reader=add_reader(study, "judges"))

    page.get_by_role("link", name="Back to the queue").click()
    expect(page.get_by_role("heading", name="Nobody can take 1 tied case")).to_be_visible()
    page.get_by_role("link", name="Go to the ties").click()
    page.get_by_role("button", name="Cancel the request").click()
    page.get_by_role("link", name="Back to the queue").click()
    expect(page.get_by_role("heading", name="Nothing needs your decision")).to_be_visible()
    assert not adjudicators.offers.exists()
