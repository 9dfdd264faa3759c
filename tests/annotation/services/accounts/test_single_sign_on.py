import httpx2
import pytest
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.contrib.auth import get_user
from django.test import Client
from django.utils import timezone

from annotation.models import Role, User
from annotation.services.participants.cohorts import save_cohort
from annotation.services.participants.invitations import invite_users
from annotation.services.participants.panel_links import save_panel_link
from annotation.services.participants.panel_signups import sign_up_participant
from tests.support.fake_oidc_provider import FakeProvider, configure_provider
from tests.support.login import advance_session_clock, enable_mfa, get_request_path, is_signed_in, sign_in_with_password

NEW_EMAIL = "new@example.org"


@pytest.fixture
def provider(db, settings, monkeypatch):
    with configure_provider(FakeProvider(), settings, monkeypatch) as fake:
        yield fake


def get_callback_url(client, provider, email, next_url="/", **claims):
    provider.claims = {"email": email, "email_verified": True} | claims
    return httpx2.get(client.get("/accounts/oidc/login/", {"next": next_url}).url).headers["Location"]


def sign_on(client, *args, **claims):
    return client.get(get_callback_url(client, *args, **claims), follow=True)


def test_sso_is_unavailable_without_provider(client, db):
    assert "Sign in with" not in client.get("/accounts/login/").text
    assert client.get("/accounts/oidc/login/").status_code == 404


def test_sso_logs_in_member_by_verified_email(client, provider, admin):
    assert "Sign in with Mercy" in client.get("/accounts/login/").text
    page = sign_on(client, provider, admin.email.upper(), next_url="/studies/pilot/models/")
    assert get_request_path(page) == "/studies/pilot/models/" and get_user(client) == admin
    assert not SocialAccount.objects.exists()


def test_sso_creates_account_and_accepts_invitation(client, provider, study):
    invite_users(study=study, emails=[NEW_EMAIL], role=Role.PHYSICIAN)
    sign_on(client, provider, NEW_EMAIL)
    assert study.readers.get().user == get_user(client)
    assert study.invitations.get().accepted_at and not get_user(client).has_usable_password()


@pytest.mark.parametrize("is_invited", [False, True])
def test_panel_signup_with_authenticator_does_not_block_sso(client, provider, study, is_invited):
    link = save_panel_link(cohort=save_cohort(study=study, name="panel"), max_signups=1)
    user = sign_up_participant(link=link, user=User(email=NEW_EMAIL), participant_id="p1").user
    Authenticator.objects.create(user=user, type=Authenticator.Type.TOTP, data={})
    if is_invited:
        invite_users(study=study, emails=[NEW_EMAIL], role=Role.ADMIN)
    sign_on(client, provider, NEW_EMAIL)
    assert get_user(client).memberships.get().role == (Role.ADMIN if is_invited else Role.PHYSICIAN)


def test_sso_rejects_missing_or_expired_invitation(client, provider, study):
    assert sign_on(client, provider, NEW_EMAIL).status_code == 403
    invite_users(study=study, emails=[NEW_EMAIL], role=Role.PHYSICIAN)
    study.invitations.update(expires_at=timezone.now())
    assert "no account or invitation" in sign_on(client, provider, NEW_EMAIL).text
    assert not User.objects.exists()


@pytest.mark.parametrize(
    "claims",
    [{"email_verified": value} for value in (False, "false", None)]
    + [{"email_verified": None, "xms_edov": True, "tid": "a tenant that is not in the issuer"}]
    + [{"aud": "another site"}, {"iss": "another provider"}, {"exp": 1}],
    ids=str,
)
def test_sso_rejects_invalid_claims(client, provider, admin, claims):
    assert sign_on(client, provider, admin.email, **claims).status_code == 403 and not is_signed_in(client)


def test_sso_callback_is_bound_to_session(client, provider, admin):
    assert client.get(get_callback_url(Client(), provider, admin.email)).status_code == 403 and not is_signed_in(client)


def test_first_sso_login_revokes_unproven_password(client, provider, physician):
    password_client = sign_in_with_password(physician)
    assert "replaced your password" in sign_on(client, provider, physician.email).text
    assert (
        is_signed_in(client)
        and not is_signed_in(password_client)
        and not is_signed_in(sign_in_with_password(physician))
    )

    client.post("/accounts/password/set/", {"password1": "chosen by its owner"} | {"password2": "chosen by its owner"})
    sign_on(Client(), provider, physician.email)
    assert is_signed_in(sign_in_with_password(physician, "chosen by its owner"))


def test_sso_enforces_totp_and_deactivation(client, provider, admin, physician):
    enable_mfa(sign_in_with_password(admin))
    User.objects.filter(pk=physician.pk).update(is_active=False)
    assert get_request_path(sign_on(client, provider, admin.email)) == "/accounts/login/code/"
    assert get_request_path(sign_on(client, provider, physician.email)) == "/accounts/inactive/"
    assert not is_signed_in(client)


def test_user_without_password_reauthenticates_by_sso(client, provider, admin):
    sign_on(client, provider, admin.email)
    advance_session_clock(client, minutes=6)
    assert "Sign in with Mercy" in client.get("/accounts/tokens/", follow=True).text
    assert get_request_path(sign_on(client, provider, admin.email, next_url="/accounts/tokens/")) == "/accounts/tokens/"


def test_unreachable_provider_shows_error(client, provider):
    provider.__exit__()
    assert "did not work" in client.get("/accounts/oidc/login/").text
