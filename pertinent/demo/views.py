"""Sign in to the demo by link or from its toolbar. Unless `settings.DEMO` is set, these views return 404."""

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path, reverse
from django.utils.crypto import constant_time_compare, salted_hmac
from django.views.decorators.http import require_POST

from annotation.models import Study, User
from annotation.services import base_url

DEFAULT_STUDY_SLUG = "demo"


def get_demo_email(role: str) -> str:
    return f"{role}@demo.invalid"


def _compute_demo_sign_in_token(role: str) -> str:
    return salted_hmac("demo", role, algorithm="sha256").hexdigest()[:24]


def build_demo_sign_in_url(role: str) -> str:
    return base_url.build_absolute_url(reverse("demo_sign_in", args=[role, _compute_demo_sign_in_token(role)]))


def _sign_in_as_demo_role(request: HttpRequest, role: str) -> HttpResponse:
    if not settings.DEMO or not role.isalpha():
        raise Http404
    auth.login(request, get_object_or_404(User, email=get_demo_email(role)))
    current_study = Study.objects.filter(slug=request.POST.get("study", "")).first()
    return redirect("study", current_study.slug if current_study else DEFAULT_STUDY_SLUG)


def _sign_in_with_demo_token(request: HttpRequest, role: str, token: str) -> HttpResponse:
    if not constant_time_compare(token, _compute_demo_sign_in_token(role)):
        raise Http404
    return _sign_in_as_demo_role(request, role)


@login_required
@require_POST
def _change_demo_role(request: HttpRequest) -> HttpResponse:
    return _sign_in_as_demo_role(request, request.POST.get("role", ""))


urlpatterns = [
    path("switch/", _change_demo_role, name="demo_switch"),
    path("<slug:role>/<slug:token>/", _sign_in_with_demo_token, name="demo_sign_in"),
]
