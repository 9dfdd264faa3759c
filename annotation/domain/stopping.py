"""The early stopping rule: when a case gets no more attempts.

A case stops once its goal is out of reach, or once its *yield*, the probability of reaching the goal divided by the
expected attempts, is at most its source's `min_yield`. `fit_stopping_rules` chooses those thresholds.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from annotation.domain.difficulty import SourceDifficulty

EARLY, FIXED = "early", "fixed"
OUT_OF_REACH, UNLIKELY = "out_of_reach", "unlikely"

# Shares of the consensuses expected under `FIXED` that the thresholds must keep: overall, and in each source.
MIN_KEPT_SHARE, MIN_SOURCE_KEPT_SHARE = 0.97, 0.9
# A case with a higher probability of reaching its goal never stops.
MAX_STOPPING_PROBABILITY = 0.2
# A source gets a threshold once this many of its cases have two answers or more.
MIN_FITTED_CASE_COUNT = 20
# With more (correct, wrong) states than this, only `OUT_OF_REACH` applies. It bounds the computation.
_MAX_STATE_COUNT = 400


class Outlook(NamedTuple):
    """The probability that a case reaches its goal, and the expected number of further attempts."""

    probability: float
    attempts: float


@dataclass(frozen=True)
class StoppingRule:
    """One source's rule. The default, for a source without a fit, stops only a case that is out of reach."""

    alpha: float = 1.0
    beta: float = 1.0
    min_yield: float = 0.0

    def predict_accuracy(self, correct: int, wrong: int) -> float:
        return (self.alpha + correct) / (self.alpha + self.beta + correct + wrong)

    def get_outlook(self, correct: int, wrong: int, *, needed: int, remaining: int) -> Outlook | None:
        """Return the outlook if only `OUT_OF_REACH` stops the case, or None above `_MAX_STATE_COUNT` states."""
        if needed * (remaining - needed + 1) > _MAX_STATE_COUNT:
            return None
        return _compute_unstopped_outlook(self.alpha + correct, self.beta + wrong, needed, remaining)

    def get_stop_reason(self, correct: int, wrong: int, *, needed: int, remaining: int) -> str:
        """Return `OUT_OF_REACH`, `UNLIKELY` or "" for a case with `correct` and `wrong` answers so far.

        It needs `needed` more correct answers in at most `remaining` attempts.
        """
        if remaining < needed:
            return OUT_OF_REACH
        outlook = self.min_yield and wrong and self.get_outlook(correct, wrong, needed=needed, remaining=remaining)
        if outlook and outlook.probability <= min(MAX_STOPPING_PROBABILITY, self.min_yield * outlook.attempts):
            return UNLIKELY
        return ""


def _compute_outlook(alpha: float, beta: float, goal: int, should_stop: Callable[[int, int], object]) -> Outlook:
    """Return the outlook of a Beta(`alpha`, `beta`) case that is attempted until `should_stop(correct, wrong)`."""
    probability = attempts = 0.0
    states = {(0, 0): 1.0}
    while states:
        next_states: dict[tuple[int, int], float] = defaultdict(float)
        for (correct, wrong), mass in states.items():
            if correct >= goal:
                probability += mass
            elif not should_stop(correct, wrong):
                attempts += mass
                accuracy = (alpha + correct) / (alpha + beta + correct + wrong)
                next_states[correct + 1, wrong] += mass * accuracy
                next_states[correct, wrong + 1] += mass * (1 - accuracy)
        states = next_states
    return Outlook(probability, attempts)


@lru_cache(maxsize=4096)
def _compute_unstopped_outlook(alpha: float, beta: float, needed: int, remaining: int) -> Outlook:
    return _compute_outlook(alpha, beta, needed, lambda _, wrong: remaining - wrong < needed)


def compute_new_case_outlook(rule: StoppingRule, *, goal: int, attempt_cap: int) -> Outlook:
    """Return the outlook of an unread case under `rule`, if the rule's `alpha` and `beta` are true."""

    def get_stop_reason(correct: int, wrong: int) -> str:
        return rule.get_stop_reason(correct, wrong, needed=goal - correct, remaining=attempt_cap - correct - wrong)

    return _compute_outlook(rule.alpha, rule.beta, goal, get_stop_reason)


class _Candidate(NamedTuple):
    """A rule, with the consensuses and seconds that it is expected to give for all of its source's cases."""

    rule: StoppingRule
    consensus_count: float
    seconds: float


def _list_candidate_rules(source: SourceDifficulty, goal: int, attempt_cap: int) -> list[_Candidate]:
    """Return the rules that keep `MIN_SOURCE_KEPT_SHARE`, by ascending `min_yield`. The first loses nothing."""
    base_rule = StoppingRule(source.alpha, source.beta)
    outlooks = (
        base_rule.get_outlook(correct, wrong, needed=goal - correct, remaining=attempt_cap - correct - wrong)
        for correct in range(goal)
        for wrong in range(1, attempt_cap - goal + 1)
    )
    # The factor keeps a state's own yield below its threshold after rounding.
    yields = {
        outlook.probability / outlook.attempts * (1 + 1e-9)
        for outlook in outlooks
        if outlook and outlook.probability <= MAX_STOPPING_PROBABILITY
    }
    candidates: list[_Candidate] = []
    for min_yield in [0.0, *sorted(yields)]:
        rule = StoppingRule(source.alpha, source.beta, min_yield)
        probability, attempts = compute_new_case_outlook(rule, goal=goal, attempt_cap=attempt_cap)
        candidate = _Candidate(
            rule, source.case_count * probability, source.case_count * attempts * source.mean_seconds
        )
        if candidates and candidate.consensus_count < MIN_SOURCE_KEPT_SHARE * candidates[0].consensus_count:
            break
        if not candidates or candidate.consensus_count < candidates[-1].consensus_count:
            candidates.append(candidate)
    return candidates


def fit_stopping_rules(
    sources: Mapping[str, SourceDifficulty], *, goal: int, attempt_cap: int
) -> dict[str, StoppingRule]:
    """Return each source's rule, for `goal` correct answers in `attempt_cap` attempts.

    It raises the threshold that saves the most seconds per lost consensus, until `MIN_KEPT_SHARE` allows no more.
    """
    if goal * (attempt_cap - goal + 1) > _MAX_STATE_COUNT:
        return {name: StoppingRule(source.alpha, source.beta) for name, source in sources.items()}
    candidates = {name: _list_candidate_rules(source, goal, attempt_cap) for name, source in sources.items()}
    allowed_loss = (1 - MIN_KEPT_SHARE) * sum(options[0].consensus_count for options in candidates.values())
    while True:
        steps = [
            ((options[0].seconds - options[1].seconds) / loss, loss, name)
            for name, options in candidates.items()
            if len(options) > 1 and (loss := options[0].consensus_count - options[1].consensus_count) <= allowed_loss
        ]
        if not steps:
            return {name: options[0].rule for name, options in candidates.items()}
        _, loss, name = max(steps)
        allowed_loss -= loss
        del candidates[name][0]
