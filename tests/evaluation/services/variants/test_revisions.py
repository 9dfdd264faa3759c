"""Revising a disputed case, and collecting new reads of the revision and of its unchanged copy."""

import pytest
from django.urls import reverse

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Offer, Read, Reader, Role
from annotation.services.assignment import claims
from annotation.services.reads import tagging, transitions
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.services.variants import revision_queue, revisions
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import open_round
from tests.support.factories import add_case, add_member, add_reader

TURNS = [{"role": "user", "content": "My child is hot."}]
CASES = {
    "relevance": {},
    "triage": {"options": [], "answer": "", "question": ""},
    "rubric": {"options": [], "answer": "", "turns": TURNS, "reply": "Give fluids.", "category": "safety"},
}
FORMS = {
    "relevance": {
        "sentences": "Finding 1 is present.\r\n\r\nFinding 2 is present.\r\n\r\nShe is six weeks old.",
        "question": "What next?",
        **{f"option-{letter}": f"Option {letter.lower()}" for letter in "ABCD"},
    },
    "triage": {"text": "Finding 1 is present. She is six weeks old."},
    "rubric": {"turn-1": "My child is hot. She is six weeks old.", "question": "What next?", "reply": "No."},
}


def submit_judgment(read, agrees=True, tag=None):
    reader, study = read.reader, read.reader.study
    answers = dict.fromkeys(study.question_names, "B" if study.is_relevance else "yes" if agrees else "no")
    transitions.submit_answer(reader=reader, token=read.token, answers=answers)
    if study.is_relevance:
        labels = {1: "high", 2: "high" if agrees else "low", 3: "irrelevant"}
        transitions.save_labels(reader=reader, token=read.token, labels=labels, submit=True)
    if tag:
        tagging.update_read_tags(reader=reader, token=read.token, kinds={tag: True}, note="How old?")
    jobs.drain_queue(study)
    return read


def add_disputed_case(study, votes=(True, False), tags=("missing_context", None)):
    case = add_case(study, **CASES[study.protocol])
    for agrees, tag in zip(votes, tags, strict=True):
        submit_judgment(claims.claim_case(add_reader(study), case.pk), agrees, tag)
    return case


def create_two_read_study(protocol="rubric"):
    return create_study(slug="pilot", protocol=protocol, reads=2)


def get_revision_state(study):
    (revision,) = revision_queue.list_revised_case_progress(study, list(revision_queue.filter_revised_cases(study)))
    return revision.state, revision.missing_reader_count


@pytest.mark.parametrize("protocol", CASES)
def test_revision_and_copy_are_offered_only_to_new_readers(db, client, protocol):
    study = create_two_read_study(protocol)
    case = add_disputed_case(study)
    client.force_login(add_member(study, Role.ADMIN))
    url = reverse("revise_case", args=["pilot", case.pk])
    assert url in client.get(reverse("worklist", args=["pilot"])).text
    assert "How old?" in client.get(url).text

    preview = client.post(url, FORMS[protocol]).text
    assert "six weeks old" in "".join(piece.split("</ins>")[0] for piece in preview.split("<ins>")[1:])
    assert study.cases.count() == 1
    assert "Invite 4 more" in client.post(url, FORMS[protocol] | {"open": ""}, follow=True).text
    assert not revision_queue.rank_disputed_cases(study)
    assert [claims.get_or_claim_read(reader) for reader in study.readers.all()] == [None, None]

    new_readers = [add_reader(study) for _ in range(4)]
    assert get_revision_state(study) == ("being read", 0)
    reads = [submit_judgment(claims.get_or_claim_read(reader)) for reader in new_readers]
    assert sorted(read.case.variant for read in reads) == ["repeat", "repeat", "revised", "revised"]
    for read_case in (read.case for read in reads):
        assert ("six weeks" in read_case.text) == (read_case.variant == "revised")
        assert (read_case.reply, read_case.category, read_case.answer) == (case.reply, case.category, case.answer)
    assert Read.objects.filter(counted=True, answer_only=False).count() == 6
    assert get_revision_state(study) == ("read", 0)
    assert "has been read" in client.post(url, FORMS[protocol] | {"open": ""}).text


def test_queue_ranks_disputed_cases_by_reducible_tags(db, client):
    study = create_two_read_study()
    once, twice = add_disputed_case(study), add_disputed_case(study, tags=("missing_context", "ambiguous_wording"))
    add_disputed_case(study, votes=(True, True))
    add_disputed_case(study, tags=("medical_uncertainty", None))
    assert [entry.case_id for entry in revision_queue.rank_disputed_cases(study)] == [twice.pk, once.pk]

    client.force_login(add_member(study, Role.RESEARCHER))
    page = client.get(reverse("worklist", args=["pilot"])).text
    assert "Missing context × 1" in page and "How old?" not in page
    Reader.objects.filter(tags__case=once).update(excluded=True)
    assert [entry.case_id for entry in revision_queue.rank_disputed_cases(study)] == [twice.pk]


def test_case_disagreement_skips_missing_votes():
    reads = [["high", "low", None], ["high", "high", None], ["high", "high", "low"], []]
    assert revision_queue.compute_case_disagreement(reads) == pytest.approx((0 + 2 / 3) / 2)


def test_revision_must_differ_and_is_replaceable_until_claimed(db):
    study = create_two_read_study()
    case = add_disputed_case(study)
    with pytest.raises(InvalidInputError, match="same as the original"):
        revisions.save_revised_case(original=case, question=case.question)
    for question in ("It is safe.", "It is safe for an infant."):
        revisions.save_revised_case(original=case, question=question)
    revised = study.cases.get(variant="revised")
    assert (revised.question, study.cases.count(), Offer.objects.count()) == (question, 3, 3)
    claims.claim_case(add_reader(study), revised.pk)
    with pytest.raises(InvalidInputError, match="has this case open"):
        revisions.save_revised_case(original=case, question="It is kind.")


def test_close_and_reopen_revision_apply_to_both_cases(db):
    study = create_two_read_study()
    case, reader = add_disputed_case(study), add_reader(study)
    revisions.save_revised_case(original=case, question="It is safe.")
    revisions.close_revised_case_to_readers(original=case)
    assert (get_revision_state(study), claims.get_or_claim_read(reader)) == (("stopped", 0), None)
    revisions.open_revised_case_to_readers(original=case)
    assert get_revision_state(study) == ("needs readers", 3) and claims.get_or_claim_read(reader)


def test_revision_and_second_round_never_share_baseline(db):
    study = create_two_read_study("relevance")
    revised, pruned = add_disputed_case(study), add_disputed_case(study)
    revisions.save_revised_case(original=revised, question="What first?")
    create_pruned_variants(study=study, kind="relevant")
    opened = open_round(study=study, variant="relevant", cohort=get_or_create_cohort(study, None))
    assert (opened.case_count, opened.other_cohort_count) == (1, 1)
    with pytest.raises(InvalidInputError, match="second round"):
        revisions.save_revised_case(original=pruned, question="What first?")
