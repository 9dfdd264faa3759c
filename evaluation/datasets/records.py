"""The records that an export is built from. They are tuples, as model instances would dominate its run time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from annotation.domain.labels import Votes
from annotation.domain.read_transitions import DONT_KNOW
from evaluation.inference.repeats import RepeatedReply
from evaluation.statistics.schema import get_run_score_method


class CaseRecord(NamedTuple):
    id: int
    external_id: str
    variant: str
    source: str
    text: str
    sentences: list[str]
    figures: list[dict[str, Any]]
    table_headers: dict[str, str]
    question: str
    options: list[dict[str, str]]
    answer: str
    reference: dict[str, str]
    turns: list[dict[str, str]]
    reply: str
    category: str
    model_written: bool
    derivation: dict[str, Any] | None
    review: str
    # `Case.metadata`. Only `prompt_id` and the gender are exported.
    file_columns: Mapping[str, Any] = MappingProxyType({})
    stop_probability: float | None = None

    @property
    def text_unit_count(self) -> int:
        return len(self.sentences) - len(self.figures)

    @property
    def derivation_method(self) -> str | None:
        derivation = self.derivation or {}
        return derivation.get("method", "pruning" if "kept" in derivation else "import") if self.variant else None


class ReadRecord(NamedTuple):
    case_id: int
    pseudonym: str
    reader_origin: str
    cohort_name: str
    cohort_role: str
    purpose: str
    answers: dict[str, str]
    correct: bool | None
    labels: list[str | None]
    answer_seconds: float | None
    label_seconds: float | None
    usable: bool
    counted: bool
    surplus: bool
    answer_only: bool
    imported: bool
    state: str
    responses: dict[str, str]
    policy: str

    @property
    def is_dont_know(self) -> bool:
        return self.state == DONT_KNOW

    @property
    def is_simulated(self) -> bool:
        return self.reader_origin == "simulated"


class ResultRecord(NamedTuple):
    case_id: int
    run_name: str
    run_backend: str
    run_score_method: str | None
    question: str
    status: str
    answer: str
    reply: str
    repeats: list[RepeatedReply]
    r_squared: float | None
    context_scores: list[float | None]
    context_score_se: list[float | None]
    self_reports: list[str]
    perplexities: list[float | None]
    figure_record: dict[str, str] | None

    @property
    def score_method(self) -> str | None:
        return get_run_score_method(self.run_backend, {"score_method": self.run_score_method})


class TagRecord(NamedTuple):
    case_id: int
    pseudonym: str | None
    kind: str


@dataclass(slots=True)
class CaseBundle:
    case: CaseRecord
    # None for a variant that has no original.
    original: CaseRecord | None
    reads: list[ReadRecord]
    results: list[ResultRecord]
    tags: list[TagRecord]
    vote_counts: list[Votes]
    relevance_mask: list[bool]
    has_consensus: bool
    # By question, the counted answers, less those that count only because they are correct.
    answer_counts: dict[str, Counter[str]]

    @property
    def unvoted_figure_positions(self) -> set[int]:
        """The figures that no counted read labelled. They are neither relevant nor irrelevant."""
        positions = (figure["position"] for figure in self.case.figures)
        return {position for position in positions if not self.vote_counts[position - 1].total}

    @property
    def sources(self) -> tuple[str, str]:
        """The case's own source, and its original's."""
        return self.case.source, (self.original or self.case).source
