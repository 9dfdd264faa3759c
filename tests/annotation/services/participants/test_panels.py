import csv
import io
from datetime import timedelta

import pytest
from django.contrib.auth import get_user
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.models import PanelLink, Read, Role, User
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.participants import cohorts, invitations, panel_links, panel_signups, readers, withdrawal
from annotation.services.participants.consent import record_consent
from annotation.services.reads import transitions
from annotation.services.studies import lifecycle
from evaluation.services.releases.redaction import count_reader_withdrawals
from evaluation.services.removal.study_deletion import delete_draft_study
from tests.evaluation.services.releases.studies import create_built_release
from tests.support.api_client import ApiClient
from tests.support.concurrency import run_concurrently
from tests.support.exports import read_export_text
from tests.support.factories import add_case, add_member, add_read

PASSWORD = "correct horse battery"
CODE = "C0DE1234"


def create_link(study, max_signups=2, **cohort_fields):
    cohort = cohorts.save_cohort(study=study, name="panel", **cohort_fields)
    return panel_links.save_panel_link(cohort=cohort, max_signups=max_signups, completion_code=CODE)


def get_link_path(link, **query):
    return reverse("panel_signup", args=[panel_links.get_link_url(link).split("/")[-2]], query=query)


def post_signup(path, email, **fields):
    client = Client()
    return client, client.post(path, {"email": email, "password": PASSWORD, "again": PASSWORD} | fields)


def sign_up(link, participant_id, *, approve=False):
    user = User(email=f"{participant_id}@example.org")
    reader = panel_signups.sign_up_participant(link=link, user=user, participant_id=participant_id)
    if approve:
        panel_signups.approve_signups(study=link.study, reader_ids=[reader.pk])
        reader.refresh_from_db()
        record_consent(reader=reader)
    return reader


def log_in(user):
    client = Client()
    client.force_login(user)
    return client


def answer_next_case(reader):
    transitions.submit_answer(reader=reader, token=get_or_claim_read(reader).token, answers={"answer": "A"})


def get_shown_codes(reader):
    client = log_in(reader.user)
    return {CODE in client.get(reverse(name, args=["pilot"])).text for name in ("start", "read")}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"STUDY_ID": "s", "PROLIFIC_PID": "5f3a", "SESSION_ID": "x"}, "5f3a"),
        ({"participantId": " AB-1 "}, "AB-1"),
        ({"workerId": "A2X"}, "A2X"),
        ({"PROLIFIC_PID": "{{%PROLIFIC_PID%}}"}, ""),
        ({"pid": "=1+1"}, ""),
        ({"pid": "a" * 101}, ""),
    ],
)
def test_parse_participant_id(query, expected):
    assert panel_signups.parse_participant_id(query) == expected


def test_no_case_is_shown_before_approval(study):
    link, admin = create_link(study), log_in(add_member(study, Role.ADMIN))
    add_case(study, sentences=["Secret practice."], purpose="practice")
    add_case(study, sentences=["Secret finding."])
    client, _ = post_signup(get_link_path(link, PROLIFIC_PID="p1"), "a@example.org", participant_id="edited")
    post_signup(get_link_path(link), "b@example.org", participant_id="p2")
    first, second = study.readers.order_by("pk")
    assert (first.participant_id, second.participant_id, first.cohort) == ("p1", "p2", link.cohort)

    record_consent(reader=first)
    readers.suspend_readers(study=study, reader_ids=[first.pk], suspended=False)
    for name in ("start", "read", "practice_feedback"):
        assert "Secret" not in client.get(reverse(name, args=["pilot"]), follow=True).text
    assert not Read.objects.exists()

    admin.post(reverse("decide_signups", args=["pilot"]), {"action": "approve", "chosen": [first.pk, second.pk]})
    assert set(study.readers.values_list("approval", flat=True)) == {"approved"}
    assert "Secret practice" in client.get(reverse("read", args=["pilot"])).text


def test_unapproved_signups_count_as_no_reader(study):
    link, admin = create_link(study), add_member(study, Role.ADMIN)
    sign_up(link, "p1")
    approved, client = sign_up(link, "p2", approve=True), log_in(admin)
    cohort_rows = client.get(reverse("people", args=["pilot"])).context["cohorts"]
    assert sum(row.cohort.reader_count for row in cohort_rows) == 1
    assert [row[0] for row in client.get(reverse("readers", args=["pilot"])).context["page"]] == [approved]
    assert [row["reader"] for row in ApiClient(admin).list_rows("readers/")] == [approved.pseudonym]
    profiles = csv.DictReader(io.StringIO(client.get(reverse("questionnaire_answers", args=["pilot"])).text))
    assert len(list(profiles)) == 1


