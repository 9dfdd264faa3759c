"""Tie requests and rulings follow the current ties, and unassignable offers appear in the queue."""

import pytest
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.models import Consensus, Read
from annotation.services.assignment import claims
from annotation.services.moderation import ties
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.moderation.unassignable import find_unassignable_case_groups
from annotation.services.participants.cohorts import save_cohort
from annotation.services.participants.readers import move_readers_to_cohort, suspend_readers
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import set_study_status
from tests.annotation.services.moderation.reading import get_consensus_relevance, read_next_case, submit_label_letters
from tests.annotation.services.moderation.test_ties import add_tied_case, export_sentence_rows
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.factories import add_case, add_reader


@pytest.fixture
def adjudicators(study):
    return save_cohort(study=study, name="judges", role="adjudicating")


def replace_last_vote(study, letters):
    exclude_reader(reader=Read.objects.filter(counted=True).latest("pk").reader)
    jobs.drain_queue(study)
    read_next_case(study, "B", letters)


def list_unassignable_work(study):
    return [(work.kind, work.reader_count, work.case_ids) for work in find_unassignable_case_groups(study)]


def test_adjudication_request_follows_current_ties(study, adjudicators):
    case = add_case(study)
    for letters in ("hhh", "hll", "hil"):
        read_next_case(study, "B", letters)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    replace_last_vote(study, "hli")
    ruling = read_next_case(study, "B", "h", add_reader(study, "judges"))
    assert ruling.positions == [3]
    assert get_consensus_relevance(case) == [True, False, True]


def test_adjudication_in_progress_follows_current_ties(study, adjudicators):
    case = add_case(study)
    for letters in ("hhh", "hll", "hil"):
        read_next_case(study, "B", letters)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    read = read_next_case(study, "B", "", add_reader(study, "judges"))
    replace_last_vote(study, "hli")
    stale_submit = transitions.save_labels(reader=read.reader, token=read.token, labels={2: "high"}, submit=True)
    assert (stale_submit.state, stale_submit.positions) == ("labelling", [3])
    submit_label_letters(stale_submit, "h")
    assert get_consensus_relevance(case) == [True, False, True]


def test_request_closes_when_tie_ends(study, adjudicators):
    add_tied_case(study)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    adjudicator = read_next_case(study, "B", "", add_reader(study, "judges")).reader
    replace_last_vote(study, "hli")
    assert claims.get_or_claim_read(adjudicator) is None
    assert claims.get_or_claim_read(add_reader(study, "judges")) is None


def test_ruling_applies_only_while_sentence_is_tied(study, adjudicators):
    case = add_tied_case(study)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    read_next_case(study, "B", "h", add_reader(study, "judges"))
    replace_last_vote(study, "hli")
    assert get_consensus_relevance(case) == [True, False, False]
    assert get_report_statistics(study)["consensus"]["relevant_sentences"] == 1
    exported = export_sentence_rows(study)[1]
    assert (exported["label"], exported["adjudicated"]) == ("low", False)
    replace_last_vote(study, "hii")
    assert get_consensus_relevance(case) == [True, True, False]


def test_extra_reads_are_withdrawn_once_a_ruling_settles_the_tie(study, adjudicators):
    case = add_tied_case(study)
    ties.request_tie_break_reads(study=study, read_count=2)
    claimed_read = claims.get_or_claim_read(add_reader(study))
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    read_next_case(study, "B", "h", add_reader(study, "judges"))
    assert case.offers.values_list("target", "state").get(cohort=None) == (4, "taken")
    Read.objects.filter(pk=claimed_read.pk).update(held_until=timezone.now())
    claims.release_expired_claims()
    jobs.drain_queue(study)
    assert case.offers.values_list("target", "state").get(cohort=None) == (3, "done")


