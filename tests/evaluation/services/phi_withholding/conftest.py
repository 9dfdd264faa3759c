import pytest

from annotation.models import Role
from evaluation.inference import endpoints
from tests.annotation.services.imports.conftest import run_command, write_file  # noqa: F401
from tests.support.factories import add_member


@pytest.fixture
def outside_server(server, monkeypatch):
    """Classify the fake endpoint `lab`, which is on loopback, as an outside service."""
    monkeypatch.setattr(endpoints, "LOOPBACK_HOSTS", ())
    return server


@pytest.fixture
def admin_client(study, client):
    client.force_login(add_member(study, Role.ADMIN))
    return client
