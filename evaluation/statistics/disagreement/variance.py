"""Variance components, reader leniency, and reliability by panel size."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object
from scipy.special import ndtri

from evaluation.statistics.bootstrap import SEED, build_point_estimate
from evaluation.statistics.disagreement import mixed_models
from evaluation.statistics.disagreement.inputs import DisagreementInputs
from evaluation.statistics.disagreement.mixed_models import MIN_REPLICATE_COUNT, RESIDUAL, MixedModelFit, ModelFitError
from evaluation.statistics.schema import Statistics

# The terms that describe the judged item, finest first.
_SUBJECT_TERMS = ("sentence", "case", "rubric")
_PANEL_SIZES = range(1, 8)
# A logistic fit is far slower than the linear one that it checks, so larger inputs are sampled.
_MAX_LOGISTIC_ROW_COUNT = 100_000
_MIN_READER_VARIANCE = 1e-6
_DEFERRED_FIT_REASON = (
    "The logistic models are slow, and are fitted afterwards: when the Disagreement page is opened, "
    "or with `pertinent report STUDY --logistic`."
)

# A fit, or the reason for its absence.
FitOrReason = MixedModelFit | str


def _build_random_effect_terms(inputs: DisagreementInputs, rows: pd.DataFrame) -> dict[str, pd.Series]:
    terms = {"sentence": rows["item"]} if inputs.frames.gated else {}
    terms |= {"case": rows["case"], "reader": rows["reader"]}
    return terms | ({"rubric": rows["rubric"]} if inputs.is_rubric else {})


def sample_case_families(rows: pd.DataFrame, max_row_count: int) -> pd.DataFrame:
    """Sample whole families, for at most about `max_row_count` rows."""
    if len(rows) <= max_row_count:
        return rows
    draws = np.random.default_rng(SEED).random(rows["family"].max() + 1)
    return rows[draws[rows["family"]] < max_row_count / len(rows)]


def try_fit_mixed_model(fit: Callable[[], MixedModelFit]) -> FitOrReason:
    try:
        return fit()
    except ModelFitError as error:
        return str(error)


def fit_judgment_mixed_model(inputs: DisagreementInputs, judgments: pd.DataFrame, *, logistic: bool) -> MixedModelFit:
    """Fit the judgments' values. With `logistic`, a label is dichotomized as high or not."""
    outcome = (judgments["value"] == 1).astype(float) if logistic else judgments["value"]
    by_item = outcome.groupby(judgments["item"])
    if (by_item.size() >= 2).sum() < MIN_REPLICATE_COUNT:
        raise ModelFitError(f"A model needs {MIN_REPLICATE_COUNT} items that two readers have judged.")
    if (by_item.min() == by_item.max()).all():
        raise ModelFitError("No two readers differ on any item, so there is no disagreement to divide.")
    return mixed_models.fit_mixed_model(
        outcome.to_numpy(), _build_random_effect_terms(inputs, judgments), logistic=logistic
    )


