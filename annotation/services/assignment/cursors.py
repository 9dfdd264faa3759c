"""Finding the first open offer that a reader has not seen, without scanning all that they have.

A reader who is far ahead of the others has seen thousands of open cases. They get the first unseen offer among the
first `QUEUE_HEAD_SIZE`, or else the next one after their cursor in `Reader.bookmarks`. The cursor wraps around at
the end of the queue, so it can change the order but never hides a case.

Routing only reorders the head, within the same query: a reader gets a preferred offer if the head has one, and any
other if not. So nobody lacks work, and at most `QUEUE_HEAD_SIZE` cases wait for a reader with priority.
"""

from typing import NamedTuple

from django.db.models import BigIntegerField, F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from annotation.database import update_rows_by_id
from annotation.domain.routing import Priority, split_specialties
from annotation.models import Offer, Read, Reader
from annotation.prepared_queries import compile_queryset_once

QUEUE_HEAD_SIZE = 100
_IS_UNSEEN = Q(seen__isnull=True)


class OfferQueue(NamedTuple):
    """The open offers of the reader's cohort, or the shared ones. A `variant` of None matches every variant."""

    is_cohort_queue: bool
    variant: str | None = None
    answer_only: bool = False


def list_offer_queues(reader: Reader) -> list[OfferQueue]:
    """Return the cohort's queue, then the shared queue if the cohort has no `read_target`."""
    shared_queues = [OfferQueue(is_cohort_queue=False)] if reader.cohort.read_target is None else []
    return [OfferQueue(is_cohort_queue=True), *shared_queues]


def _filter_open_offers(study_id: int, cohort_id: int, variant: str, queue: OfferQueue) -> QuerySet[Offer]:
    offers = Offer.objects.filter(
        Q(cohort=cohort_id if queue.is_cohort_queue else None),
        Q() if queue.variant is None else Q(variant=variant),
        Q(answer_only=True) if queue.answer_only else Q(),
        study_id=study_id,
        state=Offer.State.OPEN,
    )
    # Without `cohort_id`, PostgreSQL does not use the index order for the shared offers.
    return offers.order_by("cohort_id", "rank")


def _annotate_seen_by_reader(offers: QuerySet[Offer], reader_id: int) -> QuerySet[Offer]:
    # Not EXISTS, for which PostgreSQL may load all of the reader's reads first.
    seen = Read.including_hidden.filter(reader=reader_id, family=OuterRef("family")).values("reader")[:1]
    return offers.annotate(seen=Subquery(seen))


def _list_route_preferences(priority: int, specialties: list[str] | None) -> list[Q]:
    """Return the conditions on the offers that a reader gets first, best first."""
    own_specialties = [Q(route__in=specialties)] if specialties and priority != Priority.NONE else []
    return [*own_specialties, ~Q(route="") if priority == Priority.ALL else Q(route="")]


@compile_queryset_once
def query_first_offer(
    reader_id: int,
    study_id: int,
    cohort_id: int,
    variant: str,
    min_rank: int,
    specialties: list[str] | None = None,
    *,
    queue: OfferQueue,
    at_head: bool,
    priority: int | None = None,
) -> QuerySet[Offer]:
    """Select the first unseen offer from `min_rank` on.

    With `at_head`, stop at the offer that ends the head, and route unless `priority` is None.
    """
    offers = _filter_open_offers(study_id, cohort_id, variant, queue)
    annotated_offers = _annotate_seen_by_reader(offers, reader_id)
    if not at_head:
        return annotated_offers.filter(_IS_UNSEEN, rank__gte=min_rank)[:1]
    head_end_rank = Subquery(offers.values("rank")[QUEUE_HEAD_SIZE : QUEUE_HEAD_SIZE + 1])
    first_offer = annotated_offers.filter(_IS_UNSEEN | Q(rank=head_end_rank))
    if priority is None:
        return first_offer[:1]
    head = annotated_offers.filter(rank__lt=Coalesce(head_end_rank, BigIntegerField.MAX_BIGINT))
    # A negative rank marks a later round, which routing does not delay. COALESCE stops at its first value.
    preferences = _list_route_preferences(priority, specialties)
    choices = [*(head.filter(condition | Q(rank__lt=0)).filter(_IS_UNSEEN) for condition in preferences), first_offer]
    chosen_id = Coalesce(*(Subquery(choice.values("pk")[:1]) for choice in choices))
    return _annotate_seen_by_reader(Offer.including_hidden.filter(pk=chosen_id), reader_id)


@compile_queryset_once
def query_last_unseen_families(
    reader_id: int, study_id: int, cohort_id: int, *, queue: OfferQueue, limit: int
) -> QuerySet[Offer, str]:
    annotated_offers = _annotate_seen_by_reader(_filter_open_offers(study_id, cohort_id, "", queue), reader_id)
    return annotated_offers.filter(_IS_UNSEEN).reverse().values_list("family", flat=True)[:limit]


def find_last_unseen_offer(reader: Reader) -> Offer | None:
    """Return the reader's last offer that has a slot under the current target, which a pending change may have lowered.

    It needs no counterbalancing: it is one of a relevance study's first round.
    """
    read_target = reader.cohort.read_target or reader.study.read_target
    for queue in list_offer_queues(reader) if reader.study.is_relevance else ():
        offers = _filter_open_offers(reader.study_id, reader.cohort_id, "", queue)
        offers = offers.filter(answer_only=False, counted__lt=read_target - F("claimed"))
        if offer := _annotate_seen_by_reader(offers, reader.pk).filter(_IS_UNSEEN).last():
            return offer
    return None


def find_first_unseen_offer(reader: Reader, queue: OfferQueue) -> Offer | None:
    """Return the next offer in `queue`, and advance the cursor. The caller holds the reader's row lock."""
    arguments = (reader.pk, reader.study_id, reader.cohort_id, queue.variant or "")
    query_queue = queue._replace(variant=queue.variant and "")
    # A cohort that shares the study's target has only later rounds in its own queue.
    has_first_round = queue.variant is None and queue.is_cohort_queue == (reader.cohort.read_target is not None)
    priority = reader.routing_priority if reader.study.stops_early and has_first_round else None
    specialties = split_specialties(reader.specialty) if priority else []
    # A prepared query takes no empty list.
    head_arguments = (*arguments, 0, specialties) if specialties else (*arguments, 0)
    head_offer = next(
        iter(query_first_offer(*head_arguments, queue=query_queue, at_head=True, priority=priority)), None
    )
    if head_offer is None or head_offer.seen is None:
        return head_offer
    cursor_key = repr(tuple(queue))
    cursor = max(reader.bookmarks.get(cursor_key, head_offer.rank), head_offer.rank)
    for min_rank in dict.fromkeys([cursor, head_offer.rank]):
        for offer in query_first_offer(*arguments, min_rank, queue=query_queue, at_head=False):
            reader.bookmarks[cursor_key] = offer.rank
            update_rows_by_id(Reader, [reader.pk], {"bookmarks": reader.bookmarks})
            return offer
    return None
