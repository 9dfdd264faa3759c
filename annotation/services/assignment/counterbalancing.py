"""Assigning each variant about equally often to each reader, so that reader effects do not confound its effect."""

from collections import Counter

from django.db.models import Count, QuerySet

from annotation.database import update_rows_by_id
from annotation.domain.sampling import compute_stable_hash
from annotation.models import Offer, Read, Reader
from annotation.prepared_queries import compile_queryset_once
from annotation.services.assignment.cursors import OfferQueue, find_first_unseen_offer


@compile_queryset_once
def _query_next_offered_variant(study_id: int, variant: str) -> QuerySet[Offer, str]:
    offers = Offer.objects.filter(study_id=study_id, state=Offer.State.OPEN, variant__gt=variant)
    return offers.order_by("variant").values_list("variant", flat=True)[:1]


def _list_offered_variants(study_id: int) -> list[str]:
    """Return "" (the original) and each variant with an open offer. One index seek each avoids a DISTINCT scan."""
    variants = [""]
    while next_variant := _query_next_offered_variant(study_id, variants[-1]):
        variants += next_variant
    return variants


@compile_queryset_once
def _query_study_read_count(reader_id: int) -> QuerySet[Read, int]:
    reads = Read.objects.filter(reader=reader_id, purpose=Read.Purpose.STUDY)
    return reads.values("reader").annotate(read_count=Count("*")).values_list("read_count", flat=True)


def _get_variant_read_counts(reader: Reader) -> Counter[str]:
    """Return the counts cached in `reader.given`, recomputed if their sum is not the reader's read count."""
    if sum(reader.given.values()) != sum(_query_study_read_count(reader.pk)):
        reads = reader.reads.filter(purpose=Read.Purpose.STUDY)
        reader.given = dict(reads.values_list("case__variant").annotate(Count("pk")))
    return Counter(reader.given)


def increment_variant_reads(reader: Reader, variant: str) -> None:
    """Update `reader.given`, unless it is empty because counterbalancing has never applied to the reader."""
    if reader.given:
        reader.given[variant] = reader.given.get(variant, 0) + 1
        update_rows_by_id(Reader, [reader.pk], {"given": reader.given})


def find_counterbalanced_offer(reader: Reader, queue: OfferQueue) -> Offer | None:
    """Return an offer of the variant that `reader` has read least often, or None if only originals are open."""
    if (variants := _list_offered_variants(reader.study_id)) == [""]:
        return None
    counts = _get_variant_read_counts(reader)
    # Break ties pseudorandomly: a fixed order would give all early readers the same variant of every family.
    variants.sort(key=lambda name: (counts[name], compute_stable_hash(reader.pseudonym, counts.total(), name)))
    offers = (find_first_unseen_offer(reader, queue._replace(variant=name)) for name in variants)
    return next(filter(None, offers), None)
