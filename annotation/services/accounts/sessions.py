import time
from typing import Any

from allauth.account.utils import user_pk_to_url_str
from django.contrib import auth
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.dispatch import receiver
from django.http import HttpRequest

from annotation.models import User

SIGNED_IN_AT_KEY, ACTIVE_AT_KEY = "signed_in_at", "active_at"
_RECENT_LOGIN_SECONDS = 300


@receiver(user_logged_in)
def record_login_time(request: HttpRequest, **_: Any) -> None:
    request.session[SIGNED_IN_AT_KEY] = request.session[ACTIVE_AT_KEY] = time.time()
    SessionStore.clear_expired()


def has_recent_login(request: HttpRequest) -> bool:
    return time.time() - request.session.get(SIGNED_IN_AT_KEY, 0) < _RECENT_LOGIN_SECONDS


def delete_user_sessions(user: User) -> None:
    """Delete the sessions of `user`, including logins that still await a TOTP code."""
    user_id, pending_user_id = str(user.pk), user_pk_to_url_str(user)

    def is_owned(data: dict[str, Any]) -> bool:
        pending_login = data.get("account_login", {})
        return data.get(auth.SESSION_KEY) == user_id or pending_login.get("user_pk") == pending_user_id

    session_keys = [row.pk for row in Session.objects.all() if is_owned(row.get_decoded())]
    Session.objects.filter(pk__in=session_keys).delete()