def test_admin_cancels_requests(study, admin_client, adjudicators):
    case = add_tied_case(study)
    ties.request_tie_break_reads(study=study)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    in_progress = read_next_case(study, "B", "", add_reader(study, "judges"))
    assert 'name="cancel"' in admin_client.get(reverse("ties", args=["pilot"])).text
    admin_client.post(reverse("resolve_all_ties", args=["pilot"]), {"way": "reads:1", "cancel": ""})
    assert list(case.offers.values_list("cohort", "target", "state")) == [(None, 3, "done")]
    submit_label_letters(in_progress, "h")
    assert Consensus.objects.get().ties == [2]


def test_admin_cancels_ruling_and_sends_tie_again(study, admin_client, adjudicators):
    case = add_tied_case(study)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    read_next_case(study, "B", "h", add_reader(study, "judges"))
    url = reverse("moderate_case", args=["pilot", case.pk, "cancel-rulings"])
    assert url in admin_client.get(reverse("case", args=["pilot", case.pk])).text
    admin_client.post(url)
    assert get_consensus_relevance(case) == [True, False, False]
    assert Consensus.objects.get().ties == [2]
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    read_next_case(study, "B", "i", add_reader(study, "judges"))
    assert export_sentence_rows(study)[1]["label"] == "irrelevant"


def test_tie_that_no_adjudicator_can_take_is_in_queue(study, admin_client, adjudicators):
    case = add_tied_case(study)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    assert list_unassignable_work(study) == [("ties", 0, [case.pk])]
    adjudicator = add_reader(study, "judges")
    assert list_unassignable_work(study) == []
    read_next_case(study, "C", reader=adjudicator)
    assert list_unassignable_work(study) == [("ties", 1, [case.pk])]
    page = admin_client.get(reverse("queue", args=["pilot"])).text
    assert "Nobody can take 1 tied case" in page and "Nothing needs your decision" not in page
    assert admin_client.get(reverse("study", args=["pilot"])).context["unassignable_count"] == 1

    other = add_reader(study, "judges")
    assert list_unassignable_work(study) == []
    suspend_readers(study=study, reader_ids=[other.pk])
    assert list_unassignable_work(study) == [("ties", 1, [case.pk])]
    assert list_unassignable_work(set_study_status(study=study, status="closed")) == []


def test_first_round_is_unassignable_only_after_every_reader_has_seen_it(study):
    case, _ = add_case(study), add_case(study)
    assert list_unassignable_work(study) == []
    read = read_next_case(study, "B", "")
    Read.objects.update(held_until=timezone.now())
    claims.release_expired_claims()
    assert list_unassignable_work(study) == []
    submit_label_letters(read, "hli")
    assert list_unassignable_work(study) == [("first_round", 1, [case.pk])]


def test_undoing_exclusion_restores_consensus_settled_by_extra_reads(study):
    case = add_tied_case(study)
    ties.request_tie_break_reads(study=study, read_count=2)
    read_next_case(study, "B", "hhi"), read_next_case(study, "B", "hhi")
    reader = Read.objects.order_by("pk")[1].reader
    exclude_reader(reader=reader)
    jobs.drain_queue(study)
    assert case.offers.get().state == "done"
    undo_exclusion(reader=reader)
    assert get_consensus_relevance(case) == [True, True, False]
    assert Consensus.objects.values_list("reads", "ties").get() == (5, [])


def test_expired_claim_from_earlier_cohort_does_not_hide_unassignable_tie(study, adjudicators):
    case, reader = add_case(study), add_reader(study)
    Read.objects.filter(pk=claims.get_or_claim_read(reader).pk).update(held_until=timezone.now())
    for letters in ("hhi", "hli", "hii"):
        read_next_case(study, "B", letters)
    move_readers_to_cohort(study=study, reader_ids=[reader.pk], cohort=adjudicators)
    ties.send_ties_to_adjudicators(study=study, cohort=adjudicators)
    assert list_unassignable_work(study) == [("ties", 1, [case.pk])]
