from typing import Any

from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.throttling import BaseThrottle

from annotation.models import User
from annotation.services.accounts import mfa, tokens
from pertinent.rate_limits import count_request


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, None]:
        if (user := tokens.authenticate_token(key)) is None:
            raise AuthenticationFailed("This token is unknown, revoked or expired.")
        if mfa.requires_totp(user) and not mfa.has_totp(user):
            raise PermissionDenied("This site requires two-step sign-in of admins. Enable it at /accounts/two-step/.")
        return user, None


class RequestThrottle(BaseThrottle):
    scope = "api_account"

    def allow_request(self, request: Any, view: Any) -> bool:
        self.retry_seconds = count_request(self.scope, str(request.user.pk))
        return not self.retry_seconds

    def wait(self) -> int:
        return self.retry_seconds


class ExpensiveActionThrottle(RequestThrottle):
    scope = "api_expensive"

    def allow_request(self, request: Any, view: Any) -> bool:
        return view.action not in view.expensive_actions or super().allow_request(request, view)
