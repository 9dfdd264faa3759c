import pytest
from allauth.mfa.models import Authenticator
from django.core.cache import cache
from django.core.management import call_command
from django.test import Client

from annotation.models import AuditEvent
from annotation.services.accounts import administration, passwords
from tests.support.login import (
    PASSWORD,
    advance_session_clock,
    enable_mfa,
    generate_totp_code,
    get_request_path,
    is_signed_in,
    sign_in_with_password,
    submit_mfa_code,
)


@pytest.fixture(autouse=True)
def commit_and_clear_cache(transactional_db):
    """Use real commits, on which allauth sends its signals. Clear the cache table, which Django's flush skips."""
    yield
    cache.clear()


@pytest.fixture
def require_totp(settings):
    settings.REQUIRE_TOTP = True


def test_totp_code_is_required_and_single_use(admin):
    key, _ = enable_mfa(sign_in_with_password(admin))
    first, second, code = sign_in_with_password(admin), sign_in_with_password(admin), generate_totp_code(key)

    assert not is_signed_in(first)
    assert first.post("/accounts/login/code/", {"code": ""}).status_code == 200
    assert get_request_path(submit_mfa_code(first, code)) == "/" and is_signed_in(first)
    assert "Incorrect code" in submit_mfa_code(second, code).text and not is_signed_in(second)
    assert AuditEvent.objects.get(action="account.totp_added").actor_id == admin.pk


def test_recovery_code_is_single_use_and_shown_once(admin):
    client = sign_in_with_password(admin)
    _, codes = enable_mfa(client)
    first, second = sign_in_with_password(admin), sign_in_with_password(admin)
    submit_mfa_code(first, codes[0]), submit_mfa_code(second, codes[0])

    assert is_signed_in(first) and not is_signed_in(second)
    assert codes[1] not in client.get("/accounts/two-step/codes/").text
    assert "9 recovery codes left" in client.get("/accounts/two-step/").text


def test_totp_is_blocked_after_five_failures(admin):
    key, _ = enable_mfa(sign_in_with_password(admin))
    client = sign_in_with_password(admin)
    for _ in range(5):
        submit_mfa_code(client, "1")
    assert "Too many failed" in submit_mfa_code(client, generate_totp_code(key)).text


def test_totp_secrets_are_encrypted_with_secret_key(admin, settings):
    client = sign_in_with_password(admin)
    key, codes = enable_mfa(client)
    assert key not in str([*Authenticator.objects.values(), dict(client.session)])

    settings.SECRET_KEY = "another"
    client = sign_in_with_password(admin)
    for code in (generate_totp_code(key), codes[0]):
        assert "Incorrect code" in submit_mfa_code(client, code).text


def test_password_reset_still_requires_totp(admin):
    enable_mfa(sign_in_with_password(admin))
    admin.refresh_from_db()
    client = Client()
    form = get_request_path(client.get(passwords.build_reset_link(admin), follow=True))
    page = client.post(form, {"new_password1": PASSWORD, "new_password2": PASSWORD}, follow=True)
    assert get_request_path(page) == "/accounts/login/code/" and not is_signed_in(client)


@pytest.mark.parametrize("page", ["/accounts/two-step/on/", "/accounts/tokens/", "/admin/annotation/user/"])
def test_sensitive_pages_require_recent_login(operator, page):
    client = sign_in_with_password(operator)
    advance_session_clock(client, minutes=6)
    confirm_url = client.get(page).url

    assert confirm_url.startswith("/accounts/confirm/")
    assert "Incorrect password" in client.post(confirm_url, {"password": "a guess"}).text
    assert get_request_path(client.post(confirm_url, {"password": PASSWORD}, follow=True)) == page


def test_require_totp_blocks_admins_until_activation(admin, operator, require_totp):
    for user in (admin, operator):
        client = sign_in_with_password(user)
        for page in ("/studies/pilot/", "/admin/", "/accounts/tokens/"):
            assert get_request_path(client.get(page, follow=True)) == "/accounts/two-step/on/"
        client.post("/accounts/tokens/", {"name": "script", "days": 7})
        assert not user.api_tokens.exists()

        enable_mfa(client)
        assert client.get("/studies/pilot/").status_code == 200
        assert "requires it" in client.post("/accounts/two-step/off/").text


def test_require_totp_prompts_older_session(admin, require_totp):
    older_client = sign_in_with_password(admin)
    key, _ = enable_mfa(sign_in_with_password(admin))
    confirm_url = older_client.get("/studies/pilot/").url

    assert confirm_url.startswith("/accounts/two-step/confirm/")
    assert (
        get_request_path(older_client.post(confirm_url, {"code": generate_totp_code(key)}, follow=True))
        == "/studies/pilot/"
    )


def test_require_totp_exempts_physicians(physician, require_totp):
    client = sign_in_with_password(physician)
    assert client.get("/accounts/two-step/").status_code == 200
    enable_mfa(client)
    client.post("/accounts/two-step/off/")
    assert is_signed_in(sign_in_with_password(physician))


def test_reset_password_command_removes_totp(operator, capsys):
    other_client = sign_in_with_password(operator)
    enable_mfa(other_client)
    call_command("reset_password", operator.email, "--remove-totp")
    assert is_signed_in(sign_in_with_password(operator)) and not is_signed_in(other_client)


def test_pending_login_is_aborted_when_owner_removes_authenticator(admin):
    client = sign_in_with_password(admin)
    enable_mfa(client)
    other_client = sign_in_with_password(admin)
    client.post("/accounts/two-step/off/")
    assert get_request_path(submit_mfa_code(other_client, "123456")) == "/accounts/login/" and not is_signed_in(
        other_client
    )


def test_deactivation_ends_pending_login(admin):
    key, _ = enable_mfa(sign_in_with_password(admin))
    other_client = sign_in_with_password(admin)
    administration.deactivate_user(user=admin)
    administration.reactivate_user(user=admin)
    assert get_request_path(
        submit_mfa_code(other_client, generate_totp_code(key))
    ) == "/accounts/login/" and not is_signed_in(other_client)
