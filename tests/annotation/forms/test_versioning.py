"""Each edit form, submitted as rendered after the stored values have changed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from bs4 import BeautifulSoup
from django.db import connection
from django.test import Client
from django.urls import reverse

from annotation.models import Case, Role
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.participants import consent
from annotation.services.participants.questionnaires import save_questionnaire_question
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.services.variants.review import reject_variants
from tests.support.factories import add_case, add_member, add_read


def parse_form(response, index=0):
    """Return the data that a browser would submit for the page's edit form at `index`."""
    form = BeautifulSoup(response.text, "html.parser").select("[name=form_version]")[index].find_parent("form")
    data = {}
    for element in form.select("input[name], textarea, select"):
        if element.name == "textarea":
            data[element["name"]] = element.text.removeprefix("\n").replace("\n", "\r\n")
        elif element.name == "select":
            data[element["name"]] = (element.select_one("[selected]") or element.option)["value"]
        elif element["type"] not in ("checkbox", "radio"):
            data[element["name"]] = element.get("value", "")
        elif element.has_attr("checked"):
            data[element["name"]] = element.get("value", "on")
    return data


def add_variant(study):
    original = add_case(study)
    return add_case(study, original.external_id, variant="reworded", derivation={"method": "model"})


def add_source(study):
    add_case(study, source="exam")
    study.sources.create(name="exam", licence="CC0", may_be_republished=True)
    return []


def add_question(study):
    return [save_questionnaire_question(study=study, when="before", text="Pace?", kind="text", required=True).pk]


# URL name: (function that creates the edited object and returns URL arguments, first edit, second edit).
EDITS = {
    "correct_case": (lambda study: [add_case(study).pk], {"answer": "C"}, {"question": "Why?"}),
    "settings": (lambda study: [], {"attempt_cap": "12"}, {"title": "Typed"}),
    "study_texts": (lambda study: [], {"consent": "One.\r\nTwo."}, {"guide": "Typed"}),
    "study_questions": (lambda study: [], {"text-manage": "Home?"}, {"text-visit": "Typed"}),
    "edit_cohort": (lambda study: [get_or_create_cohort(study, "a").pk], {"quota": "7"}, {"name": "Typed"}),
    "edit_question": (add_question, {"required": ""}, {"text": "Typed"}),
    "sources": (add_source, {"may_be_republished": ""}, {"credit": "Typed"}),
    "edit_variant": (lambda study: [add_variant(study).pk], {"question": "Why?"}, {"option-0": "Typed"}),
    "revise_case": (lambda study: [add_case(study).pk], {"question": "Why?"}, {"option-A": "Typed"}),
}


def set_up_page(client, url_name):
    study = create_study(slug="s", protocol="triage" if url_name == "study_questions" else "relevance")
    client.force_login(add_member(study, Role.ADMIN))
    return study, reverse(url_name, args=[study.slug, *EDITS[url_name][0](study)])


def submit_form(client, url, data):
    # `open` is the revision page's save button; the other pages ignore it.
    return client.post(url, data | {"open": ""})


def get_stored_values(client, url, names):
    data = parse_form(client.get(url))
    return {name: data.get(name, "") for name in names}


@pytest.mark.parametrize("url_name", EDITS)
def test_stale_form_keeps_newer_value_and_typed_value(client, db, url_name):
    _, url = set_up_page(client, url_name)
    _, first_edit, second_edit = EDITS[url_name]
    stale_data = parse_form(client.get(url))
    assert submit_form(client, url, stale_data | first_edit).status_code == 302

    response = submit_form(client, url, stale_data | second_edit)
    assert response.status_code == 200
    assert get_stored_values(client, url, first_edit) == first_edit
    assert get_stored_values(client, url, second_edit) != second_edit

    assert submit_form(client, url, parse_form(response)).status_code == 302
    assert get_stored_values(client, url, first_edit | second_edit) == first_edit | second_edit


def test_conflicting_field_shows_both_values_before_overwriting(client, db):
    study, url = set_up_page(client, "study_texts")
    stale_data = parse_form(client.get(url))
    consent.set_consent_text(study=study, text="Newer consent")
    response = client.post(url, stale_data | {"consent": "Typed consent"})
    assert consent.get_current_consent_text(study).text == "Newer consent"
    assert "Newer consent" in response.context["form"].errors["consent"][0]
    client.post(url, parse_form(response))
    assert consent.get_current_consent_text(study).text == "Typed consent"


