"""Loading what a forecast needs to know of a study: its offers, and the answers and times of their cases."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from django.core.cache import cache as shared_cache
from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Sum

from annotation.database import fetch_sql_rows
from annotation.domain.forecast import CaseKind, CaseState
from annotation.domain.forecast_inputs import ReadTimes, SourceEvidence, is_missing_unsolved_cases
from annotation.jobs.result_cache import get_code_version
from annotation.models import Offer, Read, Study
from annotation.services.consensus.offer_policy import OfferScope
from annotation.services.consensus.offers import filter_active_offers

# The smaller sources are pooled under `OTHER_SOURCES`, which bounds the cost of a forecast.
_MAX_SOURCE_COUNT = 12
OTHER_SOURCES = "(other sources)"
MAX_UNCACHED_CASE_COUNT, _CACHE_SECONDS = 5000, 60

type CaseGroups = dict[CaseKind, Counter[CaseState]]


class CaseReads(NamedTuple):
    """A case's first-round attempts. `wrong` includes skips and "I don't know", which also use up an attempt."""

    correct: int = 0
    wrong: int = 0
    imported_count: int = 0
    seconds: float = 0
    timed_count: int = 0
    last_read_id: int = 0


class _OfferState(NamedTuple):
    source: str
    variant: str
    cohort_id: int | None
    answer_only: bool
    extra_reads: int
    state: str
    target: int
    counted: int
    attempt_cap: int
    remaining: int


@dataclass(frozen=True)
class StudyEvidence:
    sources: dict[str, SourceEvidence]
    times: ReadTimes
    # Imported reads are left out of `sources` if their file held only cases that someone solved.
    omits_imports: bool
    unfinished_cases: CaseGroups
    # The first-round offers before any read.
    unread_cases: CaseGroups
    # The most readers that one family can still need, since nobody reads two of its cases.
    min_reader_count: int
    reads_by_case: dict[int, CaseReads]
    finished_case_ids: set[int]


def _fetch_rows(rows: QuerySet[Any]) -> list[tuple[Any, ...]]:
    """Fetch `rows` without Django's converters, which take longer than the query. A boolean may be an integer."""
    return fetch_sql_rows(*rows.query.sql_with_params())


def _load_case_reads(study: Study) -> dict[int, CaseReads]:
    reads = Read.objects.filter(
        case__in=study.cases.all(), reader__excluded=False, purpose=Read.Purpose.STUDY, answer_only=False
    ).exclude(state=Read.State.ANSWERING)
    rows = reads.values_list("case_id").annotate(
        attempt_count=Count("*"),
        correct_count=Count("pk", filter=Q(correct=True)),
        imported_count=Count("pk", filter=Q(imported=True)),
        seconds=Sum("answer_seconds", default=0) + Sum("label_seconds", default=0),
        timed_count=Count("answer_seconds"),
        last_read_id=Max("pk"),
    )
    return {
        case_id: CaseReads(correct, attempt_count - correct, *rest)
        for case_id, attempt_count, correct, *rest in _fetch_rows(rows)
    }


def _load_offers(study: Study) -> list[tuple[int, str, _OfferState]]:
    """Return the active offers, each after its case ID and family.

    A case's first offer, which finishes it, is its shared one or else its first cohort's.
    """
    offers = filter_active_offers(study).order_by(F("cohort").asc(nulls_first=True), "pk")
    offers = offers.annotate(source=F("case__source"), remaining=F("attempt_cap") - F("attempts") + F("claimed"))
    rows, get_state = (
        _fetch_rows(offers.values_list("case_id", "family", *_OfferState._fields)),
        cache(_OfferState._make),
    )
    return [(row[0], row[1], get_state(row[2:])) for row in rows]


def _summarize_sources(
    sources_by_case: dict[int, str], reads_by_case: dict[int, CaseReads], *, omit_imports: bool
) -> dict[str, SourceEvidence]:
    reads_by_source = defaultdict(list)
    for case_id, reads in reads_by_case.items():
        if case_id in sources_by_case:
            reads_by_source[sources_by_case[case_id]].append(reads)
    evidence = {}
    for name, case_count in Counter(sources_by_case.values()).items():
        rows = reads_by_source[name]
        histogram = Counter(row[:2] for row in rows if not (omit_imports and row.imported_count))
        times = ReadTimes(sum(row.seconds for row in rows), sum(row.timed_count for row in rows))
        evidence[name] = SourceEvidence(case_count, histogram, times)
    return evidence


