"""The coverage of intervals on simulated studies. Each study draws new cases and new readers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evaluation.statistics import judges
from evaluation.statistics.agreement import compute_reader_agreement
from evaluation.statistics.bootstrap import bootstrap_means, bootstrap_reader_means
from evaluation.statistics.comparisons import ReaderGroup, estimate_judge_means
from evaluation.statistics.paired import estimate_paired_rates
from evaluation.statistics.pairs import PairedAnswers
from evaluation.statistics.perturbations.conditions import compute_agreement_and_kappa
from evaluation.statistics.schema import Statistics
from evaluation.statistics.votes import ItemVotes
from harness.synthetic_grades import build_disagreement_inputs

STATISTIC_NAMES = {
    "model_rate": "Model's rate",
    "accuracy": "Accuracy or rate",
    "rate_change": "Change",
    "flip_rate": "Flip rate",
    "disagreement_rate": "Disputed",
    "alpha_nominal": "Alpha",
    "agreement": "Agreement with a model",
    "concordance": "Concordance",
}
_POPULATION_CASE_COUNT = 40_000
_SENTENCE_COUNT = 8
_NO_CODE, _YES_CODE = 1, 2
_EMPTY_FRAMES = build_disagreement_inputs(pd.DataFrame({"case": [0], "reader": 0, "value": True})).frames


class Design(NamedTuple):
    reader_count: int
    read_count: int = 3
    case_count: int = 100
    # On the logit scale. The defaults give about the variance shares of MedPerturb's readers.
    reader_deviation: float = 0.7
    case_deviation: float = 2.0
    intercept: float = 0.5


def _simulate_reads(rng: np.random.Generator, design: Design, logits: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each read's case, reader, and whether it says yes to each column of its row of `logits`.

    Readers differ in leniency and in discrimination. A `reader_count` of 0 gives each read its own.
    """
    case = np.arange(len(logits)).repeat(design.read_count)
    reader = np.arange(len(case))
    if design.reader_count:
        reader = rng.random((len(logits), design.reader_count)).argsort(axis=1)[:, : design.read_count].ravel()
    leniency, log_slope = design.reader_deviation * rng.normal(size=(2, reader.max() + 1, 1))
    signal = design.intercept + leniency[reader] + np.exp(log_slope[reader] / 2) * logits[case]
    return case, reader, rng.logistic(size=signal.shape) < signal


def build_reader_group(labels: pd.DataFrame) -> ReaderGroup:
    """Build the group of `labels`, whose cases are numbered from 0."""
    cases = pd.DataFrame({"family": np.arange(labels["case"].max() + 1)})
    return ReaderGroup(replace(_EMPTY_FRAMES, cases=cases), labels)


def simulate_reader_group(rng: np.random.Generator, design: Design) -> tuple[np.ndarray, ReaderGroup]:
    """Return the logit of each case's sentences, and the readers who label them."""
    logits = design.case_deviation * rng.normal(size=(design.case_count, _SENTENCE_COUNT))
    case, reader, is_high = _simulate_reads(rng, design, logits)
    read, position = (index.ravel() for index in np.indices(is_high.shape))
    labels = {"judge": read, "case": case[read], "position": position + 1, "reader": reader[read]}
    return logits, build_reader_group(pd.DataFrame(labels | {"score": is_high.ravel().astype(float)}))


def simulate_concordance(rng: np.random.Generator, design: Design) -> Statistics:
    readers = simulate_reader_group(rng, design)[1]
    return estimate_judge_means({"": readers.compare_to_peers()}, "", ["concordance"])[""]


def simulate_pairs(rng: np.random.Generator, design: Design, logits: list[np.ndarray]) -> list[PairedAnswers]:
    """Simulate the physicians' answers in each condition of `logits`, and pair the others with the first."""
    family, item_count = np.arange(design.case_count), len(logits) * design.case_count
    case, reader, is_yes = _simulate_reads(rng, design, np.concatenate(logits)[:, None])
    votes = ItemVotes.count_votes(case, np.where(is_yes[:, 0], _YES_CODE, _NO_CODE), reader, (3, item_count))
    answer, key = votes.counts.argmax(axis=0), np.full(item_count, _YES_CODE)
    state = np.where(2 * votes.counts.max(axis=0) > votes.sizes, judges.CLEAR, judges.TIED)
    answers = judges.JudgeAnswers("question", None, votes, state, answer, key, 0 * key, key, None)
    return [
        PairedAnswers("variant", answers, key, family, family, cases, np.maximum(state[family], state[cases]))
        for cases in np.split(np.arange(item_count), len(logits))[1:]
    ]


def simulate_answers(rng: np.random.Generator, design: Design) -> Statistics:
    """Compute the statistics of answers on one study, whose variant lowers each case's logit by 0.5."""
    family = np.arange(design.case_count)
    logits = design.case_deviation * rng.normal(size=len(family))
    [pairs] = simulate_pairs(rng, design, [logits, logits - 0.5])
    answers = pairs.answers
    votes, state, answer = answers.votes, answers.state, answers.answer
    first = votes.select_items(family)
    reads = pd.DataFrame({"family": first.item, "item": first.item, "reader": first.reader, "value": first.value})
    model = np.where(rng.logistic(size=len(family)) < design.intercept + logits, _YES_CODE, _NO_CODE)
    clear = family[state[family] == judges.CLEAR]
    return (
        bootstrap_means(family, "", {"model_rate": model == _YES_CODE})
        | bootstrap_reader_means(reads, "", {"accuracy": reads["value"] == _YES_CODE})
        | estimate_paired_rates(pairs, gated=False)
        | compute_reader_agreement(reads, ordinal=False)
        | compute_agreement_and_kappa(clear, answer[clear], model[clear], *answers.delete_each_reader(clear))
    )


def measure_coverage(design: Design, study_count: int, seed: int = 0) -> dict[str, float]:
    """Return the share of intervals that contain the population's value, for each statistic that has one."""
    coverage = {}
    for simulate in (simulate_answers, simulate_concordance):
        rng = np.random.default_rng(seed)
        truth = simulate(rng, design._replace(reader_count=0, case_count=_POPULATION_CASE_COUNT))
        studies = [simulate(rng, design) for _ in range(study_count)]
        for key in STATISTIC_NAMES:
            if intervals := [interval for stats in studies if (interval := stats.get(f"{key}_interval"))]:
                coverage[key] = float(np.mean([low <= truth[key] <= high for low, high in intervals]))
    return coverage
