"""The base viewset: authentication, study roles, filtering and pagination."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from django.utils.cache import add_never_cache_headers
from rest_framework import negotiation, pagination, permissions, renderers, viewsets
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role, Study
from annotation.permissions import STAFF_ROLES, get_study_and_role
from annotation.services.consensus import changes
from pertinent.api import authentication, errors
from pertinent.api.parsers import DepthLimitedJsonParser, FilterSerializer, validate_api_input

CHANGE_TIMEOUT_SECONDS = 10


class _ApiCursorPagination(pagination.CursorPagination):
    ordering = "pk"
    page_size, max_page_size = 100, 500
    page_size_query_param = "limit"
    page_size_query_description = f"Rows per page. Default {page_size}, maximum {max_page_size}."
    cursor_query_description = "The pagination cursor. Follow `next` instead of setting it."

    def decode_cursor(self, request: Request) -> Any:
        cursor = super().decode_cursor(request)
        if cursor and cursor.position is not None and not re.fullmatch("[0-9]{1,18}", cursor.position):
            raise InvalidInputError("Invalid `cursor`. Use the URL in `next` or `previous`.")
        return cursor


class _JsonOnlyNegotiation(negotiation.DefaultContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class ApiViewSet(viewsets.GenericViewSet):
    authentication_classes = [authentication.BearerAuthentication]
    permission_classes = [permissions.IsAuthenticated]
    throttle_classes = [authentication.RequestThrottle, authentication.ExpensiveActionThrottle]
    parser_classes: list[Any] = [DepthLimitedJsonParser]
    renderer_classes = [renderers.JSONRenderer]
    content_negotiation_class = _JsonOnlyNegotiation
    pagination_class = _ApiCursorPagination
    metadata_class = None
    lookup_value_converter = "int"

    filter_class: type[FilterSerializer] = FilterSerializer
    expensive_actions: Sequence[str] = ()
    # The roles that may read, below a study's URL. Only admins may write.
    read_roles: Sequence[str] = STAFF_ROLES
    study: Study
    role: str

    def get_allowed_roles(self, method: str) -> Sequence[str]:
        return self.read_roles if method in permissions.SAFE_METHODS else [Role.ADMIN]

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if "study" in self.kwargs:
            self.study, self.role = get_study_and_role(request.user, self.kwargs["study"])
            if self.role not in self.get_allowed_roles(request.method):
                raise PermissionDenied(f"The role {self.role} is not allowed to {request.method} this resource.")

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        is_study_query = "study" in self.kwargs and request.method in permissions.SAFE_METHODS
        if is_study_query and self.shows_derived_state():
            self.wait_for_pending_changes()

    def shows_derived_state(self) -> bool:
        """Return whether the response may depend on slots, counts or consensus."""
        return True

    def wait_for_pending_changes(self) -> None:
        if not changes.apply_pending_changes(self.study, CHANGE_TIMEOUT_SECONDS):
            raise errors.ChangesPendingError

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        query = self.request.query_params.dict()
        if repeated_names := [name for name in query if len(self.request.query_params.getlist(name)) > 1]:
            raise InvalidInputError(f"The query parameter {repeated_names[0][:60]!r} must be given once.")
        pagination_names = (_ApiCursorPagination.cursor_query_param, _ApiCursorPagination.page_size_query_param)
        lookups = validate_api_input(
            self.filter_class, {name: value for name, value in query.items() if name not in pagination_names}
        )
        return self.apply_filters(queryset, **lookups)

    def apply_filters(self, queryset: Any, /, **lookups: Any) -> QuerySet[Any]:
        return queryset.filter(**lookups)

    def build_response(self, instance: Any, status: int = 200) -> Response:
        return Response(self.get_serializer(instance).data, status)

    def get_exception_handler(self) -> Any:
        return errors.handle_api_exception

    def finalize_response(self, request: Request, response: HttpResponseBase, *args: Any, **kwargs: Any) -> Any:
        add_never_cache_headers(response)
        return super().finalize_response(request, response, *args, **kwargs)
