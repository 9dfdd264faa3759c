import re

import pytest

from annotation.services.accounts import passwords, tokens
from tests.support.login import get_request_path, is_signed_in, sign_in_with_password

NEW_PASSWORD = "a short and noisy clinic"


@pytest.fixture(autouse=True)
def enable_mail(settings):
    settings.MAIL_ENABLED = True


def request_reset(client, email, **headers):
    page = client.post("/accounts/reset/", {"email": email}, headers=headers)
    passwords.mail_executor.submit(int).result()
    return page


def test_emailed_link_sets_password_and_revokes_sessions_and_tokens(client, physician, mailoutbox):
    other_client, token = sign_in_with_password(physician), tokens.create_token(user=physician, name="script")
    request_reset(client, physician.email.upper())
    form_path = get_request_path(client.get(re.search(r"http\S+", mailoutbox[0].body)[0], follow=True))
    client.post(form_path, {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD})

    assert mailoutbox[0].to == [physician.email]
    assert is_signed_in(client) and is_signed_in(sign_in_with_password(physician, NEW_PASSWORD))
    assert not is_signed_in(other_client) and tokens.authenticate_token(token) is None


def test_reset_page_does_not_reveal_accounts(client, physician, mailoutbox):
    known, unknown = (
        request_reset(client, email).text.replace(email, "") for email in (physician.email, "no@example.org")
    )
    assert known == unknown and len(mailoutbox) == 1


def test_reset_link_ignores_host_header(client, physician, mailoutbox, settings):
    settings.SITE_URL = "https://pertinent.example.org"
    request_reset(client, physician.email, Host="localhost:9")
    assert "https://pertinent.example.org/accounts/reset/" in mailoutbox[0].body


def test_reset_emails_are_rate_limited(client, physician, mailoutbox):
    assert [request_reset(client, physician.email).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert len(mailoutbox) == 3


def test_reset_page_without_mail_server_sends_nothing(client, physician, mailoutbox, settings):
    settings.MAIL_ENABLED = False
    assert "This site sends no mail" in request_reset(client, physician.email).text and not mailoutbox
