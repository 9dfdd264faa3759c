"""The variant, perturbation and reference statistics of a report, built on the judges' answers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from evaluation.perturbations.kinds import CONTROL_KINDS, is_fact_preserving_variant
from evaluation.statistics import judges, paired, reference, subgroups
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.pairs import (
    PairedAnswers,
    get_baseline_variant,
    match_relevant_random_answers,
    match_variant_baseline_answers,
)
from evaluation.statistics.perturbations import conditions, repeats, sensitivity
from evaluation.statistics.perturbations.reader_adjustment import estimate_reader_adjusted_effect
from evaluation.statistics.schema import Report, Statistics

# By variant and judge (None for physicians), a `PairedAnswers` for each question in order.
_PairsByJudge = dict[str | None, list[PairedAnswers]]
_PairsByVariant = dict[str, _PairsByJudge]
# By variant, question (None when pooled over questions) and judge.
_Blocks = dict[tuple[str, str | None, str | None], Statistics]


def _list_perturbation_names(frames: StudyFrames) -> list[str]:
    """List the perturbation variants, or none if the only one is the second round's baseline."""
    names = sorted(filter(is_fact_preserving_variant, frames.cases["variant"].unique()))
    return [] if names == [get_baseline_variant(frames, None)] else names


def _group_by_variant_and_judge(comparisons: Iterable[PairedAnswers]) -> _PairsByVariant:
    grouped: _PairsByVariant = {}
    for pairs in comparisons:
        grouped.setdefault(pairs.variant, {}).setdefault(pairs.answers.model, []).append(pairs)
    return dict(sorted(grouped.items()))


def _get_control_pairs(grouped: _PairsByVariant, judge: str | None) -> list[PairedAnswers]:
    controls = (grouped.get(kind, {}).get(judge, []) for kind in sensitivity.get_preferred_control_variants(judge))
    return next((control for control in controls if any(len(pairs.family) for pairs in control)), [])


def _estimate_adjusted_effect(pairs: PairedAnswers) -> Statistics:
    """Use every read of the current pairs, including those of a tied side."""
    before, after = pairs.list_answered_cases(with_ties=True)
    cases = np.concatenate([before, after])
    votes = pairs.answers.votes.select_items(cases)
    is_varied, pair = np.divmod(votes.item, max(len(after), 1))
    family, is_hit = (
        pairs.families[np.searchsorted(pairs.cases, after)],
        votes.value == pairs.expected[cases][votes.item],
    )
    reads = pd.DataFrame({"family": family[pair], "reader": votes.reader, "varied": is_varied == 1, "hit": is_hit})
    return estimate_reader_adjusted_effect(reads)


def _compare_variant_answers(frames: StudyFrames, grouped: _PairsByVariant, name: str, family_count: int) -> _Blocks:
    """Compute each judge's statistics on the variant `name`, by question and, for a perturbation, pooled."""
    blocks: _Blocks = {}
    has_control = is_fact_preserving_variant(name) and name not in CONTROL_KINDS
    physicians = grouped[name].get(None, [])
    for judge, by_question in grouped[name].items():
        control = _get_control_pairs(grouped, judge)
        common = []
        for column, pairs in enumerate(by_question):
            rates = paired.estimate_paired_rates(pairs, gated=frames.gated)
            block = paired.compute_paired_statistics(pairs, rates, gated=frames.gated)
            block |= repeats.compare_flips_to_repeats([pairs])
            if has_control:
                flips = sensitivity.PairMatrix.build_matrix([pairs], family_count)
                block |= sensitivity.compare_flips_to_control(flips, control[column : column + 1])
            if judge is None:
                block["adjusted"] = _estimate_adjusted_effect(pairs)
            elif physicians:
                common.append(pairs.select_families(physicians[column].family))
                if len(common[-1].family) < len(pairs.family):
                    rates = paired.estimate_paired_rates(common[-1], gated=frames.gated)
                if has_control:
                    rates = rates | sensitivity.compare_model_to_physicians([pairs], [physicians[column]], family_count)
                block["on_physician_pairs"] = rates
            blocks[name, pairs.answers.question, judge] = block
        if has_control:
            block = blocks[name, None, judge] = sensitivity.compute_pooled_flip_rates(
                by_question, control, family_count
            )
            if common:
                rates = block
                if sum(len(pairs.cases) for pairs in common) < sum(len(pairs.cases) for pairs in by_question):
                    rates = sensitivity.compute_pooled_flip_rates(common, control, family_count)
                contrast = sensitivity.compare_model_to_physicians(common, physicians, family_count)
                block["on_physician_pairs"] = rates | contrast
    return blocks


def _compare_variants(frames: StudyFrames, grouped: _PairsByVariant, family_count: int) -> _Blocks:
    return {
        key: block
        for name in grouped
        for key, block in _compare_variant_answers(frames, grouped, name, family_count).items()
    }


