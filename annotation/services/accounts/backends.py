"""The session and user lookups that begin every request, without the ORM's compilation time."""

import marshal
from functools import lru_cache
from typing import Any

from allauth.account.auth_backends import AuthenticationBackend
from django.conf import settings
from django.contrib.sessions.backends import db
from django.contrib.sessions.backends.base import UpdateError
from django.db import OperationalError, connection
from django.db.models import QuerySet
from django.utils import timezone

from annotation.database import fetch_sql_rows
from annotation.models import User
from annotation.prepared_queries import compile_queryset_once


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        sql = "SELECT session_data FROM django_session WHERE session_key = %s AND expire_date > %s"
        now = connection.ops.adapt_datetimefield_value(timezone.now())
        for (session_data,) in fetch_sql_rows(sql, [self.session_key or "", now]):
            return marshal.loads(_verify_session_data(session_data, settings.SECRET_KEY))
        # A key that the server did not issue is never adopted.
        self._session_key = None
        return {}

    def save(self, must_create: bool = False) -> None:
        try:
            super().save(must_create)
        except UpdateError as error:
            # Django reports a full disk as a deleted session (400). Raise the cause, so that the client retries.
            if isinstance(error.__context__, OperationalError):
                raise error.__context__ from None
            raise


@lru_cache(maxsize=1024)
def _verify_session_data(session_data: str, secret_key: str) -> bytes:
    """Check the signature once for each `secret_key`. Return the data serialized, so that each request gets a copy."""
    return marshal.dumps(SessionStore().decode(session_data))


@compile_queryset_once
def _query_user(user_id: int) -> QuerySet[User]:
    return User.objects.filter(pk=user_id)


class Backend(AuthenticationBackend):
    def get_user(self, user_id: int) -> User | None:
        return next(filter(self.user_can_authenticate, _query_user(user_id)), None)
