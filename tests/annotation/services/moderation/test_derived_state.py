"""Derived state (qualification, votes, accuracy and offers) after an admin's change."""

from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.models import Read, Reader
from annotation.services.assignment import claims
from annotation.services.moderation import review_queue
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.moderation.case_editing import correct_case
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.moderation.retirement import retire_case
from annotation.services.monitoring.reader_metrics import compute_reader_metrics
from annotation.services.monitoring.study_progress import compute_study_progress
from annotation.services.participants.cohorts import COHORT_FIELDS, save_cohort
from annotation.services.participants.readers import admit_unqualified_readers, move_readers_to_cohort, suspend_readers
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.reads import transitions
from annotation.services.reads.timing import TimeReport
from annotation.services.reads.versions import get_current_edit_timestamp
from annotation.services.studies.lifecycle import create_study, set_study_status, update_study
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.variants.revisions import open_revised_case_to_readers, save_revised_case
from evaluation.services.variants.second_round import close_round
from tests.annotation.services.moderation.reading import read_next_case, submit_label_letters
from tests.annotation.services.moderation.test_ties import add_tied_case
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.factories import add_case, add_reader


def answer_qualifying_set(study, letters):
    reader = add_reader(study)
    for letter in letters:
        read_next_case(study, letter, reader=reader)
    return reader


def list_qualifications():
    return list(Reader.objects.order_by("pk").values_list("qualified", flat=True))


@pytest.mark.parametrize(
    "change", [lambda case: correct_answer_key(case=case, letter="C"), lambda case: retire_case(case=case)]
)
def test_qualifying_case_change_never_revokes_qualification(study, change):
    first, *_ = [add_case(study, purpose="qualifying") for _ in range(3)]
    answer_qualifying_set(study, "BBA")
    admit_unqualified_readers(study=study, reader_ids=[answer_qualifying_set(study, "AAA").pk])
    answer_qualifying_set(study, "AAA")
    change(first)
    assert list_qualifications() == [True, True, False]


def test_retiring_whole_qualifying_set_unblocks_failed_reader(study):
    qualifying_case, case = add_case(study, purpose="qualifying"), add_case(study)
    reader = answer_qualifying_set(study, "A")
    retire_case(case=qualifying_case)
    assert claims.get_or_claim_read(reader).case == case


def test_suspended_reader_casts_no_vote_with_held_case(study):
    case = add_case(study)
    read = read_next_case(study, "B", "")
    suspend_readers(study=study, reader_ids=[read.reader_id])
    submit_label_letters(read, "hli")
    assert Read.objects.values_list("counted", "surplus", "labels").get() == (
        False,
        True,
        ["high", "low", "irrelevant"],
    )
    assert case.offers.values_list("counted", "claimed").get() == (0, 0)


def test_suspended_reader_casts_no_triage_vote(db):
    study = create_study(slug="t", protocol="triage")
    add_case(study, options=[], answer="")
    read = claims.get_or_claim_read(add_reader(study))
    suspend_readers(study=study, reader_ids=[read.reader_id])
    transitions.submit_answer(reader=read.reader, token=read.token, answers=dict.fromkeys(study.question_names, "yes"))
    assert Read.objects.values_list("state", "counted").get() == ("finished", False)


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("compared", ("new", True, False)),
        ("adjudicating", ("physicians", False, False)),
        ("voting", ("physicians", True, True)),
    ],
)
def test_held_case_votes_only_if_reader_still_votes(study, role, expected):
    add_case(study)
    read = read_next_case(study, "B", "")
    move_readers_to_cohort(
        study=study, reader_ids=[read.reader_id], cohort=save_cohort(study=study, name="new", role=role)
    )
    submit_label_letters(read, "hli")
    assert Read.objects.values_list("cohort__name", "usable", "counted").get() == expected


@pytest.mark.parametrize("exit_by", ["skip", "withdrawal"])
def test_correct_answer_without_labels_counts_in_accuracy(study, exit_by):
    add_case(study)
    for letter in "CCA":
        read_next_case(study, letter)
    assert get_report_statistics(study)["reads"]["accuracy"] == 0
    read = read_next_case(study, "B", "")
    if exit_by == "skip":
        transitions.skip_read(reader=read.reader, token=read.token)
    else:
        withdraw_from_study(reader=read.reader, keep_reads=True)
    jobs.drain_queue(study)
    assert review_queue.find_case_ids_to_review(study)["suspect"] == []
    assert get_report_statistics(study)["reads"]["accuracy"] == 0.25
    progress = compute_study_progress(study)
    assert (progress.correct_count, progress.graded_count) == (1, 4)
    assert ExportOptions().filter_reads(study).filter(correct=True, counted=False).count() == 1


