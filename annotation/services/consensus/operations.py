"""The operations that a `PendingChange` names, and applying them to locked cases. See `changes`."""

import sys
from collections.abc import Callable, Collection
from typing import NamedTuple

from django.db.models import Q
from django.utils.module_loading import autodiscover_modules

from annotation.database import build_id_list_sql
from annotation.models import Case, PendingChange
from annotation.services.consensus import read_counts


class Operation(NamedTuple):
    function: Callable[..., object]
    is_local: bool
    blocks_claims: bool = False
    # For an operation that is too slow for even the smallest paced batch.
    max_batch_size: int = sys.maxsize


_operations = {"": Operation(lambda study, case_ids: None, is_local=True)}


def register_operation[Function: Callable[..., object]](
    name: str, *, is_local: bool, blocks_claims: bool = False, max_batch_size: int = sys.maxsize
) -> Callable[[Function], Function]:
    """Return a decorator that registers `function(study, case_ids, **arguments)` as `name`, which is stored data.

    `case_ids` are locked, and some may have been deleted. A local operation takes no other lock and changes only
    them, their reads and their offers, so a reader's request can run it; a recount follows. Any other runs with the
    study locked, and with `blocks_claims` no reader gets a case that awaits it. An exception blocks all later changes.
    The app's `tasks` module must import the function's module.
    """

    def register(function: Function) -> Function:
        _operations[name] = Operation(function, is_local, blocks_claims, max_batch_size)
        return function

    return register


def get_operation(name: str) -> Operation:
    if name not in _operations:
        autodiscover_modules("tasks")
    return _operations[name]


def apply_local_change(change: PendingChange, case_ids: Collection[int]) -> list[int]:
    """Apply `change` to those of the locked `case_ids` that lack it, recount them, and return their IDs."""
    is_behind = Q(applied_change_id=None) | Q(applied_change_id__lt=change.pk)
    if ids := sorted(Case.including_hidden.filter(is_behind, pk__in=case_ids).values_list("pk", flat=True)):
        get_operation(change.operation).function(change.study, ids, **change.arguments)
        read_counts.recount_case_reads(ids)
    return ids


def apply_local_changes(case_ids: Collection[int]) -> None:
    """Apply the pending local changes of the locked `case_ids`, ahead of their batch and oldest first.

    Only the cases record it: a write to a `PendingChange` could deadlock with a batch. The batch rebuilds consensus.
    """
    if not case_ids:
        return
    rows = PendingChange.objects.filter(min_case_id__lte=max(case_ids), max_case_id__gte=min(case_ids))
    locked_ids = set(case_ids)
    # The IDs of a family lie far apart, so their range can span hundreds of rows that need not be loaded.
    change_ids = [
        pk
        for pk, name, min_id, max_id in rows.values_list("pk", "operation", "min_case_id", "max_case_id")
        if get_operation(name).is_local and any(min_id <= case_id <= max_id for case_id in locked_ids)
    ]
    for change in rows.filter(pk__in=change_ids).select_related("study").order_by("pk") if change_ids else ():
        if ids := apply_local_change(change, locked_ids.intersection(change.case_ids)):
            Case.including_hidden.filter(pk__in=build_id_list_sql(ids)).update(applied_change_id=change.pk)


def is_claim_blocked(case_id: int) -> bool:
    rows = PendingChange.objects.filter(min_case_id__lte=case_id, max_case_id__gte=case_id)
    pairs = rows.values_list("operation", "case_ids")
    return any(get_operation(name).blocks_claims and case_id in case_ids for name, case_ids in pairs)
