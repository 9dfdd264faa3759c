"""Log where an error occurred and its type, but no case text, personal data or secret."""

import copy
import logging
import os
import re
import threading
import traceback
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_REDACTED_TEXT = "[hidden]"
_SECRET_VARIABLE_PATTERN = re.compile(r"(?:KEY|SECRET|PASSWORD|TOKEN)$")
_URL_PASSWORD_PATTERN = re.compile(r"://[^:/\s]*:(\S+)@")
# A shorter secret also matches ordinary words, so redacting it would reveal it.
_MIN_SECRET_LENGTH = 6
_PRIVATE_DATA_PATTERN = re.compile(
    r"(?:(?<=/join/)|(?<=/signup/)|(?<=/reset/)|(?<=/demo/))[^\s'\"]+"  # tokens in sign-in links
    r"|(?<=[\w/]\?)[^\s'\"]+"  # query strings
    r"|(?<=://)[^\s/]*(?=@)"  # credentials in a URL
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+"  # email addresses
)


def _list_environment_secrets() -> list[str]:
    secrets = {value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE_PATTERN.search(name)}
    for value in os.environ.values():
        for password in _URL_PASSWORD_PATTERN.findall(value):
            secrets |= {password, unquote(password)}
    return sorted((secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH), key=len, reverse=True)


def redact_secrets(text: str) -> str:
    for secret in _list_environment_secrets():
        text = text.replace(secret, _REDACTED_TEXT)
    return text


def _format_redacted_exception(error: BaseException) -> str:
    """Return the type and codes of `error`. Omit its message, which can contain row data."""
    cause: Any = error.__cause__ if type(error).__module__ == "django.db.utils" else error
    codes = [getattr(cause, name, None) for name in ("sqlite_errorname", "sqlstate", "smtp_code")]
    codes.append(getattr(getattr(cause, "diag", None), "constraint_name", None))
    if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.errno > 0:
        codes.append(os.strerror(cause.errno) if not any(codes) else None)
    elif isinstance(cause, ImportError) or (_is_connection_error(cause) and not any(codes)):
        codes.append(str(cause).partition("\n")[0])
    details = ", ".join(str(code) for code in codes if code)
    return f"{type(error).__name__} ({details})" if details else type(error).__name__


def _is_connection_error(error: BaseException) -> bool:
    """Return whether `error` is a connection failure, whose message contains no data from the server."""
    library = type(error).__module__.partition(".")[0]
    class_names = {base.__name__ for base in type(error).__mro__}
    return library in ("psycopg", "kombu", "redis") and bool(class_names & {"OperationalError", "ConnectionError"})


def _iter_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    seen_ids = set()
    while error is not None and id(error) not in seen_ids:
        seen_ids.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _format_redacted_traceback(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{_format_redacted_exception(error)}"


def _redact_log_argument(value: Any) -> Any:
    return _format_redacted_exception(value) if isinstance(value, BaseException) else value


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)
        # A request that Django rejected as suspicious is not a bug, so it needs no traceback.
        error = record.exc_info[1] if record.exc_info and not record.name.startswith("django.security") else None
        record.exc_info = record.exc_text = None
        record.msg = _redact_log_argument(record.msg)
        if isinstance(record.args, tuple):
            record.args = tuple(map(_redact_log_argument, record.args))
        elif isinstance(record.args, dict) and "exc" in record.args:
            # Celery has already converted the task's exception to a string.
            record.args = record.args | {"exc": _redact_log_argument(error)}
        line = _PRIVATE_DATA_PATTERN.sub(_REDACTED_TEXT, redact_secrets(super().format(record)))
        tracebacks = "\nwhich led to:\n".join(
            map(_format_redacted_traceback, reversed(list(_iter_exception_chain(error))))
        )
        return f"{line}\n{redact_secrets(tracebacks)}" if tracebacks else line


def _log_thread_failure(arguments: threading.ExceptHookArgs) -> None:
    if arguments.exc_type is not SystemExit:
        logging.getLogger("threading").error("Uncaught exception in a thread", exc_info=arguments.exc_value)


def configure_logging(levels: dict[str, int | str]) -> None:
    """Send every logger of the process to stderr through `RedactingFormatter`, and set `levels` by logger name."""
    root = logging.getLogger()
    if not any(isinstance(handler.formatter, RedactingFormatter) for handler in root.handlers):
        root.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(RedactingFormatter(LOG_FORMAT))
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _log_thread_failure
