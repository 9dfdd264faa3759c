"""Deactivated accounts and undelivered password links, with an SMTP server on loopback."""

import pytest
from django.test import Client

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import AuditEvent, User
from annotation.services.accounts import administration, passwords
from annotation.services.participants import invitations
from annotation.services.participants.mail import get_study_contact
from annotation.services.participants.readers import remind_readers
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_member, add_reader


def test_deactivated_reader_gets_no_reminder(study, smtp_server):
    add_case(study)
    active, deactivated, deactivated_later = readers = [add_reader(study) for _ in range(3)]
    administration.deactivate_user(user=deactivated.user)
    assert remind_readers(study=study, reader_ids=[reader.pk for reader in readers]) == 2
    administration.deactivate_user(user=deactivated_later.user)
    jobs.drain_queue(study)
    assert [message["To"] for message in smtp_server.messages] == [active.user.email]


def test_deactivated_account_gets_no_invitation(study, smtp_server):
    user = add_member(create_study(slug="other"), "researcher")
    invitations.invite_users(study=study, emails=[user.email], role="researcher")
    jobs.drain_queue(study)
    administration.deactivate_user(user=user)
    assert invitations.send_invitation_reminders(study=study, invitation_ids=[study.invitations.get().pk]) == 0
    with pytest.raises(InvalidInputError, match="deactivated"):
        invitations.invite_users(study=study, emails=[user.email], role="researcher")


@pytest.mark.parametrize("contact_template", ["", "Dr Roe <{}>"])
def test_contact_skips_deactivated_admin(study, contact_template):
    first, second = add_member(study, "admin"), add_member(study, "admin")
    study.contact = contact_template.format(first.email)
    assert first.email in get_study_contact(study)
    administration.deactivate_user(user=first)
    assert get_study_contact(study) == second.email


def request_password_link(email):
    Client().post("/accounts/reset/", {"email": email})
    passwords.mail_executor.submit(int).result()


def test_password_mail_failure_is_shown_to_operator_until_resolved(transactional_db, client, smtp_server):
    user = User.objects.create(email="gone@example.org")
    client.force_login(User.objects.create(email="operator@example.org", is_operator=True))
    accounts_url = "/admin/annotation/user/?password_mail_error__isempty=0"
    request_password_link(user.email)

    assert accounts_url in client.get("/").text and accounts_url in client.get("/admin/").text
    assert [row.password_mail_error for row in client.get(accounts_url).context["cl"].result_list] == [
        "No such mailbox"
    ]
    assert AuditEvent.objects.get(action="account.password_mail_failed").details == {"user": user.pk}

    User.objects.filter(pk=user.pk).update(email="back@example.org")
    request_password_link("back@example.org")
    assert len(smtp_server.messages) == 1 and accounts_url not in client.get("/").text
