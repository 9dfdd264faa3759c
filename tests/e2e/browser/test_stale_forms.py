from django.conf import settings
from playwright.sync_api import expect

from annotation.models import Role
from tests.support.factories import add_case, add_member


def test_older_tab_keeps_corrected_key_and_typed_text(study, live_server, new_page, client):
    case = add_case(study)
    client.force_login(add_member(study, Role.ADMIN))
    older_tab, name = new_page(), settings.SESSION_COOKIE_NAME
    cookie = {"name": name, "value": client.cookies[name].value, "url": live_server.url}
    older_tab.context.add_cookies([cookie])
    newer_tab = older_tab.context.new_page()
    for tab in (older_tab, newer_tab):
        tab.goto(f"{live_server.url}/studies/pilot/cases/{case.pk}/correct/")

    newer_tab.get_by_label("Answer key").select_option("C")
    newer_tab.get_by_label("Option A").fill("Observe")
    newer_tab.get_by_role("button", name="Save the case").click()
    expect(newer_tab.get_by_text("Its key is C")).to_be_visible()

    older_tab.get_by_label("Question").fill("What is the next step?")
    older_tab.get_by_label("Option A").fill("Discharge")
    older_tab.get_by_role("button", name="Save the case").click()
    expect(older_tab.get_by_role("alert")).to_contain_text("Answer key")
    expect(older_tab.get_by_label("Answer key")).to_have_value("C")
    expect(older_tab.locator(".errorlist")).to_contain_text("Observe")
    case.refresh_from_db()
    assert (case.answer, case.option_texts["A"]) == ("C", "Observe")

    older_tab.get_by_role("button", name="Save the case").click()
    expect(older_tab.get_by_text("Its key is C")).to_be_visible()
    case.refresh_from_db()
    assert (case.answer, case.question, case.option_texts["A"]) == ("C", "What is the next step?", "Discharge")
