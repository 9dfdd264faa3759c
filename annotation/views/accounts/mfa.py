"""Wrappers of allauth's MFA views, for states that they do not handle."""

from typing import Any

from allauth.account.stages import LoginStageController
from allauth.mfa.base import views as base_views
from allauth.mfa.stages import AuthenticateStage
from allauth.mfa.totp import views as totp_views
from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect

from annotation.services.accounts.mfa import has_totp


def authenticate(request: HttpRequest) -> HttpResponseBase:
    """Abort a pending login whose authenticator was removed; allauth would redirect in a loop."""
    stage = LoginStageController.enter(request, AuthenticateStage.key)
    if stage and not has_totp(stage.login.user):
        messages.info(request, "Two-step sign-in has been turned off for your account. Sign in again.")
        return stage.abort()
    return base_views.authenticate(request)


def activate_totp(request: Any) -> HttpResponseBase:
    """Redirect a repeated POST to the recovery codes; allauth would offer to deactivate instead."""
    if request.method == "POST" and has_totp(request.user):
        return redirect("mfa_view_recovery_codes")
    return totp_views.activate_totp(request)
