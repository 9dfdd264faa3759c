"""The statistics of a whole study, computed from its frames."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd
from threadpoolctl import threadpool_limits

from annotation.domain.protocols import YES
from evaluation.statistics import (
    accuracy,
    agreement,
    alignment,
    bootstrap,
    consensus,
    selection,
    sentence_features,
    unit_kinds,
)
from evaluation.statistics.comparisons import (
    Comparisons,
    compare_judges_to_consensus,
    estimate_lead_case_sd,
    rank_model_scores,
)
from evaluation.statistics.consensus_sensitivity import iter_other_settings
from evaluation.statistics.filters import ReportFilter
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.perturbations.analysis import analyze_variants
from evaluation.statistics.schema import DistancesByJudge, Report, ReportedStudy, Statistics, VariantCounts


@dataclass(frozen=True)
class Analysis:
    statistics: Report
    distances: DistancesByJudge
    # The result of `estimate_lead_case_sd`, for the planner.
    case_sd: float | None = None


def build_report_header(study: ReportedStudy, frames: StudyFrames, report_filter: ReportFilter) -> Report:
    return Report(
        study=study.slug,
        protocol=study.protocol,
        rule=str(frames.rule),
        min_reads=frames.min_reads,
        filters=report_filter.to_dict(),
    )


def _summarize_reads(frames: StudyFrames) -> Statistics:
    reads = frames.join_cases(frames.reads, "variant")
    stats: Statistics = {"total": len(reads), "dont_know": len(frames.dont_know_reads)} | {
        name: int(reads[name].sum()) for name in ("counted", "surplus", "answer_only", "simulated")
    }
    dont_know_variants = frames.cases.loc[frames.dont_know_reads["case"], "variant"]
    stats["dont_know_by_variant"] = dict(Counter(sorted(filter(None, dont_know_variants))))
    if not frames.gated:
        return stats
    graded = reads[(reads["variant"] == "") & reads["correct"].notna()]
    columns = accuracy.build_accuracy_columns(frames.cases.loc[graded["case"]], graded["correct"])
    return (
        stats
        | {"graded": len(graded), "correct": int(graded["correct"].sum())}
        | bootstrap.bootstrap_reader_means(graded, "No original has been read yet.", *columns)
    )


def _summarize_model_answers(frames: StudyFrames) -> Statistics:
    """Compute each model's accuracy, or rate of yes, on the originals."""
    originals = frames.originals[["family", "key", "option_count"]]
    stats: Statistics = {question: {"models": {}} for question in frames.questions}
    for model, answers in frames.model_answers.items():
        rows = answers[answers["case"].isin(originals.index)]
        for question in frames.questions:
            replies = rows[rows["question"] == question]
            parsed, tied_count = replies[replies["answer"] != ""], int(replies["tied"].sum())
            cases = originals.loc[parsed["case"]]
            if frames.gated:
                columns = accuracy.build_accuracy_columns(cases, parsed["answer"] == cases["key"].array)
            else:
                columns = {"rate": (parsed["answer"] == YES).to_numpy()}, {}
            stats[question]["models"][model] = {
                "cases": len(parsed),
                "unparsed": len(replies) - len(parsed) - tied_count,
                "tied": tied_count,
                "missing": len(originals) - len(replies),
            } | bootstrap.bootstrap_means(cases["family"], "The model has answered no original.", *columns)
    return stats


def _build_targets(frames: StudyFrames) -> pd.DataFrame:
    return consensus.build_consensus_targets(consensus.filter_labels_by_min_reads(frames), frames.rule, frames.rulings)


def _analyze_relevance(frames: StudyFrames, targets: pd.DataFrame) -> Analysis:
    """Compute the statistics that rest on `targets`, the consensus."""
    unit_count = len(frames.sentences)
    if (voted_frames := unit_kinds.drop_unvoted_figures(frames)) is not frames:
        frames, targets = voted_frames, _build_targets(voted_frames)
    grades, model_ranks = accuracy.grade_model_answers(frames), rank_model_scores(frames)
    labels = consensus.filter_original_labels(frames, frames.labels)
    all_comparisons = compare_judges_to_consensus(frames, labels, model_ranks, detailed=True)
    comparisons = all_comparisons.filter_cases(targets["case"].unique())
    report = Report(
        unlabelled_figures=unit_count - len(frames.sentences),
        selection=selection.summarize_selection(frames, targets, grades),
        consensus=consensus.summarize_consensus(frames, targets),
        alignment=alignment.compute_consensus_alignment(frames, comparisons, model_ranks, grades)
        | {"by_kind": unit_kinds.compute_alignment_by_kind(frames, targets, model_ranks)}
        | {"sensitivity": list(iter_other_settings(frames, model_ranks, all_comparisons))},
        relevant_sentences=sentence_features.compare_features_by_relevance(frames, targets),
    )
    return _build_analysis(report, comparisons, grades)


def _build_analysis(report: Report, comparisons: Comparisons, grades: Mapping[str, pd.Series]) -> Analysis:
    models = comparisons.models
    distances = {judge: alignment.list_case_distances(models[judge], grades[judge[0]]) for judge in models}
    return Analysis(report, distances, estimate_lead_case_sd(comparisons.matched.values()))


def analyze_model_distances(frames: StudyFrames) -> Analysis:
    """Return what `analyze_study` does, but without its statistics, which take most of its time."""
    if not frames.gated:
        return Analysis({}, {})
    frames = unit_kinds.drop_unvoted_figures(frames)
    labels = consensus.filter_original_labels(frames, frames.labels)
    comparisons = compare_judges_to_consensus(frames, labels, rank_model_scores(frames))
    comparisons = comparisons.filter_cases(_build_targets(frames)["case"].unique())
    return _build_analysis({}, comparisons, accuracy.grade_model_answers(frames))


# The matrices are small, so on a busy machine extra BLAS threads cost more than they save.
@threadpool_limits.wrap(limits=1, user_api="blas")
def analyze_study(frames: StudyFrames) -> Analysis:
    originals = frames.originals
    report: Report = {
        "cases": len(originals),
        "sentences": len(frames.sentences),
        "model_written_cases": int(originals["model_written"].sum()),
        "omitted_figure_cases": unit_kinds.count_omitted_figure_cases(frames),
        "readers": {
            "total": frames.reads["reader"].nunique(),
            "simulated": frames.reads["reader"][frames.reads["simulated"]].nunique(),
        },
        "reads": _summarize_reads(frames),
        "answers": _summarize_model_answers(frames),
        "agreement": agreement.compute_study_agreement(frames),
    }
    relevance = Analysis({}, {})
    if frames.gated:
        targets = _build_targets(frames)
        frames = consensus.mark_stale_variants(frames, targets)
        relevance = _analyze_relevance(frames, targets)
        report |= relevance.statistics
    report["variant_cases"] = {
        name: VariantCounts(
            cases=len(cases), stale=int(cases["stale"].sum()), model_written=int(cases["model_written"].sum())
        )
        for name, cases in frames.cases.groupby("variant")
        if name
    }
    return replace(relevance, statistics=report | analyze_variants(frames))
