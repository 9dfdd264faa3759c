"""The OpenAPI document, generated from the viewsets."""

from functools import cache
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema

_STRING_SCHEMA = {"type": "string"}
_PROBLEM_SCHEMA = {"type": "object", "properties": {"row": {"type": "integer"}, "cause": _STRING_SCHEMA}}
_ERROR_SCHEMA = {
    "type": "object",
    "properties": {"detail": _STRING_SCHEMA, "problems": {"type": "array", "items": _PROBLEM_SCHEMA}},
    "required": ["detail"],
}


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        return [self.view.filter_class] if self.view.action == "list" and self.view.filter_class().fields else []

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_excluded():
            return None
        operation: Any = super().get_operation(*args, **kwargs)
        error_content = {"application/json": {"schema": _ERROR_SCHEMA}}
        operation["responses"]["4XX"] = {"description": "Client error", "content": error_content}
        roles = self.view.get_allowed_roles(self.method) if "{study}" in self.path else []
        operation["x-roles"] = list(map(str, roles))
        return operation


@cache
def get_openapi_document() -> dict[str, Any]:
    return SchemaGenerator(urlconf="pertinent.api.urls").get_schema(public=True)


@require_safe
def download_openapi_document(request: HttpRequest) -> JsonResponse:
    return JsonResponse(get_openapi_document(), json_dumps_params={"indent": 1})
