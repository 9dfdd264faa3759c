"""The difficulty fit, the stopping thresholds and the readers' priorities."""

import json
import random
from collections import Counter
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import betabinom

from annotation.domain import difficulty, routing, stopping
from annotation.domain.routing import GradedAnswer, Priority

sources = st.builds(
    difficulty.SourceDifficulty, st.integers(1, 1000), st.floats(0.2, 9), st.floats(0.2, 9), st.floats(10, 600)
)


def get_fixed_probability(source, goal=3, attempt_cap=8):
    return betabinom.sf(goal - 1, attempt_cap, source.alpha, source.beta)


def test_medpair_numbers_equal_the_published_file(shared):
    expected = json.loads((shared / "data/medpair/difficulty.json").read_text())
    assert {name: asdict(source) for name, source in difficulty.MEDPAIR_SOURCES.items()} == expected["sources"]


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from("abcd"), sources, min_size=1), st.integers(1, 5), st.integers(0, 6))
def test_thresholds_keep_the_guarded_shares(named_sources, goal, spare_count):
    options = {"goal": goal, "attempt_cap": goal + spare_count}
    rules = stopping.fit_stopping_rules(named_sources, **options)
    fixed_total = early_total = 0
    for name, source in named_sources.items():
        fixed = get_fixed_probability(source, **options)
        without_threshold = stopping.StoppingRule(source.alpha, source.beta)
        assert stopping.compute_new_case_outlook(without_threshold, **options).probability == pytest.approx(fixed)
        early = stopping.compute_new_case_outlook(rules[name], **options).probability
        assert early >= 0.9 * fixed - 1e-12
        fixed_total, early_total = fixed_total + source.case_count * fixed, early_total + source.case_count * early
    assert early_total >= 0.97 * fixed_total - 1e-9


def test_medpair_rule_needs_079_of_the_hours_per_consensus():
    rules = stopping.fit_stopping_rules(difficulty.MEDPAIR_SOURCES, goal=3, attempt_cap=8)
    totals = Counter()
    for name, source in difficulty.MEDPAIR_SOURCES.items():
        early = stopping.compute_new_case_outlook(rules[name], goal=3, attempt_cap=8)
        fixed_attempts = 1 + sum(betabinom.cdf(2, count, source.alpha, source.beta) for count in range(1, 8))
        totals["early_seconds"] += source.case_count * source.mean_seconds * early.attempts
        totals["fixed_seconds"] += source.case_count * source.mean_seconds * fixed_attempts
        totals["early"] += source.case_count * early.probability
        totals["fixed"] += source.case_count * get_fixed_probability(source)
    early_cost, fixed_cost = (totals[f"{rule}_seconds"] / totals[rule] for rule in ("early", "fixed"))
    assert round(early_cost / fixed_cost, 2) == 0.79


def test_fit_is_unbiased_under_early_stopping():
    generator, histogram = random.Random(0), Counter()
    for _ in range(20_000):
        accuracy, correct, wrong = generator.betavariate(0.75, 2.4), 0, 0
        while correct < 3 and wrong < (6 if correct else 3):
            correct, wrong = (correct + 1, wrong) if generator.random() < accuracy else (correct, wrong + 1)
        histogram[correct, wrong] += 1
    fit = difficulty.fit_source_difficulty(histogram, case_count=1, mean_seconds=1)
    assert (fit.alpha, fit.beta) == pytest.approx((0.75, 2.4), rel=0.08)


def test_largest_target_gets_only_the_out_of_reach_rule():
    rule = stopping.fit_stopping_rules(difficulty.MEDPAIR_SOURCES, goal=1000, attempt_cap=10_000)["medxpert"]
    assert rule.get_stop_reason(0, 500, needed=1000, remaining=9500) == ""
    assert rule.get_stop_reason(0, 9001, needed=1000, remaining=999) == stopping.OUT_OF_REACH


def build_answers(reader_id, correct_count, wrong_count, is_routed=False):
    residuals = [0.5] * correct_count + [-0.5] * wrong_count
    return [GradedAnswer(reader_id, residual, is_routed) for residual in residuals]


def test_short_perfect_record_ranks_below_long_good_one():
    answers = build_answers(1, 2, 0) + build_answers(2, 70, 30) + build_answers(3, 30, 70) + build_answers(4, 50, 50)
    scores = routing.compute_reader_scores(answers)
    assert sorted(scores, key=scores.get) == [3, 4, 1, 2]
    assert routing.assign_reader_priorities(answers, [1, 2, 3, 4, 5]) == {
        **dict.fromkeys([1, 2], Priority.ALL),
        **dict.fromkeys([4, 5], Priority.OWN_SPECIALTIES),
        3: Priority.NONE,
    }


def test_reader_with_most_routed_answers_loses_priority():
    answers = [answer for index in range(1, 8) for answer in build_answers(index, index, 8 - index)]
    for is_routed, expected in ((False, Priority.ALL), (True, Priority.NONE)):
        assert routing.assign_reader_priorities(answers + build_answers(8, 40, 0, is_routed), range(9))[8] == expected


def test_specialties_match_across_spellings_and_separators():
    expected = routing.split_specialties("Hematology, Pediatrics, Obstetrics and gynecology")
    assert routing.split_specialties(" haematologist/PAEDIATRICS;Obstetrics & Gynaecology,") == expected
    assert len(expected) == 3 and routing.split_specialties("*") == []
