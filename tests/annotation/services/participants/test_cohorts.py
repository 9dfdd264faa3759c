import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.django import TestCase

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consensus, Offer, Read
from annotation.services.assignment import claims
from annotation.services.consensus import aggregation, offers
from annotation.services.participants.cohorts import save_cohort
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_read, add_reader

LABELS = ["high", "low", "irrelevant"]


def get_offered_families(cohort):
    return set(offers.filter_cohort_offers(cohort).values_list("family", flat=True))


def complete_next_read(reader):
    if read := claims.get_or_claim_read(reader):
        transitions.submit_answer(reader=reader, token=read.token, answers={"answer": "B"})
        transitions.save_labels(reader=reader, token=read.token, labels=dict(enumerate(LABELS, 1)), submit=True)


def test_source_cohort_gets_existing_and_later_cases(study):
    add_case(study, "a", source="jama"), add_case(study, "b", source="mmlu")
    cohort = save_cohort(study=study, name="few", selection="source", source="jama")
    add_case(study, "c", source="jama"), add_case(study, "d", source="mmlu")
    assert get_offered_families(cohort) == {"a", "c"}


def test_sample_is_seeded_monotonic_and_stable(study):
    for _ in range(20):
        add_case(study)
    first, same_seed, other = (
        save_cohort(study=study, name=name, selection="sample", sample_size=5, sample_seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    sample = get_offered_families(first)
    assert len(sample) == 5 and sample == get_offered_families(same_seed) != get_offered_families(other)
    for _ in range(20):
        add_case(study)
    assert get_offered_families(save_cohort(study=study, cohort=first, read_target=5)) == sample
    assert get_offered_families(save_cohort(study=study, cohort=first, sample_size=8)) > sample
    assert len(get_offered_families(save_cohort(study=study, cohort=first, sample_size=2))) == 2


def test_compared_cohort_takes_no_slot_until_voting(study):
    case = add_case(study)
    board = save_cohort(study=study, name="board", role="compared")
    for _ in range(3):
        complete_next_read(add_reader(study, "board"))
    jobs.drain_queue(study)
    assert not Consensus.objects.exists() and case.offers.get(cohort=None).counted == 0

    save_cohort(study=study, cohort=board, role="voting")
    jobs.drain_queue(study)
    assert Consensus.objects.get().reads == 3


def test_save_cohort_preserves_second_round_offers(study):
    cohort = save_cohort(study=study, name="fresh", read_target=2)
    pruned = add_case(study, "a", variant="relevant")
    offers.build_offer(pruned, answer_only=True, **offers.build_cohort_offer_fields(cohort, 7)).save()
    for fields in ({"read_target": 4}, {"selection": "none"}, {"selection": "all", "read_target": None}):
        save_cohort(study=study, cohort=cohort, **fields)
        assert pruned.offers.get().target == 7


def test_new_cohort_is_not_offered_retired_case(study):
    add_case(study)
    study.cases.update(retired=True)
    save_cohort(study=study, name="own", read_target=2)
    assert claims.get_or_claim_read(add_reader(study, "own")) is None


def test_vote_on_unoffered_case_is_restored_after_exclusion(study):
    case = add_case(study)
    cohort = save_cohort(study=study, name="own", read_target=2)
    complete_next_read(add_reader(study, "own"))
    save_cohort(study=study, cohort=cohort, selection="none")
    for excluded in (True, False):
        study.readers.update(excluded=excluded)
        aggregation.refresh_cases_after_reads(study, [case.pk])
    assert Read.objects.get().counted


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": " PHYSICIANS "}, "already a cohort"),
        ({"name": ""}, "Name"),
        ({"role": "boss"}, "Role"),
        ({"read_target": 0}, "read target"),
        ({"quota": 0}, "quota"),
        ({"selection": "sample"}, "how many"),
        ({"selection": "source", "source": "nejm"}, "No case has the source"),
    ],
)
def test_save_cohort_rejects_invalid_fields(study, fields, cause):
    add_reader(study)
    with pytest.raises(InvalidInputError, match=cause):
        save_cohort(study=study, **{"name": "new"} | fields)


def test_cohort_with_reads_cannot_become_adjudicating(study):
    read = add_read(add_case(study), LABELS)
    with pytest.raises(InvalidInputError, match="start or stop adjudicating"):
        save_cohort(study=study, cohort=read.cohort, role="adjudicating")


def test_cohort_form_creates_and_deletes(study, admin):
    add_case(study, source="jama")
    form = {"name": "board", "role": "compared", "selection": "source", "quota": 40}
    assert "Choose a source" in admin.post("new_cohort", **form).text
    assert "from jama" in admin.post("new_cohort", source="jama", **form).text
    cohort = study.cohorts.get(role="compared", read_target=3, quota=40)
    assert "voting cohorts" in admin.get("people").text
    assert 'value="40"' in admin.get("edit_cohort", cohort.pk).text
    admin.post("edit_cohort", cohort.pk, delete="yes")
    assert not study.cohorts.exists()


COHORT_FIELD_VALUES = st.fixed_dictionaries(
    {
        "read_target": st.none() | st.integers(1, 3),
        "selection": st.sampled_from(["all", "all", "source", "sample", "none"]),
        "source": st.sampled_from("xy"),
        "sample_size": st.integers(1, 3),
        "sample_seed": st.integers(0, 2),
    }
)


class TestCohortUpdates(TestCase):
    @settings(max_examples=12)
    @given(st.lists(st.tuples(st.integers(0, 3), COHORT_FIELD_VALUES), min_size=2, max_size=4))
    def test_save_cohort_preserves_votes_and_counters(self, steps):
        study = create_study(slug="pilot", reads=2)
        case_ids = [add_case(study, source=source).pk for source in "xxy"]
        readers = [add_reader(study, name) for name in ("a", "a", "a", "b")]
        counted, counters = Read.objects.filter(counted=True), Offer.objects.order_by("pk").values()
        for reader_index, fields in steps:
            for reader in study.readers.filter(pk__in=[readers[reader_index].pk, readers[reader_index - 1].pk]):
                complete_next_read(reader)
            votes = set(counted.all())
            save_cohort(study=study, cohort=readers[reader_index].cohort, **fields)
            assert votes <= set(counted.all())
            before = list(counters.all())
            aggregation.refresh_cases_after_reads(study, case_ids)
            assert list(counters.all()) == before
