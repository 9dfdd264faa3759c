"""Single sign-on with Microsoft Entra ID, which sends no `email_verified` claim."""

import runpy
from importlib.util import find_spec

import httpx2
import pytest
from django.contrib.auth import get_user
from django.test import Client

from annotation.models import Role
from annotation.services.accounts import passwords
from annotation.services.participants.invitations import invite_users
from tests.support.fake_oidc_provider import FakeEntraProvider, configure_provider

GUEST_CLAIMS = {"acct": 1, "idp": "https://sts.example.org/another-tenant/"}


@pytest.fixture
def sign_on(db, settings, monkeypatch):
    """Return a function that signs on with the given claims, and returns the signed-in user or None."""

    def sign_on(**claims):
        client, provider.claims = Client(), {"tid": provider.TENANT_ID} | claims
        client.get(httpx2.get(client.get("/accounts/oidc/login/").url).headers["Location"])
        return user if (user := get_user(client)).is_authenticated else None

    with configure_provider(FakeEntraProvider(), settings, monkeypatch) as provider:
        yield sign_on


@pytest.mark.parametrize("claims", [{"xms_edov": True}, {"xms_edov": "1"}, {"xms_edov": True} | GUEST_CLAIMS])
def test_domain_verified_email_accepts_invitation(study, sign_on, claims):
    invite_users(study=study, emails=["new@example.org"], role=Role.PHYSICIAN)
    assert sign_on(email="New@example.org", **claims) == study.readers.get().user


@pytest.mark.parametrize("claims", [{}, {"xms_edov": False}, {"xms_edov": "0"}, GUEST_CLAIMS], ids=str)
def test_unverified_email_is_rejected(admin, sign_on, claims):
    assert sign_on(email=admin.email, **claims) is None


def test_username_is_not_used_as_email(admin, sign_on):
    assert sign_on(preferred_username=admin.email, upn=admin.email, xms_edov=True) is None


def test_token_from_another_tenant_is_rejected(admin, sign_on):
    claims = {"tid": "another-tenant", "iss": "https://login.example.org/another-tenant/v2.0"}
    assert sign_on(email=admin.email, xms_edov=True, **claims) is None


def test_changed_email_does_not_switch_accounts(admin, physician, sign_on):
    assert sign_on(sub="first", email=physician.email, xms_edov=True) == physician
    assert sign_on(sub="first", email=admin.email, xms_edov=True) == physician


def test_reassigned_email_is_rejected_until_password_reset(admin, sign_on):
    assert sign_on(sub="first", email=admin.email, xms_edov=True) == admin
    assert sign_on(sub="second", email=admin.email, xms_edov=True) is None
    passwords.replace_password(user=admin, password="a short and noisy clinic")
    assert sign_on(sub="second", email=admin.email, xms_edov=True) == admin


@pytest.mark.parametrize("tenant", ["common", "organizations", "consumers"])
def test_multi_tenant_issuer_is_rejected_at_startup(monkeypatch, tenant):
    monkeypatch.setenv("PERTINENT_OIDC_URL", f"https://login.microsoftonline.com/{tenant}/v2.0")
    with pytest.raises(SystemExit, match="TENANT_ID"):
        runpy.run_path(find_spec("pertinent.settings").origin)
