"""Role-based access control for a study's views."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import F, OuterRef, QuerySet, Subquery
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import add_never_cache_headers
from django_htmx.middleware import HtmxDetails

from annotation.models import Reader, Role, Study, User
from annotation.prepared_queries import compile_queryset_once

View = Callable[..., HttpResponseBase]
STAFF_ROLES = (Role.ADMIN, Role.RESEARCHER)


class StudyRequest(HttpRequest):
    """The request type of a view decorated with `require_roles`."""

    user: User
    htmx: HtmxDetails
    study: Study
    role: str


@compile_queryset_once
def _query_member_study(user_id: int, slug: str) -> QuerySet[Study]:
    studies = Study.objects.filter(slug=slug, memberships__user=user_id, memberships__active=True)
    reader_id = Subquery(Reader.objects.filter(study=OuterRef("pk"), user=user_id).values("pk")[:1])
    return studies.annotate(membership_role=F("memberships__role"), member_reader_id=reader_id).order_by()


def get_effective_role(user: User | AnonymousUser, membership_role: str) -> str:
    """Return admin for an operator, unless `membership_role` is physician, which must not see answer keys."""
    is_operator = isinstance(user, User) and user.is_operator
    return Role.ADMIN if is_operator and membership_role != Role.PHYSICIAN else membership_role


def get_study_and_role(user: User | AnonymousUser, slug: str) -> tuple[Study, str]:
    """Return the study and the role of `user` in it. Raise `Http404` for a non-member, to hide that it exists."""
    for member_study in _query_member_study(user.pk or 0, slug):
        return member_study, get_effective_role(user, member_study.membership_role)
    if isinstance(user, User) and user.is_operator and (study := Study.objects.filter(slug=slug).first()):
        return study, Role.ADMIN
    raise Http404


def build_unauthorized_response(request: HttpRequest) -> HttpResponse:
    """Return 401 for an htmx request. A GET also reloads the page, so that a polling page stops showing study data."""
    return HttpResponse(status=401, headers={"HX-Refresh": "true"} if request.method == "GET" else {})


def require_roles(*roles: str) -> Callable[[View], View]:
    """Restrict a view to `roles`, and replace its `study` URL argument with `request.study` and `request.role`."""

    def decorate(view: View) -> View:
        @wraps(view)
        def check_role_and_call(request: StudyRequest, study: str, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                if request.htmx:  # htmx would follow a redirect, and treat the login page as success.
                    return build_unauthorized_response(request)
                return redirect_to_login(request.get_full_path())
            request.study, request.role = get_study_and_role(request.user, study)
            if request.role not in roles:
                raise PermissionDenied
            response = view(request, **kwargs)
            add_never_cache_headers(response)
            return response

        return check_role_and_call

    return decorate
