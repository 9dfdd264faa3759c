"""Draws of each source's difficulty and read time: from the study's own reads, or else from MedPAIR's."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

lazy import numpy as np

from annotation.domain import difficulty
from annotation.domain.difficulty import MEDPAIR_READER_COUNT, MEDPAIR_SOURCES, AnswerHistogram, SourceDifficulty

REPLICATE_COUNT = 400
# A source's own reads replace the assumptions from these counts on.
MIN_ANSWERED_CASE_COUNT, MIN_TIMED_READ_COUNT = 10, 30
OWN_READS, MEDPAIR_SOURCE, MEDPAIR_MIX, STATED = "own_reads", "medpair_source", "medpair_mix", "stated"

# Coefficients of variation in MedPAIR's released reads: of one read's duration, and of a reader's mean duration.
_READ_TIME_CV, _READER_TIME_CV = 0.93, 0.23
_MEDPAIR_READS_PER_CASE = 3
_MAX_ACCURACY = 1 - 1e-9

# A dataclass evaluates its annotations, which would import numpy with this module. An alias is evaluated lazily.
type ReplicateArray = np.ndarray


class ReadTimes(NamedTuple):
    total_seconds: float = 0
    read_count: int = 0
    reader_count: int = 1


class SourceEvidence(NamedTuple):
    case_count: int
    histogram: AnswerHistogram
    times: ReadTimes


@dataclass(frozen=True)
class SourceDraws:
    """A source's parameters, with an element per replicate. Each `_basis` says where they come from."""

    alpha: ReplicateArray
    beta: ReplicateArray
    seconds: ReplicateArray
    difficulty_basis: str
    time_basis: str

    def summarize_replicates(self, case_count: int, selection: slice | np.ndarray = slice(None)) -> SourceDifficulty:
        """Return the mean of the replicates in `selection`."""
        concentration = (self.alpha + self.beta)[selection]
        accuracy, typical = float((self.alpha[selection] / concentration).mean()), float(np.median(concentration))
        return SourceDifficulty(
            case_count, accuracy * typical, (1 - accuracy) * typical, float(self.seconds[selection].mean())
        )


def list_replicate_scenarios() -> np.ndarray:
    """Return each replicate's index into `MEDPAIR_SOURCES`, in proportion to their case counts.

    A source of which nothing is known takes that MedPAIR source's parameters. The mean is then MedPAIR's mix, and the
    interval spans its hardest and easiest source.
    """
    limits = np.cumsum([source.case_count for source in MEDPAIR_SOURCES.values()])
    return np.searchsorted(limits / limits[-1], (np.arange(REPLICATE_COUNT) + 0.5) / REPLICATE_COUNT)


def is_missing_unsolved_cases(histogram: AnswerHistogram) -> bool:
    """Return whether far fewer cases lack a correct answer than even equally hard cases would give."""
    answer_count = sum(count * sum(answers) for answers, count in histogram.items())
    wrong_share = sum(count * wrong for (_, wrong), count in histogram.items()) / max(answer_count, 1)
    expected = sum(count * wrong_share ** sum(answers) for answers, count in histogram.items())
    observed = sum(count for (correct, _), count in histogram.items() if not correct)
    return observed < min(expected / 2, expected - 3 * math.sqrt(expected))


def _draw_posterior(rng: np.random.Generator, histogram: AnswerHistogram) -> list[np.ndarray]:
    """Return draws of logit(accuracy) and log(alpha + beta)."""
    alpha, beta, probability = difficulty.compute_difficulty_posterior(histogram)
    points = rng.choice(len(probability), REPLICATE_COUNT, p=probability)
    # A draw is uniform within its grid cell: with many reads, one point has all the probability.
    return [
        axis[points] + np.diff(np.unique(axis.round(6))).max() * rng.uniform(-0.5, 0.5, REPLICATE_COUNT)
        for axis in (np.log(alpha / beta), np.log(alpha + beta))
    ]


