import pytest

from annotation.models import Role
from tests.support.factories import add_member


@pytest.fixture
def admin(client, study):
    """Add an admin to `study`, and sign `client` in as that user."""
    user = add_member(study, Role.ADMIN)
    client.force_login(user)
    return user


@pytest.fixture
def admin_client(client, admin):
    return client
