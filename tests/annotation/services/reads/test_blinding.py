"""Data that must never reach a physician's browser."""

import re
from unittest.mock import ANY

import pytest
from django.urls import reverse

from annotation.models import Role
from annotation.services.consensus.offers import build_offer
from tests.support.factories import add_case, add_member, add_read, add_reader
from tests.support.physician_client import PhysicianTestClient


def normalize_response(response):
    """Return the status and body without tokens and timestamps."""
    text = str(response.status_code) + response.content.decode()
    return re.sub(r'[0-9a-f]{8}-[0-9a-f-]{27}|"\w{64}"|data-now="\d+"', "", text)


def replace_offers(case, **fields):
    case.offers.all().delete()
    build_offer(case, **{"target": 3, "attempt_cap": 8} | fields).save()


def test_responses_omit_ids_sources_metadata_variants_and_other_readers(study, physician):
    other = add_reader(study, "SECRET-cohort")
    for number in range(3):
        case = add_case(
            study,
            f"SECRET-id-{number}",
            id=987650 + number,
            variant="SECRET-variant",
            source="SECRET-source",
            category="SECRET-category",
            metadata={"explanation": "SECRET: it is B"},
            derivation={"removed": "SECRET-sentence"},
        )
        replace_offers(case)
        add_read(case, ["high"] * 3, reader=other)
    physician.get("start")
    physician.get()
    physician.post("flag", reason="other")
    physician.post("answer", answer="A")
    physician.post("skip")
    physician.post("answer", answer="B")
    physician.get()
    physician.post("save_labels", s1="low")
    physician.post("submit", s2="low", s3="low")
    physician.get("start")

    assert {response.status_code for response in physician.responses} == {200}
    assert physician.reader.reads.count() == 3
    for response in physician.responses:
        exposed_text = f"{response.request['PATH_INFO']} {response.headers} {normalize_response(response)}"
        assert not re.search(rf"SECRET|98765\d|{other.pseudonym}|{other.user.email}", exposed_text, re.I)


def test_question_and_wrong_answer_response_are_independent_of_key(study, physician):
    case = add_case(study)
    pages = set()
    for key in "BCD":
        study.cases.update(answer=key)
        other_physician = PhysicianTestClient(add_reader(study))
        question = normalize_response(other_physician.get()).replace(other_physician.reader.user.email, "")
        pages.add((question, normalize_response(other_physician.post("answer", answer="A"))))
    assert len(pages) == 1
    assert case.reads.filter(correct=False).count() == 3


def test_labelling_page_is_independent_of_other_votes(study, physician):
    study.min_reads = 1
    study.save()
    case = add_case(study)
    physician.get()
    physician.post("answer", answer="B")
    page_without_votes = normalize_response(physician.get())
    add_read(case, ["high", "low", "irrelevant"])

    assert case.consensus.reads == 1
    assert normalize_response(physician.get()) == page_without_votes
    assert physician.post("save_labels").json() == {"labels": [None] * 3, "closed": False, "now": ANY}


def test_answer_only_read_does_not_reveal_correctness(study):
    replace_offers(add_case(study), answer_only=True)
    distinct_responses = set()
    for letter in "AB":
        other_physician = PhysicianTestClient(add_reader(study))
        other_physician.get()
        token = other_physician.token
        responses = [
            other_physician.post("answer", answer=letter),
            other_physician.post("save_labels", token, s1="high"),
            other_physician.get("start"),
        ]
        distinct_responses.add(
            tuple(normalize_response(response).replace(other_physician.reader.user.email, "") for response in responses)
        )
    assert len(distinct_responses) == 1


@pytest.mark.parametrize("step", ["answer", "save_labels", "submit", "skip", "undo_skip", "report_time", "flag"])
def test_other_readers_token_returns_404(study, physician, step):
    add_case(study)
    physician.get()
    physician.post("answer", answer="B")
    fields = {"answer": "A", "s1": "high", "s2": "high", "s3": "high", "reason": "other"}

    assert PhysicianTestClient(add_reader(study)).post(step, physician.token, **fields).status_code == 404
    read = physician.read
    assert (read.state, read.labels, read.flags.count()) == ("labelling", [None] * 3, 0)


@pytest.mark.parametrize("role", [Role.ADMIN, Role.RESEARCHER])
def test_staff_cannot_open_reading_page(study, client, role):
    client.force_login(add_member(study, role))
    assert client.get(reverse("read", args=[study.slug])).status_code == 403


def test_case_text_is_escaped(study, physician):
    markup = "<img src=x onerror=alert(1)>"
    options = [{"letter": letter, "text": markup} for letter in "AB"]
    add_case(study, sentences=[markup], question=markup, options=options)
    for response in (physician.get(), physician.post("answer", answer="B")):
        assert "<img src=x" not in response.text
        assert "&lt;img src=x" in response.text


def test_reading_page_is_not_cacheable(study, physician):
    add_case(study)
    assert "no-store" in physician.get()["Cache-Control"]