def _sample_reader_per_item(judgments: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """Assign each item one of its readers at random.

    A row per reader would duplicate the item's outcome, and the duplicates would inflate the case or rubric variance.
    The draw is a hash that depends on no ID or row order, so a study and its export give the same result.
    """
    item_hashes = hash_pandas_object(judgments[["original", "variant", "position"]], index=False)
    fingerprints = hash_pandas_object(judgments[["value"]].assign(item=item_hashes), index=False)
    reader_ranks = fingerprints.groupby(judgments["reader"]).sum().rank(method="first")
    draws = hash_pandas_object(judgments["reader"].map(reader_ranks).to_frame().assign(item=item_hashes), index=False)
    sampled = judgments[["item", "reader"]].loc[draws.groupby(judgments["item"]).idxmin()].set_index("item")
    return items.join(sampled["reader"]).reset_index()


def _fit_dispute_mixed_model(inputs: DisagreementInputs, rows: pd.DataFrame, *, logistic: bool) -> MixedModelFit:
    """Fit `disputed` with log reads as a covariate. An item has one outcome, so its own term is the residual."""
    terms = _build_random_effect_terms(inputs, rows)
    del terms[next(iter(terms))]
    log_reads = np.log(rows["reads"].to_numpy(float))
    return mixed_models.fit_mixed_model(rows["disputed"].to_numpy(), terms, logistic=logistic, covariate=log_reads)


def summarize_variance_components(fit: FitOrReason, row_count: int) -> Statistics:
    if isinstance(fit, str):
        return {"rows": row_count, "variance_share": None, "variance_share_reason": fit}
    total = sum(fit.variances.values())
    shares: Statistics = {}
    for name in (*_SUBJECT_TERMS, "reader", RESIDUAL):
        if name in fit.variances or name in fit.excluded_terms:
            share = fit.variances.get(name, np.nan) / total
            shares |= build_point_estimate(name, share, fit.excluded_terms.get(name, ""))
    variances = {name: round(float(value), 6) for name, value in fit.variances.items()}
    return {"rows": row_count, "variance_share": shares, "variance": variances}


def compute_linear_variance_shares(
    inputs: DisagreementInputs, judgments: pd.DataFrame, items: pd.DataFrame, linear_fit: FitOrReason
) -> Statistics:
    """Summarize the linear models, with placeholders for `compute_logistic_variance_shares`."""

    def summarize(fit: FitOrReason, row_count: int) -> Statistics:
        return {
            "linear": summarize_variance_components(fit, row_count),
            "logistic": summarize_variance_components(_DEFERRED_FIT_REASON, 0),
        }

    disputes = _sample_reader_per_item(judgments, items)
    dispute_fit = try_fit_mixed_model(lambda: _fit_dispute_mixed_model(inputs, disputes, logistic=False))
    return {
        "levels": {name: column.nunique() for name, column in _build_random_effect_terms(inputs, judgments).items()},
        "judgment": summarize(linear_fit, len(judgments)),
        "disputed": summarize(dispute_fit, len(disputes)),
    }


def compute_logistic_variance_shares(
    inputs: DisagreementInputs, judgments: pd.DataFrame, items: pd.DataFrame
) -> Statistics:
    def fit_sample(fit: Callable[..., MixedModelFit], rows: pd.DataFrame) -> Statistics:
        sample = sample_case_families(rows, _MAX_LOGISTIC_ROW_COUNT)
        return summarize_variance_components(
            try_fit_mixed_model(lambda: fit(inputs, sample, logistic=True)), len(sample)
        )

    return {
        "judgment": fit_sample(fit_judgment_mixed_model, judgments),
        "disputed": fit_sample(_fit_dispute_mixed_model, _sample_reader_per_item(judgments, items)),
    }


def estimate_reader_leniency(
    inputs: DisagreementInputs, judgments: pd.DataFrame, linear_fit: FitOrReason
) -> Statistics:
    """Estimate each reader's effect relative to the average reader, in descending order."""
    if isinstance(linear_fit, str):
        return {"leniency": None, "leniency_reason": linear_fit}
    if linear_fit.variances.get("reader", 0) < _MIN_READER_VARIANCE:
        reason = linear_fit.excluded_terms.get(
            "reader", "Readers differ in leniency no more than chance would make them."
        )
        return {"leniency": None, "leniency_reason": reason}
    outcome = judgments["value"].to_numpy()
    readers = mixed_models.predict_reader_effects(outcome, _build_random_effect_terms(inputs, judgments), linear_fit)
    readers = readers.join(judgments.groupby("reader")["value"].agg(["size", "mean"])).join(inputs.readers)
    z_scores, leniency = ndtri([0.025, 0.975]).tolist(), {}
    for reader in readers.sort_values("effect", ascending=False).to_dict("records"):
        leniency[reader["pseudonym"]] = {
            "items": reader["size"],
            "mean": round(reader["mean"], 6),
            "leniency": round(reader["effect"], 6),
            "leniency_interval": [round(reader["effect"] + z * reader["error"], 4) for z in z_scores],
        }
    return {"leniency": leniency}


def compute_panel_reliability(linear_fit: FitOrReason) -> Statistics:
    """Compute, for each panel size k, the share of the variance of a k-reader mean that is due to the item."""
    if isinstance(linear_fit, str):
        return {"reliability": None, "reliability_reason": linear_fit}
    signal = sum(linear_fit.variances.get(name, 0) for name in _SUBJECT_TERMS)
    noise = sum(linear_fit.variances.values()) - signal
    return {"reliability": {str(k): round(float(signal / (signal + noise / k)), 6) for k in _PANEL_SIZES}}
