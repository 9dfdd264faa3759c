import pytest

from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient


@pytest.fixture
def physician(study):
    return PhysicianTestClient(add_reader(study))


@pytest.fixture
def answering(study, physician):
    add_case(study), add_case(study)
    physician.get()
    return physician


@pytest.fixture
def labelling(answering):
    answering.post("answer", answer="B")
    return answering
