import pytest

from annotation.models import Role
from tests.support.api_client import ApiClient
from tests.support.factories import add_member


@pytest.fixture
def admin(study):
    return ApiClient(add_member(study, Role.ADMIN))


@pytest.fixture
def researcher(study):
    return ApiClient(add_member(study, Role.RESEARCHER))
