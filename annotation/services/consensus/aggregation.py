"""Updating the state that is derived from reads: counters, case revisions and consensus."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from annotation import jobs
from annotation.database import iter_batches
from annotation.domain import voting
from annotation.models import Case, Consensus, Offer, Read, Study
from annotation.services.consensus import offers, operations, read_counts, suspect_keys, tie_requests
from annotation.signals import consensus_changed

# A job rebuilds its cases in one transaction.
_MAX_REBUILD_CASE_COUNT = 200


@contextmanager
def lock_and_recount_cases(
    study: Study, case_ids: Collection[int], *, increment_revisions: bool = True, rebuild: bool = True
) -> Iterator[set[int]]:
    """Lock the study and `case_ids` for a change to their reads or offers, and recount them after the block.

    Use it in a transaction, after locking any readers. It yields the set of IDs to recount, from which the block
    may remove unchanged cases. Pass `rebuild=False` if no consensus can change, and also
    `increment_revisions=False` if no report can.
    """
    changed_ids = set(case_ids)
    offers.lock_cases(changed_ids)
    operations.apply_local_changes(changed_ids)
    yield changed_ids
    refresh_cases_after_reads(study, changed_ids, increment_revisions=increment_revisions, rebuild=rebuild)


def refresh_cases_after_reads(
    study: Study, case_ids: Collection[int], *, increment_revisions: bool = True, rebuild: bool = True
) -> None:
    """Recount and enqueue as `lock_and_recount_cases` does, for a reader's request, which does not lock the study."""
    read_counts.recount_case_reads(case_ids)
    if increment_revisions:
        offers.increment_revisions(case_ids)
    if rebuild and study.is_relevance:
        for batch in iter_batches(sorted(case_ids), _MAX_REBUILD_CASE_COUNT):
            jobs.enqueue_job("rebuild_consensus", study, case_ids=batch)


def recount_after_claim_release(case_id: int) -> None:
    """Recount the locked case, and close a tie request that only the released claim kept open."""
    operations.apply_local_changes([case_id])
    read_counts.recount_case_reads([case_id])
    # Reports count the cases that stopped early.
    if Offer.objects.filter(case_id=case_id, stop_probability__isnull=False).exists():
        offers.increment_revisions([case_id])
    if offer := Offer.objects.filter(case_id=case_id, extra_reads__gt=0).select_related("study").first():
        jobs.enqueue_job("rebuild_consensus", offer.study, case_ids=[case_id])


def collect_adjudicated_labels(reads: QuerySet[Read]) -> dict[int, dict[int, str]]:
    """Return adjudicators' labels by case ID and position. The earliest ruling on a sentence applies."""
    rulings: dict[int, dict[int, str]] = defaultdict(dict)
    adjudications = reads.filter(purpose=Read.Purpose.ADJUDICATION, usable=True).order_by("finished_at", "pk")
    for case_id, labels in adjudications.reverse().values_list("case_id", "labels"):
        rulings[case_id] |= {position: label for position, label in enumerate(labels, 1) if label}
    return rulings


def _compute_consensus_fields(study: Study, case_ids: list[int]) -> dict[int, dict[str, Any]]:
    """Return the `Consensus` field values of each of `case_ids` that has a consensus."""
    reads = defaultdict(list)
    counted_reads = Read.objects.filter(case_id__in=case_ids, counted=True)
    for read in counted_reads.values_list("case_id", "counted", "answer_only", "labels", named=True):
        reads[read.case_id].append(read)
    ballots = {case_id: voting.collect_label_ballots(study, case_reads) for case_id, case_reads in reads.items()}
    consensus_ids = [case_id for case_id in ballots if voting.has_consensus(study, ballots[case_id])]
    rulings = collect_adjudicated_labels(Read.objects.filter(case_id__in=consensus_ids))
    fields = {}
    for case_id, sentences in Case.objects.filter(pk__in=consensus_ids).values_list("pk", "sentences"):
        votes, relevant, _ = voting.aggregate_ballots(study, ballots[case_id], len(sentences), rulings[case_id])
        fields[case_id] = {
            "reads": len(ballots[case_id]),
            "counts": [[vote.high, vote.low, vote.irrelevant] for vote in votes],
            "relevant": relevant,
            "ties": [position for position, vote in enumerate(votes, 1) if vote.tied and not vote.ruling],
        }
    return fields


@transaction.atomic
def rebuild_consensus(study: Study, case_ids: list[int]) -> None:
    offers.lock_cases(case_ids)
    operations.apply_local_changes(case_ids)
    # These may have changed while the job waited for the lock.
    study.refresh_from_db(fields=["rule", "min_reads"])
    suspect_keys.recompute_suspect_answer_keys(case_ids)
    current = _compute_consensus_fields(study, case_ids)
    tie_requests.sync_tie_break_requests(case_ids, {case_id: fields["ties"] for case_id, fields in current.items()})
    rows = Consensus.objects.filter(case_id__in=case_ids).values("case_id", "reads", "counts", "relevant", "ties")
    stored = {row.pop("case_id"): row for row in map(dict, rows)}
    if changed_ids := [case_id for case_id in case_ids if current.get(case_id) != stored.get(case_id)]:
        Consensus.objects.filter(case_id__in=changed_ids).delete()
        Consensus.objects.bulk_create(Consensus(case_id=pk, **current[pk]) for pk in changed_ids if pk in current)
        consensus_changed.send(Consensus, study=study, case_ids=changed_ids)
