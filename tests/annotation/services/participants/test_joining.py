from io import StringIO

import pytest
from django.contrib.auth import get_user
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Invitation, Reader, User
from annotation.services.participants import invitations
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_member, add_reader

EMAIL, PASSWORD = "doctor@example.org", "a long and quiet ward round"
FORM = {"password": PASSWORD, "again": PASSWORD}


def invite_user(study, email=EMAIL, role="physician", **options):
    return invitations.invite_users(study=study, emails=[email], role=role, **options)[email]


def test_invitation_link_creates_account_and_shows_instructions(study, client):
    stdout = StringIO()
    addresses = [" Doctor@Example.org", EMAIL]
    call_command("invite", "pilot", "--cohort", "trainees", *addresses, stdout=stdout, stderr=StringIO())
    email, link = stdout.getvalue().split()
    page = client.post(link, FORM | {"email": "another@example.org"}, follow=True)

    assert "The three labels" in page.text
    assert Reader.objects.values_list("user__email", "cohort__name").get() == (EMAIL, "trainees")
    assert email == get_user(client).email
    assert link.split("/")[-2] not in str(Invitation.objects.values().get())


def test_get_does_not_consume_link(study, client):
    link = invite_user(study)
    Client().get(link)  # As a mail scanner does.
    assert client.post(link, FORM).status_code == 302
    assert get_user(client).is_authenticated


def test_accepted_link_redirects_without_login(study, client):
    link = invite_user(study)
    client.post(link, FORM)
    other_client = Client()
    page = other_client.post(link, {"password": "another long password", "again": "another long password"}, follow=True)

    assert client.get(link).url == "/studies/pilot/"
    assert page.request["PATH_INFO"] == "/accounts/login/"
    assert User.objects.get().check_password(PASSWORD)


@pytest.mark.parametrize(("first_password", "signed_in"), [(PASSWORD, True), ("someone else's choice", False)])
def test_concurrent_sign_up_logs_in_only_with_same_password(study, client, monkeypatch, first_password, signed_in):
    link, accept = invite_user(study), invitations.accept_invitation

    def accept_after_concurrent_request(*, invitation, user):
        first = User(email=EMAIL)
        first.set_password(first_password)
        accept(invitation=invitation, user=first)
        accept(invitation=invitation, user=user)

    monkeypatch.setattr(invitations, "accept_invitation", accept_after_concurrent_request)
    client.post(link, FORM)
    assert get_user(client).is_authenticated == signed_in
    assert Reader.objects.count() == 1


def test_expired_and_truncated_links_show_cause(study, client):
    link = invite_user(study)
    Invitation.objects.update(expires_at=timezone.now())
    assert "has expired" in client.post(link, FORM).text
    assert "copied all of it" in client.post(link[:-3] + "/", FORM).text
    assert not User.objects.exists()


@pytest.mark.parametrize(
    ("password", "again", "cause"),
    [("short", "short", "too short"), ("password123", "password123", "too common"), (PASSWORD, "x", "differ")],
)
def test_invalid_password_shows_error_and_keeps_link(study, client, password, again, cause):
    link = invite_user(study)
    assert cause in client.post(link, {"password": password, "again": again}).text
    assert client.post(link, FORM).status_code == 302


def test_existing_account_must_log_in_to_join(study, client):
    user = add_member(study, "researcher")
    second = create_study(slug="second")
    link = invite_user(second, user.email)

    assert "Sign in to join" in client.post(link, FORM).text
    client.force_login(add_member(study, "admin"))
    assert "you are signed in as" in client.post(link, FORM).text
    assert not second.memberships.exists()
    client.force_login(user)
    client.post(link)
    assert second.readers.get().user == user


def test_invite_rejects_second_role_or_cohort(study):
    email = add_reader(study, "trainees").user.email
    with pytest.raises(InvalidInputError, match="already has the role physician"):
        invite_user(study, email, "researcher")
    with pytest.raises(InvalidInputError, match="already reads in the cohort trainees"):
        invite_user(study, email, cohort="attendings")


def test_invalid_address_rolls_back_all_invitations(study):
    with pytest.raises(InvalidInputError, match="'nobody' is not an email address"):
        invitations.invite_users(study=study, emails=[EMAIL, "nobody"], role="physician")
    assert not Invitation.objects.exists()


def test_operator_link_is_replaced_and_single_use(study, client):
    old, link = invitations.issue_operator_signup_link(), invitations.issue_operator_signup_link()
    assert client.get(old).status_code == 410
    client.post(link, FORM | {"email": "Operator@example.org"})
    Client().post(link, FORM | {"email": "second@example.org"})

    assert User.objects.values_list("email", "is_operator").get() == ("operator@example.org", True)
    assert "pilot" in client.get("/").text
    assert invitations.issue_operator_signup_link() is None


def test_operator_link_rejects_existing_account(study, client):
    email = add_reader(study).user.email
    assert (
        "already has an account" in client.post(invitations.issue_operator_signup_link(), FORM | {"email": email}).text
    )
    assert not User.objects.get().is_operator


def test_invite_rejects_operator_as_physician(study):
    User.objects.create(email=EMAIL, is_operator=True)
    with pytest.raises(InvalidInputError, match="can see every key"):
        invite_user(study)
