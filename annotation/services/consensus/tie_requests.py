"""Synchronizing tie requests, which are adjudications and extra reads, with each case's current ties."""

from collections.abc import Collection, Mapping

from django.db.models import Q

from annotation.models import Offer, Read
from annotation.services.consensus import offers, read_counts

IS_TIE_REQUEST = ~Q(positions=[]) | Q(extra_reads__gt=0)


def sync_tie_break_requests(case_ids: Collection[int], ties: Mapping[int, list[int]]) -> None:
    """Update the offers of the locked `case_ids`. `ties` has the tied positions of each case with a consensus."""
    fields = ("target", "extra_reads", "attempt_cap", "positions")
    changed_ids = []
    for offer in Offer.objects.filter(IS_TIE_REQUEST, case_id__in=case_ids):
        old_values = [getattr(offer, name) for name in fields]
        positions = ties.get(offer.case_id)
        if offer.positions:
            _update_adjudication_offer(offer, positions or [])
        elif positions == []:
            cancel_extra_read_slots(offer, minimum_target=offer.counted + offer.claimed)
        if [getattr(offer, name) for name in fields] != old_values:
            offer.save(update_fields=fields)
            changed_ids.append(offer.case_id)
    read_counts.recount_case_reads(set(changed_ids))


def _update_adjudication_offer(offer: Offer, positions: list[int]) -> None:
    """Request one more ruling while `positions` is not empty. The offer stays, so a later tie reopens it."""
    target = offer.counted + bool(positions)
    if target > offer.target:
        offer.attempt_cap = max(offer.attempt_cap, offer.attempts + offers.get_default_attempt_cap(1))
    offer.target, offer.positions = target, positions or offer.positions
    unfinished_reads = Read.objects.filter(
        case_id=offer.case_id, purpose=Read.Purpose.ADJUDICATION, state__in=Read.UNFINISHED
    )
    if positions:
        unfinished_reads.update(positions=positions)


def cancel_extra_read_slots(offer: Offer, *, minimum_target: int) -> None:
    """Lower `offer.target` by its extra reads, but not below `minimum_target`. Does not save `offer`."""
    removed_count = min(offer.extra_reads, max(offer.target - minimum_target, 0))
    offer.target -= removed_count
    offer.extra_reads -= removed_count
