from typing import Any

from allauth.account import views as allauth_views
from allauth.account.decorators import reauthentication_required
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponseBase
from django.urls import path
from django.utils.module_loading import import_string

from annotation.permissions import View
from annotation.views.accounts import credentials


def _build_lazy_view(dotted_path: str) -> View:
    """Return a view that imports `dotted_path` at its first request, to keep start-up fast."""

    def view(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
        return import_string(dotted_path)(request, **kwargs)

    return view


def _build_mfa_route(route: str, view: str, name: str) -> Any:
    return path(f"two-step/{route}", login_required(_build_lazy_view(f"allauth.mfa.{view}")), name=f"mfa_{name}")


_SSO_MODULE = "annotation.views.accounts.single_sign_on"
_MFA_VIEWS_MODULE = "annotation.views.accounts.mfa"
urlpatterns = [
    path("login/", allauth_views.login, name="account_login"),
    path("login/code/", _build_lazy_view(f"{_MFA_VIEWS_MODULE}.authenticate"), name="mfa_authenticate"),
    path("logout/", allauth_views.logout, name="account_logout"),
    path("inactive/", allauth_views.account_inactive, name="account_inactive"),
    path("confirm/", allauth_views.reauthenticate, name="account_reauthenticate"),
    path("password/", allauth_views.password_change, name="account_change_password"),
    path(
        "password/set/",
        login_required(reauthentication_required(allauth_views.password_set)),
        name="account_set_password",
    ),
    path("reset/", credentials.request_password_reset, name="account_reset_password"),
    path("reset/<uidb64>/<token>/", credentials.ResetPasswordView.as_view(), name="reset_password"),
    path("<slug:provider_id>/login/", _build_lazy_view(f"{_SSO_MODULE}.start_login"), name="oidc_login"),
    path(
        "<slug:provider_id>/callback/", _build_lazy_view(f"{_SSO_MODULE}.finish_login"), name="openid_connect_callback"
    ),
    path("tokens/", credentials.api_tokens, name="api_tokens"),
    path("tokens/<int:pk>/revoke/", credentials.revoke_api_token, name="revoke_token"),
    _build_mfa_route("", "base.views.index", "index"),
    _build_mfa_route("confirm/", "base.views.reauthenticate", "reauthenticate"),
    path(
        "two-step/on/", login_required(_build_lazy_view(f"{_MFA_VIEWS_MODULE}.activate_totp")), name="mfa_activate_totp"
    ),
    _build_mfa_route("off/", "totp.views.deactivate_totp", "deactivate_totp"),
    _build_mfa_route("codes/", "recovery_codes.views.view_recovery_codes", "view_recovery_codes"),
    _build_mfa_route("codes/new/", "recovery_codes.views.generate_recovery_codes", "generate_recovery_codes"),
]