def test_repeated_submission_is_not_a_conflict(client, db):
    _, url = set_up_page(client, "settings")
    data = parse_form(client.get(url)) | {"title": "Typed"}
    assert [client.post(url, data).status_code for _ in range(2)] == [302, 302]


def test_questions_added_in_two_tabs_are_both_kept(client, db):
    study, url = set_up_page(client, "study_questions")
    stale_data = parse_form(client.get(url))
    client.post(url, stale_data | {"name-": "urgent", "text-": "Today?"})
    client.post(url, parse_form(client.post(url, stale_data | {"name-": "imaging", "text-": "Scan?"})))
    study.refresh_from_db()
    assert study.question_names[-2:] == ["urgent", "imaging"]


def test_edit_to_removed_question_is_shown(client, db):
    study, url = set_up_page(client, "study_questions")
    client.post(url, parse_form(client.get(url)) | {"name-": "urgent", "text-": "Today?"})
    stale_data = parse_form(client.get(url))
    client.post(url, stale_data | {"name-urgent": "", "text-urgent": ""})
    assert "Within an hour?" in client.post(url, stale_data | {"text-urgent": "Within an hour?"}).text
    study.refresh_from_db()
    assert "urgent" not in study.question_names


def test_stale_variant_form_does_not_undo_rejection(client, db):
    study, url = set_up_page(client, "edit_variant")
    stale_data, variants = parse_form(client.get(url)), study.cases.filter(variant="reworded")
    reject_variants(study=study, cases=variants)
    assert client.post(url, stale_data).status_code == 200
    assert variants.get().review == Case.Review.REJECTED


def test_terms_for_remaining_sources_do_not_reach_newer_source(client, db):
    study, url = set_up_page(client, "sources")
    add_case(study, source="first"), add_case(study, source="second")
    stale_data = parse_form(client.get(url), -1) | {"licence": "CC0", "may_be_republished": "on"}
    add_case(study, source="hospital")
    response = client.post(url, stale_data)
    assert study.sources.count() == 1
    client.post(url, parse_form(response, -1))
    assert study.sources.filter(may_be_republished=True).count() == 4


def test_typed_text_is_shown_when_case_was_read_meanwhile(client, db):
    study, url = set_up_page(client, "correct_case")
    stale_data = parse_form(client.get(url))
    add_read(study.cases.get(), answer="A")
    assert parse_form(client.post(url, stale_data | {"question": "Typed"}))["question"] == "Typed"
    assert study.cases.get().question == "What next?"


@pytest.mark.parametrize("letter", ["A", "D"])
def test_removed_option_can_be_restored(client, db, letter):
    study, url = set_up_page(client, "correct_case")
    expected_options, text = study.cases.get().options, study.cases.get().option_texts[letter]
    response = client.post(url, parse_form(client.get(url)) | {f"option-{letter}": ""}, follow=True)
    assert letter not in study.cases.get().option_texts and text in response.text
    data = parse_form(client.get(url))
    assert data[f"option-{letter}"] == ""
    client.post(url, data | {f"option-{letter}": text})
    assert study.cases.get().options == expected_options


def test_stale_case_form_does_not_revert_key_correction(client, db):
    study, url = set_up_page(client, "correct_case")
    stale_data = parse_form(client.get(url))
    correct_answer_key(case=study.cases.get(), letter="D")
    client.post(url, stale_data)
    assert study.cases.get().answer == "D"


def test_stale_key_form_does_not_replace_newer_key(client, admin, study):
    case = add_case(study)
    page_url, action_url = (
        reverse("case", args=["pilot", case.pk]),
        reverse("moderate_case", args=["pilot", case.pk, "key"]),
    )
    stale_data = parse_form(client.get(page_url))
    client.post(action_url, stale_data | {"letter": "C"})
    response = client.post(action_url, stale_data | {"letter": "D"}, follow=True)
    assert study.cases.get().answer == "C"
    client.post(action_url, parse_form(response) | {"letter": "D"})
    assert study.cases.get().answer == "D"


def test_only_one_of_concurrent_submissions_is_saved(client, transactional_db):
    _, url = set_up_page(client, "settings")
    data, barrier = parse_form(client.get(url)), threading.Barrier(4)

    def submit_title(index):
        tab = Client()
        tab.cookies.update(client.cookies)
        barrier.wait()
        try:
            return tab.post(url, data | {"title": f"Title {index}"}).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(submit_title, range(4))) == [200, 200, 200, 302]