def _adjust_p_values(all_blocks: Iterable[Statistics]) -> None:
    """Apply Holm's correction to each kind of test in `all_blocks`."""
    blocks = list(all_blocks)
    for key in ("mcnemar_p", "reference_p"):
        paired.add_holm_p_values([block for block in blocks if key in block], key)
    for key in ("adjusted", "by_gender"):
        paired.add_holm_p_values([block[key] for block in blocks if key in block], "p")


def _add_flips_and_gender_splits(frames: StudyFrames, comparisons: list[PairedAnswers], blocks: _Blocks) -> None:
    families = frames.cases.drop_duplicates("family").set_index("family").sort_index()
    names = families["name"].to_numpy(object)
    genders = frames.originals.set_index("family")["gender"].reindex(families.index, fill_value="").to_numpy(str)
    for pairs in comparisons:
        block = blocks[pairs.variant, pairs.answers.question, pairs.answers.model]
        flipped, lost, gained = (pairs.measures[measure] == 1 for measure in ("flipped", "lost", "gained"))
        masks = {"lost": lost, "gained": gained, "other": flipped & ~lost & ~gained}
        block["flipped"] = {direction: names[np.sort(pairs.family[mask])].tolist() for direction, mask in masks.items()}
        if pairs.variant not in CONTROL_KINDS:
            metric_name = "accuracy" if frames.gated else "rate"
            block["by_gender"] = conditions.compare_effect_by_patient_gender(pairs, genders[pairs.family], metric_name)


def _add_source_splits(
    frames: StudyFrames, comparisons: list[PairedAnswers], blocks: _Blocks, family_count: int
) -> None:
    """Add `by_source` to each of `blocks`. The sources' tests are a separate family for Holm's correction."""
    by_source = {
        source: _compare_variants(
            frames, _group_by_variant_and_judge(pairs.select_families(families) for pairs in comparisons), family_count
        )
        for source, families in subgroups.group_families_by_source(frames).items()
    }
    _adjust_p_values(block for source_blocks in by_source.values() for block in source_blocks.values())
    for key, block in blocks.items():
        block["by_source"] = {source: source_blocks[key] for source, source_blocks in by_source.items()}


def _add_random_controls(comparisons: list[PairedAnswers], blocks: _Blocks) -> None:
    """Add `against_random` to the blocks of `relevant`. These tests are a separate family for Holm's correction."""
    controls = []
    for pairs in match_relevant_random_answers(comparisons):
        control = paired.compute_paired_statistics(pairs, paired.estimate_paired_rates(pairs, gated=True), gated=True)
        if pairs.answers.model is None:
            control["adjusted"] = _estimate_adjusted_effect(pairs)
        blocks[pairs.variant, pairs.answers.question, pairs.answers.model]["against_random"] = control
        controls.append(control)
    _adjust_p_values(controls)


def analyze_variants(frames: StudyFrames) -> Report:
    """Compute the report's `variants`, and its `reference`, `repeats` and `perturbations` if the study has any."""
    judge_answers, family_count = judges.collect_judge_answers(frames), frames.cases["family"].nunique()
    comparisons, names = match_variant_baseline_answers(frames, judge_answers), _list_perturbation_names(frames)
    grouped = _group_by_variant_and_judge(comparisons)
    blocks = _compare_variants(frames, grouped, family_count)
    if names:
        _add_flips_and_gender_splits(frames, [pairs for pairs in comparisons if pairs.variant in names], blocks)
    _adjust_p_values(blocks.values())
    _add_source_splits(frames, comparisons, blocks, family_count)
    if frames.gated:
        _add_random_controls(comparisons, blocks)

    variants: Statistics = {}
    pooled: Statistics = {}
    for (name, question, judge), block in blocks.items():
        parent = (
            pooled.setdefault(name, {}) if question is None else variants.setdefault(name, {}).setdefault(question, {})
        )
        judges.set_judge_statistics(parent, judge, block)
    for name, block in pooled.items():
        if None in grouped[name] and len(grouped[name]) > 1:
            controls = {judge: _get_control_pairs(grouped, judge) for judge in grouped[name]}
            block["physicians_less_models"] = sensitivity.compare_reader_and_model_flips(
                grouped[name], controls, family_count
            )
    report: Report = {"variants": variants}
    if accuracies := reference.compare_judges_to_reference(frames, judge_answers):
        report["reference"] = accuracies
    if frames.model_repeats:
        report["repeats"] = repeats.summarize_model_repeats(frames, judge_answers)
    if names:
        report["perturbations"] = {"sensitivity": pooled} | conditions.compute_agreement_by_condition(
            frames, judge_answers, ["", *names]
        )
    return report
