"""Matching a judge's answers on a variant with those on its baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from annotation.domain.protocols import YES
from evaluation.perturbations.kinds import HIGHER_CARE_ANSWERS
from evaluation.perturbations.pruning import RANDOM, RELEVANT, REPEAT
from evaluation.statistics import judges
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.panels import ReaderPanels

_EXCLUSION_STATES = {"stale": judges.STALE, "missing": judges.MISSING, "unparsed": judges.UNPARSED, "tied": judges.TIED}


class PairedReads(NamedTuple):
    """The physicians' reads on both sides of each pair."""

    panels: ReaderPanels
    # By measure, its value without each read.
    without: dict[str, np.ndarray]
    # For the measures `before` and `after`, whether each of their reads is a hit.
    outcomes: dict[str, np.ndarray]


def _compute_measures(
    hit_before: np.ndarray, hit_after: np.ndarray, before: np.ndarray, after: np.ndarray, flipped: np.ndarray
) -> dict[str, np.ndarray]:
    changes = {"flipped": flipped, "lost": hit_before * (1 - hit_after), "gained": (1 - hit_before) * hit_after}
    return {"before": before, "after": after, "change": after - before} | changes


@dataclass(frozen=True)
class PairedAnswers:
    """One judge's answers to one question on one variant. A hit is an answer equal to `expected`."""

    variant: str
    answers: judges.JudgeAnswers
    # An answer code per case of the study.
    expected: np.ndarray
    # For each case of the variant: its family, the index of its baseline (-1 for none), its own, and the pair's state.
    families: np.ndarray
    baselines: np.ndarray
    cases: np.ndarray
    states: np.ndarray

    @cached_property
    def family(self) -> np.ndarray:
        """Like `before`, `after` and `measures`, this covers only the pairs with a clear answer on both sides."""
        return self.families[self.states == judges.CLEAR]

    @cached_property
    def before(self) -> np.ndarray:
        return self.baselines[self.states == judges.CLEAR]

    @cached_property
    def after(self) -> np.ndarray:
        return self.cases[self.states == judges.CLEAR]

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """`before`, `after` and `change` are shares of reads that are a hit. The others use the majority answers."""
        answer, votes, sides = self.answers.answer, self.answers.votes, (self.before, self.after)
        hits = [(answer[side] == self.expected[side]).astype(float) for side in sides]
        shares = [votes.counts[self.expected[side], side] / votes.sizes[side] for side in sides]
        flipped = (answer[self.before] != answer[self.after]).astype(float)
        measures = _compute_measures(hits[0], hits[1], shares[0], shares[1], flipped)
        return measures | {"spurious": np.where(hits[0], measures["lost"], np.nan)}

    @cached_property
    def reads(self) -> PairedReads | None:
        if self.answers.model is not None:
            return None
        cases, pair_count = np.concatenate([self.before, self.after]), len(self.before)
        votes = self.answers.votes.select_items(cases)
        is_after, row = np.divmod(votes.item, max(pair_count, 1))
        panels = ReaderPanels(row, votes.reader, votes.item, judges.MIN_PANEL_SIZE)
        expected, opposite = self.expected[cases][votes.item], np.roll(self.answers.answer[cases], pair_count)
        is_hit, opposite = votes.value == expected, opposite[votes.item]
        majorities, vote = judges.compute_other_majorities(votes), np.arange(len(row))
        hit, opposite_hit, share = (
            majorities[expected, vote],
            opposite == expected,
            panels.average_other_judgments(is_hit),
        )
        hits = np.where(is_after, opposite_hit, hit), np.where(is_after, hit, opposite_hit)
        without = _compute_measures(*hits, share * (1 - is_after), share * is_after, 1 - majorities[opposite, vote])
        outcomes = {"before": is_hit[is_after == 0], "after": is_hit[is_after == 1]}
        return PairedReads(panels, without | {"spurious": (1 - hit) * is_after}, outcomes)

    @property
    def care_measures(self) -> dict[str, str]:
        """The measures that count flips to less and to more care, if the question has a care direction."""
        if (answer := HIGHER_CARE_ANSWERS.get(self.answers.question)) is None:
            return {}
        return dict(zip(("less_care", "more_care"), ("lost", "gained")[:: 1 if answer == YES else -1], strict=True))

    def count_exclusions(self) -> dict[str, int]:
        return {name: int((self.states == state).sum()) for name, state in _EXCLUSION_STATES.items()}

    def list_answered_cases(self, *, with_ties: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return both sides' indices for the current pairs that have a reply on each, parsed or not."""
        is_tied = (self.answers.state[[self.baselines, self.cases]] == judges.TIED).any(axis=0)
        mask = (self.states < judges.MISSING) & (with_ties | ~is_tied)
        return self.baselines[mask], self.cases[mask]

    def _select_cases(self, mask: np.ndarray) -> PairedAnswers:
        if mask.all():
            return self
        names = ("families", "baselines", "cases", "states")
        return replace(self, **{name: getattr(self, name)[mask] for name in names})

    def select_families(self, families: np.ndarray) -> PairedAnswers:
        return self._select_cases(np.isin(self.families, families))

    def grade_by_reference(self) -> PairedAnswers | None:
        """Return the pairs that have a reference answer, which is their hit, or None if the question has none."""
        reference = self.answers.reference
        return replace(self._select_cases(reference[self.cases] > 0), expected=reference) if reference.any() else None


def match_relevant_random_answers(comparisons: list[PairedAnswers]) -> list[PairedAnswers]:
    """Pair each judge's answers on `relevant` with those on `random`, which becomes the baseline."""
    controls = {pairs.answers.model: pairs for pairs in comparisons if pairs.variant == RANDOM}
    paired = []
    for pairs in comparisons:
        if pairs.variant == RELEVANT and (control := controls.get(pairs.answers.model)):
            families, rows, control_rows = np.intersect1d(pairs.families, control.families, return_indices=True)
            before, after = control.cases[control_rows], pairs.cases[rows]
            states = np.maximum(pairs.answers.state[before], pairs.answers.state[after])
            states[(pairs.states[rows] == judges.STALE) | (control.states[control_rows] == judges.STALE)] = judges.STALE
            paired.append(replace(pairs, families=families, baselines=before, cases=after, states=states))
    return paired


def get_baseline_variant(frames: StudyFrames, model: str | None) -> str:
    """Return the baseline. A gated first round ran until enough reads were correct, so its accuracy is biased."""
    return REPEAT if frames.gated and model is None else ""


def match_variant_baseline_answers(
    frames: StudyFrames, judge_answers: list[judges.JudgeAnswers]
) -> list[PairedAnswers]:
    """Pair each variant with the baseline case of its family."""
    family, stale = frames.cases["family"].to_numpy(), frames.cases["stale"].to_numpy()
    indices = {str(name): rows for name, rows in frames.cases.groupby("variant").indices.items()}
    paired = []
    for answers in judge_answers:
        baseline = get_baseline_variant(frames, answers.model)
        baselines = np.full(len(family), -1)
        if baseline in indices:
            baselines[family[indices[baseline]]] = indices[baseline]
        for variant in sorted(indices.keys() - {"", baseline}):
            after = np.asarray(indices[variant])
            before = baselines[family[after]]
            state_before: np.ndarray = np.where(before < 0, judges.MISSING, answers.state[before])
            state = np.maximum(state_before, answers.state[after])
            state[stale[after]] = judges.STALE
            paired.append(PairedAnswers(variant, answers, answers.key, family[after], before, after, state))
    return paired
