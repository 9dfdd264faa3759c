"""Mixed models with crossed random intercepts. Unidentifiable terms are excluded."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy import mixedlm

from evaluation.statistics.disagreement.reml import CROSSED_TERM, MixedModelEquations

RESIDUAL = "residual"
_LOGISTIC_RESIDUAL_VARIANCE = np.pi**2 / 3
_MIN_MINORITY_COUNT = 5
MIN_REPLICATE_COUNT = 10
# The readers' block of the equations is dense.
_MAX_READER_COUNT = 3000
# A term's standard deviation on the latent scale. A fit that exceeds it is diverging.
_MAX_LOGISTIC_STD = 10
_NOT_CONVERGED_REASON = "The model did not settle on an answer. The data are too sparse or too regular for it."


class ModelFitError(Exception):
    """A model cannot be fitted. The message is shown in the report."""


@dataclass(frozen=True)
class MixedModelFit:
    # By term name, including `RESIDUAL`.
    variances: dict[str, float]
    # The reason for each term's exclusion.
    excluded_terms: dict[str, str]


def _get_unidentifiable_term_reason(name: str, codes: np.ndarray, other_terms: Mapping[str, np.ndarray]) -> str:
    """Return why the term is confounded with the mean, the residual or one of `other_terms`, or ""."""
    level_count = codes.max() + 1
    if level_count < 2:
        return f"There is only one {name}."
    if len(codes) - level_count < MIN_REPLICATE_COUNT:
        return f"Too few {name}s have two or more judgments."
    # Codes are in order of first appearance, so identical groupings have identical codes.
    duplicate = next((other for other, other_codes in other_terms.items() if np.array_equal(codes, other_codes)), None)
    return f"Each {name} is one {duplicate}, so the two cannot be told apart." if duplicate else ""


def fit_mixed_model(
    outcome: np.ndarray, terms: Mapping[str, pd.Series], *, logistic: bool = False, covariate: np.ndarray | None = None
) -> MixedModelFit:
    """Fit by REML, or with `logistic` by the Laplace approximation.

    Except for the reader, each of `terms` is nested in the next. Of two identical terms, the first is kept.
    """
    if len(outcome) - np.unique(outcome, return_counts=True)[1].max(initial=0) < _MIN_MINORITY_COUNT:
        raise ModelFitError(
            f"Fewer than {_MIN_MINORITY_COUNT} differ from the rest, so there is no variance to divide."
        )
    included: dict[str, np.ndarray] = {}
    excluded = {}
    for name, column in terms.items():
        codes = pd.factorize(column)[0]
        if reason := _get_unidentifiable_term_reason(name, codes, included):
            excluded[name] = reason
        else:
            included[name] = codes
    if not included:
        raise ModelFitError(" ".join(excluded.values()))
    if CROSSED_TERM in included and included[CROSSED_TERM].max() >= _MAX_READER_COUNT:
        raise ModelFitError(f"A model can take at most {_MAX_READER_COUNT:,} readers.")
    covariates = [covariate] if covariate is not None and np.ptp(covariate) else []
    try:
        if logistic:
            variances, residual = _fit_logistic_model(outcome, included, covariates), _LOGISTIC_RESIDUAL_VARIANCE
        else:
            variances, residual = MixedModelEquations(outcome, included, covariates).solve()
    except (ValueError, ArithmeticError, RuntimeError) as error:
        raise ModelFitError(_NOT_CONVERGED_REASON) from error
    return MixedModelFit(variances | {RESIDUAL: residual}, excluded)


def _fit_logistic_model(
    outcome: np.ndarray, terms: Mapping[str, np.ndarray], covariates: Sequence[np.ndarray]
) -> dict[str, float]:
    """Return each term's variance on the latent scale."""
    fixed = {f"covariate{index}": column - column.mean() for index, column in enumerate(covariates)}
    formula = " + ".join(["outcome ~ 1", *fixed, *(f"(1|{name})" for name in terms)])
    data = pd.DataFrame({"outcome": outcome, **fixed, **terms})
    # mixedlm warns of a zero variance, which is a valid result here.
    with warnings.catch_warnings(action="ignore"):
        fit = mixedlm.glmer(formula, data, family=mixedlm.families.Binomial())
    if not (fit.converged and np.all(np.abs(fit.theta) < _MAX_LOGISTIC_STD)):
        raise ArithmeticError(f"glmer did not converge: theta {fit.theta}, limit {_MAX_LOGISTIC_STD}.")
    return dict(zip(terms, (fit.theta**2).tolist(), strict=True))


def predict_reader_effects(
    outcome: np.ndarray, terms: Mapping[str, pd.Series], linear_fit: MixedModelFit
) -> pd.DataFrame:
    """Return each reader's predicted `effect` and its standard `error`."""
    codes = {name: pd.factorize(column)[0] for name, column in terms.items() if name in linear_fit.variances}
    effect, error = MixedModelEquations(outcome, codes).predict_reader_effects(
        linear_fit.variances, linear_fit.variances[RESIDUAL]
    )
    return pd.DataFrame({"effect": effect, "error": error}, terms[CROSSED_TERM].unique())
