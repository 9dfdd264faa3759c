"""Middleware for the authenticated user: audit attribution, the idle timeout and the TOTP requirement."""

import time
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponseBase
from django.utils.deprecation import MiddlewareMixin

from annotation.permissions import build_unauthorized_response
from annotation.services import audit
from annotation.services.accounts import mfa
from annotation.services.accounts.sessions import ACTIVE_AT_KEY

# The activity timestamp is rewritten only after this fraction of the timeout, so that most requests write nothing.
ACTIVITY_WRITE_FRACTION = 0.05
_MFA_EXEMPT_VIEW_NAMES = {
    "account_logout",
    "account_reauthenticate",
    "health",
    "mfa_activate_totp",
    "mfa_reauthenticate",
    "oidc_login",
    "openid_connect_callback",
}


class AuditMiddleware(MiddlewareMixin):
    async_capable = False

    def __call__(self, request: HttpRequest) -> Any:
        with audit.bind_audit_request(request):
            return self.get_response(request)


class IdleTimeoutMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        timeout_seconds = settings.IDLE_MINUTES * 60
        if timeout_seconds and ACTIVE_AT_KEY in request.session:
            idle_seconds = time.time() - request.session[ACTIVE_AT_KEY]
            is_polling = request.method == "GET" and "HX-Request" in request.headers
            if idle_seconds > timeout_seconds * (1 + ACTIVITY_WRITE_FRACTION):
                auth.logout(request)
                messages.info(request, "You were signed out because you were away. Sign in to go on.")
            elif idle_seconds > timeout_seconds * ACTIVITY_WRITE_FRACTION and not is_polling:
                request.session[ACTIVE_AT_KEY] = time.time()


class RequireTotpMiddleware(MiddlewareMixin):
    """Check every request, because a session can predate the role that requires TOTP."""

    def process_view(self, request: Any, *_: Any) -> HttpResponseBase | None:
        if not settings.REQUIRE_TOTP or request.resolver_match.view_name in _MFA_EXEMPT_VIEW_NAMES:
            return None
        user, verified_user_id = request.user, request.session.get(mfa.MFA_VERIFIED_SESSION_KEY)
        if not user.is_authenticated or verified_user_id == user.pk or not mfa.requires_totp(user):
            return None
        if request.htmx:
            return build_unauthorized_response(request)
        view_name = "mfa_reauthenticate" if mfa.has_totp(user) else "mfa_activate_totp"
        return redirect_to_login(request.get_full_path(), view_name)
