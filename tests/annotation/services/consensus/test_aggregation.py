import pytest

from annotation import jobs
from annotation.models import Consensus, Read
from annotation.services.consensus import aggregation
from annotation.signals import consensus_changed
from tests.support.factories import add_case, add_read


@pytest.fixture
def consensus_events():
    events = []

    def record_event(case_ids, **_):
        events.append(case_ids)

    consensus_changed.connect(record_event)
    yield events
    consensus_changed.disconnect(record_event)


def test_third_counted_read_creates_consensus_and_sends_signal_once(study, consensus_events):
    case = add_case(study)
    add_read(case, ["high", "high", "low"])
    add_read(case, ["high", "low", "low"])
    add_read(case, ["irrelevant"] * 3, answer="A")
    assert not Consensus.objects.exists()

    add_read(case, ["low", "irrelevant", "low"])
    add_read(case, ["irrelevant"] * 3, surplus=True)
    aggregation.rebuild_consensus(study, [case.pk])
    consensus = Consensus.objects.get()
    assert (consensus.reads, consensus.counts) == (3, [[2, 1, 0], [1, 1, 1], [0, 3, 0]])
    assert consensus.relevant == [True, False, False]
    assert consensus_events == [[case.pk]]


def test_read_without_labels_counts_but_adds_no_vote(study):
    case = add_case(study)
    for labels in ([], ["high", None, "low"], ["high", None, None]):
        add_read(case, labels, imported=True)
    assert Consensus.objects.values_list("reads", "counts").get() == (3, [[2, 0, 0], [0, 0, 0], [0, 1, 0]])


def test_answer_only_reads_create_no_consensus(study):
    case = add_case(study)
    for _ in range(3):
        add_read(case, answer_only=True)
    assert not Consensus.objects.exists()


def test_consensus_is_deleted_when_reads_stop_counting(study, consensus_events):
    case = add_case(study)
    reads = [add_read(case, ["high"] * 3) for _ in range(3)]
    Read.objects.filter(pk=reads[0].pk).update(counted=False)
    aggregation.rebuild_consensus(study, [case.pk])

    assert not Consensus.objects.exists()
    assert consensus_events == [[case.pk]] * 2


def test_submit_enqueues_rebuild_that_uses_study_rule(study, physician):
    study.min_reads, study.rule = 1, "mean"
    study.save()
    add_case(study)
    physician.complete(s1="low")
    assert not Consensus.objects.exists()

    jobs.drain_queue(study)
    assert Consensus.objects.get().relevant == [True, True, False]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (1, 1)), ({"rebuild": False}, (1, 0)), ({"rebuild": False, "increment_revisions": False}, (0, 0))],
)
def test_change_cases_updates_only_cases_left_in_yielded_set(study, options, expected):
    changed, unchanged = add_case(study), add_case(study)
    revision = changed.revision
    with aggregation.lock_and_recount_cases(study, [changed.pk, unchanged.pk], **options) as case_ids:
        study.offers.update(closed=True)
        case_ids.remove(unchanged.pk)

    assert [case.offers.get().state for case in (changed, unchanged)] == ["done", "open"]
    assert (study.cases.get(pk=changed.pk).revision - revision, study.jobs.count()) == expected
    assert study.cases.get(pk=unchanged.pk).revision == unchanged.revision
