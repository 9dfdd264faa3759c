import pytest

from annotation.models import Role, User
from tests.support.factories import add_member, add_reader
from tests.support.login import set_test_password


@pytest.fixture
def physician(study):
    return set_test_password(add_reader(study).user)


@pytest.fixture
def admin(study):
    return set_test_password(add_member(study, Role.ADMIN))


@pytest.fixture
def operator(db):
    return set_test_password(User.objects.create(email="operator@example.org", is_operator=True))
