"""Tags, revisions, repeats and model metrics."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from evaluation.statistics.disagreement.analysis import analyze_disagreement
from harness.synthetic_grades import assign_reader_panels, build_disagreement_inputs, simulate_grades


def compute_statistics(inputs, **parts):
    return analyze_disagreement(replace(inputs, **parts))["met"]


def build_disputed_grades(disputed, reads):
    rows = assign_reader_panels(np.random.default_rng(0), np.broadcast_to(reads, len(disputed)), 30)
    return rows.assign(value=rows["case"].duplicated() | ~np.asarray(disputed)[rows["case"]])


def build_tags(**masks):
    return pd.DataFrame(
        [(case, kind) for kind, mask in masks.items() for case in np.flatnonzero(mask)], columns=["case", "kind"]
    )


def test_adjusted_odds_ratio_controls_for_rubric_and_reads():
    rng = np.random.default_rng(1)
    rubric, reads = rng.integers(4, size=8000), rng.choice([2, 3], 8000)
    missing = rng.random(8000) < 0.2
    uncertain = rng.random(8000) < 0.02 + 0.12 * rubric + 0.2 * (reads - 2)
    odds = 0.08 * 2.0**rubric * 2.0 ** (reads - 2) * 2.55**missing
    inputs = build_disagreement_inputs(
        build_disputed_grades(rng.random(8000) < odds / (1 + odds), reads), rubric=rubric
    )
    actual = compute_statistics(inputs, tags=build_tags(missing=missing, uncertain=uncertain))["tags"]
    low, high = actual["missing"]["odds_ratio_adjusted_interval"]
    assert 2 < low < 2.55 < high < 3.2
    low, high = actual["uncertain"]["odds_ratio_adjusted_interval"]
    assert low < 1 < high < actual["uncertain"]["odds_ratio_interval"][0]


def test_odds_ratio_matches_table_or_gives_empty_cell_reason():
    disputed = np.repeat([True, False, True, False], [30, 20, 25, 75])
    case = np.arange(150)
    masks = build_tags(some=case < 50, sure=case < 30, every=case >= 0, one=(case == 0) | (case == 30))
    actual = compute_statistics(
        build_disagreement_inputs(build_disputed_grades(disputed, 2)), tags=pd.concat([masks, masks])
    )["tags"]
    assert (actual["some"]["odds_ratio"], actual["some"]["odds_ratio_adjusted"]) == (4.5, 4.5)
    assert (actual["some"]["cases"], actual["some"]["rate_tagged"], actual["some"]["rate_untagged"]) == (50, 0.6, 0.25)
    assert all("both with the tag" in actual[kind]["odds_ratio_reason"] for kind in ("sure", "every"))
    assert actual["one"]["odds_ratio_interval"] is None


def simulate_revised_study(has_effect, fresh=True):
    rng = np.random.default_rng(2)
    yes_rate = rng.uniform(0.6, 1, 1500)
    first = simulate_grades(rng, yes_rate)
    selected = np.flatnonzero(first.groupby("case")["value"].nunique() > 1)
    later = simulate_grades(
        rng, np.concatenate([yes_rate[selected], np.minimum(yes_rate[selected] + 0.2 * has_effect, 1)])
    )
    reader = later["reader"] + 100 + 100 * (later["case"] >= len(selected))
    if not fresh:
        reader = np.tile(first["reader"][first["case"].isin(selected)], 2)
    return build_disagreement_inputs(
        pd.concat([first, later.assign(case=later["case"] + 1500, reader=reader)], ignore_index=True),
        family=np.concatenate([np.arange(1500), selected, selected]),
        variant=np.repeat(["", "repeat", "revised"], [1500, len(selected), len(selected)]),
    )


def test_revision_effect_excludes_regression_to_mean():
    ineffective, effective = (compute_statistics(simulate_revised_study(has_effect)) for has_effect in (False, True))
    actual = ineffective["revisions"]
    assert (actual["first"], ineffective["items"]) == (1, 1500)
    assert actual["by_chance_interval"][1] < -0.5
    assert actual["change"] == pytest.approx(0, abs=0.1)
    assert effective["revisions"]["change_interval"][1] < -0.1


def test_revision_effect_excludes_readers_of_original():
    actual = compute_statistics(simulate_revised_study(True, fresh=False))["revisions"]
    assert (actual["cases"], actual["change"]) == (0, None)
    assert actual["waiting"] > 400


@pytest.mark.parametrize("redrawn", [0, 0.4, 1])
def test_repeats_recover_simulated_residual_split(redrawn):
    rng = np.random.default_rng(3)
    yes_rate = rng.uniform(0.1, 0.9, 4000)
    first = simulate_grades(rng, yes_rate)
    redrawn_values = rng.random(len(first)) < yes_rate[first["case"]]
    repeats = first.assign(
        value=np.where(rng.random(len(first)) < redrawn, redrawn_values, first["value"]).astype(float)
    )
    actual = compute_statistics(
        build_disagreement_inputs(first), repeats=repeats[::3].assign(question="met", position=0)
    )["repeats"]
    assert actual["occasion_share"] == pytest.approx(redrawn, abs=0.06)
    assert actual["occasion_share"] + actual["stable_share"] == pytest.approx(1)
    differ = np.mean(2 * yes_rate * (1 - yes_rate))
    assert actual["self_consistency"] == pytest.approx(1 - redrawn * differ, abs=0.025)
    assert actual["with_others"] == pytest.approx(1 - differ, abs=0.025)


def score_model(grades, answers):
    inputs = build_disagreement_inputs(grades)
    replies = pd.DataFrame({"case": range(len(answers)), "question": "met", "answer": answers})
    return compute_statistics(inputs, frames=replace(inputs.frames, model_answers={"m": replies}))["models"]["m"]


def test_macro_f1_matches_scikit_learn():
    rng = np.random.default_rng(4)
    yes_rate = rng.beta(2, 1, 300)
    grades = simulate_grades(rng, yes_rate, rng.integers(1, 5, 300))
    predictions = rng.random(300) < yes_rate
    actual = score_model(grades, np.where(predictions, "yes", "no"))

    def compute_expected_f1(rows):
        return pytest.approx(f1_score(rows["value"], predictions[rows["case"]], average="macro"), abs=1e-6)

    votes = grades.groupby("case")["value"]
    is_pairable, is_disputed = votes.transform("size") > 1, votes.transform("nunique") > 1
    assert actual["macro_f1"] == compute_expected_f1(grades)
    assert actual["matched"]["macro_f1"] == compute_expected_f1(grades[is_pairable])
    assert actual["unanimous"]["macro_f1"] == compute_expected_f1(grades[is_pairable & ~is_disputed])
    assert actual["disputed"]["macro_f1"] == compute_expected_f1(grades[is_disputed])
    pairs = [(*pair, 1 / (len(value) - 1)) for _, value in votes for pair in permutations(value, 2)]
    one, other, weight = zip(*pairs, strict=True)
    expected = f1_score(one, other, average="macro", sample_weight=weight)
    assert actual["matched"]["physicians"] == pytest.approx(expected, abs=1e-6)
    # This model is one more reader.
    assert actual["matched"]["difference_interval"][0] < 0 < actual["matched"]["difference_interval"][1]


def test_misses_exclude_unparsed_replies_and_ties():
    votes = ["yyy", "yyy", "yyn", "yyn", "yn", "y", "yy"]
    rows = [
        (case, reader_index, vote == "y")
        for case, case_votes in enumerate(votes)
        for reader_index, vote in enumerate(case_votes)
    ]
    actual = score_model(pd.DataFrame(rows, columns=["case", "reader", "value"]), ["yes", "no", "yes", *["no"] * 3, ""])
    misses = actual["misses"]
    assert (misses["items"], misses["against_every_physician"], misses["with_a_minority"]) == (2, 1, 1)
    assert (actual["unparsed"], actual["items"], actual["unanimous"]["macro_f1"]) == (1, 6, None)
