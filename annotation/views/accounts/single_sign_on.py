"""OpenID Connect login. The provider verifies an address; this module decides whether it may log in."""

import logging
from typing import Any, NoReturn
from urllib.parse import urlsplit

from allauth.account.utils import perform_login
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from allauth.socialaccount.providers import registry
from allauth.socialaccount.providers.openid_connect import views as oidc
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from annotation.domain.exceptions import InvalidInputError
from annotation.models import User
from annotation.services.accounts import passwords, signup_accounts
from annotation.services.participants import invitations

log = logging.getLogger(__name__)

# Registered here, because as an installed app the provider would be imported by every command.
registry.register(OpenIDConnectProvider)

_SSO_FAILED_MESSAGE = "Signing in there was cancelled or did not work. Try again, or use your password."


def _render_sso_error(request: HttpRequest, cause: str) -> HttpResponse:
    return render(request, "account/sso_error.html", {"cause": cause}, status=403)


def start_login(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        return oidc.login(request, provider_id)
    except (OSError, KeyError) as error:
        log.error("Failed to load the OpenID configuration from PERTINENT_OIDC_URL: %r", error)
        return _render_sso_error(request, _SSO_FAILED_MESSAGE)


def finish_login(request: HttpRequest, provider_id: str) -> HttpResponse:
    return oidc.callback(request, provider_id)


def _get_entra_subject(id_token: dict[str, Any]) -> str:
    """Return `CLIENT:TENANT:SUBJECT` for a Microsoft Entra ID token, else "". `sub` is specific to both."""
    tenant_id = id_token.get("tid")
    # allauth has checked `iss` against the configured provider. Entra ID's issuer contains its tenant's ID.
    if not tenant_id or tenant_id not in urlsplit(id_token["iss"]).path.split("/"):
        return ""
    return f"{id_token['aud']}:{tenant_id}:{id_token['sub']}"


def _get_verified_email(login: SocialLogin, id_token: dict[str, Any]) -> str:
    for address in login.email_addresses:
        if address.verified:
            return address.email.lower()
    if _get_entra_subject(id_token):
        # Entra ID's `email` is unverified unless the same token's `xms_edov` confirms the domain's owner.
        if id_token.get("email") and str(id_token.get("xms_edov")).lower() in ("true", "1"):
            return id_token["email"].lower()
        log.warning("The Entra ID token lacks `email` or a true `xms_edov`. Add both as optional ID token claims.")
    raise InvalidInputError("Your organisation did not confirm your email address, so it cannot sign you in here.")


@transaction.atomic
def _get_or_create_sso_user(request: HttpRequest, login: SocialLogin) -> User:
    """Return the user for `login`. An Entra ID address is reassignable, so it is matched only at the first login."""
    id_token = login.account.extra_data.get("id_token", {})
    subject = _get_entra_subject(id_token)
    if subject and (bound_user := User.objects.filter(sso_subject=subject).first()):
        return bound_user
    email = _get_verified_email(login, id_token)
    users = User.objects.filter(email=email)
    if invitations.filter_valid_invitations(email).filter(study__memberships__user__email=email).exists():
        # An unapproved sign-up in the inviting study would block the invitation, and is replaced.
        users = users.exclude(pk__in=signup_accounts.filter_unapproved_users())
    existing_user = users.select_for_update(no_key=True).first()
    user = existing_user or invitations.create_invited_sso_user(email=email)
    # A subject from another client or tenant predates a change of the site's settings, and is replaced.
    if subject and user.sso_subject.split(":")[:2] == subject.split(":")[:2]:
        raise InvalidInputError(
            f"{email} is linked to another Microsoft account. If the address is yours, use "
            "“Forgot your password?”, which removes that link."
        )
    if user.is_active and not user.address_proven:
        # The admin who invited this address may have used the link, and so know the password.
        passwords.replace_password(user=user, password=None)
        messages.info(request, "Single sign-on has replaced your password. You can set a new one under Account.")
    if subject and user.is_active:
        user.sso_subject = subject
        user.save(update_fields=["sso_subject"])
    return user


class SingleSignOnAdapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> NoReturn:
        """End allauth's flow before it can sign up a user or store the provider's claims."""
        try:
            user = _get_or_create_sso_user(request, sociallogin)
        except InvalidInputError as error:
            raise ImmediateHttpResponse(_render_sso_error(request, str(error))) from None
        raise ImmediateHttpResponse(perform_login(request, user, redirect_url=sociallogin.state.get("next")))

    def on_authentication_error(self, request: HttpRequest, provider: Any, **details: Any) -> NoReturn:
        if details.get("exception"):
            log.warning("Single sign-on failed: %r", details["exception"])
        raise ImmediateHttpResponse(_render_sso_error(request, _SSO_FAILED_MESSAGE))
