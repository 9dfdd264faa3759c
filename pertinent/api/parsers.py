"""Parse and validate API input. Unknown field names are rejected, because ignoring a typo gives a wrong result."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from rest_framework import parsers, serializers

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import UNSTORABLE_PATTERN, format_quoted
from annotation.parsers.cell_parsers import MAX_NESTING_DEPTH

_TOO_DEEP_MESSAGE = f"The JSON is nested too deeply: more than {MAX_NESTING_DEPTH} levels."


class DepthLimitedJsonParser(parsers.JSONParser):
    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        try:
            document = super().parse(stream, media_type, parser_context)
        except RecursionError:
            raise InvalidInputError(_TOO_DEEP_MESSAGE) from None
        _validate_json_is_storable(document)
        return document


def _validate_json_is_storable(value: Any, depth: int = 0) -> None:
    if isinstance(value, str) and UNSTORABLE_PATTERN.search(value):
        raise InvalidInputError(
            f"{format_quoted(value)} contains NUL or an unpaired surrogate, which cannot be stored."
        )
    if isinstance(value, dict | list):
        if depth >= MAX_NESTING_DEPTH:
            raise InvalidInputError(_TOO_DEEP_MESSAGE)
        for child in chain(value, value.values()) if isinstance(value, dict) else value:
            _validate_json_is_storable(child, depth + 1)


def validate_api_input(
    serializer_class: type[serializers.Serializer], data: Any, *, partial: bool = False
) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise InvalidInputError("The body must be a JSON object.")
    serializer = serializer_class(data=data, partial=partial)
    writable_names = [name for name, field in serializer.fields.items() if not field.read_only]
    if unknown_names := [name for name in data if name not in writable_names]:
        accepted = ", ".join(writable_names) or "none"
        raise InvalidInputError(f"{format_quoted(unknown_names[0])} cannot be given here. Accepted fields: {accepted}.")
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


class FilterSerializer(serializers.Serializer):
    """The query parameters of a list action. Each field's `source` is its ORM lookup."""

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for field in fields.values():
            field.required = False
        return fields
