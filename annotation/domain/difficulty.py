"""The difficulty model: in each source, a case's probability of a correct answer follows a Beta distribution."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

lazy import numpy as np

# Maps (correct answers, other answers) to the number of cases that have them.
type AnswerHistogram = Mapping[tuple[int, int], int]


@dataclass(frozen=True)
class SourceDifficulty:
    """Beta(`alpha`, `beta`) for `case_count` cases. `mean_seconds` is one attempt's duration, with any labelling."""

    case_count: int
    alpha: float
    beta: float
    mean_seconds: float

    @property
    def accuracy(self) -> float:
        return self.alpha / (self.alpha + self.beta)


# Fitted to all 6,050 raw reads of MedPAIR's 2,000 cases, unsolved ones included. The reads are the work of that
# study's physician trainees (Hao et al., arXiv 2505.24040; github.com/YuexingHao/MedPAIR, MIT licence).
MEDPAIR_SOURCES = {
    "jama": SourceDifficulty(750, 1.264, 1.031, 233),
    "medbullets": SourceDifficulty(250, 1.225, 0.645, 184),
    "medxpert": SourceDifficulty(750, 0.749, 2.429, 182),
    "mmlu": SourceDifficulty(250, 4.812, 0.907, 146),
}
MEDPAIR_READER_COUNT = 43
MEDPAIR_READER_ACCURACY_SD = 0.083

# A weak normal prior on logit(mean) and log(alpha + beta), as (mean, standard deviation). It keeps the fit finite.
_LOGIT_MEAN_PRIOR, _LOG_CONCENTRATION_PRIOR = (0.0, 2.0), (1.0, 1.0)
_GRID_SIZE, _GRID_HALF_WIDTH = 101, 5.0


def compute_difficulty_posterior(histogram: AnswerHistogram) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `alpha`, `beta` and posterior probability of each point of a grid, for one source's `histogram`.

    Stopping depends only on the answers so far, so it leaves the Beta-binomial likelihood unchanged. The histogram
    must therefore have every case that has an answer: finished, set aside or in progress.
    """
    offsets = np.linspace(-_GRID_HALF_WIDTH, _GRID_HALF_WIDTH, _GRID_SIZE)
    logit_mean, log_concentration = (
        axis.ravel() for axis in np.meshgrid(_LOGIT_MEAN_PRIOR[0] + offsets, _LOG_CONCENTRATION_PRIOR[0] + offsets)
    )
    concentration = np.exp(log_concentration)
    alpha = concentration / (1 + np.exp(-logit_mean))
    beta = concentration - alpha
    log_density = -0.5 * (
        ((logit_mean - _LOGIT_MEAN_PRIOR[0]) / _LOGIT_MEAN_PRIOR[1]) ** 2
        + ((log_concentration - _LOG_CONCENTRATION_PRIOR[0]) / _LOG_CONCENTRATION_PRIOR[1]) ** 2
    )
    # B(a + c, b + w) / B(a, b) is a ratio of rising factorials, so the cases share their factors.
    for index in range(max(map(sum, histogram), default=0)):
        log_density += np.log(alpha + index) * sum(n for (correct, _), n in histogram.items() if correct > index)
        log_density += np.log(beta + index) * sum(n for (_, wrong), n in histogram.items() if wrong > index)
        log_density -= np.log(concentration + index) * sum(n for key, n in histogram.items() if sum(key) > index)
    density = np.exp(log_density - log_density.max())
    return alpha, beta, density / density.sum()


def fit_source_difficulty(histogram: AnswerHistogram, *, case_count: int, mean_seconds: float) -> SourceDifficulty:
    """Return the posterior means of the accuracy and of log(alpha + beta), as a `SourceDifficulty`."""
    alpha, beta, probability = compute_difficulty_posterior(histogram)
    accuracy = float(probability @ (alpha / (alpha + beta)))
    concentration = math.exp(probability @ np.log(alpha + beta))
    return SourceDifficulty(case_count, accuracy * concentration, (1 - accuracy) * concentration, mean_seconds)
