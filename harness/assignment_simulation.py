"""Simulated readers who work through a study at the same time, by the real assignment and reading services."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from annotation import jobs
from annotation.database import update_rows_by_id
from annotation.domain.difficulty import SourceDifficulty
from annotation.models import Case, Consensus, Read, Reader, Study
from annotation.services.assignment import claims
from annotation.services.consensus import offers
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort

_NORMAL = NormalDist()
_OPTIONS = [{"letter": letter, "text": f"Option {letter}"} for letter in "ABCDE"]
# The worker runs after this much simulated time, and a reader without a case asks again.
_POLL_SECONDS = 120


class SimulatedCase(NamedTuple):
    source: str
    # The mean reader's probability of a correct answer.
    accuracy: float
    # Seeds the case's attempts, so that its nth attempt has the same luck under both rules.
    seed: int


@dataclass(frozen=True)
class Population:
    """Cases and readers of a probit model, in which abilities leave each case's mean accuracy unchanged."""

    sources: Mapping[str, SourceDifficulty]
    cases: list[SimulatedCase]
    abilities: list[float]
    ability_sd: float

    def get_accuracy(self, case: SimulatedCase, reader_index: int) -> float:
        return _NORMAL.cdf(
            math.hypot(1, self.ability_sd) * _NORMAL.inv_cdf(case.accuracy) + self.abilities[reader_index]
        )


@dataclass(frozen=True)
class SimulationResult:
    hours: float
    consensus_counts: Counter[str]
    # Each reader's share of all reads, and of the counted reads.
    read_shares: list[float]
    vote_shares: list[float]


def draw_population(
    sources: Mapping[str, SourceDifficulty], *, reader_count: int, reader_accuracy_sd: float, seed: int
) -> Population:
    generator = random.Random(seed)
    cases = [
        SimulatedCase(
            name, min(max(generator.betavariate(source.alpha, source.beta), 1e-9), 1 - 1e-9), generator.getrandbits(64)
        )
        for name, source in sources.items()
        for _ in range(source.case_count)
    ]
    generator.shuffle(cases)
    # A reader's accuracy changes by `slope` for each unit of ability / hypot(1, ability_sd).
    slope = fmean(_NORMAL.pdf(_NORMAL.inv_cdf(case.accuracy)) for case in cases)
    ability_sd = reader_accuracy_sd / math.sqrt(slope**2 - reader_accuracy_sd**2)
    # Evenly spaced quantiles, so that the readers' mean and spread are the same for every seed.
    abilities = [ability_sd * _NORMAL.inv_cdf((index + 0.5) / reader_count) for index in range(reader_count)]
    return Population(sources, cases, abilities, ability_sd)


def create_simulated_study(slug: str, population: Population, stopping: str) -> Study:
    study = create_study(slug=slug, stopping=stopping)
    content = {"text": "A finding.", "sentences": ["A finding."], "options": _OPTIONS, "answer": "A"}
    cases = Case.objects.bulk_create(
        Case(study=study, external_id=str(index), source=case.source, **content)
        for index, case in enumerate(population.cases)
    )
    offers.create_offers(study, cases)
    cohort = get_or_create_cohort(study, None)
    Reader.objects.bulk_create(
        Reader(study=study, cohort=cohort, origin=Reader.Origin.SIMULATED) for _ in population.abilities
    )
    return study


def _run_jobs(study: Study, readers: list[Reader]) -> None:
    """Run the study's jobs, and reload what they change of `readers`, as each request of a real reader does."""
    # A job can enqueue another. `drain_queue` raises if one fails.
    while study.jobs.filter(queue__in=(jobs.DEFAULT_QUEUE, jobs.BULK_QUEUE)).exists():
        jobs.drain_queue(study)
    priorities = dict(study.readers.values_list("pk", "routing_priority"))
    for reader in readers:
        reader.routing_priority = priorities[reader.pk]


def _finish_read(reader: Reader, read: Read, *, is_correct: bool, seconds: float) -> None:
    transitions.submit_answer(reader=reader, token=read.token, answers={"answer": "A" if is_correct else "B"})
    if is_correct:
        transitions.save_labels(reader=reader, token=read.token, labels={1: "high"}, submit=True)
    # The services credit no more time than has passed on the real clock.
    update_rows_by_id(Read, [read.pk], {"answer_seconds": seconds, "label_seconds": 0})


def simulate_study(study: Study, population: Population) -> SimulationResult:
    """Read `study` until no reader gets a case. Each attempt costs its source's `mean_seconds`."""
    readers = list(study.readers.select_related("cohort").order_by("pk"))
    case_generators = [random.Random(case.seed) for case in population.cases]
    clock_generator = random.Random(0)
    # Each event is a time, a reader's index and the read that they finish then, if any.
    events: list[tuple[float, int, Read | None]] = [(0, index, None) for index in range(len(readers))]
    total_seconds, next_poll_time, idle_indexes = 0.0, 0.0, set[int]()
    while len(idle_indexes) < len(readers):
        now, index, read = heapq.heappop(events)
        if read:
            case = population.cases[int(read.family)]
            seconds = population.sources[case.source].mean_seconds
            is_correct = case_generators[int(read.family)].random() < population.get_accuracy(case, index)
            _finish_read(readers[index], read, is_correct=is_correct, seconds=seconds)
            total_seconds += seconds
            idle_indexes.clear()
        if now >= next_poll_time:
            _run_jobs(study, readers)
            next_poll_time = now + _POLL_SECONDS
        if read := claims.get_or_claim_read(readers[index]):
            delay = population.sources[population.cases[int(read.family)].source].mean_seconds
            delay *= clock_generator.uniform(0.2, 1.8)
        else:
            delay = _POLL_SECONDS
            idle_indexes.add(index)
        heapq.heappush(events, (now + delay, index, read))
    _run_jobs(study, readers)
    reads = Read.objects.filter(reader__study=study).values_list("reader_id", flat=True)
    read_shares, vote_shares = (
        [counts[reader.pk] / counts.total() for reader in readers]
        for counts in (Counter(reads), Counter(reads.filter(counted=True)))
    )
    consensus_counts = Counter(Consensus.objects.filter(case__study=study).values_list("case__source", flat=True))
    return SimulationResult(total_seconds / 3600, consensus_counts, read_shares, vote_shares)
