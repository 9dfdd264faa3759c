"""Which sentences each kind of second-round variant keeps. Positions start at 1."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from annotation.domain.units import Unit, get_unit_fields, join_unit_text

RELEVANT, IRRELEVANT, RANDOM, REPEAT = "relevant", "irrelevant", "random", "repeat"
REVISED = "revised"
# The variants that `evaluate` makes: the relevant sentences, and their control.
SECOND_ROUND_KINDS = (RELEVANT, RANDOM)
TOP_PREFIX = "top:"

_VARIANT_DESCRIPTIONS = {
    RELEVANT: "only the sentences that physicians found relevant",
    IRRELEVANT: "only the other sentences",
    RANDOM: "as many sentences, picked at random: the control",
    REPEAT: "the unchanged case: physicians' baseline",
}


def describe_pruned_variant(variant: str) -> str:
    if variant.startswith(TOP_PREFIX):
        return f"as many sentences, those that {variant.removeprefix(TOP_PREFIX)} scored highest"
    return _VARIANT_DESCRIPTIONS.get(variant, "")


def list_true_positions(mask: Sequence[bool]) -> list[int]:
    return [position for position, flag in enumerate(mask, 1) if flag]


def is_pruned(derivation: Mapping[str, Any] | None) -> bool:
    """Return whether a variant was pruned here, or in the study whose release it comes from."""
    return derivation is not None and ("kept" in derivation or derivation.get("method") == "pruning")


def is_prunable(relevance_by_position: Mapping[int, bool]) -> bool:
    return 0 < sum(relevance_by_position.values()) < len(relevance_by_position)


def select_kept_positions(
    kind: str, case_id: str, relevance_by_position: Mapping[int, bool], seed: int, scores: Sequence[float | None] = ()
) -> list[int]:
    """Return the positions to keep. The same arguments give the same positions on a site and on a release.

    `relevance_by_position` omits each figure that has no vote. `scores` has a value for every unit of the case.
    """
    if kind in (RELEVANT, IRRELEVANT):
        return [position for position, flag in relevance_by_position.items() if flag == (kind == RELEVANT)]
    # The shuffle breaks ties in a model's top k at random, not by position.
    order = random.Random(f"{seed}/{kind}/{case_id}").sample(list(relevance_by_position), len(relevance_by_position))
    if kind != RANDOM:
        order.sort(key=lambda position: (scores[position - 1] is None, -(scores[position - 1] or 0)))
    return sorted(order[: sum(relevance_by_position.values())])


def build_pruned_fields(units: Sequence[Unit], kept_positions: Sequence[int]) -> dict[str, Any]:
    """Return the fields in which a pruned variant differs from the original that has `units`."""
    kept_units = [units[position - 1] for position in kept_positions]
    return get_unit_fields(kept_units) | {"text": join_unit_text(kept_units), "turns": []}
