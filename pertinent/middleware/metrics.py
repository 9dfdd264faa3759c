"""Record each request's duration, if `settings.METRICS_TOKEN` enables metrics."""

import time
from collections.abc import Callable

from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponseBase

lazy from pertinent.operations.metrics import get_request_metrics


def build_metrics_middleware(
    get_response: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    if not settings.METRICS_TOKEN:
        raise MiddlewareNotUsed

    def time_request(request: HttpRequest) -> HttpResponseBase:
        start_time = time.perf_counter()
        response = get_response(request)
        route = request.resolver_match.view_name if request.resolver_match else "other"
        get_request_metrics().record_request(route, response.status_code, time.perf_counter() - start_time)
        return response

    return time_request
