"""Inviting an address again through the page, the command and the API, and what the audit log shows."""

from io import StringIO

import pytest
from django.contrib.messages import get_messages
from django.core.management import call_command
from django.test import Client

from annotation import jobs
from annotation.models import Invitation, Reader
from annotation.services.participants import invitations, withdrawal
from annotation.services.participants.cohorts import delete_cohort
from annotation.services.participants.invitation_tokens import get_invitation_link
from tests.support.api_client import ApiClient
from tests.support.chromium import PASSWORD
from tests.support.factories import add_reader

SAME, OTHER_COHORT, OTHER_ROLE, NEW = EMAILS = [f"{name}@example.org" for name in ("same", "cohort", "role", "new")]
TO_TRAINEES = "physician:trainees"


def get_invitation_states():
    rows = Invitation.objects.all()
    return {row.email: (row.role, row.cohort and row.cohort.name, get_invitation_link(row)) for row in rows}


@pytest.fixture
def initial_states(study, smtp_server):
    invitations.invite_users(study=study, emails=[SAME], role="physician", cohort="trainees")
    invitations.invite_users(study=study, emails=[OTHER_COHORT], role="physician", cohort="board")
    invitations.invite_users(study=study, emails=[OTHER_ROLE], role="researcher")
    jobs.drain_queue(study)
    smtp_server.messages.clear()
    return get_invitation_states()


def invite_by_page(admin, replace):
    selection = {"chosen": [SAME, NEW], "replace": EMAILS[1:3]} if replace else {"chosen": EMAILS}
    page = admin.post("send_invitations", to=TO_TRAINEES, **selection)
    (message,) = get_messages(page.wsgi_request)
    assert f"Invited 1 person ({NEW})" in message.message


def invite_by_command(admin, replace):
    stdout, stderr = StringIO(), StringIO()
    flags = ["--replace"] if replace else []
    call_command("invite", "pilot", "--cohort", "Trainees", *flags, *EMAILS, stdout=stdout, stderr=stderr)
    assert stdout.getvalue().split()[::2] == (EMAILS if replace else [SAME, NEW])
    assert ("Mailed 2 of 2" if replace else "Mailed 1 of 1") in stderr.getvalue()


def invite_by_api(admin, replace):
    body = {"emails": EMAILS, "cohort": "trainees"} | ({"replace": True} if replace else {})
    headers = {"Authorization": f"Bearer {ApiClient(admin.user).token}"}
    result = Client().post("/api/v1/studies/pilot/invitations/", body, "application/json", headers=headers).json()
    changed_outcomes = ["moved", "replaced"] if replace else ["conflict", "conflict"]
    assert list(result["outcomes"].values()) == ["unchanged", *changed_outcomes, "created"]
    assert list(result["links"]) == (EMAILS if replace else [SAME, NEW])


@pytest.mark.parametrize("invite", [invite_by_page, invite_by_command, invite_by_api])
def test_repeated_list_leaves_valid_invitations_unchanged(study, admin, smtp_server, initial_states, invite):
    invite(admin, replace=False)
    jobs.drain_queue(study)
    states = get_invitation_states()
    assert states.pop(NEW)[:2] == ("physician", "trainees")
    assert states == initial_states
    assert [message["To"] for message in smtp_server.messages] == [NEW]


@pytest.mark.parametrize("invite", [invite_by_page, invite_by_command, invite_by_api])
def test_replace_changes_link_only_with_role(study, admin, smtp_server, initial_states, invite):
    invite(admin, replace=True)
    jobs.drain_queue(study)
    states = get_invitation_states()
    assert {state[:2] for state in states.values()} == {("physician", "trainees")}
    assert [email for email in initial_states if states[email][2] != initial_states[email][2]] == [OTHER_ROLE]
    assert sorted(message["To"] for message in smtp_server.messages) == [NEW, OTHER_ROLE]


def test_preview_lists_every_line_and_writes_nothing(study, admin, smtp_server, initial_states):
    member = add_reader(study, "trainees").user.email
    lines = [*EMAILS, member, admin.user.email, "first,last@example.org", "jo at example.org", "al@example"]
    preview = admin.post("invitations", addresses="\n".join(lines), to=TO_TRAINEES).context["preview"]

    expected_outcomes = ["unchanged", "conflict", "conflict", "created", "member", "refused", "created"]
    assert [entry.outcome for entry, _ in preview.rows] == expected_outcomes
    assert preview.rejected == lines[-2:]
    assert get_invitation_states() == initial_states


def test_ambiguous_address_is_not_invited_by_default(admin):
    admin.invite(f"first,last@example.org\n{NEW}", "researcher")
    assert list(get_invitation_states()) == [NEW]


def test_maximum_list_size_can_be_confirmed(admin):
    admin.invite(" ".join(f"{index}@example.org" for index in range(1000)), "researcher")
    assert Invitation.objects.count() == 1000


def test_replaced_revoked_and_truncated_links_show_distinct_causes(study, client, initial_states):
    invitations.resend_invitations(study=study, invitation_ids=[study.invitations.get(email=SAME).pk])
    invitations.revoke_invitation(study=study, invitation=study.invitations.get(email=OTHER_ROLE))
    truncated_link = initial_states[OTHER_COHORT][2][:-3] + "/"
    urls = {"replaced": initial_states[SAME][2], "has cancelled": initial_states[OTHER_ROLE][2]}
    for expected_text, url in (urls | {"copied all": truncated_link}).items():
        response = client.get(url)
        assert response.status_code == 410 and expected_text in response.context["cause"]


def get_audited_invitees(admin):
    rows = admin.get("audit_log").context["rows"]
    return [value for row in rows for name, value in row["details"] if name.startswith("invitation")]


def test_audit_log_names_invitees_until_withdrawal(study, admin):
    invitations.invite_users(study=study, emails=[NEW, SAME], role="physician", cohort="board")
    for invitation in study.invitations.order_by("pk"):
        invitations.revoke_invitation(study=study, invitation=invitation)
    delete_cohort(study=study, cohort=study.cohorts.get())
    assert get_audited_invitees(admin) == [SAME, NEW, f"{NEW}, {SAME}"]
    assert "@" not in str(list(study.audit_events.values()))

    link = invitations.invite_users(study=study, emails=[NEW], role="physician")[NEW]
    Client().post(link, {"password": PASSWORD, "again": PASSWORD})
    withdrawal.withdraw_from_study(reader=Reader.objects.get(), keep_reads=True)
    assert NEW not in str(get_audited_invitees(admin))
    assert list(Invitation.including_revoked.values_list("email", flat=True)) == [SAME]
