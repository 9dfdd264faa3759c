"""Model metrics against every physician's judgment, so that a disputed item has no single ground truth."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from annotation.domain.labels import LABEL_SCORES
from evaluation.statistics.bootstrap import (
    SIGNED_BOUNDS,
    bootstrap_means,
    build_interval_estimate,
    build_point_estimate,
    compute_ratio_or_nan,
)
from evaluation.statistics.disagreement.inputs import ITEM_COLUMNS, encode_binary_answers
from evaluation.statistics.frames import SELF_REPORT, StudyFrames
from evaluation.statistics.schema import Statistics
from evaluation.statistics.votes import ItemVotes

_NO_PREDICTIONS_REASON = "The model has judged none of these items."
_SINGLE_CLASS_REASON = "The readers gave only one kind of judgment here, so F1 says nothing."


def _compute_macro_f1(hits: np.ndarray, predicted: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Compute macro F1 from the sums, by class, of matching pairs (`hits`) and of each side's pairs."""
    if np.count_nonzero(votes[:, 0]) < 2:
        return np.array([np.nan])
    totals = predicted + votes
    return compute_ratio_or_nan(np.nansum(compute_ratio_or_nan(2 * hits, totals), axis=0), (totals > 0).sum(axis=0))


def _score_predictions(families: np.ndarray, predicted: np.ndarray, votes: ItemVotes, *, matched: bool) -> Statistics:
    """Score `predicted`, a one-hot row per class. `matched` compares its F1 with the readers' among themselves."""

    def iter_terms(counts: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
        # The columns of `counts` are items, or else votes.
        prediction = predicted if counts is votes.counts else predicted.take(votes.item, axis=1)
        totals = counts.sum(axis=0)
        scaled = counts * (sizes / np.maximum(totals, 1))
        yield from (*(prediction * scaled), *(prediction * sizes), *scaled)
        if matched:
            # Each judgment is paired with the item's others, with a total weight of 1, as against a model.
            yield from scaled * (counts - 1) / (totals - 1)

    sums, readers = votes.bootstrap_terms(families, iter_terms, 1 + matched)
    hits, predictions, judgments, *peer_hits = np.split(sums, 3 + matched)
    model_f1, class_counts = _compute_macro_f1(hits, predictions, judgments), judgments[:, 0]
    missing_reason = "The model has judged no item that has two readers." if matched else _NO_PREDICTIONS_REASON
    reason = _SINGLE_CLASS_REASON if len(families) else missing_reason
    estimate = partial(build_interval_estimate, family_count=len(np.unique(families)), reason=reason, readers=readers)
    # A judge who guesses each class at the readers' rate has that rate as its F1.
    chance_f1 = 1 / np.count_nonzero(class_counts) if np.isfinite(model_f1[0]) else np.nan
    stats = {"items": len(families)} | estimate("macro_f1", model_f1)
    stats |= build_point_estimate("macro_f1_chance", chance_f1, reason)
    if matched:
        peer_f1 = _compute_macro_f1(peer_hits[0], judgments, judgments)
        return (
            stats | estimate("physicians", peer_f1) | estimate("difference", model_f1 - peer_f1, bounds=SIGNED_BOUNDS)
        )
    commonest = class_counts.argmax()
    agreement, baseline = compute_ratio_or_nan(
        np.array([hits.sum(axis=0), judgments[commonest]]), judgments.sum(axis=0)
    )
    is_match = predicted[votes.value, votes.item].astype(float)
    leads = is_match - (votes.value == commonest)
    return (
        stats
        | estimate("agreement", agreement, outcomes=is_match)
        | build_point_estimate("majority_baseline", baseline[0], reason)
        | estimate("above_baseline", agreement - baseline, bounds=SIGNED_BOUNDS, outcomes=leads)
    )


def _summarize_model_misses(families: np.ndarray, predicted: np.ndarray, votes: ItemVotes) -> Statistics:
    """Count predictions that have fewer votes than another class. A prediction tied for most is no miss."""
    support = (predicted * votes.counts).sum(axis=0)
    is_miss, has_no_vote = support < votes.counts.max(axis=0), support == 0
    return {
        "items": int(is_miss.sum()),
        "against_every_physician": int(has_no_vote.sum()),
        "with_a_minority": int((is_miss & ~has_no_vote).sum()),
    } | bootstrap_means(
        families[is_miss], "The model has no miss.", {"against_every_physician_share": has_no_vote[is_miss]}
    )


def _iter_model_predictions(frames: StudyFrames, question: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each model's frame of case, position and value, which is NaN for an unparsed reply."""
    for model, answers in frames.model_answers.items():
        if not frames.gated:
            rows = encode_binary_answers(answers[answers["question"] == question])
            yield model, rows.assign(value=rows["value"].where(rows["answer"] != ""))
        elif (self_reports := frames.model_scores.get((model, SELF_REPORT))) is not None:
            yield model, self_reports.rename(columns={"score": "value"})


def score_models_against_readers(frames: StudyFrames, judgments: pd.DataFrame, question: str) -> Statistics:
    if not (predictions_by_model := dict(_iter_model_predictions(frames, question))):
        return {}
    classes = np.array(sorted(LABEL_SCORES.values()) if frames.gated else [0.0, 1.0])
    all_votes, items = ItemVotes.count_judgments(judgments, classes), judgments.drop_duplicates("item")
    items = items.assign(item=np.searchsorted(np.sort(items["item"]), items["item"]))
    score_predictions, stats = partial(_score_predictions, matched=False), {}
    for model, predictions in predictions_by_model.items():
        replied = items[[*ITEM_COLUMNS, "item", "family"]].merge(predictions[[*ITEM_COLUMNS, "value"]], on=ITEM_COLUMNS)
        rows = replied.dropna(subset="value")
        families, predicted = rows["family"].to_numpy(), classes[:, None] == rows["value"].to_numpy()
        votes = all_votes.select_items(rows["item"].to_numpy())
        is_pairable, is_disputed = votes.sizes >= 2, votes.counts.max(axis=0) < votes.sizes
        subsets: dict[str, tuple[Callable[..., Statistics], np.ndarray]] = {
            "matched": (partial(_score_predictions, matched=True), is_pairable),
            "unanimous": (score_predictions, is_pairable & ~is_disputed),
            "disputed": (score_predictions, is_disputed),
            "misses": (_summarize_model_misses, is_pairable),
        }
        stats[model] = score_predictions(families, predicted, votes) | {"unparsed": len(replied) - len(rows)}
        for name, (compute, mask) in subsets.items():
            stats[model][name] = compute(families[mask], predicted[:, mask], votes.select_items(np.flatnonzero(mask)))
    return stats
