"""A change that is applied in batches has the effect of one that is applied at once."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.db import connection, transaction

from annotation import jobs
from annotation.database import try_named_lock
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from annotation.models import Consensus, Offer, Read, Reader
from annotation.services.assignment import claims, progress
from annotation.services.consensus import changes
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.participants.cohorts import save_cohort
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, update_study
from evaluation.services.reports.report_cache import get_or_build_report
from pertinent.api import viewsets
from tests.support.api_client import ApiClient
from tests.support.crashes import defer_changes
from tests.support.factories import add_case, add_member, add_read, add_reader

COHORT_SETTINGS = [
    {"role": "voting", "selection": "all", "read_target": None},
    {"role": "voting", "selection": "all", "read_target": 1},
    {"role": "compared", "selection": "all", "read_target": 2},
    {"role": "voting", "selection": "sample", "sample_size": 2, "read_target": 3},
]


@pytest.fixture
def deferred(monkeypatch):
    defer_changes(monkeypatch)


def finish_read(read, labels=("high", "low", "low")):
    arguments = {"reader": read.reader, "token": read.token}
    if transitions.submit_answer(**arguments, answers={"answer": "B"}).state == "labelling":
        transitions.save_labels(**arguments, labels=dict(enumerate(labels, 1)), submit=True)


def run_random_actions(slug, seed):
    """Return the derived state after a sequence of admins' and readers' actions."""
    rng, study = random.Random(seed), create_study(slug=slug, reads=3, min_reads=1, attempts=30)
    cases = [add_case(study, f"c{index}") for index in range(3)]
    reader_ids = [add_reader(study, cohort).pk for cohort in "aaaabb"]
    for _ in range(45):
        reader, case = Reader.objects.get(pk=rng.choice(reader_ids)), rng.choice(cases)
        action, labels = rng.random(), rng.choices(LABELS, k=3)
        if action < 0.12:
            update_study(study=study, read_target=rng.randint(1, 4), rule=rng.choice(["mean", "majority"]))
        elif action < 0.2:
            # A recount sees the latest exclusions, so it would skip the state between two of them.
            changes.apply_pending_changes(study)
            (undo_exclusion if reader.excluded else exclude_reader)(reader=reader)
        elif action < 0.28:
            changes.apply_pending_changes(study)
            save_cohort(study=study, cohort=study.cohorts.get(name="b"), **rng.choice(COHORT_SETTINGS))
        elif read := reader.reads.filter(case=case).first():
            with suppress(InvalidInputError):
                finish_read(read, labels)
        elif not reader.excluded:
            # A new offer cannot be claimed until its batch has created it.
            if study.pending_changes.filter(operation="create_cohort_offers").exists():
                changes.apply_pending_changes(study)
            claims.claim_case(reader, case.pk)
    jobs.drain_queue(study)
    assert not study.pending_changes.exists()
    reads = Read.objects.filter(case__study=study).order_by("pk")
    offer_fields = ("family", "cohort__name", "target", "counted", "claimed", "attempts", "max_filled_slots", "state")
    return (
        [(read.family, read.state, read.usable, read.counted, read.surplus, not read.held_until) for read in reads],
        set(study.offers.values_list(*offer_fields)),
        list(Consensus.objects.filter(case__study=study).order_by("pk").values_list("counts", "relevant")),
    )


@pytest.mark.parametrize("seed", range(4))
def test_deferred_changes_equal_immediate_ones(db, request, seed):
    expected = run_random_actions("immediate", seed)
    request.getfixturevalue("deferred")
    assert run_random_actions("deferred", seed) == expected


@pytest.fixture
def lowered_study(study, deferred):
    """Return a study whose target has fallen to the one read that its first five of six cases have."""
    reader = add_reader(study)
    for case in [add_case(study) for _ in range(6)][:5]:
        add_read(case, ["high", "low", "low"], reader=reader)
    return update_study(study=study, read_target=1, min_reads=1)


def test_reader_skips_offers_that_a_pending_change_closes(lowered_study):
    assert claims.get_or_claim_read(add_reader(lowered_study)).family == "c6"
    assert lowered_study.offers.filter(state=Offer.State.OPEN).count() == 4


def test_reader_skips_closing_offers_at_both_ends_of_the_queue(study, deferred):
    reader, cases = add_reader(study), [add_case(study) for _ in range(7)]
    for case in cases[:3] + cases[4:]:
        add_read(case, ["high", "low", "low"], reader=reader)
    update_study(study=study, read_target=1, min_reads=1)
    assert claims.get_or_claim_read(add_reader(study)).case == cases[3]
    # Only the head's first offer was tried.
    assert study.offers.filter(state=Offer.State.OPEN).count() == 5


def test_reader_is_not_told_of_the_end_during_a_change(lowered_study):
    jobs.drain_queue(lowered_study)
    reader = add_reader(lowered_study)
    finish_read(claims.get_or_claim_read(reader))
    assert progress.has_finished_study(reader)
    update_study(study=lowered_study, read_target=2)
    assert claims.get_or_claim_read(reader) is None
    assert (progress.get_no_next_case_reason(reader), progress.has_finished_study(reader)) == ("updating", False)


def test_failed_batch_is_applied_once_on_retry(study, deferred, monkeypatch):
    for _ in range(5):
        add_case(study)
    update_study(study=study, read_target=5)
    rebuild = changes.aggregation.rebuild_consensus

    def fail_in_second_batch(study, case_ids):
        if study.count_pending_case_updates() < 3:
            raise RuntimeError
        rebuild(study, case_ids)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(changes.aggregation, "rebuild_consensus", fail_in_second_batch)
        changes.apply_pending_changes(study)
    assert list(study.offers.order_by("pk").values_list("target", flat=True)) == [5, 5, 3, 3, 3]
    jobs.drain_queue(study)
    assert set(study.offers.values_list("target", flat=True)) == {5}


def test_rolled_back_change_leaves_nothing_pending(study, deferred):
    add_case(study)
    with pytest.raises(RuntimeError), transaction.atomic():
        update_study(study=study, read_target=5)
        raise RuntimeError
    assert not study.pending_changes.exists()


def test_cohort_change_is_refused_while_its_last_one_is_pending(study, deferred):
    add_case(study)
    cohort = save_cohort(study=study, name="own", read_target=2)
    with pytest.raises(InvalidInputError):
        save_cohort(study=study, cohort=cohort, read_target=1)
    assert save_cohort(study=study, cohort=cohort, quota=5).read_target == 2


def test_report_finishes_pending_changes(lowered_study):
    assert get_or_build_report(lowered_study).is_current
    assert not lowered_study.pending_changes.exists()
    assert lowered_study.offers.filter(state=Offer.State.DONE).count() == 5


def test_api_returns_whole_results_or_503(lowered_study, monkeypatch):
    api = ApiClient(add_member(lowered_study, "admin"))
    with monkeypatch.context() as patch:
        patch.setattr(viewsets, "CHANGE_TIMEOUT_SECONDS", 0)
        response = api.get("progress/")
        assert (response.status_code, response["Retry-After"]) == (503, "5")
        assert api.get().json()["read_target"] == 1
    assert (api.get("progress/").json()["done"], len(api.list_rows("consensus/"))) == (5, 5)


@pytest.mark.parametrize(("path", "headers"), [("", {}), ("", {"HX-Request": "true"}), ("settings/", {})])
def test_staff_page_shows_pending_change(client, lowered_study, path, headers):
    client.force_login(add_member(lowered_study, "admin"))
    assert client.get(f"/studies/pilot/{path}", headers=headers).text.count('data-code="changes_pending"') == 1
    jobs.drain_queue(lowered_study)
    assert "changes_pending" not in client.get(f"/studies/pilot/{path}", headers=headers).text


def test_only_the_holder_of_the_batch_lock_applies_changes(transactional_db, study, deferred, monkeypatch):
    def try_applying():
        with closing(connection):
            return changes.apply_pending_changes(study, timeout_seconds=0.05)

    monkeypatch.setattr(changes, "FOREGROUND_SECONDS", 0)
    add_case(study)
    update_study(study=study, read_target=5)
    with ThreadPoolExecutor(1) as pool:
        with try_named_lock(f"changes-{study.pk}", study.pk, blocking=True):
            assert not pool.submit(try_applying).result()
            assert study.offers.get().target == 3
        assert pool.submit(try_applying).result()
    assert study.offers.get().target == 5
