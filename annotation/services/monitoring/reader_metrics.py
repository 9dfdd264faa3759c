"""Per-reader metrics: accuracy, agreement, duration and quality warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from django.db.models.functions import Length

from annotation.models import Read, Study
from annotation.services.monitoring.read_totals import aggregate_reads_by_reader, count_graded_answers

_MIN_READ_COUNT = 5
# In a case of a few sentences, all may well be relevant.
_MIN_SENTENCE_COUNT = 4
# Repeated "yes" is normal where most replies meet their criterion, so these thresholds are high.
_MIN_ANSWER_COUNT, _MIN_SAME_ANSWER_FRACTION = 20, 0.95
# About 1,000 words a minute, four times the pace of ordinary reading.
_MAX_CHARACTERS_PER_SECOND = 100


class QualityWarning(NamedTuple):
    name: str
    evidence: str


class ReadRow(NamedTuple):
    case_id: int
    reader_id: int
    answers: dict[str, str]
    labels: list[str | None]
    correct: bool | None
    counted: bool
    answer_only: bool
    answer_seconds: float | None
    label_seconds: float | None


@dataclass
class ReaderMetrics:
    read_count: int = 0
    skip_count: int = 0
    dont_know_count: int = 0
    seconds: float = 0
    graded_count: int = 0
    correct_count: int = 0
    # A pair is this reader's and another reader's judgment of the same sentence or question.
    pair_count: int = 0
    agreeing_pair_count: int = 0
    median_seconds: float | None = None
    timed_count: int = 0
    too_fast_count: int = 0
    labelled_count: int = 0
    uniform_label_count: int = 0
    label_counts: Counter[str] = field(default_factory=Counter)
    # Keyed by a read's answers to all questions, joined.
    answer_counts: Counter[str] = field(default_factory=Counter)

    @property
    def accuracy(self) -> float | None:
        return self.correct_count / self.graded_count if self.graded_count else None

    @property
    def agreement(self) -> float | None:
        return self.agreeing_pair_count / self.pair_count if self.pair_count else None

    @property
    def warnings(self) -> list[QualityWarning]:
        return list(self._detect_careless_reading())

    def _detect_careless_reading(self) -> Iterator[QualityWarning]:
        """Apply the heuristics. A warning prompts a review and never excludes a reader."""
        if _is_at_least_half_of_reads(self.uniform_label_count, self.labelled_count):
            counts = f"{self.uniform_label_count:,} of {self.labelled_count:,}"
            yield QualityWarning("one label throughout", f"Gave every sentence the same label in {counts} reads.")
        total = self.answer_counts.total()
        for answer, count in self.answer_counts.most_common(1):
            if total >= _MIN_ANSWER_COUNT and count >= _MIN_SAME_ANSWER_FRACTION * total:
                yield QualityWarning("one answer throughout", f"Answered “{answer}” in {count:,} of {total:,} reads.")
        if _is_at_least_half_of_reads(self.too_fast_count, self.timed_count):
            counts = f"{self.too_fast_count:,} of {self.timed_count:,} timed"
            yield QualityWarning("impossible speed", f"Answered faster than the case can be read in {counts} reads.")


def _is_at_least_half_of_reads(match_count: int, read_count: int) -> bool:
    return read_count >= _MIN_READ_COUNT and 2 * match_count >= read_count


def compute_reader_metrics(study: Study) -> dict[int, ReaderMetrics]:
    metrics_by_reader: dict[int, ReaderMetrics] = defaultdict(ReaderMetrics)
    groups = aggregate_reads_by_reader(study)
    for group in groups:
        metrics = metrics_by_reader[group.reader_id]
        metrics.read_count += group.read_count * group.is_completed
        metrics.dont_know_count += group.read_count * group.is_dont_know
        metrics.skip_count += group.read_count * group.is_skipped
        metrics.seconds += group.seconds
    for reader_id, counts in count_graded_answers(study, groups).items():
        metrics = metrics_by_reader[reader_id]
        metrics.graded_count, metrics.correct_count = counts.total(), counts[True]

    char_counts = dict(study.cases.values_list("pk", Length("text") + Length("question") + Length("reply")))
    durations = defaultdict(list)
    for case_id, reads in _iter_reads_by_case(study):
        _count_reader_agreement(study, reads, metrics_by_reader)
        for read in reads:
            _update_reader_quality_counts(study, read, char_counts.get(case_id, 0), metrics_by_reader[read.reader_id])
            if read.answer_seconds is not None:
                durations[read.reader_id].append(read.answer_seconds + (read.label_seconds or 0))
    for reader_id, seconds in durations.items():
        metrics_by_reader[reader_id].median_seconds = median(seconds)
    return dict(metrics_by_reader)


def _iter_reads_by_case(study: Study) -> Iterator[tuple[int, list[ReadRow]]]:
    """Group the completed reads by case. Excluded readers are included, so that admins can review an exclusion."""
    reads = Read.objects.completed().filter(case__study=study, purpose=Read.Purpose.STUDY).order_by("case_id")
    rows = reads.values_list(*ReadRow._fields).iterator()
    return ((case_id, list(group)) for case_id, group in groupby(map(ReadRow._make, rows), attrgetter("case_id")))


def _get_read_labels_or_answers(study: Study, read: ReadRow) -> Sequence[str | None]:
    if study.is_relevance:
        return read.labels if read.correct and not read.answer_only else ()
    return [read.answers.get(name) or None for name in study.question_names]


def _count_reader_agreement(study: Study, reads: list[ReadRow], metrics_by_reader: dict[int, ReaderMetrics]) -> None:
    """Compare each of one case's `reads` with every counted read by another reader."""
    judged_reads = [(read, judgments) for read in reads if (judgments := _get_read_labels_or_answers(study, read))]
    for read, judgments in judged_reads:
        for other, other_judgments in judged_reads:
            if other.counted and other.reader_id != read.reader_id:
                pairs = zip(judgments, other_judgments, strict=True)
                matches = [first == second for first, second in pairs if first and second]
                metrics_by_reader[read.reader_id].pair_count += len(matches)
                metrics_by_reader[read.reader_id].agreeing_pair_count += sum(matches)


def _update_reader_quality_counts(study: Study, read: ReadRow, character_count: int, metrics: ReaderMetrics) -> None:
    answers = ", ".join(read.answers.get(name) or "none" for name in study.question_names)
    metrics.answer_counts[answers if read.answers else "I don't know"] += 1
    if read.answer_seconds is not None:
        metrics.timed_count += 1
        metrics.too_fast_count += character_count > _MAX_CHARACTERS_PER_SECOND * read.answer_seconds
    labels = [label for label in read.labels if label]
    metrics.label_counts.update(labels)
    if len(labels) >= _MIN_SENTENCE_COUNT:
        metrics.labelled_count += 1
        metrics.uniform_label_count += len(set(labels)) == 1
