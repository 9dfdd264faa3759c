"""Simulating the remaining attempts of a study. docs/methods/planning.md gives the method.

Cases in the same state are simulated together, by one binomial draw, so the cost is independent of their number.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

lazy import numpy as np

from annotation.domain import stopping
from annotation.domain.forecast_inputs import (
    MEDPAIR_MIX,
    REPLICATE_COUNT,
    ReplicateArray,
    SourceDraws,
    list_replicate_scenarios,
)
from annotation.domain.stopping import StoppingRule

# With more reachable states than this, a sample of the cases is simulated instead.
_MAX_STATE_COUNT = 1000
_MAX_SAMPLED_CASE_COUNT = 200


class Interval(NamedTuple):
    """A mean, and the range of the central 95% of the replicates."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_replicates(cls, values: np.ndarray) -> Interval:
        mean, (low, high) = float(values.mean()), np.quantile(values, [0.025, 0.975]).tolist()
        return cls(mean, min(low, mean), max(high, mean))


class CaseState(NamedTuple):
    """A case with `correct` and `wrong` attempts so far, which has `remaining` more to get `needed` counted reads."""

    remaining: int
    needed: int
    correct: int = 0
    wrong: int = 0


class CaseKind(NamedTuple):
    source: str
    # Only a correct answer counts.
    is_gated: bool
    stops_early: bool
    # False for a second round, or a further cohort's offer, which takes hours but finishes no more cases.
    is_primary: bool = True


@dataclass
class Replicates:
    """Totals with an element per replicate."""

    finished_cases: ReplicateArray
    reads: ReplicateArray
    hours: ReplicateArray


def _fit_scenario_rules(
    sources: Mapping[str, SourceDraws], case_counts: Mapping[str, int], goal: int, attempt_cap: int
) -> list[dict[str, StoppingRule]]:
    """Return, for each of `list_replicate_scenarios`, the rules that the study is expected to fit."""
    scenarios, rules_by_fit, rules = list_replicate_scenarios(), {}, []
    for scenario in np.unique(scenarios):
        fits = {
            name: draws.summarize_replicates(
                case_counts[name], scenarios == scenario if draws.difficulty_basis == MEDPAIR_MIX else slice(None)
            )
            for name, draws in sources.items()
            if case_counts[name] > stopping.MIN_FITTED_CASE_COUNT
        }
        if (key := tuple(fits.values())) not in rules_by_fit:
            rules_by_fit[key] = stopping.fit_stopping_rules(fits, goal=goal, attempt_cap=attempt_cap)
        rules.append(rules_by_fit[key])
    return rules


def _simulate_states(
    rng: np.random.Generator,
    states: Mapping[CaseState, int],
    draws: SourceDraws,
    rules: list[StoppingRule],
    optional_read_count: int,
) -> np.ndarray:
    """Return rows of finished cases, attempts and correct answers. Without `rules`, only the cap stops a case."""
    totals, scenarios = np.zeros((3, REPLICATE_COUNT)), list_replicate_scenarios()
    # By remaining attempts, the case counts of each state.
    levels: dict[int, dict[CaseState, np.ndarray]] = defaultdict(
        lambda: defaultdict(lambda: np.zeros(REPLICATE_COUNT, int))
    )
    for state, case_count in states.items():
        levels[state.remaining][state] += case_count
    while levels:
        for (remaining, needed, correct, wrong), counts in levels.pop(max(levels)).items():
            if needed <= 0:
                totals[0] += counts
            if needed <= 0 or remaining <= 0 or not counts.any():
                continue
            if rules:
                goal = needed - optional_read_count if needed > optional_read_count else needed
                reasons = [rule.get_stop_reason(correct, wrong, needed=goal, remaining=remaining) for rule in rules]
                counts = counts * np.array([not reason for reason in reasons])[scenarios]
            hits = rng.binomial(counts, (draws.alpha + correct) / (draws.alpha + draws.beta + correct + wrong))
            totals[1:] += counts, hits
            levels[remaining - 1][CaseState(remaining - 1, needed - 1, correct + 1, wrong)] += hits
            levels[remaining - 1][CaseState(remaining - 1, needed, correct, wrong + 1)] += counts - hits
    return totals


def _simulate_sampled_cases(
    rng: np.random.Generator, states: Mapping[CaseState, int], draws: SourceDraws, *, stops_early: bool
) -> np.ndarray:
    """Return the rows of `_simulate_states` from a sample of cases. At this size, a case stops only if out of reach."""
    counts = np.array(list(states.values()))
    sample_size = min(sum(states.values()), _MAX_SAMPLED_CASE_COUNT)
    indexes = rng.choice(len(counts), (sample_size, REPLICATE_COUNT), p=counts / counts.sum())
    remaining, needed, correct, wrong = np.array(list(states)).T[:, indexes]
    accuracy = rng.beta(draws.alpha + correct, draws.beta + wrong).clip(1e-9, 1 - 1e-9)
    required = needed + rng.negative_binomial(needed, accuracy)
    is_finished = required <= remaining
    limit = ((remaining - needed + 1) / (1 - accuracy)).clip(0, remaining) if stops_early else remaining
    attempts = np.where(is_finished, required, limit)
    totals = np.array([is_finished, attempts, np.minimum(attempts * accuracy, needed)])
    return totals.mean(axis=1) * counts.sum()


def simulate_workload(
    rng: np.random.Generator,
    cases: Mapping[CaseKind, Mapping[CaseState, int]],
    sources: Mapping[str, SourceDraws],
    source_case_counts: Mapping[str, int],
    *,
    read_target: int,
    min_reads: int,
    attempt_cap: int,
    repeat_share: float = 0,
) -> Replicates:
    """Simulate `cases` until each is finished or set aside. `source_case_counts` include the finished ones."""
    result = Replicates(*np.zeros((3, REPLICATE_COUNT)))
    has_rules = any(kind.stops_early for kind in cases)
    scenario_rules = _fit_scenario_rules(sources, source_case_counts, min_reads, attempt_cap) if has_rules else []
    for kind, states in sorted(cases.items()):
        draws, states = sources[kind.source], dict(sorted(states.items()))
        if not kind.is_gated:
            finished = sum(count for state, count in states.items() if state.needed <= state.remaining)
            attempts = correct = sum(count * min(state.needed, state.remaining) for state, count in states.items())
        elif max(state.needed * state.remaining for state in states) > _MAX_STATE_COUNT:
            finished, attempts, correct = _simulate_sampled_cases(rng, states, draws, stops_early=kind.stops_early)
        else:
            rules = [each.get(kind.source, StoppingRule()) for each in scenario_rules if kind.stops_early]
            finished, attempts, correct = _simulate_states(rng, states, draws, rules, read_target - min_reads)
        reads = attempts + repeat_share * correct
        result.finished_cases += finished * kind.is_primary
        result.reads += reads
        result.hours += reads * draws.seconds / 3600
    return result
