"""The role of an operator who also has a membership in a study."""

import pytest

from annotation.models import Role, User
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_reader


@pytest.mark.parametrize(
    ("membership_role", "expected_role", "expected_status"),
    [(Role.RESEARCHER, Role.ADMIN, 200), (Role.PHYSICIAN, Role.PHYSICIAN, 403)],
)
def test_operator_has_admin_role_unless_physician(study, client, membership_role, expected_role, expected_status):
    case = add_case(study)
    user = add_reader(study).user if membership_role == Role.PHYSICIAN else add_member(study, membership_role)
    User.objects.filter(pk=user.pk).update(is_operator=True)
    client.force_login(user)
    headers = {"Authorization": f"Bearer {ApiClient(user).token}"}

    for path in ("people/", f"cases/{case.pk}/"):
        assert client.get(f"/studies/pilot/{path}").status_code == expected_status
    for path in ("invitations/", "cases/"):
        assert client.get(f"/api/v1/studies/pilot/{path}", headers=headers).status_code == expected_status
    assert client.get("/").context["studies"][0][1] == expected_role
    assert client.get("/api/v1/studies/", headers=headers).json()["results"][0]["role"] == expected_role