def test_returning_participant_signs_in_and_takes_no_second_slot(study):
    link = create_link(study, max_signups=3)
    path = get_link_path(link, PROLIFIC_PID="p1")
    first_device, _ = post_signup(path, "a@example.org")
    second_device, response = post_signup(get_link_path(link, PROLIFIC_PID="P1"), "other@example.org")
    assert response.context["is_returning"]
    assert "_auth_user_id" not in second_device.session
    assert post_signup(get_link_path(link), "other@example.org", participant_id="P1")[1].context["form"].errors
    assert post_signup(get_link_path(link, pid="p2"), "A@example.org")[1].context["form"].errors
    assert first_device.post(get_link_path(link, pid="p2")).context["is_other_participant"]
    panel_links.revoke_panel_link(cohort=link.cohort)
    assert first_device.get(path).url == reverse("start", args=["pilot"])
    assert User.objects.count() == panel_links.count_signups(link) == 1


def test_existing_account_joins_unless_it_is_staff(study):
    link, physician = create_link(study), add_member(lifecycle.create_study(slug="other"), Role.PHYSICIAN)
    assert log_in(physician).post(get_link_path(link, pid="p1")).status_code == 302
    assert log_in(add_member(study, Role.RESEARCHER)).post(get_link_path(link, pid="p2")).context["form"].errors
    invitations.invite_users(study=study, emails=["invited@example.org"], role=Role.ADMIN)
    assert post_signup(get_link_path(link, pid="p3"), "invited@example.org")[1].context["form"].errors
    assert list(study.readers.values_list("user", "approval")) == [(physician.pk, "pending")]


@pytest.mark.parametrize(("slug", "role"), [("pilot", Role.ADMIN), ("pilot", Role.PHYSICIAN), ("other", Role.ADMIN)])
def test_invitation_replaces_an_unapproved_signup_with_its_address(study, slug, role):
    signup_client, _ = post_signup(get_link_path(create_link(study), pid="p1"), "a@example.org")
    signup = study.readers.get()
    target = study if slug == "pilot" else lifecycle.create_study(slug=slug)
    [url] = invitations.invite_users(study=target, emails=["a@example.org"], role=role).values()
    client, response = post_signup(url, "")
    assert response.status_code == 302
    assert list(get_user(client).memberships.values_list("study__slug", "role")) == [(slug, role)]
    assert get_user(client).pk != signup.user_id and not get_user(signup_client).is_authenticated
    assert count_reader_withdrawals(study) == panel_signups.count_pending_signups(study) == 0


@pytest.mark.parametrize("is_approved", [False, True])
def test_signup_keeps_its_account_when_invited_to_another_study(study, is_approved):
    reader = sign_up(create_link(study), "p1", approve=is_approved)
    other = lifecycle.create_study(slug="other")
    [url] = invitations.invite_users(study=other, emails=[reader.user.email], role=Role.PHYSICIAN).values()
    if is_approved:
        assert post_signup(url, "")[1].status_code == 200
    log_in(reader.user).post(url)
    assert reader.user.readers.count() == 2


def test_expired_revoked_and_replaced_links_refuse_signups(study):
    link = create_link(study)
    path = get_link_path(link, pid="p1")
    PanelLink.objects.update(expires_at=timezone.now())
    assert post_signup(path, "a@example.org")[1].status_code == 410
    panel_links.save_panel_link(cohort=link.cohort, max_signups=2, expires_at=timezone.now() + timedelta(days=1))
    assert Client().get(path).status_code == 200
    panel_links.revoke_panel_link(cohort=link.cohort)
    assert post_signup(path, "a@example.org")[1].status_code == 410
    new_link = panel_links.save_panel_link(cohort=link.cohort, max_signups=2)
    assert [Client().get(each).status_code for each in (path, get_link_path(new_link))] == [410, 200]
    assert (User.objects.count(), new_link.completion_code) == (0, CODE)


@pytest.mark.django_db(transaction=True)
def test_cap_holds_under_concurrent_signups():
    link = create_link(lifecycle.create_study(slug="pilot"), max_signups=3)

    def try_signup(index):
        try:
            return bool(sign_up(link, f"p{index}"))
        except InvalidInputError:
            return False

    assert sum(run_concurrently(try_signup, range(8))) == User.objects.count() == link.readers.count() == 3


