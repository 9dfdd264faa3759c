from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import build_units, join_unit_text
from evaluation.perturbations.pruning import select_kept_positions
from evaluation.services.variants.pruned_variants import create_pruned_variants
from tests.support.factories import add_case, add_read
from tests.support.model_endpoint import start_fake_model_run


def get_variant(study, name):
    return study.cases.get(variant=name)


@given(st.lists(st.tuples(st.booleans(), st.none() | st.integers(-2, 2)), min_size=1), st.integers(0))
def test_select_kept_positions_keeps_expected_count_in_order(sentences, seed):
    relevant, scores = zip(*sentences, strict=True)
    kinds = ("relevant", "irrelevant", "random", "top:m")
    kept = {kind: select_kept_positions(kind, "c1", dict(enumerate(relevant, 1)), seed, scores) for kind in kinds}
    assert sorted(kept["relevant"] + kept["irrelevant"]) == list(range(1, len(relevant) + 1))
    assert len(kept["random"]) == len(kept["top:m"]) == len(kept["relevant"]) == sum(relevant)
    assert all(positions == sorted(set(positions)) for positions in kept.values())
    values = [-9 if score is None else score for score in scores]
    top = sorted((values[position - 1] for position in kept["top:m"]), reverse=True)
    assert top == sorted(values, reverse=True)[: len(top)]


def test_top_k_ties_are_broken_randomly():
    position_counts = Counter(
        select_kept_positions("top:m", "c1", {1: True, 2: False, 3: False}, seed, [1, 0, 1])[0] for seed in range(200)
    )
    assert set(position_counts) == {1, 3} and min(position_counts.values()) > 70


def test_join_unit_text_preserves_table_lines():
    units = build_units(["One.", "Two.", "Na 130\nK 4", "Three."])
    assert join_unit_text(units) == "One. Two.\nNa 130\nK 4\nThree."


def test_pruning_requires_relevant_and_irrelevant_sentences(study, add_agreed_case):
    case = add_agreed_case()
    add_agreed_case(["high", "high"]), add_agreed_case(["low", "low"]), add_case(study)
    summary = create_pruned_variants(study=study, kind="relevant")
    pruned = get_variant(study, "relevant")
    assert (summary.created_count, summary.unprunable_count) == (1, 2)
    assert pruned.text == "Finding 1 is present. Finding 3 is present."
    assert (pruned.external_id, pruned.options, pruned.answer) == (case.external_id, case.options, case.answer)
    assert not pruned.offers.exists()
    assert (create_pruned_variants(study=study, kind="relevant").created_count, study.cases.count()) == (0, 5)


def test_random_pruning_is_determined_by_seed(study, add_agreed_case):
    for _ in range(6):
        add_agreed_case()

    def sample_positions(seed):
        create_pruned_variants(study=study, kind="random", seed=seed)
        variants = study.cases.filter(variant="random").order_by("external_id")
        kept = [case.derivation["kept"] for case in variants]
        variants.delete()
        return kept

    first = sample_positions(0)
    assert first == sample_positions(0) != sample_positions(1)
    assert len(set(map(tuple, first))) > 1


def test_top_k_variant_uses_attached_run_scores(study, add_agreed_case, server):
    add_agreed_case(["high", "low", "low"])
    run = start_fake_model_run(study)
    assert create_pruned_variants(study=study, kind="top:fake-model").unscored_count == 1
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    create_pruned_variants(study=study, kind="top:fake-model")
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert get_variant(study, "top:fake-model").sentences == ["Finding 2 is present."]
    assert run.results.get(case__variant="top:fake-model").answer == "A"


def test_consensus_change_marks_variant_stale_for_rebuild(study, add_agreed_case, change_consensus):
    case = add_agreed_case()
    create_pruned_variants(study=study, kind="relevant")
    add_read(case, ["high", "low", "high", "low", "low"])
    assert not get_variant(study, "relevant").derivation["stale"]
    change_consensus(case)
    assert get_variant(study, "relevant").derivation["stale"]
    assert create_pruned_variants(study=study, kind="relevant").rebuilt_count == 1
    rebuilt = get_variant(study, "relevant")
    assert (rebuilt.sentences, rebuilt.derivation["stale"]) == (["Finding 2 is present."], False)


def test_stale_variant_with_reads_is_not_rebuilt(study, add_agreed_case, change_consensus):
    case = add_agreed_case()
    create_pruned_variants(study=study, kind="relevant")
    add_read(get_variant(study, "relevant"), answer_only=True)
    change_consensus(case)
    assert create_pruned_variants(study=study, kind="relevant").frozen_count == 1
    assert get_variant(study, "relevant").derivation["kept"] == [1, 3]


@pytest.mark.parametrize(("kind", "message"), [("best", "Choose from"), ("relevant", "No case has a consensus")])
def test_pruning_rejects_unknown_kind_and_missing_consensus(study, kind, message):
    with pytest.raises(InvalidInputError, match=message):
        create_pruned_variants(study=study, kind=kind)
