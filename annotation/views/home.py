"""The study list, the site-wide template context and the 400 handler."""

from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string

from annotation.models import Job, Role, Study
from annotation.permissions import get_effective_role
from annotation.services.studies.lifecycle import can_create_studies


def get_site_context(request: HttpRequest) -> dict[str, Any]:
    return {"demo": settings.DEMO, "sso_provider_name": settings.OIDC_NAME, "roles": Role.values}


@login_required
def list_user_studies(request: Any) -> HttpResponse:
    roles = dict(request.user.memberships.filter(active=True).values_list("study_id", "role"))
    studies = Study.objects.all() if request.user.is_operator else Study.objects.filter(pk__in=roles)
    rows = [
        (study, get_effective_role(request.user, roles.get(study.pk, ""))) for study in studies.order_by("-created_at")
    ]
    can_create = can_create_studies(request.user)
    if len(rows) == 1 and not can_create:
        return redirect("study", rows[0][0].slug)
    has_stopped_jobs = request.user.is_operator and Job.objects.filter_stopped().exists()
    context = {"studies": rows, "can_create": can_create, "has_stopped_jobs": has_stopped_jobs}
    return render(request, "annotation/home.html", context)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    causes: dict[type, str] = {
        RequestDataTooBig: f"A form has at most {settings.DATA_UPLOAD_MAX_MEMORY_SIZE / 2**20} MB of text.",
        TooManyFieldsSent: f"A form has at most {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields.",
    }
    return HttpResponse(render_to_string("400.html", {"cause": causes.get(type(exception))}), status=400)
