import csv
import io

import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consent, Read, Reader, Response
from annotation.services.assignment import claims
from annotation.services.assignment.selection import has_consented
from annotation.services.participants import consent
from annotation.services.participants.questionnaires import save_questionnaire_question
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient

START_PATH, CLOSING_PATH = "/studies/pilot/start/", "/studies/pilot/closing/"
ONBOARDING_DATA = {"training": "fellow", "specialty": "Neurology", "years": "0", "agree": "on", "version": "1"}


@pytest.fixture
def physician_client(study):
    add_case(study), add_case(study)
    physician = PhysicianTestClient(add_reader(study))
    Consent.objects.all().delete()
    return physician


def test_claim_requires_consent(physician_client):
    assert claims.get_or_claim_read(physician_client.reader) is None
    assert physician_client.get().url == START_PATH
    assert "Tick this box" in physician_client.client.post(START_PATH, ONBOARDING_DATA | {"agree": ""}).text
    assert not Read.objects.exists() and not Consent.objects.exists()


def test_onboarding_form_saves_consent_profile_and_responses(study, physician_client):
    question = save_questionnaire_question(study=study, when="before", text="I trust AI", kind="scale", required=True)
    assert "required" in physician_client.client.post(START_PATH, ONBOARDING_DATA).text and not Consent.objects.exists()
    for _ in range(2):
        page = physician_client.client.post(START_PATH, ONBOARDING_DATA | {f"q{question.pk}": "4"}, follow=True)
        assert page.context["phase"] == "answering"
    assert Reader.objects.values_list("training", "specialty", "years").get() == ("fellow", "Neurology", 0)
    assert (Consent.objects.get().text.version, Response.objects.get().value) == (1, "4")
    assert '<form class="entry"' not in physician_client.get("start").text


def test_consent_page_shows_agreement_terms_and_contact(study, physician_client, admin):
    consent.set_consent_text(study=study, text="<b>Sign here</b>")
    page = physician_client.get("start").text
    for expected_text in ("&lt;b&gt;Sign here", "no outside help", "past backups stay", admin.user.email):
        assert expected_text in page


def test_onboarding_rejects_stale_consent_version(study, physician_client):
    consent.set_consent_text(study=study, text="New terms")
    page = physician_client.client.post(START_PATH, ONBOARDING_DATA).text
    assert "just changed" in page and "checked" not in page and 'value="Neurology"' in page
    assert not Consent.objects.exists()


def test_unchanged_consent_text_keeps_version(study):
    reader = add_reader(study)
    consent.set_consent_text(study=study, text=consent.DEFAULT_CONSENT_TEXT.replace("\n", "\r\n"))
    assert has_consented(reader)


def test_new_consent_version_applies_after_current_read(study, physician_client):
    physician_client.client.post(START_PATH, ONBOARDING_DATA)
    physician_client.get()
    consent.set_consent_text(study=study, text="New terms")
    physician_client.post("answer", answer="B")
    assert physician_client.get().context["phase"] == "labelling"
    assert "consent text has changed" in physician_client.post("submit", s1="high", s2="low", s3="low").text
    assert Read.objects.get().counted
    assert "Training level" not in physician_client.get("start").text
    assert physician_client.client.post(START_PATH, {"agree": "on", "version": "2"}, follow=True).context["token"]
    assert Consent.objects.count() == 2


def test_closing_questions_follow_last_case_and_export_to_csv(study, physician_client, admin):
    admin.post("questionnaires", when="after", text="Any remarks?", kind="text")
    admin.post("questionnaires", when="after", text="Pace", kind="choice", options="Slow\r\n\r\n Fast ")
    admin.post("questionnaires", when="after", text="Change", kind="number")
    remarks, pace, change = study.questionnaire.all()
    admin.post("edit_question", pace.pk, up="yes")
    physician_client.client.post(START_PATH, ONBOARDING_DATA)
    assert (
        "Any remarks?" not in physician_client.complete().text
        and physician_client.client.get(CLOSING_PATH).url == START_PATH
    )
    assert "Any remarks?" in physician_client.complete().text
    assert "closing questions" in physician_client.get("start").text
    physician_client.client.post(
        CLOSING_PATH, {f"q{remarks.pk}": "=1+1", f"q{pace.pk}": "Fast", f"q{change.pk}": "-2.5"}
    )
    assert "Any remarks?" not in physician_client.get().text

    with pytest.raises(InvalidInputError, match="have answered"):
        save_questionnaire_question(study=study, question=remarks, when="after", text="Another matter?", kind="text")
    admin.post("edit_question", remarks.pk, remove="yes")
    header, row = csv.reader(io.StringIO(admin.get("questionnaire_answers").content.decode("utf-8-sig")))
    assert header[-3:] == ["after 1: Pace", "after 2: Any remarks?", "after 3: Change"]
    assert row[:6] == [physician_client.reader.pseudonym, "physicians", "fellow", "Neurology", "0", "1"]
    assert row[-3:] == ["Fast", "'=1+1", "-2.5"]
