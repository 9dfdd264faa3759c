from django.db import OperationalError

from annotation.services.accounts.backends import SessionStore
from tests.support.factories import add_reader
from tests.support.physician_client import PhysicianTestClient


def test_session_save_failure_returns_500(study, monkeypatch):
    """Django would return 400, which the reading page does not retry."""

    def raise_disk_full(*_, **__):
        raise OperationalError("database or disk is full")

    physician = PhysicianTestClient(add_reader(study))
    physician.client.raise_request_exception = False
    monkeypatch.setattr("pertinent.middleware.accounts.ACTIVITY_WRITE_FRACTION", 0)
    monkeypatch.setattr("django.contrib.sessions.models.Session.save", raise_disk_full)
    assert physician.get().status_code == 500


def test_each_load_returns_a_copy_and_checks_the_current_secret_key(db, settings):
    session = SessionStore()
    session["items"] = ["a"]
    session.save()
    SessionStore(session.session_key)["items"].append("b")
    assert SessionStore(session.session_key).load() == {"items": ["a"]}
    settings.SECRET_KEY = "another-key"
    assert SessionStore(session.session_key).load() == {}
