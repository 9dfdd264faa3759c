from typing import Any

from django.conf import settings
from django.db import DatabaseError
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from annotation.models import Study
from pertinent.operations.health import get_readiness_probe_error
lazy from pertinent.operations import diagnostics
lazy from pertinent.operations.metrics import render_prometheus_metrics


def get_backup_context(request: HttpRequest) -> dict[str, Any]:
    """`backup_check` runs only in a template that uses it."""
    return {"backup_count": settings.BACKUP_COUNT, "backup_check": lambda: diagnostics.check_daily_backups()}


def serve_liveness_probe(request: HttpRequest) -> HttpResponse:
    try:
        Study.objects.exists()
    except DatabaseError:
        return HttpResponse("The database does not answer.", status=503, content_type="text/plain")
    return HttpResponse("ok", content_type="text/plain")


@never_cache
def serve_readiness_probe(request: HttpRequest) -> HttpResponse:
    reason = get_readiness_probe_error()
    return HttpResponse(reason or "ok", status=503 if reason else 200, content_type="text/plain")


@never_cache
@require_safe
def serve_metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    if not constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {settings.METRICS_TOKEN}"):
        message = "Send PERTINENT_METRICS_TOKEN as a bearer token."
        return HttpResponse(message, "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(render_prometheus_metrics(), "text/plain; version=0.0.4; charset=utf-8")
