from typing import Any

from django.utils.deprecation import MiddlewareMixin


class ApiRoutingMiddleware(MiddlewareMixin):
    """Import the API at its first request. With `include()`, the first `reverse()` would slow start-up by a third."""

    def process_request(self, request: Any) -> None:
        if request.path_info.startswith("/api/"):
            request.urlconf = "pertinent.api.urls"
