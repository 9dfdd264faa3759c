from datetime import timedelta

import pytest
from django.utils import timezone

from annotation.models import Offer, Read
from annotation.services.assignment import claims, progress
from annotation.services.consensus.offers import build_offer
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from tests.support.factories import add_case, add_read, add_reader

LABELS = {1: "high", 2: "low", 3: "irrelevant"}


@pytest.fixture
def single_read_study(db):
    """Return a study with a target of one read and a cap of two attempts."""
    return create_study(slug="single", reads=1, attempts=2)


def claim_read(study, cohort=None):
    return claims.get_or_claim_read(add_reader(study, cohort))


def submit_answer(read, letter):
    return transitions.submit_answer(reader=read.reader, token=read.token, answers={"answer": letter})


def complete_read(read):
    submit_answer(read, "B")
    return transitions.save_labels(reader=read.reader, token=read.token, labels=LABELS, submit=True)


def skip_read(read):
    return transitions.skip_read(reader=read.reader, token=read.token)


def expire_claim(read):
    Read.objects.filter(pk=read.pk).update(held_until=timezone.now() - timedelta(seconds=1))


def add_offered_variant(study, external_id, variant, **fields):
    case = add_case(study, external_id, variant=variant)
    build_offer(case, **{"rank": case.pk, "target": 3, "attempt_cap": 8} | fields).save()
    return case


def test_case_fills_before_next_case_is_assigned(study):
    add_case(study), add_case(study)
    assert [claim_read(study).family for _ in range(4)] == ["c1", "c1", "c1", "c2"]


@pytest.mark.parametrize(
    "release_claim", [lambda read: submit_answer(read, "A"), skip_read, expire_claim], ids=["wrong", "skip", "expiry"]
)
def test_wrong_answer_skip_or_expiry_frees_slot(single_read_study, release_claim):
    case = add_case(single_read_study)
    first = claim_read(single_read_study)
    assert claim_read(single_read_study) is None
    release_claim(first)
    assert claim_read(single_read_study).case == case


def test_saving_label_renews_claim(single_read_study):
    add_case(single_read_study)
    read = submit_answer(claim_read(single_read_study), "B")
    expire_claim(read)
    transitions.save_labels(reader=read.reader, token=read.token, labels={1: "high"})
    assert claim_read(single_read_study) is None


def test_expired_read_counts_if_slot_is_unfilled_and_next_is_surplus(single_read_study):
    add_case(single_read_study)
    late_read = claim_read(single_read_study)
    expire_claim(late_read)
    timely_read = claim_read(single_read_study)
    late_read, timely_read = complete_read(late_read), complete_read(timely_read)

    assert (late_read.counted, late_read.surplus) == (True, False)
    assert (timely_read.counted, timely_read.surplus, timely_read.labels) == (False, True, list(LABELS.values()))


def test_expired_read_displaces_unanswered_claim_first(db):
    study = create_study(slug="pair", reads=2)
    add_case(study)
    late_read = claim_read(study)
    expire_claim(late_read)
    unanswered_read, answered_read = claim_read(study), submit_answer(claim_read(study), "B")
    complete_read(late_read)

    assert list(Read.objects.exclude(held_until=None)) == [answered_read]
    assert claims.get_or_claim_read(unanswered_read.reader) is None


def test_labelling_resumes_after_case_is_full(single_read_study):
    add_case(single_read_study), add_case(single_read_study)
    read = submit_answer(claim_read(single_read_study), "B")
    expire_claim(read)
    complete_read(claim_read(single_read_study))
    assert claims.get_or_claim_read(read.reader) == read


def test_reload_keeps_displayed_case_when_expired_one_reopens(single_read_study):
    add_case(single_read_study), add_case(single_read_study)
    expired_read = claim_read(single_read_study)
    expire_claim(expired_read)
    other = claim_read(single_read_study)
    displayed_read = claims.get_or_claim_read(expired_read.reader)
    skip_read(other)

    assert displayed_read.family == "c2"
    assert claims.get_or_claim_read(expired_read.reader) == displayed_read
    complete_read(displayed_read)
    assert claims.get_or_claim_read(expired_read.reader) == expired_read


def test_fixed_rule_sets_case_aside_at_attempt_cap(db):
    study = create_study(slug="fixed", stopping="fixed")
    add_case(study)
    complete_read(claim_read(study))
    skip_read(claim_read(study))
    for _ in range(6):
        submit_answer(claim_read(study), "A")

    assert claim_read(study) is None
    assert Offer.objects.values_list("state", "counted", "attempts").get() == ("set_aside", 1, 8)


def test_expired_unanswered_claims_are_not_attempts(single_read_study):
    add_case(single_read_study)
    for _ in range(3):
        expire_claim(claim_read(single_read_study))
    assert claim_read(single_read_study) is not None


def test_imported_reads_fill_slots_and_are_not_attempts(single_read_study):
    full_case, difficult_case = add_case(single_read_study), add_case(single_read_study)
    add_read(full_case, ["high"] * 3, imported=True)
    for _ in range(3):
        add_read(difficult_case, answer="A", imported=True)
    assert claim_read(single_read_study).case == difficult_case


@pytest.mark.parametrize(
    "release_claim", [lambda read: submit_answer(read, "A"), skip_read, complete_read], ids=["wrong", "skip", "done"]
)
def test_reader_gets_one_case_per_family(study, release_claim):
    add_case(study, "x")
    add_offered_variant(study, "x", "pruned")
    read = claim_read(study)
    release_claim(read)
    assert claims.get_or_claim_read(read.reader) is None


def test_answer_only_offer_is_limited_to_cohort_and_counts_wrong_answers(study):
    cohort = get_or_create_cohort(study, "second round")
    add_offered_variant(study, "x", "repeat", cohort=cohort, answer_only=True, target=2)

    assert claim_read(study) is None
    reads = [submit_answer(claim_read(study, "second round"), letter) for letter in "AB"]
    assert [(read.state, read.counted, read.labels) for read in reads] == [("finished", True, [])] * 2
    assert Offer.objects.get().state == "done"


def test_get_empty_queue_reason_distinguishes_offer_states(single_read_study):
    def get_empty_reason(reader=None):
        reader = reader or add_reader(single_read_study)
        assert claims.get_or_claim_read(reader) is None
        return progress.get_no_next_case_reason(reader)

    assert get_empty_reason() == "no_cases"
    add_case(single_read_study)
    read = claim_read(single_read_study)
    assert get_empty_reason() == "taken"
    skip_read(read)
    assert get_empty_reason(read.reader) == "all_seen"
    complete_read(claim_read(single_read_study))
    assert get_empty_reason() == "complete"
    add_case(single_read_study)
    skip_read(claim_read(single_read_study)), skip_read(claim_read(single_read_study))
    assert get_empty_reason() == "set_aside"
