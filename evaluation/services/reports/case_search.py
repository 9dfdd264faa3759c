"""Case search by ID or text, offer state, variant, and a model's distance from the consensus."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import Prefetch, Q

from annotation.models import Case, Offer, Study
from annotation.services.consensus.offers import filter_active_offers
from evaluation.statistics.schema import CaseDistance, DistancesByCase

FARTHEST_FIRST, NEAREST_FIRST = "far", "near"
ORIGINALS_CHOICE = "(originals)"


class CaseQuery(NamedTuple):
    text: str
    offer_state: str
    variant: str
    has_other_evidence: bool
    sort_order: str


class CaseRow(NamedTuple):
    case: Case
    relevant_count: int
    distance: CaseDistance | None


def search_case_ids(study: Study, query: CaseQuery, distances: DistancesByCase, sources: Sequence[str]) -> list[int]:
    """Return the matching IDs. With a `sort_order`, cases that are missing from `distances` come last."""
    cases = study.cases.order_by("pk")
    if sources:
        cases = cases.filter(external_id__in=study.cases.filter(variant="", source__in=sources).values("external_id"))
    if text := query.text:
        cases = cases.filter(Q(external_id__icontains=text) | Q(text__icontains=text) | Q(question__icontains=text))
    if query.offer_state:
        offers = study.offers if query.offer_state == Offer.State.RETIRED else filter_active_offers(study)
        cases = cases.filter(pk__in=offers.filter(state=query.offer_state).values("case_id"))
    if query.variant:
        cases = cases.filter(variant="" if query.variant == ORIGINALS_CHOICE else query.variant)
    case_ids = list(cases.values_list("pk", flat=True))
    if not (query.has_other_evidence or query.sort_order):
        return case_ids
    compared = {pk: CaseDistance._make(distances[pk]) for pk in case_ids if pk in distances}
    if query.has_other_evidence:
        case_ids = [pk for pk in compared if compared[pk].has_other_evidence]
    if not query.sort_order:
        return case_ids
    # At equal concordance, the case with the higher chance level is farther.
    sorted_ids = sorted(
        (pk for pk in case_ids if pk in compared),
        key=lambda pk: (compared[pk].concordance, -compared[pk].chance),
        reverse=query.sort_order == NEAREST_FIRST,
    )
    return sorted_ids + [pk for pk in case_ids if pk not in compared]


def iter_case_search_results(study: Study, case_ids: list[int], distances: DistancesByCase) -> Iterator[CaseRow]:
    offers = Prefetch("offers", filter_active_offers(study).select_related("cohort").order_by("pk"))
    cases = study.cases.select_related("consensus").prefetch_related(offers).in_bulk(case_ids)
    for case in (cases[pk] for pk in case_ids if pk in cases):
        relevant_count = sum(case.consensus.relevant) if hasattr(case, "consensus") else 0
        yield CaseRow(case, relevant_count, CaseDistance(*distances[case.pk]) if case.pk in distances else None)
