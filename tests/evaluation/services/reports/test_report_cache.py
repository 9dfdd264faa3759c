import json

import pytest

from annotation.models import Case, Consensus
from evaluation.services.variants.pruned_variants import create_pruned_variants
from tests.evaluation.services.reports.studies import (
    add_consensus_case,
    add_result,
    get_report_statistics,
    parse_label_letters,
)
from tests.support.factories import add_case, add_read, add_reader


def add_case_with_variant(study):
    case = add_consensus_case(study)
    create_pruned_variants(study=study, kind="relevant")
    return case, study.cases.get(external_id=case.external_id, variant="relevant")


def iter_null_reasons(block):
    for key, value in block.items():
        if isinstance(value, dict):
            yield from iter_null_reasons(value)
        elif value is None and not key.endswith("_interval"):
            yield key, block.get(f"{key}_reason")


def test_undefined_statistic_is_null_with_reason(study):
    add_result(add_case(study), "", status="unanswered", context_scores=[1, 2, None])
    report = get_report_statistics(study)
    assert report["alignment"]["models"]["m"]["context_score"]["concordance"] is None
    assert all(reason for _, reason in iter_null_reasons(report))
    assert json.loads(json.dumps(report, allow_nan=False)) == report


def test_consensus_is_computed_from_reads_not_stored_rows(study):
    add_consensus_case(study, "hhi")
    Consensus.objects.all().delete()
    assert get_report_statistics(study)["consensus"]["relevant_sentences"] == 2


def test_incorrect_and_surplus_reads_do_not_vote(study):
    case = add_consensus_case(study)
    for _ in range(2):
        add_read(case, parse_label_letters("ihh"), answer="A")
        add_read(case, parse_label_letters("ihh"), counted=False, surplus=True)
    report = get_report_statistics(study)
    assert (report["reads"]["total"], report["reads"]["correct"]) == (7, 5)
    assert report["consensus"]["relevant_sentences"] == 1
    assert report["agreement"]["labels"]["disagreement_rate"] == 0


def test_reply_without_option_is_unparsed_or_missing(study):
    for status in ("ok", "unparsed", "truncated", "refused", "pending", "failed", "unanswered"):
        case, variant = add_case_with_variant(study)
        add_result(case)
        add_result(variant, "A" if status == "ok" else "", status=status)
    pairs = get_report_statistics(study)["variants"]["relevant"]["answer"]["models"]["m"]
    assert pairs["left_out"] == {"stale": 0, "missing": 3, "unparsed": 3, "tied": 0}
    assert (pairs["cases"], pairs["flips"], pairs["spurious_rate"]) == (1, 1, 1)


def test_variant_with_changed_consensus_is_excluded_before_stale_flag(study):
    case, variant = add_case_with_variant(study)
    add_result(case)
    add_result(variant)
    for _ in range(4):
        add_read(case, parse_label_letters("ihi"))
    Case.objects.filter(pk=variant.pk).update(derivation=variant.derivation | {"stale": False})
    pairs = get_report_statistics(study)["variants"]["relevant"]["answer"]["models"]["m"]
    assert (pairs["cases"], pairs["left_out"]["stale"]) == (0, 1)


def test_physician_baseline_is_repeat_variant(study):
    for before, after in (("BBA", "AAB"), ("BBB", "BBB"), ("", "BBB"), ("AB", "BBB")):
        case, variant = add_case_with_variant(study)
        for side, answers in ((add_case(study, case.external_id, variant="repeat"), before), (variant, after)):
            for answer in answers:
                add_read(side, answer=answer, answer_only=True)
    pairs = get_report_statistics(study)["variants"]["relevant"]["answer"]["physicians"]
    assert pairs["left_out"] == {"stale": 0, "missing": 1, "unparsed": 0, "tied": 1}
    actual = [pairs[key] for key in ("cases", "accuracy_before", "accuracy_after", "spurious_rate")]
    assert actual == pytest.approx([2, 5 / 6, 4 / 6, 0.5], abs=1e-6)


def test_model_comparison_uses_shared_cases(study):
    shared_case, unshared_case = add_consensus_case(study), add_consensus_case(study)
    add_result(shared_case, context_scores=[3, 2, 1], model="a")
    add_result(unshared_case, context_scores=[1, 2, 3], model="a")
    add_result(shared_case, context_scores=[1, 1, 0], model="b")
    (pair,) = get_report_statistics(study)["alignment"]["differences"]
    assert (pair["first"], pair["second"], pair["cases"], pair["difference"]) == ("a", "b", 1, 0.5)


def test_self_report_is_compared_with_own_context_scores(study):
    add_result(add_consensus_case(study, "hiii"), context_scores=[0, 4, 1, 3], self_reports=parse_label_letters("ihhi"))
    own = get_report_statistics(study)["alignment"]["self_agreement"]["m"]
    assert (own["concordance"], own["chance"]) == (0.5, 0.5)


def test_alignment_is_split_by_source_and_correctness(study):
    add_result(add_consensus_case(study, source="x"), "B", context_scores=[1, 2, 3])
    add_result(add_consensus_case(study, source="y"), "C", context_scores=[3, 2, 1])
    alignment = get_report_statistics(study)["alignment"]
    split = alignment["models"]["m"]["context_score"]["by_answer"]
    assert (split["right"]["concordance"], split["wrong"]["concordance"]) == (0, 1)
    assert split["right"]["other_evidence_cases"] == 1
    assert [part["models"]["m"]["context_score"]["concordance"] for part in alignment["by_source"].values()] == [0, 1]


def test_cohorts_are_compared_pairwise(study):
    case = add_case(study, sentences=4)
    for cohort, letters in (("board", "hhii"), ("board", "hhii"), ("trainees", "hihi")):
        add_read(case, parse_label_letters(letters), reader=add_reader(study, cohort))
    report = get_report_statistics(study)
    matched = report["alignment"]["cohorts"]["board"]["trainees"]["matched"]
    assert (matched["concordance"], matched["physicians"]) == (0.5, 1)
    by_cohort = report["agreement"]["labels"]["by_cohort"]
    assert (by_cohort["board"]["alpha_nominal"], by_cohort["trainees"]["alpha_nominal"]) == (1, None)


def test_sentence_features_compare_length_position_and_perplexity(study):
    case = add_consensus_case(study, "hhii", sentences=["a b c d", "a b c d", "a", "a b c"])
    add_result(case, perplexities=[10, 1000, 5, None])
    features = get_report_statistics(study)["relevant_sentences"]
    blocks = [
        features["words"]["mean"],
        features["words"]["spread"],
        features["position"]["mean"],
        features["perplexity"]["m"]["mean"],
    ]
    assert [(block["relevant"], block["other"]) for block in blocks] == [(4, 2), (0, 1), (0.25, 0.75), (100, 5)]


def test_within_case_length_is_not_confounded_by_case_length(study):
    add_consensus_case(study, "hhhi", sentences=["a b c d e"] * 4)
    add_consensus_case(study, "hiii", sentences=["a"] * 4)
    words = get_report_statistics(study)["relevant_sentences"]["words"]
    assert (words["mean"]["difference"], words["within_cases"]["difference"]) == (2, 0)
