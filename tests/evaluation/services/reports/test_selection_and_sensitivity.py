"""Selection, baselines, incomplete cases and sensitivity, against slow code that shares nothing with the statistics."""

from collections import Counter, defaultdict
from dataclasses import replace
from statistics import mean, median_low

import numpy as np
import pandas as pd
import pytest

from annotation.models import Study
from evaluation.models import ModelResult
from evaluation.reports.document import Row
from evaluation.reports.sections import build_report_sections_by_topic
from evaluation.reports.sections.consensus_sensitivity import _Comparison
from evaluation.services.reports.frame_loader import load_study_dataframes
from evaluation.statistics.comparisons import compare_judges_to_consensus
from evaluation.statistics.consensus import build_consensus_targets, summarize_consensus
from evaluation.statistics.consensus_sensitivity import iter_other_settings
from tests.evaluation.services.reports.studies import (
    add_consensus_case,
    add_result,
    get_report_statistics,
    parse_label_letters,
)
from tests.evaluation.services.reports.test_expected import COMMANDS_BY_STUDY, run_command_line
from tests.support.factories import add_case, add_read, add_reader

_SCORES = {"high": 1, "low": 0.5, "irrelevant": 0, None: None}


def find_relevant(ballots, rule):
    votes = {
        index: [vote for vote in column if vote is not None] for index, column in enumerate(zip(*ballots, strict=True))
    }
    if rule == "majority":
        return {index for index, scores in votes.items() if scores and median_low(scores) == 1}
    means = {index: sum(scores) / len(scores) for index, scores in votes.items() if scores}
    return {index for index in means if means[index] > 0.5} or {index for index in means if means[index] == 0.5}


def compute_overlap(scores, relevant):
    scores = [-99 if score is None else score for score in scores]
    cut = sorted(scores, reverse=True)[len(relevant) - 1]
    tie_share = (len(relevant) - sum(score > cut for score in scores)) / scores.count(cut)
    return sum(1 if scores[index] > cut else tie_share * (scores[index] == cut) for index in relevant) / len(relevant)


def compute_model_alignment(ballots_by_case, scores_by_case, rule, min_reads):
    leads, matched_leads, omitted = [], [], Counter()
    for case, ballots in ballots_by_case.items():
        if len(ballots) < min_reads:
            continue
        size, scores, relevant = len(ballots[0]), scores_by_case.get(case), find_relevant(ballots, rule)
        if scores is None or None in scores:
            omitted["unscored_cases" if scores is None else "incomplete_cases"] += 0 < len(relevant) < size
            continue
        if 0 < len(relevant) < size:
            leads.append(compute_overlap(scores, relevant) - len(relevant) / size)
        tests = [
            (own, find_relevant(ballots[:index] + ballots[index + 1 :], rule)) for index, own in enumerate(ballots)
        ]
        if gaps := [
            compute_overlap(scores, key) - compute_overlap(own, key) for own, key in tests if 0 < len(key) < size
        ]:
            matched_leads.append(sum(gaps) / len(gaps))
    return [len(leads), mean(leads), len(matched_leads), mean(matched_leads)], omitted


def test_public_study_matches_reference_implementation(db, shared, monkeypatch):
    monkeypatch.chdir(shared / "data/medpair")
    for command in [*COMMANDS_BY_STUDY["medpair-majority"], COMMANDS_BY_STUDY["medpair-mean"][-1]]:
        run_command_line(command)
    study = Study.objects.get()
    results = list(ModelResult.objects.filter(run__name="qwen-72b").select_related("case"))
    for result in [result for result in results if result.context_scores][::7]:
        result.context_scores[-1] = None
        result.save()
    scores = {result.case_id: result.context_scores for result in results if result.context_scores}
    ballots = {False: defaultdict(list), True: defaultdict(list)}
    for case, is_correct, labels in study.cases.values_list("pk", "reads__correct", "reads__labels"):
        for with_wrong_answers in (False, True) if is_correct else [True] * any(labels or ()):
            ballots[with_wrong_answers][case].append([_SCORES[label] for label in labels])
    report = get_report_statistics(study)

    own = report["alignment"] | {"rule": "majority", "min_reads": 3, "with_wrong_answers": False}
    settings = {(row["rule"], row["min_reads"], row["with_wrong_answers"]): row for row in [own, *own["sensitivity"]]}
    assert {("mean", 1, False), ("majority", 2, False), ("mean", 3, False), ("majority", 3, True)} <= settings.keys()
    for (rule, min_reads, with_wrong_answers), setting in settings.items():
        stats = setting["models"]["qwen-72b"]["context_score"]
        expected, omitted = compute_model_alignment(ballots[with_wrong_answers], scores, rule, min_reads)
        actual = [stats["cases"], stats["above_chance"], *map(stats["matched"].get, ("cases", "above_physicians"))]
        assert actual == pytest.approx(expected, abs=1e-5)
        assert setting is not own or (len(+omitted) == 2 and omitted.items() <= stats.items())

    included = {case for case, case_ballots in ballots[False].items() if len(case_ballots) >= 3}
    for source, stats in report["selection"]["by_source"].items():
        cases = set(study.cases.filter(source=source).values_list("pk", flat=True))
        assert (stats["cases"], stats["included"]) == (len(cases), len(cases & included))
    assert report["selection"]["compared"] == own["cases"]
    parsed = [result for result in results if result.answer]
    for group, is_included in (("included", True), ("excluded", False)):
        accuracy = mean(row.answer == row.case.answer for row in parsed if (row.case_id in included) == is_included)
        assert report["selection"]["models"]["qwen-72b"][f"accuracy_{group}"] == pytest.approx(accuracy, abs=1e-5)
    answers = report["answers"]["answer"]["models"]["qwen-72b"]
    commonest_count = max(Counter(row.case.answer for row in parsed).values())
    expected = [mean(1 / len(row.case.options) for row in parsed), commonest_count / len(parsed)]
    assert [answers["chance"], answers["majority_baseline"]] == pytest.approx(expected, abs=1e-5)


