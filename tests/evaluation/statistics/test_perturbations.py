"""Perturbation statistics on simulated readers with known effects, and against other libraries."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import permutation_test
from sklearn.metrics import cohen_kappa_score

from evaluation.statistics.perturbations.conditions import compute_agreement_and_kappa, compute_permutation_p
from evaluation.statistics.perturbations.reader_adjustment import estimate_reader_adjusted_effect

_READER_EFFECTS = np.repeat([-0.2, 0.2], 6)


def simulate_reads(seed, *, effect=0.0, assignment_rate=0.5, families=80):
    """Simulate six low-rate and six high-rate readers. The latter get the variant at `assignment_rate`."""
    rng = np.random.default_rng(seed)
    family, reader = np.divmod(np.arange(families * len(_READER_EFFECTS)), len(_READER_EFFECTS))
    varied = rng.random(len(reader)) < np.where(_READER_EFFECTS[reader] > 0, assignment_rate, 1 - assignment_rate)
    yes_rate = rng.uniform(0.35, 0.65, families)[family] + _READER_EFFECTS[reader] + effect * varied
    hit = rng.random(len(reader)) < yes_rate
    return pd.DataFrame({"family": family, "reader": reader, "varied": varied, "hit": hit})


def compute_raw_change(reads):
    return reads["hit"][reads["varied"]].mean() - reads["hit"][~reads["varied"]].mean()


def contains_value(stats, value):
    low, high = stats["change_interval"]
    return low <= value <= high


@pytest.mark.parametrize("assignment_rate", [0.5, 0.8])
def test_adjusted_change_recovers_simulated_effect(assignment_rate):
    actual = [
        estimate_reader_adjusted_effect(simulate_reads(seed, effect=-0.15, assignment_rate=assignment_rate))
        for seed in range(100)
    ]
    assert np.mean([stats["change"] for stats in actual]) == pytest.approx(-0.15, abs=0.012)
    assert np.mean([contains_value(stats, -0.15) for stats in actual]) >= 0.9
    assert np.mean([stats["p"] < 0.05 for stats in actual]) >= 0.9


def test_adjusted_change_removes_reader_bias():
    studies = [simulate_reads(seed, assignment_rate=0.8) for seed in range(200)]
    actual = list(map(estimate_reader_adjusted_effect, studies))
    assert np.mean(list(map(compute_raw_change, studies))) > 0.2
    assert np.mean([stats["change"] for stats in actual]) == pytest.approx(0, abs=0.01)
    assert 0.01 <= np.mean([stats["p"] < 0.05 for stats in actual]) <= 0.08


@pytest.mark.parametrize(("assignment_rate", "confounded"), [(0.5, False), (0.95, True), (1, True)])
def test_unbalanced_reader_assignment_is_confounded(assignment_rate, confounded):
    stats = estimate_reader_adjusted_effect(simulate_reads(0, assignment_rate=assignment_rate))
    assert stats["confounded"] is confounded
    assert (stats["change"] is None) == (stats["readers_on_both"] == 0) == (assignment_rate == 1)


def test_single_read_readers_are_not_confounded():
    reads = simulate_reads(0, assignment_rate=1)
    stats = estimate_reader_adjusted_effect(reads.assign(reader=reads.index))
    assert (stats["confounded"], stats["change"]) == (False, None)


def test_confounded_design_with_one_crossover_read_has_no_test():
    reads = simulate_reads(0, assignment_rate=1)
    reads.loc[0, "varied"] = True
    stats = estimate_reader_adjusted_effect(reads)
    assert (stats["confounded"], stats["p"], stats["change_interval"]) == (True, None, None)


def test_constant_answers_give_nonzero_interval_width():
    stats = estimate_reader_adjusted_effect(simulate_reads(0).assign(hit=True))
    assert (stats["change"], stats["p"]) == (0, 1)
    assert contains_value(stats, -0.03) and contains_value(stats, 0.03)


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_adjusted_change_matches_least_squares(seed):
    reads = simulate_reads(seed, effect=0.1, assignment_rate=0.7, families=15).sample(frac=0.7, random_state=seed)
    reads = reads[reads.groupby("family")["varied"].transform("nunique") == 2]
    design = pd.get_dummies(reads[["varied", "family", "reader"]], columns=["family", "reader"])
    expected = np.linalg.lstsq(design.to_numpy(float), reads["hit"].to_numpy(float))[0][0]
    assert estimate_reader_adjusted_effect(reads)["change"] == pytest.approx(expected, abs=2e-6)


_CHANGES = st.lists(st.integers(-1, 1), min_size=2, max_size=5).map(np.array)


@settings(max_examples=30)
@given(_CHANGES, _CHANGES)
def test_gender_permutation_p_matches_scipy(first, second):
    expected = permutation_test((first, second), lambda a, b, axis: a.sum(axis), n_resamples=np.inf)
    assert compute_permutation_p(first, second) == pytest.approx(expected.pvalue)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), max_size=30))
def test_cohen_kappa_matches_scikit_learn(answers):
    model_answers, physician_answers = np.array([(1, 2), *answers]).T
    stats = compute_agreement_and_kappa(np.arange(len(model_answers)), model_answers, physician_answers)
    assert stats["cohen_kappa"] == pytest.approx(cohen_kappa_score(model_answers, physician_answers), abs=1e-6)
