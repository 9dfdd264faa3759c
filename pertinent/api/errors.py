"""API error responses: a one-line `detail`, and the invalid rows of an import in `problems`."""

from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions, serializers, views
from rest_framework.response import Response

from annotation.domain.exceptions import InvalidInputError

_NOT_FOUND_MESSAGE = "This resource does not exist, or you have no access to it."


class ChangesPendingError(exceptions.APIException):
    status_code, default_code = 503, "changes_pending"
    default_detail = "A change to the study is still being applied to its cases. Try again in a moment."
    # The value of `Retry-After`.
    wait = 5


class ProblemSerializer(serializers.Serializer):
    row = serializers.IntegerField()
    cause = serializers.CharField()


def _format_first_field_error(detail: Any) -> str:
    if isinstance(detail, dict):
        name, field_detail = next(iter(detail.items()))
        return ("" if name == "non_field_errors" else f"{name}: ") + _format_first_field_error(field_detail)
    return _format_first_field_error(next(filter(None, detail))) if isinstance(detail, list) else str(detail)


def build_refusal_response(message: str, problems: list[tuple[int, str]] | None = None) -> Response:
    body: dict[str, Any] = {"detail": message.replace("--skip-invalid", "skip_invalid")}
    if problems is not None:
        body["problems"] = serialize_problems(problems)
    return Response(body, 400)


def serialize_problems(problems: list[tuple[int, str]]) -> list[dict[str, Any]]:
    return [{"row": row, "cause": cause} for row, cause in problems]


def handle_api_exception(error: Exception, context: Any) -> Response | None:
    if isinstance(error, RequestDataTooBig):
        limit_mb = settings.DATA_UPLOAD_MAX_MEMORY_SIZE / 2**20
        error = InvalidInputError(
            f"A JSON body has at most {limit_mb} MB. Upload larger content as a file to imports/."
        )
    if isinstance(error, InvalidInputError):
        return build_refusal_response(str(error))
    if isinstance(error, exceptions.ValidationError):
        return Response({"detail": _format_first_field_error(error.detail)}, 400)
    if isinstance(error, Http404):
        return Response({"detail": _NOT_FOUND_MESSAGE}, 404)
    return views.exception_handler(error, context)


@csrf_exempt
def api_not_found(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"detail": f"{_NOT_FOUND_MESSAGE} URLs end in a slash; see /api/v1/docs/."}, status=404)
