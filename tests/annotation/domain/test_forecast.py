from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotation.domain import forecast, forecast_inputs, power, stopping
from annotation.domain.difficulty import MEDPAIR_SOURCES
from annotation.domain.forecast import CaseKind, CaseState, Interval
from annotation.domain.forecast_inputs import REPLICATE_COUNT, ReadTimes, SourceDraws, SourceEvidence
from harness.achieved_power import measure_achieved_power
from harness.interval_coverage import Design


def simulate_new_cases(rng, draws, case_count, *, target=3, cap=8, early=False):
    cases = {CaseKind("s", True, early): {CaseState(cap, target): case_count}}
    return forecast.simulate_workload(
        rng, cases, {"s": draws}, {"s": case_count}, read_target=target, min_reads=target, attempt_cap=cap
    )


def build_constant_draws(alpha, beta):
    return SourceDraws(*(np.full(REPLICATE_COUNT, value) for value in (alpha, beta, 3600.0)), "stated", "stated")


def sample_histogram(rng, alpha, beta, case_count):
    correct_counts = rng.binomial(3, rng.beta(alpha, beta, case_count)).tolist()
    return Counter((correct, 3 - correct) for correct in correct_counts)


@settings(max_examples=20)
@given(st.floats(0.5, 5), st.floats(0.5, 5), st.integers(1, 4), st.integers(0, 6))
def test_early_simulation_matches_the_exact_outlook(alpha, beta, target, extra_attempts):
    draws, cap = build_constant_draws(alpha, beta), target + extra_attempts
    [rule] = stopping.fit_stopping_rules(
        {"s": draws.summarize_replicates(10**5)}, goal=target, attempt_cap=cap
    ).values()
    expected = stopping.compute_new_case_outlook(rule, goal=target, attempt_cap=cap)
    result = simulate_new_cases(np.random.default_rng(0), draws, 10**5, target=target, cap=cap, early=True)
    assert (result.finished_cases.mean() / 10**5, result.hours.mean() / 10**5) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("early", [False, True])
def test_sampling_matches_the_simulation_of_states(monkeypatch, early):
    def compute_means():
        draws = build_constant_draws(1.3, 1.0)
        result = simulate_new_cases(np.random.default_rng(0), draws, 1000, target=20, cap=42, early=early)
        return result.finished_cases.mean(), result.reads.mean()

    expected = compute_means()
    monkeypatch.setattr(forecast, "_MAX_STATE_COUNT", 0)
    assert compute_means() == pytest.approx(expected, rel=0.03)


def test_intervals_cover_the_outcome_after_a_small_pilot():
    """With 40 pilot cases and 5,000 to come, nearly all the error is that of the fit."""
    rng, source, covered = np.random.default_rng(0), MEDPAIR_SOURCES["jama"], []
    for _ in range(60):
        evidence = SourceEvidence(5000, sample_histogram(rng, source.alpha, source.beta, 40), ReadTimes())
        draws = forecast_inputs.draw_sources(rng, {"s": evidence}, ReadTimes())["s"]
        interval = Interval.from_replicates(simulate_new_cases(rng, draws, 5000).finished_cases)
        finished_count = (rng.binomial(8, rng.beta(source.alpha, source.beta, 5000)) >= 3).sum()
        covered.append(interval.low <= finished_count <= interval.high)
    assert np.mean(covered) > 0.87


def test_is_missing_unsolved_cases_detects_only_a_filtered_file():
    histogram = sample_histogram(np.random.default_rng(0), 1.3, 1.0, 1000)
    assert not forecast_inputs.is_missing_unsolved_cases(histogram)
    del histogram[0, 3]
    assert forecast_inputs.is_missing_unsolved_cases(histogram)


@settings(max_examples=15)
@given(st.sampled_from(power.POWER_STATISTICS), st.floats(0.02, 0.4), st.integers(3, 200))
def test_min_case_count_is_the_smallest_with_the_power(statistic, difference, reader_count):
    comparison = power.build_comparison(statistic, difference, reader_count, 0.3)
    case_count = power.find_min_case_count(comparison, 0.8)
    assert (case_count is None) == (reader_count < power.find_min_reader_count(comparison, 0.8))
    if case_count:
        assert power.compute_power(comparison, case_count) >= 0.8
        assert case_count == 10 or power.compute_power(comparison, case_count - 1) < 0.8


@pytest.mark.parametrize(("statistic", "effect"), [(power.CONCORDANCE, 0.1), (power.FLIPS_ABOVE_PHYSICIANS, 0.12)])
def test_report_achieves_the_planned_power(statistic, effect):
    assert 0.7 < measure_achieved_power(statistic, Design(30), effect, 80)["power"] < 0.93
