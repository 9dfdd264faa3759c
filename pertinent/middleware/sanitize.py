"""Remove NUL and unpaired surrogates, which PostgreSQL or UTF-8 cannot store, from request parameters."""

from typing import Any

from django.http import Http404, QueryDict
from django.utils.deprecation import MiddlewareMixin

from annotation.domain.text import UNSTORABLE_PATTERN, remove_unstorable_chars


def sanitize_query_dict(parameters: QueryDict) -> QueryDict:
    if not any(UNSTORABLE_PATTERN.search("".join([name, *values])) for name, values in parameters.lists()):
        return parameters
    sanitized = QueryDict(mutable=True)
    for name, values in parameters.lists():
        sanitized.setlist(remove_unstorable_chars(name), list(map(remove_unstorable_chars, values)))
    return sanitized


class SanitizeInputMiddleware(MiddlewareMixin):
    """Drop the characters silently from forms, whose users cannot see them. The API rejects them instead."""

    def process_view(self, request: Any, *_: Any) -> None:
        if not request.path_info.startswith("/api/"):
            if UNSTORABLE_PATTERN.search(request.path_info):
                raise Http404
            request.GET, request.POST = sanitize_query_dict(request.GET), sanitize_query_dict(request.POST)