def _draw_medpair_fit(rng: np.random.Generator, sources: list[SourceDifficulty]) -> list[np.ndarray]:
    """Return draws as `_draw_posterior` does, with the sampling error of MedPAIR's cases and of two reader panels."""
    case_count, alpha, beta = np.array([(source.case_count, source.alpha, source.beta) for source in sources]).T
    accuracy_variance = alpha * beta / (alpha + beta) ** 2
    design_effect = 1 + (_MEDPAIR_READS_PER_CASE - 1) / (alpha + beta + 1)
    variance = accuracy_variance * design_effect / (_MEDPAIR_READS_PER_CASE * case_count)
    variance += 2 * difficulty.MEDPAIR_READER_ACCURACY_SD**2 / MEDPAIR_READER_COUNT
    return [
        rng.normal(np.log(alpha / beta), np.sqrt(variance) / accuracy_variance),
        # The standard error of log(alpha + beta) is about 3 / sqrt(cases) at three reads a case.
        rng.normal(np.log(alpha + beta), 3 / np.sqrt(case_count)),
    ]


def _draw_source(rng: np.random.Generator, name: str, evidence: SourceEvidence, study_times: ReadTimes) -> SourceDraws:
    letters = re.sub("[^a-z]", "", name.lower())
    namesake = next((source for key, source in MEDPAIR_SOURCES.items() if letters.startswith(key)), None)
    candidates = list(MEDPAIR_SOURCES.values())
    sources = [namesake or candidates[scenario] for scenario in list_replicate_scenarios()]
    difficulty_basis = time_basis = MEDPAIR_SOURCE if namesake else MEDPAIR_MIX
    if sum(evidence.histogram.values()) >= MIN_ANSWERED_CASE_COUNT:
        difficulty_basis, (logit, log_concentration) = OWN_READS, _draw_posterior(rng, evidence.histogram)
    else:
        logit, log_concentration = _draw_medpair_fit(rng, sources)
    alpha, beta = (np.exp(log_concentration) / (1 + np.exp(sign * logit)) for sign in (-1, 1))

    seconds = np.array([source.mean_seconds for source in sources], float)
    if times := next((each for each in (evidence.times, study_times) if each.read_count >= MIN_TIMED_READ_COUNT), None):
        time_basis = OWN_READS
        mean_error = rng.normal(0, _READ_TIME_CV / math.sqrt(times.read_count), REPLICATE_COUNT)
        seconds = times.total_seconds / times.read_count * np.exp(mean_error)
    return SourceDraws(alpha, beta, seconds, difficulty_basis, time_basis)


def draw_sources(
    rng: np.random.Generator,
    evidence: Mapping[str, SourceEvidence],
    study_times: ReadTimes,
    *,
    accuracy: float | None = None,
    seconds: float | None = None,
) -> dict[str, SourceDraws]:
    """Draw each source's parameters. `accuracy` and `seconds`, if given, replace the mean of every source."""
    # The sources share their readers, whose speed is that of a sample: the study's so far, or MedPAIR's and a new one.
    has_times = study_times.read_count >= MIN_TIMED_READ_COUNT
    speed_sd = _READER_TIME_CV / math.sqrt(study_times.reader_count if has_times else MEDPAIR_READER_COUNT / 2)
    speed = rng.lognormal(0, speed_sd, REPLICATE_COUNT)
    sources = {}
    for name in sorted(evidence):
        draws = _draw_source(rng, name, evidence[name], study_times)
        draws = replace(draws, seconds=draws.seconds * speed / speed.mean())
        if accuracy:
            concentration, mean = draws.alpha + draws.beta, min(accuracy, _MAX_ACCURACY)
            draws = replace(draws, alpha=mean * concentration, beta=(1 - mean) * concentration, difficulty_basis=STATED)
        if seconds:
            draws = replace(draws, seconds=np.full(REPLICATE_COUNT, seconds), time_basis=STATED)
        sources[name] = draws
    return sources
