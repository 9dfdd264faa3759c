"""The audit log page. Events store only ids, so names are resolved on display and an erased user has none."""

from collections import defaultdict
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from annotation.database import build_id_list_sql
from annotation.models import AuditEvent, Invitation, Role, Study, User
from annotation.permissions import StudyRequest, require_roles
from annotation.services.monitoring import audit_messages, payment
from annotation.views.shortcuts import paginate_rows

DisplayNames = dict[str, dict[int, str]]


def _flatten_audit_detail(key: str, value: Any) -> list[tuple[str, Any]]:
    """Return (name, value) pairs. A bulk action stores a list of ids under a plural name, such as `readers`."""
    return [(key.removesuffix("s"), item) for item in value] if isinstance(value, list) else [(key, value)]


def _load_audit_object_names(study: Study, events: list[AuditEvent]) -> DisplayNames:
    """Return the display names of the objects in `events`, by detail name and then by id."""
    ids = defaultdict(set)
    for event in events:
        for key, value in (*event.details.items(), ("user", event.actor_id)):
            for name, item in _flatten_audit_detail(key, value):
                if type(item) is int:
                    ids[name].add(item)
    cases = study.cases.filter(pk__in=ids["case"]).values_list("pk", "external_id", "variant")
    readers = study.readers.filter(pk__in=ids["reader"]).select_related("user")
    invitations = Invitation.including_revoked.filter(study=study, pk__in=build_id_list_sql(ids["invitation"]))
    return {
        "user": dict(User.objects.filter(pk__in=ids["user"]).values_list("pk", "email")),
        "case": {pk: f"{family} · {variant}" if variant else family for pk, family, variant in cases},
        "reader": {reader.pk: payment.get_reader_identifying_name(reader) for reader in readers},
        "cohort": dict(study.cohorts.filter(pk__in=ids["cohort"]).values_list("pk", "name")),
        "run": dict(study.model_runs.filter(pk__in=ids["run"]).values_list("pk", "name")),
        "invitation": dict(invitations.values_list("pk", "email")),
    }


def _format_audit_detail(key: str, value: Any, names: DisplayNames) -> str:
    if isinstance(value, list) and value:
        return ", ".join(_format_audit_detail(*pair, names) for pair in _flatten_audit_detail(key, value))
    if key in names and type(value) is int:
        return names[key].get(value) or f"no. {value}"
    return audit_messages.format_audit_value(value)


@require_roles(Role.ADMIN)
@require_GET
def audit_log_page(request: StudyRequest) -> HttpResponse:
    page = paginate_rows(request, request.study.audit_events.order_by("-pk"))
    names = _load_audit_object_names(request.study, list(page))
    rows = [
        {
            "time": event.at,
            "actor": event.actor_id and names["user"].get(event.actor_id, f"Erased account no. {event.actor_id}"),
            "action": audit_messages.describe_audit_action(event.action),
            "details": [
                (audit_messages.format_audit_value(key), _format_audit_detail(key, value, names))
                for key, value in event.details.items()
            ],
        }
        for event in page
    ]
    return render(request, "annotation/monitoring/audit_log.html", {"page": page, "rows": rows})
