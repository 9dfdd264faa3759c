"""Reject the requests that exceed `settings.REQUEST_RATES`."""

import re

from django.contrib.auth import SESSION_KEY
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from pertinent.rate_limits import count_request

_PROBE_PATHS = ("/health/", "/ready/")
_READING_PATH_PATTERN = re.compile(r"/studies/[^/]+/read/")


def _get_rate_limit_key(request: HttpRequest) -> tuple[str, str]:
    """Return the scope and the client. Prefer the user ID, because a whole hospital can share one IP address."""
    ip_address = request.META.get("REMOTE_ADDR", "")
    if request.path_info.startswith("/api/"):
        return "api", ip_address
    if user_id := request.session.get(SESSION_KEY):
        return "reading" if _READING_PATH_PATTERN.match(request.path_info) else "pages", user_id
    return "anonymous", ip_address


class RateLimitMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        if request.path_info in _PROBE_PATHS:
            return None
        scope, client = _get_rate_limit_key(request)
        if not (retry_seconds := count_request(scope, client)):
            return None
        headers = {"Retry-After": str(retry_seconds)}
        if scope == "api":
            detail = f"Too many requests from this IP address. Try again in {retry_seconds} s."
            return JsonResponse({"detail": detail}, status=429, headers=headers)
        # Rendering with `request` would query the user.
        return HttpResponse(render_to_string("429.html"), status=429, headers=headers)
