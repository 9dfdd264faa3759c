"""The headline comparisons of alignment under other consensus rules, minimum reads and sets of labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from annotation.domain.labels import RULES
from annotation.domain.question_kinds import MAX_LOW_CONFIDENCE
from evaluation.statistics import alignment, consensus
from evaluation.statistics.bootstrap import MIN_FAMILY_COUNT, SEED, build_point_estimate
from evaluation.statistics.comparisons import (
    CaseMetrics,
    Comparisons,
    compare_judges_to_consensus,
    estimate_judge_means,
)
from evaluation.statistics.concordance import Rankings
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.schema import JudgeKey, Statistics

# Bounds the table where cases have many different read counts.
_MAX_MINIMUM_COUNT = 5
# The fewest reads with which a reader can be compared with another.
_MIN_PEER_READ_COUNT = 2


def _list_minimums(read_counts: pd.Series, min_reads: int) -> list[int]:
    """List `min_reads` and the nearest other minimums that each select a different set of cases.

    A higher minimum must leave enough cases for an interval.
    """
    counts = sorted(set(read_counts.tolist()))
    equivalent = next((count for count in counts if count >= min_reads), None)
    others = [
        count
        for count in sorted(counts, key=lambda count: abs(count - min_reads))
        if count != equivalent and (count < min_reads or (read_counts >= count).sum() >= MIN_FAMILY_COUNT)
    ]
    return sorted([min_reads, *others[: _MAX_MINIMUM_COUNT - 1]])


def _estimate_leads[Key](judges: Mapping[Key, CaseMetrics], reason: str, *baselines: str) -> dict[Key, Statistics]:
    leads = estimate_judge_means(judges, reason, baselines=baselines)
    for key, metrics in judges.items():
        for name in ("concordance", *baselines):
            leads[key] |= build_point_estimate(name, metrics.cases[name].mean() if len(metrics) else np.nan, reason)
    return leads


def _summarize_setting(frames: StudyFrames, comparisons: Comparisons) -> Statistics:
    """Compute the subset of the report's `alignment` on which its conclusions rest."""
    models: Statistics = {}
    matched = _estimate_leads(comparisons.matched, alignment.NO_PEERS_REASON, "physicians")
    for judge, leads in _estimate_leads(comparisons.models, alignment.NO_SCORES_REASON, "chance", "first_k").items():
        models.setdefault(judge[0], {})[judge[1]] = {
            **alignment.get_score_method(frames, judge),
            **leads,
            "matched": matched[judge],
        }
    return {
        "cases": len(comparisons.baseline),
        "physicians": _estimate_leads({"": comparisons.physicians}, alignment.NO_PEERS_REASON, "chance")[""],
        "models": models,
        "differences": alignment.compare_concordance_pairwise(frames, comparisons.models, detailed=False),
    }


def _shuffle_confidences_within_cases(confidences: pd.DataFrame) -> pd.DataFrame:
    """Permute `confidence` within each `family`, with a seed, so that a study and its release get the same result."""
    rows = confidences.sort_values("family", kind="stable")
    order = np.lexsort((np.random.default_rng(SEED).random(len(rows)), rows["family"]))
    return rows.assign(confidence=rows["confidence"].to_numpy()[order])


def _drop_low_confidence_labels(labels: pd.DataFrame, confidences: pd.DataFrame) -> pd.DataFrame:
    return labels[~labels["judge"].isin(confidences["judge"][confidences["confidence"] <= MAX_LOW_CONFIDENCE])]


def _iter_confidence_settings(frames: StudyFrames, model_ranks: dict[JudgeKey, Rankings]) -> Iterator[Statistics]:
    """Yield the report's own rule without the low-confidence reads, if any voting read has a confidence.

    The number of reads biases a consensus. So a setting in which a case has lost a read is followed by its control,
    which has the same cases and read counts, but drops rated reads at random.
    """
    labels = consensus.filter_original_labels(frames, frames.labels)
    confidences = frames.join_cases(frames.confidences.merge(labels.loc[labels["position"] == 1, ["judge", "case"]]))
    if confidences.empty:
        return
    low_confidence_cases = confidences["case"][confidences["confidence"] <= MAX_LOW_CONFIDENCE]
    counts = {"rated_reads": len(confidences), "low_confidence_reads": len(low_confidence_cases)}
    labels = consensus.filter_labels_by_min_reads(frames)
    kept_labels = _drop_low_confidence_labels(labels, confidences)
    control_labels = _drop_low_confidence_labels(labels, _shuffle_confidences_within_cases(confidences))
    kept, control = (compare_judges_to_consensus(frames, rows, model_ranks) for rows in (kept_labels, control_labels))
    read_counts, minimums = consensus.count_reads_by_case(kept_labels), [frames.min_reads]
    # A case with exactly `min_reads` reads leaves with its first low-confidence read, and no consensus would change.
    if read_counts.between(_MIN_PEER_READ_COUNT, frames.min_reads, inclusive="left").any():
        minimums.append(_MIN_PEER_READ_COUNT)
    for minimum in minimums:
        cases = read_counts.index[read_counts >= minimum].to_numpy()
        setting = _build_setting(frames.rule, minimum, without_low_confidence=True)
        yield setting | counts | _summarize_setting(frames, kept.filter_cases(cases))
        if low_confidence_cases.isin(cases).any():
            setting = _build_setting(frames.rule, minimum, confidence_control=True)
            yield setting | _summarize_setting(frames, control.filter_cases(cases))


def _build_setting(rule: str, min_reads: int, **flags: bool) -> Statistics:
    return {
        "rule": str(rule),
        "min_reads": min_reads,
        "with_wrong_answers": False,
        "without_low_confidence": False,
        "confidence_control": False,
    } | flags


def iter_other_settings(
    frames: StudyFrames, model_ranks: dict[JudgeKey, Rankings], own_comparisons: Comparisons
) -> Iterator[Statistics]:
    """Yield the statistics of each setting but the report's own.

    `own_comparisons` are those by `frames.rule`, on all cases that have a counted read.
    """
    for with_wrong_answers in (False, True) if len(frames.wrong_labels) else (False,):
        labels = pd.concat([frames.labels, frames.wrong_labels]) if with_wrong_answers else frames.labels
        labels = consensus.filter_original_labels(frames, labels)
        read_counts = consensus.count_reads_by_case(labels)
        minimums = [frames.min_reads] if with_wrong_answers else _list_minimums(read_counts, frames.min_reads)
        for rule in dict.fromkeys([frames.rule, *RULES]):
            is_own_vote = rule == frames.rule and not with_wrong_answers
            comparisons = (
                own_comparisons
                if is_own_vote
                else compare_judges_to_consensus(replace(frames, rule=rule), labels, model_ranks)
            )
            for minimum in minimums:
                if not (is_own_vote and minimum == frames.min_reads):
                    cases = read_counts.index[read_counts >= minimum].to_numpy()
                    setting = _build_setting(rule, minimum, with_wrong_answers=with_wrong_answers)
                    yield setting | _summarize_setting(frames, comparisons.filter_cases(cases))
    yield from _iter_confidence_settings(frames, model_ranks)
