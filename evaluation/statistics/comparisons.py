"""Every judge's concordance by case, and its means with intervals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import pandas as pd
from scipy.special import chdtri

from evaluation.statistics import consensus
from evaluation.statistics.bootstrap import bootstrap_means, compute_ratio_or_nan
from evaluation.statistics.concordance import ComparableTargets, Rankings, compute_concordance, rank_sentence_scores
from evaluation.statistics.frames import METHODS, StudyFrames
from evaluation.statistics.panels import PeerPanels
from evaluation.statistics.schema import JudgeKey, Statistics, rename_statistic

# Arrays of equal length, by name. A report has hundreds of these, for which data frames are too slow.
type Columns = dict[str, np.ndarray]

_KEY_COLUMNS = ("case", "target", "judge")
# Cases times judges that are bootstrapped at once. It bounds memory.
_MAX_BATCH_SIZE = 50_000
_MIN_SD_CASE_COUNT, _SD_CONFIDENCE = 30, 0.8


def _filter_columns(columns: Columns, mask: np.ndarray) -> Columns:
    return {name: column[mask] for name, column in columns.items()}


def _average_by(pairs: Columns, key: str) -> Columns:
    """Average the metrics of `pairs` over each distinct value of `key`, in order, ignoring NaN."""
    if (np.diff(pairs[key]) > 0).all():
        return pairs
    _, first, group = np.unique(pairs[key], return_index=True, return_inverse=True)
    if len(first) == len(group):
        return _filter_columns(pairs, first)
    means = {}
    for name, column in pairs.items():
        if name in _KEY_COLUMNS:
            means[name] = column[first]
        else:
            is_present = ~np.isnan(column)
            sums, counts = (np.bincount(group, term) for term in (np.where(is_present, column, 0), is_present))
            means[name] = compute_ratio_or_nan(sums, counts)
    return means


@dataclass(frozen=True)
class CaseMetrics:
    """A judge's metrics, averaged within each case so that cases have equal weight whatever their reader count."""

    # In order of case ID: case, family, and the metrics of `compute_concordance`.
    cases: Columns
    # For a statistic about readers, an element per read of those cases: case, reader, is_peer (whether it votes in
    # the consensus), and the metrics, which are NaN for a read that was not compared.
    reads: Columns | None = None

    def __len__(self) -> int:
        return len(self.cases["case"])

    def filter_cases(self, cases: np.ndarray) -> CaseMetrics:
        def filter_rows(columns: Columns) -> Columns:
            return _filter_columns(columns, np.isin(columns["case"], cases))

        return CaseMetrics(filter_rows(self.cases), self.reads and filter_rows(self.reads))


def _select_columns(columns: Columns, names: Sequence[str], baselines: Sequence[str]) -> Columns:
    leads = {f"above_{name}": columns["concordance"] - columns[name] for name in baselines}
    return {name: leads[name] if name in leads else columns[name] for name in names}


def _estimate_batch_means(
    batch: Sequence[CaseMetrics], reason: str, shares: Sequence[str], baselines: Sequence[str], signed: Sequence[str]
) -> list[Statistics]:
    """Estimate the means of judges that have the same cases and reads. Equal columns are estimated once."""
    cases, reads, readers = batch[0].cases, batch[0].reads, None
    if reads and len(batch[0]):
        readers = PeerPanels(np.searchsorted(cases["case"], reads["case"]), reads["reader"], reads["is_peer"])
    names = [*shares, *(f"above_{name}" for name in baselines), *signed]
    share_columns: Columns = {}
    signed_columns: Columns = {}
    without: Columns = {}
    keys_by_content: dict[tuple[str, bytes, bytes], str] = {}
    keys: list[dict[str, str]] = [{} for _ in batch]
    for index, metrics in enumerate(batch):
        by_read = _select_columns(metrics.reads, names, baselines) if metrics.reads else {}
        for name, column in _select_columns(metrics.cases, names, baselines).items():
            content, key = (name, column.tobytes(), by_read.get(name, column).tobytes()), f"{index}:{name}"
            keys[index][name] = keys_by_content.setdefault(content, key)
            if keys[index][name] == key:
                (share_columns if name in shares else signed_columns)[key] = column
                without |= {key: readers.compute_mean_changes(by_read[name])} if readers else {}
    stats = bootstrap_means(cases["family"], reason, share_columns, signed_columns, readers=readers, without=without)
    return [
        dict(item for name, key in by_name.items() for item in rename_statistic(stats, key, name).items())
        for by_name in keys
    ]


