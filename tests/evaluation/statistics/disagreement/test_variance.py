import warnings

import mixedlm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evaluation.statistics.disagreement import mixed_models
from evaluation.statistics.disagreement.analysis import add_logistic_and_embedding_fits, analyze_disagreement
from harness.synthetic_grades import (
    assign_reader_panels,
    build_disagreement_inputs,
    generate_effects,
    simulate_grades,
    simulate_known_effects,
)


def compute_statistics(inputs, slow=False):
    quick = analyze_disagreement(inputs)
    return (add_logistic_and_embedding_fits(quick, inputs, None) if slow else quick)["met"]


def get_variance_shares(actual, outcome="judgment", model="linear"):
    return actual["variance"][outcome][model]["variance_share"]


def test_linear_model_recovers_simulated_shares_and_leniency():
    inputs, truth = simulate_known_effects(1, 6000, 60, 12, case=0.14, rubric=0.08, reader=0.06)
    actual = compute_statistics(inputs)
    assert get_variance_shares(actual) == pytest.approx(truth["shares"], abs=0.02)
    intervals = np.array([actual["leniency"][str(reader)]["leniency_interval"] for reader in range(60)])
    assert ((intervals[:, 0] < truth["leniency"]) & (truth["leniency"] < intervals[:, 1])).mean() >= 0.9
    assert np.ptp(intervals, axis=1).max() < 0.16


def test_random_grades_have_only_residual_variance():
    rng = np.random.default_rng(2)
    actual = compute_statistics(
        build_disagreement_inputs(simulate_grades(rng, np.full(3000, 0.5)), rubric=rng.integers(9, size=3000))
    )
    assert get_variance_shares(actual)["residual"] > 0.97
    assert get_variance_shares(actual, "disputed")["residual"] > 0.99
    assert actual["reliability"]["7"] < 0.2


def test_logistic_model_recovers_latent_shares_but_underestimates_case_with_two_readers():
    rng = np.random.default_rng(3)
    actual = {}
    for reads, cases in ((2, 1500), (12, 300)):
        rows = assign_reader_panels(rng, np.full(cases, reads), 24)
        latent = rng.normal(0, 1.5, cases)[rows["case"]] + generate_effects(rng, 24, 0.7)[rows["reader"]]
        inputs = build_disagreement_inputs(rows.assign(value=rng.random(len(rows)) < expit(latent)))
        actual[reads] = get_variance_shares(compute_statistics(inputs, slow=True), model="logistic")
    total = 1.5**2 + 0.7**2 + np.pi**2 / 3
    assert actual[12]["case"] == pytest.approx(1.5**2 / total, abs=0.05)
    assert actual[12]["reader"] == pytest.approx(0.7**2 / total, abs=0.025)
    assert actual[2]["case"] < 1.5**2 / total - 0.05
    assert actual[2]["rubric_reason"] == "There is only one rubric."


def test_dispute_variance_adjusts_for_read_count():
    rng = np.random.default_rng(4)
    rubric = rng.integers(10, size=3000)
    hard = build_disagreement_inputs(simulate_grades(rng, np.where(rubric < 5, 0.5, 0.95)), rubric=rubric)
    many_reads = build_disagreement_inputs(
        simulate_grades(rng, np.full(3000, 0.8), np.where(rubric < 5, 2, 5)), rubric=rubric
    )
    # Rates of 0.5 and 0.095 vary by 0.2025 squared, out of 0.2975 times 0.7025.
    assert get_variance_shares(compute_statistics(hard), "disputed")["rubric"] == pytest.approx(0.2, abs=0.04)
    assert get_variance_shares(compute_statistics(many_reads), "disputed")["rubric"] < 0.01


def test_reliability_predicts_correlation_between_panels():
    rng = np.random.default_rng(5)
    yes_rate = rng.uniform(0.05, 0.95, 4000)
    reliability = compute_statistics(build_disagreement_inputs(simulate_grades(rng, yes_rate)))["reliability"]
    assert list(reliability) == list("1234567")
    for size in (1, 3, 7):
        correlation = np.corrcoef(rng.binomial(size, yes_rate), rng.binomial(size, yes_rate))[0, 1]
        assert reliability[str(size)] == pytest.approx(correlation, abs=0.04)


