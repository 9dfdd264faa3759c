from datetime import datetime, timedelta
from io import StringIO

import pytest
from django.contrib.auth import get_user
from django.contrib.auth.tokens import default_token_generator
from django.core.management import CommandError, call_command
from django.test import Client

from tests.support.factories import add_reader

OLD_PASSWORD, NEW_PASSWORD = "a long and quiet ward round", "a short and noisy clinic"


@pytest.fixture
def user(study):
    user = add_reader(study).user
    user.set_password(OLD_PASSWORD)
    user.save()
    return user


def sign_in(client, email, password, **fields):
    return client.post("/accounts/login/", {"login": email, "password": password} | fields, follow=True)


def can_sign_in(user, password):
    client = Client()
    sign_in(client, user.email, password)
    return get_user(client) == user


def issue_reset_link(email):
    stdout = StringIO()
    call_command("reset_password", email, stdout=stdout, stderr=StringIO())
    return stdout.getvalue().strip()


def reset_password(client, link, password):
    form_path = client.get(link, follow=True).request["PATH_INFO"]
    return client.post(form_path, {"new_password1": password, "new_password2": password}, follow=True)


def test_login_ignores_email_case_and_redirects_to_study(client, user):
    assert sign_in(client, user.email.upper(), OLD_PASSWORD).request["PATH_INFO"] == "/studies/pilot/start/"


@pytest.mark.parametrize(
    ("next_url", "expected_url"),
    [("/studies/pilot/read/", "/studies/pilot/read/"), ("https://elsewhere.example/", "/")],
)
def test_login_redirects_only_within_site(client, user, next_url, expected_url):
    assert sign_in(client, user.email, OLD_PASSWORD, next=next_url).redirect_chain[0][0] == expected_url


def test_wrong_password_and_unknown_email_get_same_error(client, user):
    for email in (user.email, "nobody@example.org"):
        assert "are not correct" in sign_in(client, email, NEW_PASSWORD).text


def test_login_is_blocked_after_five_failures(client, user):
    for _ in range(5):
        sign_in(client, user.email, NEW_PASSWORD)
    assert "Too many failed" in sign_in(client, user.email, OLD_PASSWORD).text
    assert not get_user(client).is_authenticated


def test_inactive_account_cannot_log_in(client, user):
    user.is_active = False
    user.save()
    assert "inactive" in sign_in(client, user.email, OLD_PASSWORD).text
    assert not get_user(client).is_authenticated


def test_logout_requires_post(client, user):
    client.force_login(user)
    assert "<h1>Sign out" in client.get("/accounts/logout/").text
    assert get_user(client) == user
    assert "<h1>Sign in</h1>" in client.post("/accounts/logout/", follow=True).text


@pytest.mark.parametrize("path", ["/accounts/signup/", "/accounts/"])
def test_sign_up_url_does_not_exist(client, db, path):
    assert client.get(path).status_code == 404


def test_password_change_requires_old_password_and_ends_other_sessions(client, user):
    other_client = Client()
    client.force_login(user), other_client.force_login(user)
    fields = {"password1": NEW_PASSWORD, "password2": NEW_PASSWORD}
    assert "current password" in client.post("/accounts/password/", fields | {"oldpassword": NEW_PASSWORD}).text
    page = client.post("/accounts/password/", fields | {"oldpassword": OLD_PASSWORD}, follow=True)

    assert "successfully changed" in page.text
    assert get_user(client) == user
    assert not get_user(other_client).is_authenticated
    assert can_sign_in(user, NEW_PASSWORD) and not can_sign_in(user, OLD_PASSWORD)


def test_reset_link_is_single_use(client, user):
    link = issue_reset_link(user.email.upper())
    assert "too short" in reset_password(client, link, "short").text
    assert reset_password(client, link, NEW_PASSWORD).request["PATH_INFO"] == "/studies/pilot/start/"

    assert reset_password(Client(), link, "a third long password").status_code == 410
    assert can_sign_in(user, NEW_PASSWORD) and not can_sign_in(user, OLD_PASSWORD)


def test_reset_link_expires(client, user, monkeypatch):
    link = issue_reset_link(user.email)
    monkeypatch.setattr(default_token_generator, "_now", lambda: datetime.now() + timedelta(days=3, minutes=1))
    assert reset_password(client, link, NEW_PASSWORD).status_code == 410


def test_reset_token_is_bound_to_one_account(study, client, user):
    own_parts, other_parts = (
        issue_reset_link(email).split("/") for email in (user.email, add_reader(study).user.email)
    )
    assert reset_password(client, "/".join(other_parts[:-2] + own_parts[-2:]), NEW_PASSWORD).status_code == 410


def test_reset_command_rejects_unknown_email(db):
    with pytest.raises(CommandError, match="No account has the address nobody@example.org"):
        issue_reset_link("nobody@example.org")
