import pytest

from annotation.models import Role
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_member, add_read

LABELS = ["high", "irrelevant", "high", "low", "irrelevant"]


@pytest.fixture
def add_agreed_case(study):
    """Return a function that adds a case with a consensus. By default, sentences 1 and 3 of 5 are relevant."""

    def add_case_with_reads(labels=LABELS):
        case = add_case(study, sentences=len(labels))
        for _ in range(3):
            add_read(case, labels)
        return case

    return add_case_with_reads


@pytest.fixture
def change_consensus():
    """Return a function that adds reads to a case until only sentence 2 is relevant."""

    def add_reads(case):
        for _ in range(5):
            add_read(case, ["low", "high", "low", "low", "low"])

    return add_reads


@pytest.fixture
def triage(db):
    return create_study(slug="triage", protocol="triage")


@pytest.fixture
def triage_admin(triage, client):
    client.force_login(add_member(triage, Role.ADMIN))
    return client
