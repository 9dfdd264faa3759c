import pytest
from django.apps import apps
from django.contrib.sessions.models import Session
from django.test import Client
from django.urls import reverse

from annotation import jobs
from annotation.models import AuditEvent, Consensus, Offer, Read, Reader, User
from annotation.services.moderation import review_queue
from annotation.services.participants import invitations
from annotation.services.participants.questionnaires import save_questionnaire_question
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_read
from tests.support.physician_client import PhysicianTestClient

EMAIL, PASSWORD = "zelda@example.org", "a long and quiet ward round"
WITHDRAW_PATH = "/studies/pilot/withdraw/"


def dump_database():
    return str([list(model.objects.values()) for model in apps.get_models()]).lower()


@pytest.fixture
def physician_client(study):
    """Return a physician with a counted read, a claimed case, and their name in every free-text field."""
    case, _ = add_case(study), add_case(study)
    add_read(case, ["high"] * 3), add_read(case, ["high"] * 3)
    question = save_questionnaire_question(study=study, when="before", text="Where?", kind="text")
    client = Client()
    link = invitations.invite_users(study=study, emails=[EMAIL], role="physician")[EMAIL]
    client.post(link, {"password": PASSWORD, "again": PASSWORD})
    profile = {"training": "fellow", "specialty": "Zelda's", "years": 7, f"q{question.pk}": "Zelda's clinic"}
    client.post("/studies/pilot/start/", profile | {"agree": "on", "version": 1})
    physician = PhysicianTestClient(Reader.objects.get(user__email=EMAIL))
    physician.get()
    physician.post("flag", reason="other", note="Ask me, Zelda")
    physician.complete()
    jobs.drain_queue(study)
    assert Consensus.objects.exists() and dump_database().count("zelda") >= 5
    return physician


@pytest.mark.parametrize("by_admin", [False, True])
@pytest.mark.parametrize("reads", ["keep", "remove"])
def test_withdrawal_erases_identity_and_keeps_or_removes_reads(study, physician_client, admin, reads, by_admin):
    if by_admin:
        page = admin.post("withdraw_reader", physician_client.reader.pk, reads=reads)
    else:
        page = physician_client.client.post(WITHDRAW_PATH, {"reads": reads})
    jobs.drain_queue(study)

    assert "erased" in page.text and "zelda" not in dump_database() + page.text
    assert Session.objects.get().get_decoded()["_auth_user_id"] == str(admin.user.pk)
    assert Reader.objects.values_list("training", "years").get(pk=physician_client.reader.pk) == ("", None)
    kept = reads == "keep"
    assert (Consensus.objects.exists(), physician_client.reader.reads.count()) == (kept, int(kept))
    counters = list(Offer.objects.order_by("pk").values_list("state", "counted", "claimed"))
    assert counters == [("done", 3, 0) if kept else ("open", 2, 0), ("open", 0, 0)]


def test_withdrawal_keeps_account_in_other_study_without_audit_actor(study, physician_client):
    other = create_study(slug="other")
    physician_client.client.post(invitations.invite_users(study=other, emails=[EMAIL], role="physician")[EMAIL])
    assert 'value="7"' in physician_client.client.get("/studies/other/start/").text
    physician_client.client.post("/studies/other/withdraw/", {"reads": "remove"})

    assert User.objects.filter(email=EMAIL).exists() and physician_client.reader.reads.count() == 2
    assert physician_client.client.get("/studies/other/start/").status_code == 404
    assert not AuditEvent.objects.exclude(actor_id=None).exists()


def test_withdrawal_requires_reads_choice(physician_client):
    assert "required" in physician_client.client.post(WITHDRAW_PATH).text
    assert User.objects.filter(email=EMAIL).exists() and Read.objects.count() == 4


def test_withdrawal_keeps_flag_on_unfinished_read(study, physician_client):
    physician_client.post("flag", reason="needs_image", note="Zelda cannot see it")
    flagged_read = physician_client.reader.reads.get(state=Read.State.ANSWERING)
    physician_client.client.post(WITHDRAW_PATH, {"reads": "keep"})

    assert flagged_read.case_id in review_queue.find_case_ids_to_review(study)[review_queue.FLAGGED]
    assert list(flagged_read.flags.values_list("reason", "note")) == [("needs_image", "")]
    assert flagged_read.case.offers.values_list("state", "claimed", "attempts").get() == ("open", 0, 0)


def test_exclusion_of_withdrawn_reader_can_be_undone(study, physician_client, admin):
    physician_client.client.post(WITHDRAW_PATH, {"reads": "keep"})
    page = admin.post("exclude_reader", physician_client.reader.pk)
    assert not physician_client.reader.reads.get().counted

    undo_url = reverse("undo_exclusion", args=[study.slug, physician_client.reader.pk])
    assert f'action="{undo_url}"' in page.text
    admin.client.post(undo_url)
    assert physician_client.reader.reads.get().counted
