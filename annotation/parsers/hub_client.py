"""Hugging Face Hub calls with timeouts, retries and single-line errors.

Import this module lazily, because huggingface_hub is slow to load. HF_ENDPOINT selects another Hub.
"""

import sys
from collections.abc import Callable
from functools import cache
from json import JSONDecodeError
from typing import Any

import httpx2
from huggingface_hub import HfApi, is_offline_mode, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import disable_progress_bars, parse_ratelimit_headers
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

from annotation.domain.exceptions import InvalidInputError

TIMEOUT_SECONDS = 60.0
# HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT can exceed what poll(2) accepts: 2**31 milliseconds.
MAX_TIMEOUT_SECONDS = 24 * 3600
RETRY_DELAYS_SECONDS: tuple[float, ...] = (1, 2, 4, 8)
# The Hub's rate limit window is five minutes, so a longer Retry-After indicates a different quota.
MAX_RETRY_AFTER_SECONDS = 310
# 412 is returned for a commit whose parent is no longer the head.
RETRYABLE_STATUS_CODES = (408, 412, 429)
_HUB_ERRORS = (httpx2.HTTPError, OSError, RuntimeError, ValueError)


def _limit_http_timeouts(request: httpx2.Request) -> None:
    """Bound each timeout of `request`. Most calls pass `timeout=None`, which overrides a client default."""
    if is_offline_mode():
        raise OfflineModeIsEnabled("HF_HUB_OFFLINE is set")
    request.extensions["timeout"] = {
        phase: min(seconds or TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS)
        for phase, seconds in request.extensions["timeout"].items()
    }


def _get_retry_after_seconds(response: httpx2.Response) -> int:
    rate_limit = parse_ratelimit_headers(response.headers)
    if rate_limit and not rate_limit.remaining:
        return rate_limit.reset_in_seconds
    retry_after = response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdecimal() else 0


def _reject_long_retry_after(response: httpx2.Response) -> None:
    """Raise instead of letting huggingface_hub's own retry loop sleep for an unbounded Retry-After."""
    if response.is_error and (seconds := _get_retry_after_seconds(response)) > MAX_RETRY_AFTER_SECONDS:
        raise InvalidInputError(f"The Hub is limiting requests. Try again in {round(seconds / 60)} minutes.")


@cache
def configure_hf_client() -> None:
    if not sys.stderr.isatty():
        disable_progress_bars()
    set_client_factory(
        lambda: httpx2.Client(
            follow_redirects=True,
            timeout=None,
            event_hooks={"request": [_limit_http_timeouts], "response": [_reject_long_retry_after]},
        )
    )


def call_hf_with_retries[T](operation: Callable[[HfApi], T], *, token: str | None) -> T:
    """Call the idempotent `operation` with retries. If `token` is None, the machine's stored token is used."""
    configure_hf_client()
    retrying = Retrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, _HUB_ERRORS) and _is_retryable_http_error(_unwrap_http_error(error))
        ),
        stop=stop_after_attempt(len(RETRY_DELAYS_SECONDS) + 1),
        wait=_compute_hf_retry_delay,
        reraise=True,
    )
    try:
        return retrying(operation, HfApi(token=token, library_name="pertinent"))
    except _HUB_ERRORS as error:
        message = _describe_hf_error(_unwrap_http_error(error))
    # Raised outside the handler, so that `__context__` does not retain the request's Authorization header.
    raise InvalidInputError(" ".join((message.replace(token, "[token]") if token else message).split())[:400])


def _compute_hf_retry_delay(retry_state: Any) -> float:
    error = _unwrap_http_error(retry_state.outcome.exception())
    delay = wait_chain(*map(wait_fixed, RETRY_DELAYS_SECONDS))(retry_state)
    return max(delay, _get_retry_after_seconds(error.response) if isinstance(error, HfHubHTTPError) else 0)


def _unwrap_http_error(error: BaseException) -> BaseException:
    """Return the underlying HTTP error, which huggingface_hub wraps in uploads and downloads."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, HfHubHTTPError | httpx2.TransportError | InvalidInputError):
        cause = cause.__cause__
    return cause or error


def _is_retryable_http_error(error: BaseException) -> bool:
    if isinstance(error, HfHubHTTPError):
        return error.response.is_server_error or error.response.status_code in RETRYABLE_STATUS_CODES
    # JSONDecodeError indicates an HTML error page from a proxy.
    return isinstance(error, httpx2.TransportError | JSONDecodeError)


def _describe_hf_error(error: BaseException) -> str:
    if isinstance(error, InvalidInputError):
        return str(error)
    if isinstance(error, httpx2.TimeoutException):
        return "The Hub did not answer in time. Try again later."
    if isinstance(error, httpx2.TransportError | OfflineModeIsEnabled):
        return f"The Hub cannot be reached: {str(error).rstrip('.')}."
    if isinstance(error, JSONDecodeError):
        return "The Hub's answer cannot be read. Try again later."
    if not isinstance(error, HfHubHTTPError):
        return f"The transfer failed: {error}"
    status, detail = error.response.status_code, (error.server_message or "no reason given").rstrip(".")
    if status == 401:
        return "The Hub did not accept the token. It may be mistyped, or have expired."
    if status == 403:
        return f"The Hub does not allow this with that token: {detail}."
    return f"The Hub answered {status}: {detail}." + (" Try again later." if _is_retryable_http_error(error) else "")
