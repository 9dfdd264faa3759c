from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.http import HttpRequest
from django.urls import reverse

from annotation.models import User
from annotation.services.accounts import sessions


class InvitationOnlyAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("home")

    def add_message(
        self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kwargs: Any
    ) -> None:
        # Suppress the login message: the page header already shows the user.
        if not (message_template or "").endswith("logged_in.txt"):
            super().add_message(request, level, message_template, *args, **kwargs)

    def is_reauthentication_required(self, **_: Any) -> bool:
        return not sessions.has_recent_login(self.request)

    def reauthenticate(self, user: User, password: str) -> bool:
        # allauth would look up the address in its `EmailAddress` table, which is empty here.
        return self.authenticate(self.request, email=user.email, password=password) == user

    def get_reauthentication_methods(self, user: User) -> list[dict[str, str]]:
        # A user without a password has no method; the reauthentication page offers them single sign-on.
        fallback_method = {
            "id": "reauthenticate",
            "description": "Sign in again",
            "url": reverse("account_reauthenticate"),
        }
        return super().get_reauthentication_methods(user) or [fallback_method]
