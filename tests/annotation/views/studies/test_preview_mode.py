import html
import re

from annotation.models import Read
from annotation.services.participants.consent import set_consent_text
from tests.support.factories import add_case


def extract_url(pattern, page):
    return html.unescape(re.search(pattern, page.text)[1])


def test_preview_shows_practice_case_and_feedback_first(client, admin, study):
    add_case(study, sentences=["The study's own case."])
    add_case(study, purpose="practice", feedback="Look at the neck.")
    page = client.get("/studies/pilot/try/read/?after=nonsense")
    assert "Practice case" in page.text
    page = client.post(extract_url(r'action="([^"]+/answer/)"', page), {"answer": "A"})
    assert "Look at the neck." in page.text
    assert "own case" in client.get(extract_url(r'href="([^"]+after=[^"]+)"', page)).text
    assert not Read.objects.exists()


def test_preview_shows_consent_text_and_active_questions(client, admin, study):
    set_consent_text(study=study, text="Approved text.")
    study.questionnaire.create(when="after", text="Were you tired?", kind="scale")
    study.questionnaire.create(when="before", text="Dropped?", kind="text", retired=True)
    page = client.get("/studies/pilot/try/").text
    assert "Approved text." in page and "Were you tired?" in page and "Dropped?" not in page