def estimate_judge_means[Key](
    judges: Mapping[Key, CaseMetrics],
    reason: str,
    shares: Sequence[str] = (),
    baselines: Sequence[str] = (),
    signed: Sequence[str] = (),
) -> dict[Key, Statistics]:
    """Estimate each judge's columns `shares` and `signed`, and the lead `above_NAME` of concordance over `baselines`.

    Judges with the same cases and reads share one bootstrap, which is several times faster than one each.
    """
    groups: dict[tuple[bytes, ...], list[Key]] = {}
    for key, metrics in judges.items():
        reads = [metrics.reads[name] for name in ("case", "reader", "is_peer")] if metrics.reads else []
        groups.setdefault(tuple(column.tobytes() for column in [metrics.cases["case"], *reads]), []).append(key)
    stats: dict[Key, Statistics] = {}
    for group in groups.values():
        for keys in batched(group, 1 + _MAX_BATCH_SIZE // (1 + len(judges[group[0]])), strict=False):
            means = _estimate_batch_means([judges[key] for key in keys], reason, shares, baselines, signed)
            stats |= dict(zip(keys, means, strict=True))
    return {key: {"cases": len(metrics)} | stats[key] for key, metrics in judges.items()}


def _average_by_case(frames: StudyFrames, pairs: Columns) -> Columns:
    cases = _average_by(pairs, "case")
    return cases | {"family": frames.get_families(cases["case"])}


def compare_model(frames: StudyFrames, ranks: Rankings, targets: ComparableTargets, *, detailed: bool) -> CaseMetrics:
    return CaseMetrics(_average_by_case(frames, compute_concordance(ranks, targets, detailed=detailed)))


class ReaderGroup:
    """The reads of a label frame, both as judges and as the source of leave-one-out targets."""

    def __init__(self, frames: StudyFrames, labels: pd.DataFrame, *, detailed: bool = False) -> None:
        self.frames, self.detailed = frames, detailed
        self.ranks = rank_sentence_scores(labels)
        reads = {"judge": self.ranks.judge, "case": self.ranks.case}
        reads["reader"] = labels["reader"].to_numpy()[self.ranks.start]
        self._reads = _filter_columns(reads, np.argsort(reads["judge"]))
        self.peer_targets = ComparableTargets(consensus.build_leave_one_out_targets(labels, frames.rule))
        # An element per read, in order of its ID.
        self._peer_pairs = _average_by(
            compute_concordance(self.ranks, self.peer_targets, own_target_only=True, detailed=detailed), "target"
        )

    def _list_reads(self, pairs: Columns, *, is_peer: bool) -> Columns:
        """Build `CaseMetrics.reads`. This group's reads are the targets of `pairs` if `is_peer`, else the judges."""
        key = "target" if is_peer else "judge"
        means = _average_by(pairs, key)
        reads = _filter_columns(self._reads, np.isin(self._reads["case"], means["case"]))
        compared, read_count = np.searchsorted(reads["judge"], means[key]), len(reads["judge"])
        for name in means.keys() - _KEY_COLUMNS:
            reads[name] = np.full(read_count, np.nan)
            reads[name][compared] = means[name]
        return reads | {"is_peer": np.full(read_count, is_peer)}

    def compare_to_peers(self) -> CaseMetrics:
        """Compare each read with the consensus of the others on its case."""
        pairs = self._peer_pairs
        return CaseMetrics(_average_by_case(self.frames, pairs), self._list_reads(pairs, is_peer=True))

    def compare_to_targets(self, targets: ComparableTargets) -> CaseMetrics:
        pairs = compute_concordance(self.ranks, targets, detailed=self.detailed)
        return CaseMetrics(_average_by_case(self.frames, pairs), self._list_reads(pairs, is_peer=False))

    def match_judges(self, ranks: Rankings, group: ReaderGroup | None = None) -> CaseMetrics:
        """Compare `ranks`, those of a model or of `group`, with the leave-one-out targets.

        The column `physicians` has this group's concordance with the same targets.
        """
        pairs = compute_concordance(ranks, self.peer_targets)
        pairs["physicians"] = self._peer_pairs["concordance"][
            np.searchsorted(self._peer_pairs["target"], pairs["target"])
        ]
        reads = self._list_reads(pairs, is_peer=True)
        if group:
            others = group._list_reads(pairs, is_peer=False)
            reads = {name: np.concatenate([column, others[name]]) for name, column in reads.items()}
        return CaseMetrics(_average_by_case(self.frames, pairs), reads)


@dataclass(frozen=True)
class Comparisons:
    # Chance and first k on the compared cases.
    baseline: CaseMetrics
    physicians: CaseMetrics
    # Against the full consensus.
    models: dict[JudgeKey, CaseMetrics]
    # Against the leave-one-out consensuses.
    matched: dict[JudgeKey, CaseMetrics]

    def filter_cases(self, cases: np.ndarray) -> Comparisons:
        if all(np.isin(metrics.cases["case"], cases).all() for metrics in (self.baseline, self.physicians)):
            return self
        return replace(
            self,
            baseline=self.baseline.filter_cases(cases),
            physicians=self.physicians.filter_cases(cases),
            models={judge: metrics.filter_cases(cases) for judge, metrics in self.models.items()},
            matched={judge: metrics.filter_cases(cases) for judge, metrics in self.matched.items()},
        )


def estimate_lead_case_sd(matched: Iterable[CaseMetrics]) -> float | None:
    """Return the largest SD between cases of a model's lead over physicians, or None with too few cases.

    Each SD is its one-sided upper confidence limit, because a pilot's own would underpower half of the studies.
    """
    leads = (metrics.cases["concordance"] - metrics.cases["physicians"] for metrics in matched)
    limits = [
        float(lead.std(ddof=1) * np.sqrt((len(lead) - 1) / chdtri(len(lead) - 1, _SD_CONFIDENCE)))
        for lead in leads
        if len(lead) >= _MIN_SD_CASE_COUNT
    ]
    return max(limits, default=None)


def rank_model_scores(frames: StudyFrames) -> dict[JudgeKey, Rankings]:
    """Rank each model's scores on the cases in which it has scored every sentence."""
    return {
        judge: rank_sentence_scores(scores, complete_only=True)
        for judge, scores in frames.model_scores.items()
        if judge[1] in METHODS
    }


def compare_judges_to_consensus(
    frames: StudyFrames, labels: pd.DataFrame, model_ranks: dict[JudgeKey, Rankings], *, detailed: bool = False
) -> Comparisons:
    """Compare every judge with the consensus of `labels` by `frames.rule`, whatever `frames.min_reads` is."""
    targets = ComparableTargets(consensus.build_consensus_targets(labels, frames.rule, frames.rulings))
    readers = ReaderGroup(frames, labels, detailed=detailed)
    baseline = {"case": targets.case, "chance": targets.chance, "first_k": targets.first_k}
    return Comparisons(
        CaseMetrics(_average_by_case(frames, baseline)),
        readers.compare_to_peers(),
        {judge: compare_model(frames, ranks, targets, detailed=detailed) for judge, ranks in model_ranks.items()},
        {judge: readers.match_judges(ranks) for judge, ranks in model_ranks.items()},
    )