def test_rejection_frees_a_slot_and_withdrawal_erases_the_id(study):
    link = create_link(study, max_signups=1)
    rejected = sign_up(link, "p1")
    assert panel_signups.reject_signups(study=study, reader_ids=[rejected.pk]) == 1
    approved = sign_up(link, "p2", approve=True)
    assert panel_signups.reject_signups(study=study, reader_ids=[approved.pk]) == 0
    with pytest.raises(InvalidInputError):
        panel_signups.approve_signups(study=study, reader_ids=[rejected.pk])
    withdrawal.withdraw_from_study(reader=approved, keep_reads=True)
    approved.refresh_from_db()
    assert (approved.participant_id, panel_links.get_link_state(link)) == ("", "full")


def test_signups_are_rate_limited(study, settings):
    settings.ACCOUNT_RATE_LIMITS = {"panel_signup": "2/m/ip"}
    path = get_link_path(create_link(study))
    assert [Client().post(path).status_code for _ in range(3)] == [200, 200, 429]


def test_completion_code_follows_the_quota_and_closing_questions(study):
    reader = sign_up(create_link(study, quota=2), "p1", approve=True)
    question = study.questionnaire.create(when="after", text="Tired?", kind="text")
    for _ in range(3):
        add_case(study)
    for _ in range(2):
        assert get_shown_codes(reader) == {False}
        answer_next_case(reader)
    assert get_shown_codes(reader) == {False}
    log_in(reader.user).post(reverse("closing_questions", args=["pilot"]), {f"q{question.pk}": "No"})
    assert get_shown_codes(reader) == {True}
    cohorts.save_cohort(study=study, cohort=reader.cohort, quota=3)
    assert panel_signups.issue_completion_code(study.readers.get()) == CODE

    sheet = log_in(add_member(study, Role.ADMIN)).get(reverse("payment_sheet", args=["pilot"]))
    [row] = csv.DictReader(io.StringIO(sheet.text))
    assert (row["participant_id"], row["completed_on"]) == ("p1", timezone.now().date().isoformat())


def test_skipping_or_a_pause_earns_no_completion_code(study):
    link = create_link(study, quota=3)
    skipper, reader = (sign_up(link, name, approve=True) for name in ("p1", "p2"))
    for _ in range(3):
        add_case(study)
    answer_next_case(skipper)
    for _ in range(2):
        transitions.skip_read(reader=skipper, token=get_or_claim_read(skipper).token)
    assert get_shown_codes(skipper) == {False}
    answer_next_case(reader)
    lifecycle.set_study_status(study=study, status="paused")
    assert get_shown_codes(reader) == {False}


def test_draft_study_with_signups_can_be_deleted(db):
    study = lifecycle.create_study(slug="pilot", status="draft")
    sign_up(create_link(study), "p1")
    delete_draft_study(study=study)
    assert (PanelLink.objects.count(), User.objects.count()) == (0, 0)


def test_api_manages_the_link_and_signups(study):
    api, cohort = ApiClient(add_member(study, Role.ADMIN)), cohorts.save_cohort(study=study, name="panel")
    path = f"cohorts/{cohort.pk}/panel-link/"
    assert api.get(path).status_code == 404
    assert api.post(path, max_signups=0).status_code == 400
    assert api.post(path, max_signups=2, expires_at="2020-01-01T00:00:00Z").status_code == 400
    assert api.post(path, max_signups=2).json()["state"] == "open"
    for name in ("p1", "p2"):
        sign_up(PanelLink.objects.get(), name)
    assert api.post("signups/approve/", participant_ids=["p1", "unknown"]).status_code == 400
    assert api.post("signups/approve/", participant_ids=["P1"]).json() == {"changed": 1}
    assert [row["participant_id"] for row in api.list_rows("signups/", approval="pending")] == ["p2"]
    assert api.send("delete", path).status_code == 204
    assert (api.get(path).json()["link"], api.get(path).json()["signups"]) == (None, 2)


@pytest.mark.parametrize("for_publishing", [False, True])
def test_release_has_no_participant_id(study, for_publishing):
    reader = sign_up(create_link(study), "5f3a9c0de1b2", approve=True)
    add_read(add_case(study), ["high"] * 3, reader=reader)
    text = read_export_text(create_built_release(study, for_publishing=for_publishing).directory)
    assert "c1" in text and reader.participant_id not in text and CODE not in text


def test_link_page_saves_the_last_day_and_revokes(study):
    link, client = create_link(study), log_in(add_member(study, Role.ADMIN))
    url = reverse("edit_panel_link", args=["pilot", link.cohort_id])
    assert client.post(url, {"max_signups": 5, "expires_at": "2020-01-01"}).context["form"].errors
    client.post(url, {"max_signups": 5, "expires_at": "2999-01-01"})
    link.refresh_from_db()
    assert (link.max_signups, link.expires_at.isoformat()) == (5, "2999-01-01T23:59:59+00:00")
    assert client.post(url, {"revoke": "yes"}, follow=True).context["rows"][0]["state"] == "revoked"
