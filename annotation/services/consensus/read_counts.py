"""Deriving each read's status and each offer's counters. No other module computes them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from annotation.database import fetch_sql_rows, format_sql_placeholders, iter_batches, update_rows_by_id
from annotation.domain.stopping import StoppingRule
from annotation.models import Cohort, Offer, Read
from annotation.models.changesets import build_visibility_sql
from annotation.services.consensus import offer_policy

READ_STATUS_FIELDS = ("usable", "counted", "surplus")
_DECISION_FIELDS = ("state", "stop_probability", "route")
_OFFER_COUNTER_FIELDS = ("target", "counted", "max_filled_slots", "claimed", "attempts", *_DECISION_FIELDS)
_get_offer_counters = attrgetter(*_OFFER_COUNTER_FIELDS)

# Maps a tuple of new field values to the IDs of the rows that get them.
type _RowUpdates = defaultdict[tuple[Any, ...], list[int]]

# Plain SQL, because every claim and every finished read runs both queries.
_OFFER_SQL = """
    SELECT o.id, o.case_id, o.cohort_id, c.retired, o.closed, o.attempt_cap,
        o.target, o.counted, o.max_filled_slots, o.claimed, o.attempts, o.state, o.stop_probability, o.route,
        o.reopened_at_attempts, c.specialty, s.policy_answer_count, r.alpha, r.beta, r.min_yield,
        s.stopping, s.protocol, s.min_reads, cohort.role, o.variant, o.answer_only, o.extra_reads
    FROM annotation_offer o JOIN annotation_case c ON c.id = o.case_id JOIN annotation_study s ON s.id = o.study_id
        LEFT JOIN annotation_cohort cohort ON cohort.id = o.cohort_id
        LEFT JOIN annotation_sourcerule r ON r.study_id = o.study_id AND r.source = c.source
    WHERE o.case_id IN ({})"""
_READ_SQL = f"""
    SELECT r.id, r.case_id, r.cohort_id, r.purpose, r.state, r.held_until, r.answered_at, r.claimed_at,
        r.correct, r.answer_only, r.imported, r.came_as_surplus, r.usable, r.counted, r.surplus,
        reader.excluded, cohort.role, cohort.read_target, c.retired
    FROM annotation_read r JOIN annotation_reader reader ON reader.id = r.reader_id
        JOIN annotation_cohort cohort ON cohort.id = r.cohort_id JOIN annotation_case c ON c.id = r.case_id
    WHERE r.case_id IN ({{}}) AND r.purpose IN ({{}}) AND {build_visibility_sql("r")} ORDER BY r.finished_at, r.id"""


@dataclass(slots=True)
class _OfferRow:
    id: int
    case_id: int
    cohort_id: int | None
    case_retired: bool
    closed: bool
    attempt_cap: int
    target: int
    counted: int
    max_filled_slots: int
    claimed: int
    attempts: int
    state: str
    stop_probability: float | None
    route: str
    reopened_at_attempts: int | None
    specialty: str
    policy_answer_count: int
    # The source's rule. They are None until it is fitted.
    alpha: float | None
    beta: float | None
    min_yield: float | None
    scope: offer_policy.OfferScope

    @classmethod
    def from_sql_row(cls, row: tuple[Any, ...]) -> _OfferRow:
        scope_index = -len(offer_policy.OfferScope._fields)
        values: tuple[Any, ...] = (*row[:scope_index], offer_policy.OfferScope._make(row[scope_index:]))
        return cls(*values)

    @property
    def rule(self) -> StoppingRule:
        if not (self.alpha and self.beta):
            return StoppingRule()
        return StoppingRule(self.alpha, self.beta, self.reopened_at_attempts is None and self.min_yield or 0)


class _ReadRow(NamedTuple):
    id: int
    case_id: int
    cohort_id: int
    purpose: str
    state: str
    # SQLite returns naive datetimes, so compare these only with each other.
    held_until: datetime | None
    answered_at: datetime | None
    claimed_at: datetime
    correct: bool | None
    answer_only: bool
    imported: bool
    came_as_surplus: bool
    usable: bool
    counted: bool
    surplus: bool
    reader_excluded: bool
    cohort_role: str
    cohort_read_target: int | None
    case_retired: bool


def recount_case_reads(case_ids: Collection[int]) -> None:
    """Recompute `Read.usable`, `counted`, `surplus` and the `Offer` counters. The caller holds the case row locks."""
    for batch in iter_batches(case_ids):
        read_updates: _RowUpdates = defaultdict(list)
        offer_updates: _RowUpdates = defaultdict(list)
        for offer, reads in _load_reads_by_offer(batch):
            filled_slot_count = _count_reads_bound_by_target(reads, {read.id for read in reads if read.usable})
            filled_slot_count = max(filled_slot_count, offer.max_filled_slots if offer else 0)
            target = _get_offer_read_target(offer, reads)
            usable_ids = _assign_slots_to_reads(reads, target, filled_slot_count, read_updates)
            free_slot_count = max(target - len(usable_ids), 0) if offer and not offer.case_retired else 0
            claim_ids = _release_excess_claims(reads, free_slot_count)
            if offer:
                old_counters = _get_offer_counters(offer)
                offer.counted, offer.claimed = len(usable_ids), len(claim_ids)
                offer.target = offer.counted if offer.closed else target
                offer.max_filled_slots = max(filled_slot_count, _count_reads_bound_by_target(reads, usable_ids))
                offer.attempts = _count_attempts(reads, claim_ids)
                offer.state, offer.stop_probability, offer.route = _decide_offer(offer, reads, claim_ids)
                if (new_counters := _get_offer_counters(offer)) != old_counters:
                    offer_updates[new_counters].append(offer.id)
        _write_row_updates(Read, READ_STATUS_FIELDS, read_updates)
        _write_row_updates(Offer, _OFFER_COUNTER_FIELDS, offer_updates)


def find_outdated_case_ids(case_ids: Collection[int]) -> list[int]:
    """Return those `case_ids` whose offers a recount would stop, reopen or reroute. It locks and writes nothing."""
    outdated_ids = [
        offer.case_id
        for batch in iter_batches(case_ids)
        for offer, reads in _load_reads_by_offer(batch)
        if offer
        and _decide_offer(offer, reads, {read.id for read in reads if read.held_until})
        != (offer.state, offer.stop_probability, offer.route)
    ]
    return sorted(set(outdated_ids))


def _load_reads_by_offer(case_ids: list[int]) -> list[tuple[_OfferRow | None, list[_ReadRow]]]:
    """Return each offer with its reads in order of finishing. The offer is None for reads that no longer have one."""
    placeholders = format_sql_placeholders(len(case_ids))
    offer_rows = map(_OfferRow.from_sql_row, fetch_sql_rows(_OFFER_SQL.format(placeholders), case_ids))
    offers = {(offer.case_id, offer.cohort_id): offer for offer in offer_rows}
    groups: dict[tuple[int, int | None], list[_ReadRow]] = {key: [] for key in offers}
    read_sql = _READ_SQL.format(placeholders, format_sql_placeholders(len(Read.OFFERED_PURPOSES)))
    for read in map(_ReadRow._make, fetch_sql_rows(read_sql, [*case_ids, *map(str, Read.OFFERED_PURPOSES)])):
        has_cohort_offer = read.cohort_read_target is not None or (read.case_id, read.cohort_id) in offers
        groups.setdefault((read.case_id, read.cohort_id if has_cohort_offer else None), []).append(read)
    return [(offers.get(key), reads) for key, reads in groups.items()]


def _get_offer_read_target(offer: _OfferRow | None, reads: list[_ReadRow]) -> int:
    """Return the offer's target. Without an offer, the cohort's target still applies to its existing `reads`."""
    if offer is None:
        return reads[0].cohort_read_target or 0
    return 0 if offer.closed else offer.target


def _is_exempt_from_target(read: _ReadRow) -> bool:
    return read.imported or read.purpose == Read.Purpose.ADJUDICATION


def _count_reads_bound_by_target(reads: list[_ReadRow], read_ids: set[int]) -> int:
    return sum(read.id in read_ids and not _is_exempt_from_target(read) for read in reads)


def _is_read_eligible_for_slot(read: _ReadRow) -> bool:
    passes_gate = read.answer_only or read.correct is not False
    return read.state == Read.State.FINISHED and passes_gate and not read.reader_excluded


def _is_voting_read(read: _ReadRow) -> bool:
    # Second-round answers form no consensus, so they count whatever the cohort's role.
    has_vote = read.answer_only or read.cohort_role == Cohort.Role.VOTING
    return has_vote and read.purpose == Read.Purpose.STUDY and not read.case_retired


def _assign_slots_to_reads(reads: list[_ReadRow], target: int, filled_count: int, updates: _RowUpdates) -> set[int]:
    """Give slots to imported reads and rulings, then to other reads in order, and return the IDs that have one.

    Neither an import nor a lower `target` removes the `filled_count` slots that were ever filled.
    Changed `READ_STATUS_FIELDS` are added to `updates`.
    """
    eligible_reads = [read for read in reads if _is_read_eligible_for_slot(read) and not read.came_as_surplus]
    usable_ids = {read.id for read in eligible_reads if _is_exempt_from_target(read)}
    remaining_slot_count = max(target - len(usable_ids), filled_count)
    usable_ids.update([read.id for read in eligible_reads if not _is_exempt_from_target(read)][:remaining_slot_count])
    for read in reads:
        is_usable = read.id in usable_ids
        status = (is_usable, is_usable and _is_voting_read(read), _is_read_eligible_for_slot(read) and not is_usable)
        if status != (read.usable, read.counted, read.surplus):
            updates[status].append(read.id)
    return usable_ids


def _release_excess_claims(reads: list[_ReadRow], free_slot_count: int) -> set[int]:
    """Keep up to `free_slot_count` claims, answered ones first, and release the rest. Return the kept read IDs."""
    claims = [read for read in reads if read.held_until]
    claims.sort(key=lambda read: (read.answered_at is None, read.answered_at or read.claimed_at))
    kept_ids = set([read.id for read in claims if not read.reader_excluded][:free_slot_count])
    if released_ids := [read.id for read in claims if read.id not in kept_ids]:
        Read.objects.filter(pk__in=released_ids).update(held_until=None)
    return kept_ids


def _count_attempts(reads: list[_ReadRow], claim_ids: set[int]) -> int:
    """Count attempts. A claim that expired unanswered is none, because every reading session ends with one."""
    site_reads = (read for read in reads if not (read.imported or read.reader_excluded))
    return sum(read.id in claim_ids or read.state != Read.State.ANSWERING for read in site_reads)


def _collect_evidence(offer: _OfferRow, reads: list[_ReadRow], claim_ids: set[int]) -> offer_policy.OfferEvidence:
    reads = [read for read in reads if not (read.id in claim_ids or read.reader_excluded)]
    return offer_policy.OfferEvidence(
        correct=sum(bool(read.correct) for read in reads),
        wrong=sum(read.correct is False or read.state == Read.State.DONT_KNOW for read in reads),
        filled=offer.counted + sum(read.state == Read.State.LABELLING for read in reads),
    )


def _decide_offer(offer: _OfferRow, reads: list[_ReadRow], claim_ids: set[int]) -> tuple[str, float | None, str]:
    """Return the `_DECISION_FIELDS` of `offer`, whose counters are current."""
    if offer.case_retired or offer.counted >= offer.target:
        return Offer.State.RETIRED if offer.case_retired else Offer.State.DONE, None, ""
    remaining, stop_probability, route = offer.attempt_cap - offer.attempts, None, ""
    # Imported reads alone set no case aside: it has not had an attempt here.
    if offer.attempts and remaining > 0 and offer.scope.is_early(offer.target):
        rule, evidence = offer.rule, _collect_evidence(offer, reads, claim_ids)
        needed = offer_policy.count_needed_reads(evidence, min_reads=offer.scope.min_reads, target=offer.target)
        stop_probability = offer_policy.compute_stop_probability(
            rule, evidence, needed=needed, remaining=remaining, claim_count=offer.claimed
        )
        route = offer_policy.get_offer_route(
            rule, evidence, offer.specialty, are_readers_ranked=offer.policy_answer_count > 0
        )
    if offer.counted + offer.claimed < offer.target and remaining > 0 and stop_probability is None:
        return Offer.State.OPEN, None, route
    return (Offer.State.TAKEN, None, "") if offer.claimed else (Offer.State.SET_ASIDE, stop_probability, "")


def _write_row_updates(model: type[Read] | type[Offer], field_names: tuple[str, ...], updates: _RowUpdates) -> None:
    for values, ids in updates.items():
        for batch in iter_batches(ids):
            update_rows_by_id(model, batch, dict(zip(field_names, values, strict=True)))
