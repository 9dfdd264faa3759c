"""Which originals reach the alignment statistics, and how they differ from the others."""

import numpy as np
import pandas as pd

from annotation.domain.routing import ROUTED
from annotation.domain.stopping import EARLY
from evaluation.statistics import subgroups
from evaluation.statistics.bootstrap import (
    SIGNED_BOUNDS,
    bootstrap_means,
    bootstrap_sums,
    build_interval_estimate,
    build_point_estimate,
    compute_ratio_or_nan,
)
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.schema import Statistics

_NO_CASES_REASON = "The study has no cases."
_NO_ANSWERS_REASON = "The model has no parsed answer in this group of cases."


def _count_case_flow(cases: pd.DataFrame) -> Statistics:
    read, included, k, n = (cases[name].to_numpy() for name in ("read", "included", "k", "n"))
    masks = {
        "read": read,
        "included": included,
        "compared": (k > 0) & (k < n),
        "unread": ~read,
        "too_few_reads": read & ~included,
        "none_relevant": k == 0,
        "all_relevant": k == n,
    }
    counts = {"cases": len(cases)} | {name: int(mask.sum()) for name, mask in masks.items()}
    shares = bootstrap_means(cases["family"], _NO_CASES_REASON, {"included_share": included})
    return counts | shares | _count_policy_effects(cases)


def _count_policy_effects(cases: pd.DataFrame) -> Statistics:
    probabilities = cases["stop_probability"][~cases["included"]].dropna()
    return {
        "stopped_early": len(probabilities),
        "stopped_out_of_reach": int((probabilities == 0).sum()),
        "expected_lost": float(probabilities.sum()),
        **{name: int(cases[name].sum()) for name in ("early_reads", "routed_reads")},
        **{name: int(cases[name][cases["included"]].sum()) for name in ("votes", "routed_votes")},
    }


def _tabulate_policy_by_case(frames: StudyFrames, case_ids: pd.Index) -> pd.DataFrame:
    reads = frames.reads
    is_routed, is_vote = reads["policy"] == ROUTED, reads["counted"] & ~reads["answer_only"]
    masks = {
        "early_reads": is_routed | (reads["policy"] == EARLY),
        "routed_reads": is_routed,
        "votes": is_vote,
        "routed_votes": is_vote & is_routed,
    }
    counts = pd.DataFrame(masks).groupby(reads["case"]).sum().reindex(case_ids, fill_value=0)
    return counts.assign(stop_probability=frames.stopped_cases.set_index("case")["probability"].astype(float))


def _compare_accuracy_by_inclusion(cases: pd.DataFrame, grades: pd.Series) -> Statistics:
    answered = cases.loc[grades.index]
    is_included, is_correct = answered["included"].to_numpy(), grades.to_numpy()
    groups = {"included": is_included, "excluded": ~is_included}
    chance = 1 / np.maximum(answered["option_count"].to_numpy(), 1)
    terms = [term * mask for term in (is_correct, chance, 1) for mask in groups.values()]
    correct_counts, chance_counts, counts = np.split(bootstrap_sums(answered["family"], terms), 3)
    accuracies, chances = compute_ratio_or_nan(correct_counts, counts), compute_ratio_or_nan(chance_counts, counts)
    stats: Statistics = {}
    for index, (name, mask) in enumerate(groups.items()):
        count = stats[f"cases_{name}"] = int(mask.sum())
        stats |= build_interval_estimate(
            f"accuracy_{name}", accuracies[index], count, _NO_ANSWERS_REASON, outcomes=is_correct[mask]
        )
        stats |= build_point_estimate(f"chance_{name}", chances[index, 0], _NO_ANSWERS_REASON)
    min_count = min(stats["cases_included"], stats["cases_excluded"])
    return stats | build_interval_estimate(
        "difference", accuracies[0] - accuracies[1], min_count, _NO_ANSWERS_REASON, SIGNED_BOUNDS
    )


def summarize_selection(frames: StudyFrames, targets: pd.DataFrame, grades: dict[str, pd.Series]) -> Statistics:
    """Count the originals at each step up to the comparison with `targets`. `grades` is by model and case."""
    cases = frames.originals[["family", "source", "option_count"]]
    cases = cases.join(targets[targets["position"] == 1].set_index("case")[["k", "n"]])
    is_read = cases.index.isin(frames.reads["case"]) | cases.index.isin(frames.dont_know_reads["case"])
    cases = cases.assign(read=is_read, included=cases["k"].notna())
    cases = cases.join(_tabulate_policy_by_case(frames, cases.index))
    by_source = cases.groupby(subgroups.assign_subgroups(cases["source"]), observed=True)
    return _count_case_flow(cases) | {
        "by_source": {source: _count_case_flow(rows) for source, rows in by_source},
        "models": {model: _compare_accuracy_by_inclusion(cases, rows) for model, rows in grades.items()},
    }
