"""Double clicks, reloads, Enter and a second browser on the account and People pages."""

import time

import pytest
from django.core.cache import cache
from playwright.sync_api import expect

from annotation.models import Invitation, Reader, Role, User
from annotation.services.accounts import administration
from annotation.services.participants import invitations, withdrawal
from tests.support import chromium as ui
from tests.support.factories import add_member, add_reader
from tests.support.fake_oidc_provider import FakeEntraProvider, configure_provider
from tests.support.login import enable_mfa, generate_totp_code, set_test_password, sign_in_with_password


@pytest.fixture
def admin(study):
    yield set_test_password(add_member(study, Role.ADMIN))
    # Django's flush skips the cache table, which holds the login attempts and used codes.
    cache.clear()


@pytest.fixture
def open_page(live_server, new_page):
    """Return a function that opens `path` in a new browser, and submits the password of `user`."""

    def open_page(user, path, **options):
        page = new_page(**options)
        page.goto(live_server.url + path)
        ui.sign_in(page, user.email)
        return page

    return open_page


def click_button_twice(page, button_name):
    """Click twice, 150 ms apart. A page script does it, as Playwright would await the first click."""
    with page.expect_navigation():
        page.get_by_role("button", name=button_name).evaluate(
            "button => { button.click(); setTimeout(() => button.click(), 150); }"
        )


def add_response_delay(monkeypatch, target, name):
    """Keep the response to the first click in flight while the second click happens."""
    original = getattr(target, name)

    def call_then_sleep(*args, **kwargs):
        result = original(*args, **kwargs)
        time.sleep(0.5)
        return result

    monkeypatch.setattr(target, name, call_then_sleep)


def test_double_click_shows_withdrawal_confirmation(study, open_page, monkeypatch):
    add_response_delay(monkeypatch, withdrawal, "withdraw_from_study")
    page = open_page(set_test_password(add_reader(study).user), "/studies/pilot/withdraw/")
    page.get_by_label("Keep them").check()
    click_button_twice(page, "Withdraw and erase")
    expect(page.get_by_role("heading", level=1)).to_have_text("You have withdrawn")


def test_double_click_shows_recovery_codes(admin, open_page, monkeypatch):
    from allauth.mfa.recovery_codes.internal import flows

    add_response_delay(monkeypatch, flows, "view_recovery_codes")
    page = open_page(admin, "/accounts/two-step/on/")
    page.get_by_label("Authenticator code").fill(generate_totp_code(page.locator("#totp-key").inner_text()))
    click_button_twice(page, "Turn on")
    assert len(page.locator("#recovery-codes").inner_text().split()) == 10

    # After a fast response, the second click lands on this page instead.
    link = page.get_by_role("link", name="Go to your studies")
    link.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.wait_for_timeout(300)
    expect(page.locator("#recovery-codes")).to_be_visible()
    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Studies")


def test_reload_does_not_create_second_token(admin, open_page):
    page = open_page(admin, "/accounts/tokens/")
    for expected_count in (1, 2):
        page.get_by_label("What it is for").fill("nightly")
        page.get_by_role("button", name="Make token").click()
        expect(page.locator("#new-token")).to_be_visible()
        page.reload()
        assert admin.api_tokens.count() == expected_count


def test_enter_on_checkbox_or_radio_button_submits_nothing(study, admin, open_page, live_server):
    reader = add_reader(study)
    invitations.invite_users(study=study, emails=["new@example.org"], role=Role.PHYSICIAN)
    page, posted_urls = open_page(admin, "/"), []
    page.on("request", lambda request: request.method == "POST" and posted_urls.append(request.url))
    labels_by_path = {
        "": f"Tick {reader.user.email}",
        "invitations/": "Tick new@example.org",
        f"physicians/{reader.pk}/withdraw/": "Remove them",
    }
    for path, label in labels_by_path.items():
        page.goto(f"{live_server.url}/studies/pilot/people/{path}")
        page.get_by_label(label).check()
        page.keyboard.press("Enter")
        page.wait_for_timeout(200)
    assert not posted_urls
    assert Reader.objects.values_list("suspended", "withdrawn_at").get() == (False, None)


def test_code_page_can_be_cancelled_and_survives_authenticator_removal(admin, open_page):
    enable_mfa(sign_in_with_password(admin))
    page = open_page(admin, "/")
    page.get_by_role("button", name="Cancel").click()
    ui.sign_in(page, admin.email)
    expect(page.get_by_role("heading", level=1)).to_have_text("Enter your code")

    administration.remove_totp(user=admin)
    page.get_by_label("Code").fill("123456")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    ui.sign_in(page, admin.email)
    expect(page.get_by_role("heading", level=1)).to_have_text("Studies")


def test_operator_with_researcher_role_sees_deactivated_accounts(study, admin, open_page):
    operator, reader = set_test_password(add_member(study, Role.RESEARCHER)), add_reader(study)
    administration.grant_operator_role(user=operator)
    for user in (admin, reader.user):
        administration.deactivate_user(user=user)
    page = open_page(operator, "/studies/pilot/people/")
    marked_rows = page.get_by_role("row").filter(has_text="Account deactivated")
    expect(marked_rows).to_contain_text([reader.user.email, admin.email])


def test_invitation_preview_invites_only_selected_addresses(study, admin, open_page):
    invitations.invite_users(study=study, emails=["kept@example.org", "changed@example.org"], role=Role.RESEARCHER)
    page = open_page(admin, "/studies/pilot/people/invitations/")
    lines = ["new@example.org", "kept@example.org", "changed@example.org", "first,last@example.org", "jo at x"]
    page.get_by_label("Email addresses").fill("\n".join(lines))
    page.get_by_role("button", name="Check the list").click()
    expect(page.locator("#rejected")).to_have_text("jo at x")
    page.get_by_label("Change the invitation of changed@example.org").check()
    with page.expect_navigation():
        page.get_by_role("button", name="Invite those ticked").click()
    expected_roles = dict(zip(lines, ["physician", "researcher", "physician"], strict=False))
    assert dict(Invitation.objects.values_list("email", "role")) == expected_roles


def test_entra_id_user_accepts_invitation(study, live_server, new_page, settings, monkeypatch):
    settings.SITE_URL = live_server.url
    (link,) = invitations.invite_users(study=study, emails=["new@example.org"], role=Role.PHYSICIAN).values()
    with configure_provider(FakeEntraProvider(), settings, monkeypatch) as provider:
        provider.claims = {"tid": provider.TENANT_ID, "email": "new@example.org", "xms_edov": True}
        page = new_page()
        page.goto(link)
        page.get_by_role("link", name="Sign in with Mercy").click()
        expect(page.locator("#begin")).to_be_visible()
    assert study.readers.get().user == User.objects.get(email="new@example.org")
