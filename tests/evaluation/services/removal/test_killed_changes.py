"""An admin's change takes effect whole or not at all, if its process gets SIGKILL after any commit."""

import itertools
from collections import Counter
from functools import partial

import pytest

from annotation import jobs
from annotation.models import Consensus, Job, Offer, PendingChange, Study
from annotation.services.consensus import changes
from annotation.services.studies.lifecycle import create_study, update_study
from evaluation.models import ModelResult, ModelRun
from evaluation.services.removal.study_deletion import delete_draft_study
from evaluation.services.runs import scheduling
from tests.support.crashes import defer_changes, run_until_killed
from tests.support.factories import add_case, add_read, add_reader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def kill_until_complete(study, action, is_committed):
    """Kill `action` after each commit until `is_committed()`, then each batch. Return the number of killed batches."""
    commit_counts = itertools.count(1)
    while not is_committed():
        assert not PendingChange.objects.exists()
        assert run_until_killed(action, next(commit_counts))
    assert Job.objects.filter(queue=jobs.BULK_QUEUE).exists()
    kill_count = 0
    while changes.has_pending_changes(study):
        kill_count += run_until_killed(partial(changes.apply_pending_changes, study), 1)
    jobs.drain_queue(study)
    return kill_count


def test_killed_change_of_the_read_target_is_applied_once(transactional_db, study, monkeypatch):
    readers, expected = [add_reader(study) for _ in range(3)], {}
    for index, case in enumerate([add_case(study, sentences=1) for _ in range(5)]):
        labels = ["high", "low", "high"][: index % 4]
        for reader, label in zip(readers, labels, strict=False):
            add_read(case, [label], reader=reader)
        if len(labels) >= 2:
            expected[case.pk] = [[Counter(labels)[name] for name in ("high", "low", "irrelevant")]]
    defer_changes(monkeypatch)
    action = partial(update_study, study=study, read_target=4, min_reads=2)
    assert kill_until_complete(study, action, Study.objects.filter(read_target=4).exists) == 3
    assert list(Offer.objects.order_by("pk").values_list("target", "counted", "state")) == [
        (4, index % 4, "open") for index in range(5)
    ]
    assert dict(Consensus.objects.values_list("pk", "counts")) == expected
    assert study.audit_events.filter(action="study.updated").count() == 1


def test_killed_deletion_of_a_model_run_is_finished(transactional_db, study, monkeypatch):
    for _ in range(3):
        add_case(study)
    run = ModelRun.objects.create(study=study, name="m", model="a/b", backend="local", settings={})
    scheduling.start_model_run(run)
    run.results.filter(case__external_id="c1").update(status="failed")
    defer_changes(monkeypatch)
    action = partial(scheduling.delete_empty_model_run, run)
    assert kill_until_complete(study, action, ModelRun.objects.filter(attached=False).exists) == 2
    assert not (ModelRun.objects.exists() or ModelResult.objects.exists() or Job.objects.exists())


def test_killed_deletion_of_a_study_is_finished(transactional_db):
    add_case(study := create_study(slug="draft", status=Study.Status.DRAFT))
    kill_until_complete(study, partial(delete_draft_study, study=study), lambda: not study.cases.exists())
    assert not Study.objects.exists()
