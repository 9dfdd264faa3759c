"""What readers and other admins' actions meet while a change is pending."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Consensus, Offer, Study
from annotation.services.assignment import claims
from annotation.services.consensus import changes
from annotation.services.moderation import missing_figures, ties
from annotation.services.moderation.exclusions import exclude_reader
from annotation.services.moderation.reopening import reopen_set_aside_cases
from annotation.services.moderation.retirement import restore_case
from annotation.services.participants import cohorts
from annotation.services.participants.readers import move_readers_to_cohort
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort, update_study
from annotation.services.studies.phi_confirmations import revoke_phi_confirmations
from evaluation.models import ModelRun, UnmadeVariant
from evaluation.services.runs import scheduling
from evaluation.services.variants import llm_scheduling, review
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import close_round, open_round
from tests.evaluation.services.phi_withholding.cases import (
    add_identified_case,
    confirm_flagged_cases,
    get_withheld_names,
)
from tests.support.crashes import defer_changes
from tests.support.factories import add_case, add_read, add_reader


@pytest.fixture
def defer(monkeypatch):
    """Return a function after which changes stay pending, even those that their service would finish."""

    def start_deferring():
        defer_changes(monkeypatch)
        monkeypatch.setattr(changes, "open_change_transaction", lambda study: changes.transaction.atomic())

    return start_deferring


def add_labelled_cases(study, *ballots, case_count=3):
    readers, cases = [add_reader(study) for _ in ballots], [add_case(study, sentences=2) for _ in range(case_count)]
    for case in cases:
        for reader, labels in zip(readers, ballots, strict=True):
            add_read(case, labels, reader=reader)
    return cases, readers


def test_claim_survives_a_cohort_change_that_follows_a_pending_change(study, defer):
    add_case(study)
    read = claims.get_or_claim_read(reader := add_reader(study))
    defer()
    update_study(study=study, read_target=4)
    cohorts.save_cohort(study=study, cohort=reader.cohort, read_target=1)
    jobs.drain_queue(study)
    read.refresh_from_db()
    assert read.held_until and reader.cohort.offers.get().claimed == 1


def test_approval_does_not_enlarge_a_pending_sample(db, defer):
    study = create_study(slug="triage", protocol="triage")
    for name in "abcdef":
        add_case(study, name)
        add_case(study, name, variant="summary", review="pending")
    defer()
    review.approve_variants(study=study, cases=study.cases.all())
    cohort = cohorts.save_cohort(study=study, name="sample", selection="sample", sample_size=2)
    planned_ids = study.pending_changes.get(operation="create_cohort_offers").case_ids
    jobs.drain_queue(study)
    families = Case.objects.filter(pk__in=planned_ids).values_list("external_id", flat=True)
    assert sorted(cohort.offers.values_list("family", flat=True)) == sorted([*families, *families])


def test_nobody_joins_a_cohort_that_is_being_deleted(study, defer, monkeypatch):
    add_case(study)
    reader, cohort = add_reader(study), cohorts.save_cohort(study=study, name="own", read_target=2)
    defer()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(cohorts, "finish_cohort_deletion", lambda *_: 1 / 0)
        cohorts.delete_cohort(study=study, cohort=cohort)
    with pytest.raises(InvalidInputError):
        move_readers_to_cohort(study=study, reader_ids=[reader.pk], cohort=cohort)
    with pytest.raises(InvalidInputError):
        get_or_create_cohort(study, "own")
    jobs.drain_queue(study)
    assert list(study.cohorts.all()) == [reader.cohort]


def test_tie_requests_follow_a_pending_change(study, defer):
    cases, readers = add_labelled_cases(study, ["high", "low"], ["low", "low"], ["high", "low"])
    update_study(study=study, min_reads=2)
    cohort = cohorts.save_cohort(study=study, name="judges", role="adjudicating")
    defer()
    exclude_reader(reader=readers[2])
    assert ties.send_ties_to_adjudicators(study=study, cohort=cohort, case=cases[0]) == 1
    assert ties.cancel_tie_requests(study=study, case=cases[0]) == 1
    # A request for one case runs in a transaction, which must not include the other cases.
    assert Consensus.objects.exclude(ties=[]).count() == 1
    assert ties.send_ties_to_adjudicators(study=study, cohort=cohort) == 3


def test_round_omits_a_variant_that_became_stale_and_blocks_claims_while_closing(study, defer):
    add_labelled_cases(study, *[["high", "low"]] * 3)
    create_pruned_variants(study=study, kind="relevant")
    reader = add_reader(study, "second")
    defer()
    open_round(study=study, variant="relevant", cohort=reader.cohort)
    study.cases.filter(variant="relevant", external_id="c1").update(derivation={"stale": True})
    jobs.drain_queue(study)
    assert sorted(reader.cohort.offers.values_list("family", flat=True)) == ["c2", "c2", "c3", "c3"]
    close_round(study=study, variant="relevant")
    assert not any(claims.claim_case(reader, offer.case_id) for offer in reader.cohort.offers.all())
    jobs.drain_queue(study)
    assert set(reader.cohort.offers.values_list("target", flat=True)) == {0}


def test_snapshot_has_the_current_settings(study):
    update_study(study=Study.objects.get(), rule="mean")
    with changes.open_settled_snapshot(study):
        assert study.rule == "mean"


def test_bulk_retirement_reaches_readers_at_once_and_can_be_undone(study, defer):
    cases = [add_case(study, name, ["The ECG is shown in Figure 1."]) for name in "abc"]
    add_case(study, "a", variant="summary")
    complete_case = add_case(study)
    defer()
    assert missing_figures.retire_cases_lacking_figures(study=study, case_ids=[case.pk for case in cases[:2]]) == 2
    assert claims.get_or_claim_read(add_reader(study)).case_id in (cases[2].pk, complete_case.pk)
    restore_case(case=cases[0])
    assert missing_figures.dismiss_cases_lacking_figures(study=study, case_ids=[cases[2].pk]) == 1
    jobs.drain_queue(study)
    assert list(study.cases.filter(retired=True)) == [cases[1]]
    assert missing_figures.find_cases_lacking_figures(study) == [cases[0].pk]


def test_bulk_reopening_is_one_change(study, defer):
    update_study(study=study, attempt_cap=3, stopping="fixed")
    readers = [add_reader(study) for _ in range(3)]
    for case in [add_case(study) for _ in range(3)]:
        for reader in readers:
            add_read(case, answer="A", reader=reader)
    defer()
    assert reopen_set_aside_cases(study=study, attempts=2) == study.count_pending_case_updates() == 3
    jobs.drain_queue(study)
    assert set(study.offers.values_list("state", "attempt_cap")) == {(Offer.State.OPEN, 5)}


def test_revocation_follows_a_pending_confirmation(study, defer):
    cases = [add_identified_case(study, name) for name in "abc"]
    defer()
    assert confirm_flagged_cases(study) == study.count_pending_case_updates() == 3
    assert revoke_phi_confirmations(study=study, case_ids=[cases[1].pk]) == 1
    jobs.drain_queue(study)
    assert get_withheld_names(study) == {("b", "")}


def test_pending_rejection_blocks_claims_and_other_decisions(db, defer):
    study = create_study(slug="triage", protocol="triage")
    variants = [add_case(study, name, variant="summary") for name in "abc"]
    defer()
    assert review.reject_variants(study=study, cases=study.cases.all()) == 3
    assert claims.claim_case(add_reader(study), variants[2].pk) is None
    with pytest.raises(InvalidInputError):
        review.approve_variants(study=study, cases=study.cases.all())
    jobs.drain_queue(study)
    assert (set(study.cases.values_list("review", flat=True)), study.offers.count()) == ({"rejected"}, 0)


def test_rewrites_are_restarted_and_cancelled_in_batches(study, defer):
    for name in "abc":
        add_case(study, name)
    add_case(study, "a", variant="summary", review="rejected", derivation={"method": "model", "model": "other"})
    defer()
    for _ in range(2):
        assert llm_scheduling.start_variant_generation(study=study, kind="summary", model="a/b").queued_count == 3
    changes.apply_pending_changes(study)
    assert (UnmadeVariant.objects.count(), study.cases.count()) == (3, 3)
    llm_scheduling.cancel_variant_generation(writer=study.writers.get())
    changes.apply_pending_changes(study)
    assert not UnmadeVariant.objects.exists()


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has no row locks.")
@pytest.mark.parametrize(
    "name", ["start_model_run", "retry_failed_cases", "cancel_model_run", "delete_empty_model_run"]
)
def test_run_action_locks_cases_before_the_run(study, name):
    run = ModelRun.objects.create(study=study, name="m", model="a/b", backend="local", settings={})
    for status in ("failed", "pending"):
        run.results.create(case=add_case(study), question="answer", status=status)
    with CaptureQueriesContext(connection) as queries:
        getattr(scheduling, name)(run)
    locks = [query["sql"] for query in queries if "FOR NO KEY UPDATE" in query["sql"]]
    run_index = next(index for index, sql in enumerate(locks) if "evaluation_modelrun" in sql)
    assert any("FROM annotation_case WHERE id IN" in sql for sql in locks[:run_index])