@pytest.mark.parametrize("seed", range(12))
def test_linear_fit_matches_mixedlm(seed):
    rng = np.random.default_rng(seed)
    rows = assign_reader_panels(rng, rng.integers(1, 6, rng.choice([25, 300])), rng.choice([5, 40]))
    rows = pd.DataFrame({"sentence": rows["case"], "case": rows["case"] // 4, "reader": rows["reader"]})
    names = [["sentence", "case", "reader"], ["case", "reader"], ["reader"], ["sentence", "case"]][seed % 4]
    covariate = rng.random(len(rows))
    outcome = covariate + rng.normal(size=len(rows))
    for name in names:
        outcome += rng.normal(0, rng.choice([0, 0.3, 3]), 300)[rows[name]]
    actual = mixed_models.fit_mixed_model(outcome, rows[names], covariate=covariate).variances
    formula = " + ".join(["outcome ~ covariate", *(f"(1|{name})" for name in names)])
    with warnings.catch_warnings(action="ignore"):
        general = mixedlm.lmer(formula, rows.assign(outcome=outcome, covariate=covariate))
    expected = np.append(general.theta**2, 1) * general.sigma**2
    assert [actual[name] for name in (*names, "residual")] == pytest.approx(expected, rel=3e-3, abs=2e-4)


def test_leniency_matches_dense_blup():
    rng = np.random.default_rng(6)
    rows = assign_reader_panels(rng, rng.integers(1, 4, 60), 7)
    rows = rows.assign(rubric=rows["case"] % 4)
    outcome, variances = rng.random(len(rows)), {"case": 0.3, "rubric": 0.1, "reader": 0.2}
    actual = mixed_models.predict_reader_effects(
        outcome, rows, mixed_models.MixedModelFit(variances | {"residual": 0.5}, {})
    )

    design = {name: pd.get_dummies(rows[name]).to_numpy(float) for name in variances}
    total = 0.5 * np.eye(len(rows)) + sum(variances[name] * part @ part.T for name, part in design.items())
    inverse = np.linalg.inv(total)
    projection = inverse - np.outer(inverse.sum(axis=1), inverse.sum(axis=1)) / inverse.sum()
    gain, centring = 0.2 * design["reader"].T, np.eye(7) - 1 / 7
    error_covariance = centring @ (0.2 * np.eye(7) - gain @ projection @ gain.T) @ centring
    assert actual.sort_index()["effect"].to_numpy() == pytest.approx(gain @ projection @ outcome)
    assert actual.sort_index()["error"].to_numpy() == pytest.approx(np.sqrt(error_covariance.diagonal()))


@pytest.mark.parametrize(
    ("yes_rate", "reads", "reason"),
    [
        ([1.0] * 50, 2, "No two readers differ"),
        ([0.0, 1.0] * 25, 3, "No two readers differ"),
        ([0.5] * 50, 1, "needs 10 items"),
        ([0.5] * 9, 5, "needs 10 items"),
        ([1.0] * 48 + [0.5] * 2, 3, "Fewer than 5 differ"),
    ],
)
def test_constant_or_sparse_grades_give_reason(yes_rate, reads, reason):
    actual = compute_statistics(
        build_disagreement_inputs(simulate_grades(np.random.default_rng(7), yes_rate, reads)), slow=True
    )
    for model in actual["variance"]["judgment"].values():
        assert model["variance_share"] is None
        assert reason in model["variance_share_reason"]
    assert (actual["leniency"], actual["reliability"]) == (None, None)
    assert reason in actual["leniency_reason"] and reason in actual["reliability_reason"]


def test_constant_readers_give_no_variance_shares():
    rows = assign_reader_panels(np.random.default_rng(8), np.full(60, 2), 6)
    actual = compute_statistics(build_disagreement_inputs(rows.assign(value=rows["reader"] % 2 == 0)), slow=True)
    assert [model["variance_share"] for model in actual["variance"]["judgment"].values()] == [None, None]
