"""Each test causes a failure that involves a private value, and checks that the log omits the value."""

import logging
import smtplib
import threading

import pytest
from django.db import IntegrityError, transaction
from django.test import Client

from annotation.models import Case
from pertinent import log_config
from tests.support.factories import add_case

# Concatenated, because a traceback shows source lines.
PRIVATE_VALUE = "Plan" + "ted7value"
log = logging.getLogger("annotation.tests")


@pytest.fixture
def redacted_log(caplog):
    caplog.handler.setFormatter(log_config.RedactingFormatter(log_config.LOG_FORMAT))
    yield caplog
    assert PRIVATE_VALUE not in "".join(map(caplog.handler.format, caplog.get_records("call")))


def test_database_error_logs_constraint_but_not_row(study, redacted_log):
    case = add_case(study, PRIVATE_VALUE)
    with pytest.raises(IntegrityError) as failure, transaction.atomic():
        Case.objects.filter(pk=case.pk).update(text=PRIVATE_VALUE, question=None)
    log.error("It failed: %s %r", failure.value, failure.value, exc_info=failure.value)
    assert "test_log_config.py" in redacted_log.text
    assert "IntegrityError (23502)" in redacted_log.text or "SQLITE_CONSTRAINT_NOTNULL" in redacted_log.text


@pytest.mark.parametrize(
    "path", [f"/join/{PRIVATE_VALUE}/", f"/accounts/reset/MQ/{PRIVATE_VALUE}/", f"/?q={PRIVATE_VALUE}"]
)
def test_failed_or_forged_request_does_not_log_url_token(db, redacted_log, settings, monkeypatch, path):
    Client(enforce_csrf_checks=True).post(path, secure=True, headers={"Referer": f"https://other.example{path}"})
    assert "Forbidden" in redacted_log.text
    monkeypatch.setattr("pertinent.middleware.sanitize.sanitize_query_dict", lambda _: {}[PRIVATE_VALUE])
    assert Client(raise_request_exception=False).get(path).status_code == 500
    assert "Internal Server Error: /" in redacted_log.text and "KeyError" in redacted_log.text


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PERTINENT_ENDPOINT_LAB_KEY", PRIVATE_VALUE),
        ("PERTINENT_OIDC_CLIENT_SECRET", PRIVATE_VALUE),
        ("HF_TOKEN", PRIVATE_VALUE),
        ("PGPASSWORD", PRIVATE_VALUE),
        ("REDIS_URL", f"redis://:{PRIVATE_VALUE}@127.0.0.1/0"),
        ("EMAIL_URL", f"smtp://me%40example.org:%50{PRIVATE_VALUE[1:]}@127.0.0.1"),
    ],
)
def test_environment_secret_is_redacted_for_any_logger(redacted_log, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    logging.getLogger("some.library").warning("Sent %s", {"header": f"Bearer {PRIVATE_VALUE}"})
    assert "Bearer [hidden]" in redacted_log.text


def test_email_addresses_and_url_passwords_are_redacted(redacted_log):
    log.warning("From %s@example.org to https://user:%s@models.example.org/v1", PRIVATE_VALUE, PRIVATE_VALUE)
    log.warning("Mail: %s", smtplib.SMTPSenderRefused(550, PRIVATE_VALUE.encode(), PRIVATE_VALUE))
    assert "https://[hidden]@models.example.org/v1" in redacted_log.text
    assert "SMTPSenderRefused (550)" in redacted_log.text


def test_uncaught_thread_exception_logs_type_of_each_cause(redacted_log, monkeypatch):
    def raise_chained_error():
        try:
            open(f"/{PRIVATE_VALUE}")  # noqa: PTH123, SIM115
        except OSError as error:
            raise ValueError(PRIVATE_VALUE) from error

    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)
    log_config.configure_logging({})
    thread = threading.Thread(target=raise_chained_error)
    thread.start(), thread.join()
    assert "FileNotFoundError (No such file or directory)" in redacted_log.text and "ValueError" in redacted_log.text