def build_sections(study):
    topics = build_report_sections_by_topic(get_report_statistics(study), "physicians", "")
    return {section.slug: section for sections in topics.values() for section in sections}


def test_only_a_judge_at_chance_gets_a_warning(study):
    for index in range(24):
        case = add_case(study, answer="AB"[index % 2])
        add_result(case, case.answer, model="aligned")
        add_result(case, "AB"[index // 2 % 2], model="shuffled")
    warning = build_sections(study)["answers"].warning
    assert "shuffled (" in warning and "aligned (" not in warning


def test_lead_reports_a_conclusion_that_another_rule_changes(study):
    # By majority only the first sentence is relevant; by mean the second is too.
    for _ in range(30):
        case = add_case(study, sentences=6)
        for letters in ("hhiiii", "hliiii", "hliiii"):
            add_read(case, parse_label_letters(letters))
        add_result(case, context_scores=[1, 9, 2, 3, 4, 5])
    sections = build_sections(study)
    rows = [row for row in sections["sensitivity-concordance"].rows if row.group.endswith("over chance")]
    assert [row.statistics["difference"] for row in rows] == pytest.approx([-1 / 6, 1 / 6], abs=1e-5)
    assert "rule mean" in sections["concordance"].sentence
    assert "rule mean" in sections["concordance"].finding.caveat


def test_score_methods_are_named_and_never_paired(study):
    case = add_consensus_case(study)
    methods = {"a": "log_odds", "b": "answer_frequency", "c": "log_odds"}
    for model, method in methods.items():
        add_result(case, model=model, context_scores=[1, 0, 0])
        study.model_runs.filter(name=model).update(provenance={"score_method": method})
    stats = get_report_statistics(study)["alignment"]
    assert {model: block["context_score"]["score_method"] for model, block in stats["models"].items()} == methods
    assert [(pair["first"], pair["second"]) for pair in stats["differences"]] == [("a", "c")]
    assert "answer frequency" in build_sections(study)["concordance"].rows[1].name


def test_length_and_perplexity_are_split_by_source(study):
    for source, sentences, perplexities in (
        ("a", ["One two three.", "One.", "One two."], [8, 1, 4]),
        ("b", ["One.", "One two three four.", "One two."], [3, 4, 9]),
    ):
        case = add_consensus_case(study, "hii", source=source)
        study.cases.filter(pk=case.pk).update(sentences=sentences)
        add_result(case, perplexities=perplexities)
    rows = build_sections(study)["features-by-source"].rows
    actual = [(row.name, row.statistics["relevant"], row.statistics["other"]) for row in rows]
    assert actual == [("a", 3, 1.5), ("b", 1, 3), ("a", 8, 2), ("b", 3, 6)]


def test_relevant_share_interval_includes_readers_leniency(study):
    frames = load_study_dataframes(study)
    case, vote, position = np.indices((200, 3, 10)).reshape(3, -1)
    cases = pd.DataFrame({"family": range(200), "variant": ""})
    widths = []
    # The same votes, from five readers who each keep their threshold, and from a new reader for each read.
    habit = (case + vote) % 5
    for reader in (habit, 3 * case + vote):
        labels = pd.DataFrame({"judge": 3 * case + vote, "case": case, "position": position + 1, "reader": reader})
        labels["score"] = (position <= 2 * habit).astype(float)
        targets = build_consensus_targets(labels, "majority")
        stats = summarize_consensus(replace(frames, cases=cases, labels=labels), targets)
        widths.append(np.ptp(stats["relevant_share_interval"]))
    assert widths[0] > 4 * widths[1]


def test_row_without_low_confidence_reads_matches_reference_implementation(study):
    rng = np.random.default_rng(7)
    readers = [add_reader(study) for _ in range(4)]
    ballots, scores, correct_counts, low_count = defaultdict(list), {}, Counter(), 0
    for _ in range(16):
        case = add_case(study, sentences=5)
        scores[case.pk] = rng.random(5).tolist()
        add_result(case, context_scores=scores[case.pk])
        for reader in readers:
            labels = parse_label_letters(rng.choice(list("hhli"), 5))
            answer, confidence = rng.choice(list("BBBBBBBA")), rng.choice(["", "1", "2", *"33445555"])
            responses = {"confidence": str(confidence)} if confidence else {}
            add_read(case, labels, answer=str(answer), reader=reader, imported=True, responses=responses)
            correct_counts[case.pk] += answer == "B"
            low_count += answer == "B" and confidence in ("1", "2")
            if answer == "B" and confidence not in ("1", "2"):
                ballots[case.pk].append([_SCORES[label] for label in labels])
    report = get_report_statistics(study)

    settings = [row for row in report["alignment"]["sensitivity"] if row["without_low_confidence"]]
    ballots = {case: ballots[case] for case in ballots if correct_counts[case] >= 3}
    for setting, minimum in zip(settings, (3, 2), strict=True):
        stats = setting["models"]["m"]["context_score"]
        actual = [stats["cases"], stats["above_chance"], *map(stats["matched"].get, ("cases", "above_physicians"))]
        assert actual == pytest.approx(compute_model_alignment(ballots, scores, "majority", minimum)[0], abs=1e-5)
        assert setting["low_confidence_reads"] == low_count > 0
    assert 0 < settings[0]["cases"] < report["alignment"]["cases"]


@pytest.mark.parametrize("are_guesses_noisy", [True, False])
def test_control_separates_low_confidence_from_read_count(study, are_guesses_noisy):
    rng, (case, vote, position) = np.random.default_rng(1), np.indices((1500, 3, 10)).reshape(3, -1)
    is_noisy = rng.random(len(case)) < np.where(are_guesses_noisy & (vote == 0), 1, 0.4)
    score = np.where(is_noisy, rng.random(len(case)) < 0.4, position < 4).astype(float)
    labels = pd.DataFrame({"judge": 3 * case + vote, "case": case, "position": position + 1, "score": score})
    frames = replace(
        load_study_dataframes(study),
        cases=pd.DataFrame({"family": range(1500), "variant": ""}),
        labels=labels.assign(reader=(case + vote) % 20),
        confidences=pd.DataFrame({"judge": range(4500), "confidence": [1, 4, 5] * 1500}),
    )
    own = compare_judges_to_consensus(frames, frames.labels, {})
    *_, empty, confident, control = iter_other_settings(frames, {}, own)
    assert (empty["cases"], confident["min_reads"], control["confidence_control"]) == (0, 2, True)
    chance, concordance = (
        confident["physicians"][name] - control["physicians"][name] for name in ("chance", "concordance")
    )
    assert abs(chance) < 0.02 < confident["physicians"]["chance"] - own.physicians.cases["chance"].mean()
    assert concordance > 0.1 if are_guesses_noisy else abs(concordance) < 0.02


@pytest.mark.parametrize(("control_low", "expected_names"), [(0.1, ["confident"]), (-0.1, [])])
def test_change_that_its_control_shares_is_not_marked(control_low, expected_names):
    rows = [
        Row(name, {"cases": 50, "difference": 0.2, "difference_interval": [low, 0.5]})
        for name, low in (("own", 0.1), ("confident", -0.1), ("control", control_low))
    ]
    assert [row.name for row in _Comparison("peers", "", rows, [2]).changed_rows] == expected_names


def test_variant_table_discloses_dont_know_reads(study):
    add_case(study, "c1")
    repeat, pruned = (add_case(study, "c1", variant=variant) for variant in ("repeat", "irrelevant"))
    reads = [add_read(case, answer="A", answer_only=True) for case in (repeat, *[pruned] * 3)]
    pruned.reads.filter(pk__in=[read.pk for read in reads[2:]]).update(
        state="dont_know", answers={}, correct=None, counted=False, usable=False
    )
    assert "2 on this variant and 0 on unchanged" in build_sections(study)["variant-irrelevant"].note
