import re

import pytest
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.test import Client
from django.utils import timezone

from annotation.models import ApiToken, AuditEvent
from annotation.services.accounts.tokens import MAX_TOKEN_COUNT
from tests.support.api_client import STUDY_API_PATH
from tests.support.login import set_test_password, sign_in_with_password


def get_status_code(token):
    return Client().get(STUDY_API_PATH, headers={"Authorization": f"Bearer {token}"}).status_code


def test_token_is_shown_once_hashed_and_revocable(admin):
    browser = sign_in_with_password(set_test_password(admin.user))
    page = browser.post("/accounts/tokens/", {"name": "nightly", "days": 7})
    token = re.search(r'id="new-token">([^<]+)', page.text)[1]

    assert get_status_code(token) == 200 and "no-store" in page["Cache-Control"]
    assert token not in browser.get("/accounts/tokens/").text
    assert token not in str([*ApiToken.objects.values(), *AuditEvent.objects.values()])
    browser.post(f"/accounts/tokens/{ApiToken.objects.get(name='nightly').pk}/revoke/")
    assert get_status_code(token) == 401


def test_create_token_rejects_more_than_max_tokens(admin):
    browser = sign_in_with_password(set_test_password(admin.user))
    for _ in range(MAX_TOKEN_COUNT):
        page = browser.post("/accounts/tokens/", {"name": "again", "days": 7})
    assert "Revoke one first" in page.text and ApiToken.objects.count() == MAX_TOKEN_COUNT


def test_expired_token_returns_401(admin):
    ApiToken.objects.update(expires_at=timezone.now())
    assert admin.get().status_code == 401


def test_token_loses_access_with_membership(admin):
    admin.user.memberships.update(active=False)
    assert admin.get().status_code == 404 and admin.list_rows("/api/v1/studies/") == []


def test_session_cookie_does_not_authenticate_api(admin):
    assert sign_in_with_password(set_test_password(admin.user)).get(STUDY_API_PATH).status_code == 401


def test_require_totp_blocks_existing_token_until_activation(admin, researcher, settings):
    settings.REQUIRE_TOTP = True
    assert "two-step" in admin.get().json()["detail"] and researcher.get().status_code == 200
    TOTP.activate(admin.user, generate_totp_secret())
    assert admin.get().status_code == 200


@pytest.mark.parametrize(("scope", "path"), [("api_account", "cases/"), ("api_expensive", "report/")])
def test_throttle_returns_429_per_user(admin, researcher, settings, scope, path):
    settings.REQUEST_RATES = settings.REQUEST_RATES | {scope: (2, 10**9)}
    responses = [admin.get(path) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert int(responses[-1]["Retry-After"]) > 0 and researcher.get(path).status_code == 200