def test_correct_answer_being_labelled_prevents_suspect_key(study):
    add_case(study)
    read_next_case(study, "B", "")
    for letter in "CCA":
        read_next_case(study, letter)
    assert review_queue.find_case_ids_to_review(study)["suspect"] == []


def test_accuracy_excludes_retired_case(study):
    retired, _ = add_case(study), add_case(study)
    reader = read_next_case(study, "C").reader
    read_next_case(study, "B", reader=reader)
    retire_case(case=retired)
    progress = compute_study_progress(study)
    assert (progress.correct_count, progress.graded_count) == (1, 1)
    assert compute_reader_metrics(study)[reader.pk].accuracy == 1


@pytest.mark.parametrize("status", ["closed", "paused"])
def test_labelling_after_key_correction_waits_until_study_is_open(study, admin_client, status):
    case = add_case(study)
    read = read_next_case(study, "C")
    set_study_status(study=study, status=status)
    page = admin_client.post(reverse("moderate_case", args=["pilot", case.pk, "key"]), {"letter": "C"}, follow=True)
    assert f"which is {status}" in page.text
    assert claims.get_or_claim_read(Reader.objects.get()) is None
    set_study_status(study=study, status="open")
    assert claims.get_or_claim_read(Reader.objects.get()) == read


def test_key_correction_reopens_set_aside_case(db):
    study = create_study(slug="s", attempts=3, stopping="fixed")
    case = add_case(study)
    for letter in "CAD":
        read_next_case(study, letter)
    assert case.offers.get().state == "set_aside"
    correct_answer_key(case=case, letter="C")
    assert case.offers.values_list("state", "attempt_cap").get() == ("open", 6)
    assert review_queue.find_case_ids_to_review(study)["set_aside"] == []


@pytest.mark.parametrize("read_target", [None, 3, 5])
@pytest.mark.parametrize("change", [{"role": "compared"}, {"selection": "sample", "sample_size": 1}])
def test_reverting_cohort_change_restores_target(study, read_target, change):
    add_case(study)
    cohort = save_cohort(study=study, name="board", read_target=read_target)
    offers_before = list(study.offers.order_by("pk").values_list("cohort", "target"))
    for fields in (change, {"quota": 9}, {"role": "voting", "selection": "all"}):
        # The page posts every field, with the values that it showed.
        save_cohort(study=study, cohort=cohort, **{name: getattr(cohort, name) for name in COHORT_FIELDS} | fields)
    assert cohort.read_target == read_target
    assert list(study.offers.order_by("pk").values_list("cohort", "target")) == offers_before


def test_closed_revision_stays_closed_after_settings_change_and_exclusion(study):
    case = add_tied_case(study)
    save_revised_case(original=case, question="What is the next step?")
    reader = read_next_case(study).reader
    close_round(study=study, variant="revised")
    update_study(study=study, rule="mean")
    assert claims.get_or_claim_read(add_reader(study)) is None
    exclude_reader(reader=reader)
    assert claims.get_or_claim_read(add_reader(study)) is None
    undo_exclusion(reader=reader)
    assert reader.reads.get().counted
    open_revised_case_to_readers(original=case)
    assert claims.get_or_claim_read(add_reader(study)).case.variant


def test_skip_of_practice_case_cannot_be_undone_once_it_is_a_study_case(study):
    case = add_case(study, purpose="practice")
    read = claims.get_or_claim_read(add_reader(study))
    transitions.skip_read(reader=read.reader, token=read.token)
    correct_case(case=case, purpose="study")
    assert transitions.undo_skip(reader=read.reader, token=read.token).state == "skipped"


def test_claim_stored_without_timers_gets_only_the_reported_time(study):
    add_case(study)
    read = claims.get_or_claim_read(add_reader(study))
    Read.objects.update(claimed_at=timezone.now() - timedelta(days=2))
    migration = import_module("annotation.migrations.0010_closed_offers_and_filled_slots")
    migration.start_timers(apps, SimpleNamespace(connection=connection))
    report = TimeReport(seconds=4, started_at=get_current_edit_timestamp())
    assert (
        transitions.submit_answer(
            reader=read.reader, token=read.token, answers={"answer": "C"}, time=report
        ).answer_seconds
        == 4
    )
