import re
import socket
import subprocess
import sys

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import AuditEvent, Invitation, Job, Membership
from annotation.services.assignment import claims
from annotation.services.participants import invitations
from annotation.services.participants.invitation_tokens import get_invitation_link
from tests.support.factories import add_case, add_member, add_read, add_reader

AS_PHYSICIAN = "physician:physicians"


def extract_link(message):
    return re.search(r"http\S+", message.get_content())[0]


def is_link_valid(link):
    return Client().get(link).status_code == 200


def test_invite_without_mail_shows_links_and_skips_members(study, admin):
    page = admin.invite(f"Jo <Jo@example.org>; {admin.user.email}", AS_PHYSICIAN)
    (link,) = re.findall(r'value="(http[^"]+)"', page.text)
    assert is_link_valid(link) and Invitation.objects.get().email == "jo@example.org"
    assert not Job.objects.exists()


def test_uploaded_file_is_previewed_without_inviting(study, admin):
    file = SimpleUploadedFile("list.csv", b"name;mail\nJo;jo@example.org\nAl;al@example.org")
    page = admin.post("invitations", file=file, to="admin")
    assert "jo@example.org\nal@example.org</textarea>" in page.text and 'value="admin" selected' in page.text
    assert not Invitation.objects.exists()


def test_emailed_link_is_valid_and_not_stored(study, admin, smtp_server):
    for _ in range(2):
        admin.invite("jo@example.org", AS_PHYSICIAN)
        stored = str([list(model.objects.values()) for model in (Job, Invitation, AuditEvent)])
        jobs.drain_queue(study)
    (message,) = smtp_server.messages
    assert (message["To"], message["Reply-To"]) == ("jo@example.org", admin.user.email)
    assert is_link_valid(extract_link(message)) and extract_link(message).split("/")[-2] not in stored


def test_rejected_recipient_does_not_block_others(study, admin, smtp_server):
    admin.invite("gone@example.org jo@example.org", AS_PHYSICIAN)
    jobs.drain_queue(study)
    assert [message["To"] for message in smtp_server.messages] == ["jo@example.org"]
    assert "No such mailbox" in admin.get("invitations").text


def test_reminder_retries_after_smtp_outage(study, admin, smtp_server, settings):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        settings.MAILERS["default"]["OPTIONS"]["port"] = closed_socket.getsockname()[1]
        links = invitations.invite_users(study=study, emails=["a@example.org", "b@example.org"], role="admin")
        jobs.drain_queue(study)
    assert "2 could not be mailed" in admin.get("invitations").text

    settings.MAILERS["default"]["OPTIONS"]["port"] = smtp_server.server_address[1]
    admin.post("change_invitations", action="remind", chosen=[row.pk for row in Invitation.objects.all()])
    jobs.drain_queue(study)
    assert {message["To"]: extract_link(message) for message in smtp_server.messages} == links


def test_resend_replaces_link_and_revoke_invalidates_it(study, admin):
    (old,) = invitations.invite_users(study=study, emails=["a@example.org"], role="physician").values()
    Invitation.objects.update(expires_at=timezone.now())
    assert "Expired" in admin.get("invitations").text
    admin.post("change_invitations", action="resend", chosen=Invitation.objects.get().pk)
    new = get_invitation_link(Invitation.objects.get())
    assert is_link_valid(new) and not is_link_valid(old)
    admin.post("change_invitations", action="revoke", chosen=Invitation.objects.get().pk)
    assert not is_link_valid(new)


def test_reminder_requires_available_case_and_min_interval(study, admin, smtp_server):
    idle, done = add_reader(study), add_read(add_case(study), ["high"] * 3).reader
    for _ in range(2):
        admin.post("change_readers", action="remind", chosen=[idle.pk, done.pk])
        jobs.drain_queue(study)
    assert [message["To"] for message in smtp_server.messages] == [idle.user.email]


def test_move_and_suspend_preserve_votes(study, admin):
    read, _ = add_read(add_case(study), ["high"] * 3), add_case(study)
    study.cohorts.create(name="board", role="compared", read_target=1)
    admin.post("change_readers", action="move", cohort="board", chosen=read.reader_id)
    assert study.readers.get().cohort.name == "board"
    admin.post("change_readers", action="move", cohort="physicians", chosen=read.reader_id)
    admin.post("change_readers", action="suspend", chosen=read.reader_id)
    assert claims.get_or_claim_read(study.readers.get()) is None
    admin.post("change_readers", action="resume", chosen=read.reader_id)
    assert claims.get_or_claim_read(study.readers.get())
    assert read.case.reads.get().counted


def test_removed_staff_can_rejoin_except_as_physician(study, admin, client):
    researcher = add_member(study, "researcher")
    client.force_login(researcher)
    admin.post("change_staff", researcher.memberships.get().pk, remove="yes")
    assert client.get("/studies/pilot/").status_code == 404
    with pytest.raises(InvalidInputError, match="has had the role researcher"):
        invitations.invite_users(study=study, emails=[researcher.email], role="physician")
    client.post(invitations.invite_users(study=study, emails=[researcher.email], role="admin")[researcher.email])
    assert client.get("/studies/pilot/people/").status_code == 200


@pytest.mark.parametrize("change", [{"remove": "yes"}, {"role": "researcher"}, {"role": "physician"}])
def test_last_admin_cannot_be_removed_or_demoted(study, admin, change):
    page = admin.post("change_staff", Membership.objects.get().pk, **change)
    assert "notice error" in page.text
    assert Membership.objects.values_list("role", "active").get() == ("admin", True)


def test_mail_settings_are_read_from_environment(monkeypatch):
    monkeypatch.setenv("EMAIL_URL", "smtp+tls://me%40example.org:p%2Fw@mail.example.org:587")
    monkeypatch.setenv("PERTINENT_MAIL_FROM", "Study <study@example.org>")
    names = "*map(s.MAILERS['default']['OPTIONS'].get, ['username', 'password', 'port', 'use_tls'])"
    command = [sys.executable, "-c", f"import pertinent.settings as s; print(s.MAIL_ENABLED, {names})"]
    assert subprocess.check_output(command, text=True).split() == ["True", "me@example.org", "p/w", "587", "True"]
