"""The audit log. The function that makes a change records it, in the same transaction."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from django.http import HttpRequest

from annotation.models import AuditEvent, Study, User

_current_request: ContextVar[HttpRequest | None] = ContextVar("request", default=None)
_current_actor_id: ContextVar[int | None] = ContextVar("actor_id", default=None)


def bind_audit_request(request: HttpRequest | None) -> AbstractContextManager[object]:
    return _current_request.set(request)


def omit_audit_actor(user: User | None) -> AbstractContextManager[object]:
    """Record events without an actor if `user` made the request, because an account can outlive a withdrawal."""
    request = _current_request.get()
    return bind_audit_request(None if request and user and request.user.pk == user.pk else request)


def bind_audit_actor(actor_id: int | None) -> AbstractContextManager[object]:
    """Attribute events to `actor_id`, in a job or other code that has no request."""
    return _current_actor_id.set(actor_id)


def build_case_audit_details(case_ids: Collection[int], changed_count: int = 0) -> dict[str, int]:
    """Return the details that name a single case, or count several. `changed_count` defaults to all of them."""
    return {"case": min(case_ids)} if len(case_ids) == 1 else {"cases": changed_count or len(case_ids)}


def record_audit_event(study: Study | None, action: str, /, **details: Any) -> None:
    """Record `action`, a `subject.verb` such as `case.retired`. `details` holds only IDs, counts and constants."""
    request = _current_request.get()
    actor_id = _current_actor_id.get() or (request.user.pk if request else None)
    AuditEvent.objects.create(study=study, actor_id=actor_id, action=action, details=details)
