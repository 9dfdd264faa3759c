import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotation.models import Role
from tests.support.factories import add_member, add_reader
from tests.support.login import (
    advance_session_clock,
    get_request_path,
    is_signed_in,
    set_test_password,
    sign_in_with_password,
)

STUDY_PATH, HTMX_HEADERS = "/studies/pilot/", {"HX-Request": "true"}


@pytest.fixture
def admin(study):
    return set_test_password(add_member(study, Role.ADMIN))


def test_idle_timeout_logs_out_with_message(admin):
    client = sign_in_with_password(admin)
    advance_session_clock(client, minutes=64)
    response = client.get(STUDY_PATH, follow=True)
    assert (
        get_request_path(response) == "/accounts/login/"
        and "you were away" in response.text
        and not is_signed_in(client)
    )


def test_idle_timeout_does_not_expire_early(admin):
    client = sign_in_with_password(admin)
    for minutes in (2.9, 60, 60, 60):
        advance_session_clock(client, minutes)
        assert client.get(STUDY_PATH).status_code == 200


def test_polling_does_not_reset_idle_timeout(admin):
    client = sign_in_with_password(admin)
    advance_session_clock(client, minutes=40)
    assert client.get(STUDY_PATH, headers=HTMX_HEADERS).status_code == 200
    advance_session_clock(client, minutes=40)
    response = client.get(STUDY_PATH, headers=HTMX_HEADERS)
    assert (response.status_code, response["HX-Refresh"]) == (401, "true")


def test_label_save_resets_idle_timeout_and_gets_401_without_refresh(study):
    client = sign_in_with_password(set_test_password(add_reader(study).user))
    labels_path = f"{STUDY_PATH}read/00000000-0000-0000-0000-000000000000/labels/"
    for _ in range(2):
        advance_session_clock(client, minutes=40)
        client.post(labels_path, headers=HTMX_HEADERS)
    assert is_signed_in(client)

    advance_session_clock(client, minutes=64)
    response = client.post(labels_path, headers=HTMX_HEADERS)
    assert response.status_code == 401 and "HX-Refresh" not in response


def test_request_after_recent_activity_writes_nothing(admin):
    client = sign_in_with_password(admin)
    advance_session_clock(client, minutes=2)
    with CaptureQueriesContext(connection) as queries:
        client.get("/accounts/two-step/")
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_zero_idle_minutes_disables_timeout(admin, settings):
    settings.IDLE_MINUTES = 0
    client = sign_in_with_password(admin)
    advance_session_clock(client, minutes=600)
    assert client.get(STUDY_PATH).status_code == 200
