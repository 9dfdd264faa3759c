"""Invariants of a study whose jobs have finished, checked against its database and the acknowledged reads."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from annotation.domain.labels import compute_relevance_mask, count_sentence_votes
from harness.clients import AcknowledgedRead, PhysicianClient
from harness.sites import Site
from harness.study_setup import READ_TARGET


class StoredRead(NamedTuple):
    token: UUID
    case_id: int
    reader_id: int
    state: str
    answer: str
    labels: list[str | None]
    is_correct: bool
    is_claimed: bool
    counted: bool

    @property
    def is_vote(self) -> bool:
        """Whether the read votes, computed independently of the flags that the site derives."""
        return self.is_correct and self.state == "finished"


def _load_stored_reads(site: Site) -> list[StoredRead]:
    rows = site.fetch_rows(
        "SELECT CAST(token AS text), case_id, reader_id, state, CAST(answers AS text), CAST(labels AS text), "
        "c.answer, held_until, counted FROM annotation_read JOIN annotation_case c ON c.id = case_id"
    )
    reads = []
    for token, case_id, reader_id, state, answers, labels, key, held_until, counted in rows:
        answer = json.loads(answers).get("answer", "")
        flags = (answer == key, held_until is not None, bool(counted))
        reads.append(StoredRead(UUID(token), case_id, reader_id, state, answer, json.loads(labels), *flags))
    return reads


def _find_lost_or_duplicate_reads(reads: list[StoredRead], physicians: list[PhysicianClient]) -> Iterator[str]:
    acknowledged = {token: read for physician in physicians for token, read in physician.acknowledged_reads.items()}
    stored = {
        read.token: AcknowledgedRead(
            read.answer, {position: label for position, label in enumerate(read.labels, 1) if label}, read.state
        )
        for read in reads
        if read.state != "answering"
    }
    for token in acknowledged.keys() | stored.keys():
        if acknowledged.get(token) != stored.get(token):
            yield f"lost or duplicated: {acknowledged.get(token)} was acknowledged, and {stored.get(token)} is stored"
    for (reader_id, case_id), read_count in Counter((read.reader_id, read.case_id) for read in reads).items():
        if read_count > 1:
            yield f"duplicated: reader {reader_id} has case {case_id} {read_count} times"


def _find_counter_errors(site: Site, reads: list[StoredRead]) -> Iterator[str]:
    votes = Counter(read.case_id for read in reads if read.is_vote)
    claims = Counter(read.case_id for read in reads if read.is_claimed)
    for case_id, *counters in site.fetch_rows("SELECT case_id, counted, claimed FROM annotation_offer"):
        if votes[case_id] + claims[case_id] > READ_TARGET:
            yield f"overfilled: case {case_id} has {votes[case_id]} votes and {claims[case_id]} claims"
        if counters != [votes[case_id], claims[case_id]]:
            yield f"miscounted: the offer of case {case_id} has counters {counters}"
    yield from (f"miscounted: read {read.token}" for read in reads if read.counted != read.is_vote)


def _find_consensus_errors(site: Site, reads: list[StoredRead]) -> Iterator[str]:
    labels_by_case = defaultdict(list)
    for read in reads:
        if read.is_vote:
            labels_by_case[read.case_id].append(read.labels)
    expected = {}
    for case_id, labels in labels_by_case.items():
        if len(labels) >= READ_TARGET:
            votes = count_sentence_votes(labels, len(labels[0]))
            counts = [[vote.high, vote.low, vote.irrelevant] for vote in votes]
            expected[case_id] = [counts, compute_relevance_mask(votes, "majority")]
    rows = site.fetch_rows("SELECT case_id, CAST(counts AS text), CAST(relevant AS text) FROM annotation_consensus")
    stored = {case_id: [json.loads(value) for value in values] for case_id, *values in rows}
    for case_id in expected.keys() | stored.keys():
        if expected.get(case_id) != stored.get(case_id):
            yield f"consensus: case {case_id} has {stored.get(case_id)}, expected {expected.get(case_id)}"


def list_lost_reads(site: Site, physicians: list[PhysicianClient]) -> list[str]:
    return list(_find_lost_or_duplicate_reads(_load_stored_reads(site), physicians))


def list_invariant_violations(site: Site, physicians: list[PhysicianClient]) -> list[str]:
    reads = _load_stored_reads(site)
    return [
        *_find_lost_or_duplicate_reads(reads, physicians),
        *_find_counter_errors(site, reads),
        *_find_consensus_errors(site, reads),
    ]


def check_model_run_complete(site: Site) -> list[str]:
    scored_cases_sql = "SELECT case_id FROM evaluation_modelresult WHERE status = 'ok'"
    missing_count = site.count_rows(f"annotation_consensus WHERE case_id NOT IN ({scored_cases_sql})")
    return [f"model run: {missing_count} cases have a consensus and no result"] if missing_count else []
