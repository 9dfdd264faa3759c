from collections import Counter

import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read
from annotation.services.assignment import claims
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import get_or_create_cohort
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import close_round, open_round
from tests.support.factories import add_reader


def open_second_round(study, variant="relevant", cohort="second", **options):
    create_pruned_variants(study=study, kind=variant)
    return open_round(study=study, variant=variant, cohort=get_or_create_cohort(study, cohort), **options)


def read_all_cases(reader, letter="B"):
    read_cases = []
    while read := claims.get_or_claim_read(reader):
        transitions.submit_answer(reader=reader, token=read.token, answers={"answer": letter})
        read_cases.append((read.family, read.case.variant))
    return read_cases


def get_offered_cases(study):
    return set(study.offers.filter(state="open").values_list("case__external_id", "case__variant"))


def test_round_collects_balanced_reads_regardless_of_correctness(study, add_agreed_case):
    for _ in range(12):
        add_agreed_case()
    open_second_round(study, read_target=2)
    read_cases = [read_all_cases(add_reader(study, "second"), letter) for letter in "BABAB"]
    assert [len(cases) for cases in read_cases] == [12, 12, 12, 12, 0]
    for cases in read_cases[:4]:
        assert len({family for family, _ in cases}) == 12
        assert {variant for _, variant in cases} == {"relevant", "repeat"}
    counted = Read.objects.filter(answer_only=True, counted=True, labels=[])
    assert set(Counter(counted.values_list("case_id", flat=True)).values()) == {2}
    assert counted.filter(correct=False).count() == 24


def test_baseline_has_original_text(study, add_agreed_case):
    case = add_agreed_case()
    open_second_round(study)
    assert study.cases.get(variant="repeat").text == case.text


def test_round_excludes_first_round_readers_and_other_cohorts(study, add_agreed_case):
    first_round_reader = add_agreed_case().reads.first().reader
    open_second_round(study, cohort=first_round_reader.cohort.name)
    assert read_all_cases(first_round_reader) == read_all_cases(add_reader(study, "others")) == []
    assert len(read_all_cases(add_reader(study))) == 1


def test_sample_has_same_families_for_each_variant(study, add_agreed_case):
    for _ in range(8):
        add_agreed_case()
    assert (
        open_second_round(study, sample_size=3).case_count
        == open_second_round(study, "random", sample_size=3).case_count
        == 3
    )
    assert sorted(Counter(family for family, _ in get_offered_cases(study)).values()) == [3, 3, 3]


def test_baseline_is_not_shared_between_cohorts(study, add_agreed_case):
    add_agreed_case()
    open_second_round(study)
    second = open_second_round(study, "random", cohort="third")
    assert (second.case_count, second.other_cohort_count) == (0, 1)


def test_summary_reports_reader_shortage(study, add_agreed_case):
    add_agreed_case()
    add_reader(study, "second")
    assert "needs 6 physicians" in str(open_second_round(study))


def test_stale_variant_and_baseline_are_not_offered(study, add_agreed_case, change_consensus):
    changed, unchanged = add_agreed_case(), add_agreed_case()
    open_second_round(study)
    change_consensus(changed)
    assert {family for family, _ in get_offered_cases(study)} == {unchanged.external_id}


def test_close_keeps_shared_baseline_and_is_reversible(study, add_agreed_case):
    add_agreed_case()
    open_second_round(study), open_second_round(study, "random")
    close_round(study=study, variant="relevant")
    assert get_offered_cases(study) == {("c1", "random"), ("c1", "repeat")}
    close_round(study=study, variant="random")
    assert get_offered_cases(study) == set()
    open_second_round(study)
    assert get_offered_cases(study) == {("c1", "relevant"), ("c1", "repeat")}


def test_open_round_rejects_missing_variant(study):
    with pytest.raises(InvalidInputError, match="Make the variants first"):
        open_round(study=study, variant="relevant", cohort=get_or_create_cohort(study, None))