def load_study_evidence(study: Study) -> StudyEvidence:
    reads_by_case, no_reads = _load_case_reads(study), CaseReads()
    offers = _load_offers(study)
    named_sources = dict(Counter(offer.source for _, _, offer in offers).most_common(_MAX_SOURCE_COUNT))
    roles = dict(study.cohorts.values_list("pk", "role"))

    @cache
    def get_case_kind(offer: _OfferState, *, is_primary: bool) -> CaseKind:
        scope = OfferScope(
            *(study.stopping, study.protocol, study.min_reads, roles.get(offer.cohort_id or 0)),
            *(offer.variant, offer.answer_only, offer.extra_reads),
        )
        source = offer.source if offer.source in named_sources else OTHER_SOURCES
        return CaseKind(source, study.is_relevance and not offer.answer_only, scope.is_early(offer.target), is_primary)

    unfinished_cases: CaseGroups = defaultdict(Counter)
    unread_cases: CaseGroups = defaultdict(Counter)
    sources_by_case: dict[int, str] = {}
    first_round_ids, finished_ids = set(), set()
    readers_by_family: Counter[str] = Counter()
    unfinished_states, done_state = (Offer.State.OPEN.value, Offer.State.TAKEN.value), Offer.State.DONE.value
    get_case_state = cache(CaseState)
    for case_id, family, offer in offers:
        kind = get_case_kind(offer, is_primary=not offer.answer_only and case_id not in first_round_ids)
        sources_by_case[case_id] = kind.source
        if not offer.answer_only:
            first_round_ids.add(case_id)
            unread_cases[kind][get_case_state(offer.attempt_cap, offer.target)] += 1
        if offer.state in unfinished_states and offer.counted < offer.target:
            answers = reads_by_case.get(case_id, no_reads)[:2]
            state = get_case_state(max(offer.remaining, 0), offer.target - offer.counted, *answers)
            unfinished_cases[kind][state] += 1
            readers_by_family[family] += state.remaining if kind.is_gated else state.needed
        elif offer.state == done_state and kind.is_primary:
            finished_ids.add(case_id)

    imported_histogram = Counter(reads[:2] for reads in reads_by_case.values() if reads.imported_count)
    omits_imports = study.is_relevance and is_missing_unsolved_cases(imported_histogram)
    timed_reads = Read.objects.filter(reader=OuterRef("pk"), answer_seconds__isnull=False)
    times = ReadTimes(
        sum(reads.seconds for reads in reads_by_case.values()),
        sum(reads.timed_count for reads in reads_by_case.values()),
        study.readers.filter(Exists(timed_reads), excluded=False).count(),
    )
    return StudyEvidence(
        _summarize_sources(sources_by_case, reads_by_case, omit_imports=omits_imports),
        times,
        omits_imports,
        unfinished_cases,
        unread_cases,
        max(readers_by_family.values(), default=0),
        reads_by_case,
        finished_ids,
    )


def get_recent_study_evidence(study: Study) -> StudyEvidence:
    """Return the evidence without its per-case fields. A large study's may lack the reads of the last minute.

    A user tries several assumptions in a row. Any admin's action is audited, and so invalidates the entry.
    """
    key = f"evidence:{study.pk}:{study.created_at.timestamp()}:{study.stopping}:{get_code_version(('annotation',))}"
    fingerprint = study.audit_events.aggregate(Max("pk")), study.count_pending_case_updates()
    cached_fingerprint, evidence = shared_cache.get(key, (None, None))
    if cached_fingerprint != fingerprint:
        evidence = replace(load_study_evidence(study), reads_by_case={}, finished_case_ids=set())
        if sum(source.case_count for source in evidence.sources.values()) > MAX_UNCACHED_CASE_COUNT:
            shared_cache.set(key, (fingerprint, evidence), _CACHE_SECONDS)
    return evidence
