"""The power that the report's own statistics achieve on simulated studies of the planned size."""

import numpy as np
import pandas as pd

from annotation.domain import power
from evaluation.statistics.comparisons import estimate_judge_means
from evaluation.statistics.concordance import rank_sentence_scores
from evaluation.statistics.perturbations import sensitivity
from evaluation.statistics.schema import Statistics
from harness import interval_coverage
from harness.interval_coverage import Design

_POPULATION_CASE_COUNT = 20_000


def _simulate_concordance_lead(rng: np.random.Generator, design: Design, model_slope: float) -> Statistics:
    logits, readers = interval_coverage.simulate_reader_group(rng, design)
    case, position = (index.ravel() for index in np.indices(logits.shape))
    scores = (model_slope * logits + rng.logistic(size=logits.shape)).ravel()
    ranks = rank_sentence_scores(pd.DataFrame({"case": case, "position": position + 1, "score": scores}))
    return estimate_judge_means({"": readers.match_judges(ranks)}, "", baselines=["physicians"])[""]


def _simulate_flip_difference(rng: np.random.Generator, design: Design, statistic: str, effect: float) -> Statistics:
    """Simulate a variant that shifts the physicians' logits by `effect`, or that flips the model at that rate."""
    count = design.case_count
    logits = design.case_deviation * rng.normal(size=count)
    if statistic == power.EXCESS_FLIPS:
        variant, control = interval_coverage.simulate_pairs(rng, design, [logits, logits - effect, logits])
        return sensitivity.compare_flips_to_control(sensitivity.PairMatrix.build_matrix([variant], count), [control])
    physicians = sensitivity.PairMatrix.build_matrix(interval_coverage.simulate_pairs(rng, design, [logits] * 2), count)
    model = sensitivity.PairMatrix((rng.random((count, 1)) < effect).astype(float))
    return (model - physicians).estimate_mean(statistic) | physicians.estimate_mean("control_flip_rate")


def measure_achieved_power(statistic: str, design: Design, effect: float, study_count: int) -> dict[str, float]:
    """Plan for 80% power with the default variances, and return the share of such studies that find the difference.

    `effect` sets the true difference, which is measured on a large study whose every read has its own reader.
    """
    rng = np.random.default_rng(0)

    def simulate_study(study_design: Design) -> Statistics:
        if statistic == power.CONCORDANCE:
            return _simulate_concordance_lead(rng, study_design, effect)
        return _simulate_flip_difference(rng, study_design, statistic, effect)

    truth = simulate_study(design._replace(reader_count=0, case_count=_POPULATION_CASE_COUNT))
    difference = truth[statistic]
    comparison = power.build_comparison(statistic, difference, design.reader_count, truth.get("control_flip_rate", 0))
    compared_count = power.find_min_case_count(comparison, 0.8)
    assert compared_count
    case_count = round(compared_count / power.compute_compared_share(statistic, design.read_count))
    studies = (simulate_study(design._replace(case_count=case_count)) for _ in range(study_count))
    intervals = np.sign(difference) * np.array([stats[f"{statistic}_interval"] for stats in studies])
    return {"difference": difference, "case_count": case_count, "power": float((intervals.min(axis=1) > 0).mean())}
