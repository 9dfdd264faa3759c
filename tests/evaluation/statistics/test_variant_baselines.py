"""Baselines, sources, movements and common cases, on keyed frames built without a database."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from evaluation.reports.sections import perturbations, variants
from evaluation.statistics.perturbations.analysis import analyze_variants
from harness.synthetic_grades import build_disagreement_inputs

_CASE_COUNT = 200
_OPTIONS = np.array(list("ABCD"))
_KEYS = _OPTIONS[np.arange(_CASE_COUNT) % 4]
_SOURCES = np.where(np.arange(_CASE_COUNT) < 80, "exam", "journal")


def simulate_answers(seed, accuracy):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(_CASE_COUNT) < accuracy, _KEYS, rng.choice([*_OPTIONS, ""], _CASE_COUNT))


def build_report(variant, models, reads=(), control="repeat", stale=False):
    """`models` has each model's answers by variant. `reads` has rows of case index, reader and answer."""
    family = np.tile(np.arange(_CASE_COUNT), 3)
    cases = pd.DataFrame({"family": family, "name": family.astype(str), "key": _KEYS[family]}).assign(
        variant=np.repeat(["", variant, control], _CASE_COUNT),
        source=[*_SOURCES, *[""] * 2 * _CASE_COUNT],
        option_count=4,
        stale=stale,
        gender="",
    )
    answers = pd.DataFrame(reads, columns=["case", "reader", "answer"]).astype({"case": int, "reader": int})
    frames = replace(
        build_disagreement_inputs(pd.DataFrame({"case": [0], "reader": 0, "value": True})).frames,
        gated=True,
        cases=cases,
        answers=answers.assign(question="met"),
        references=answers.assign(question="met")[:0],
        model_answers={
            name: pd.DataFrame(
                {"case": range(len(sides) * _CASE_COUNT), "question": "met", "answer": np.concatenate(sides)}
            )
            for name, sides in models.items()
        },
    )
    counts = {name: {"cases": _CASE_COUNT, "stale": 0} for name in {variant, control} - {"repeat"}}
    other_keys = {"consensus": {}, "answers": {"met": {}}, "reads": {"dont_know": 0, "dont_know_by_variant": {}}}
    return analyze_variants(frames) | other_keys | {"variant_cases": counts}


@pytest.mark.parametrize(("accuracy_before", "is_guessing"), [(0, True), (0.4, False)])
def test_gain_from_chance_level_is_warning_not_finding(accuracy_before, is_guessing):
    report = build_report("relevant", {"m": (simulate_answers(0, accuracy_before), simulate_answers(1, 0.9))})
    stats = report["variants"]["relevant"]["met"]["models"]["m"]
    assert stats["mcnemar_p_holm"] < 0.001 and stats["chance"] == 0.25
    (section,) = variants.iter_variant_sections(report, "physicians", "")
    assert (section.finding is None, bool(section.warning)) == (is_guessing, is_guessing)


def test_relevant_is_compared_with_random_on_current_parsed_pairs():
    original, relevant, random = (simulate_answers(seed, accuracy) for seed, accuracy in enumerate([0, 0.7, 0.1]))
    is_current = np.arange(_CASE_COUNT) >= 30
    stale = [*[False] * 2 * _CASE_COUNT, *~is_current]
    reads = [
        (side * _CASE_COUNT + case, (case + side) % 7, answers[case])
        for side, answers in [(1, relevant), (2, random)]
        for case in np.flatnonzero(answers != "")
    ]
    report = build_report("relevant", {"m": (original, relevant, random)}, reads, "random", stale)
    is_paired = is_current & (relevant != "") & (random != "")
    after, before = ((side == _KEYS)[is_paired] for side in (relevant, random))
    gained_count, lost_count = (after & ~before).sum(), (before & ~after).sum()
    for _, block in variants.iter_judge_statistics(report["variants"]["relevant"]["met"]):
        stats = block["against_random"]
        assert (stats["cases"], stats["gained"], stats["lost"]) == (is_paired.sum(), gained_count, lost_count)
        assert stats["accuracy_change"] == pytest.approx(after.mean() - before.mean(), abs=1e-6)
        assert stats["mcnemar_p_holm"] / binomtest(lost_count, gained_count + lost_count).pvalue == pytest.approx(2)
    *_, section = variants.iter_variant_sections(report, "physicians", "")
    assert (section.slug, [row.name for row in section.rows]) == ("relevant-against-random", ["Physicians", "m"])


def test_movements_and_sources_match_case_counts():
    sides = simulate_answers(2, 0.4), simulate_answers(3, 0.5)
    stats = build_report("relevant", {"m": sides})["variants"]["relevant"]["met"]["models"]["m"]
    before, after = (np.where(side == "", "unparsed", np.where(side == _KEYS, "right", "wrong")) for side in sides)
    for source, block in [(_SOURCES, stats), *stats["by_source"].items()]:
        pairs = [*zip(before[source == _SOURCES], after[source == _SOURCES], strict=True)]
        assert +Counter(block["movement"]) == Counter(map("_to_".join, pairs), cases=len(pairs))
        parsed = [pair for pair in pairs if "unparsed" not in pair]
        assert block["accuracy_after"] == pytest.approx(np.mean([pair[1] == "right" for pair in parsed]), abs=1e-6)
    assert list(stats["by_source"]) == ["exam", "journal"]


def test_chart_compares_model_with_physicians_on_common_pairs():
    """The model flips less than physicians over all cases, and more on the 20 that they read."""
    index, wrong = np.arange(_CASE_COUNT), np.roll(_KEYS, 1)
    reads = [(2 * _CASE_COUNT + case, case % 4, _KEYS[case]) for case in range(20)]
    reads += [(_CASE_COUNT + case, (case + 1) % 4, (wrong if case < 4 else _KEYS)[case]) for case in range(20)]
    report = build_report("colorful", {"m": (_KEYS, np.where(index < 10, wrong, _KEYS))}, reads)
    stats = report["variants"]["colorful"]["met"]["models"]["m"]
    common = stats["on_physician_pairs"]
    assert (stats["flip_rate"], common["cases"], common["flip_rate"]) == (0.05, 20, 0.5)
    assert (common["physicians_flip_rate"], common["flips_above_physicians"]) == (0.2, 0.3)
    (section,) = perturbations.iter_flip_rate_sections(report, "physicians", "")
    assert [row.statistics["flip_rate"] for row in section.plotted_rows] == [0.2, 0.5]
    # The rates on 20 cases are too imprecise to lead.
    assert "5.0%" in section.finding.sentence
