"""Which reads vote, and when a case has a consensus."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from annotation.domain.labels import Votes, compute_relevance_mask, count_sentence_votes

if TYPE_CHECKING:
    from pandas import Series

MAX_READ_TARGET = 1000

type Ballot = Sequence[str | None]


class VotingRules(Protocol):
    """The settings of a `Study` that determine its consensus."""

    min_reads: int
    rule: str

    @property
    def is_relevance(self) -> bool: ...


class CaseVotes(NamedTuple):
    """A case's votes and relevance mask by sentence. They are provisional unless `has_consensus`."""

    votes: list[Votes]
    relevant: list[bool]
    has_consensus: bool


def has_label_vote[B: (bool, Series[bool])](counted: B, answer_only: B) -> B:
    """Return whether a read's labels vote. The arguments are one read's fields, or columns of them."""
    return counted & (answer_only ^ True)


def has_answer_vote[B: (bool, Series[bool])](counted: B, answer_only: B, *, is_relevance: bool) -> B:
    """Return whether a read's answers vote. In a relevance study's first round, only correct reads are counted."""
    return counted & (answer_only | (not is_relevance))


def collect_label_ballots(study: VotingRules, reads: Iterable[Any]) -> list[Ballot]:
    """Return the labels of the `reads` that vote. Each has `counted`, `answer_only` and `labels`."""
    return [read.labels for read in reads if study.is_relevance and has_label_vote(read.counted, read.answer_only)]


def has_consensus(study: VotingRules, ballots: Sequence[Ballot]) -> bool:
    return len(ballots) >= study.min_reads


def aggregate_ballots(
    study: VotingRules, ballots: Sequence[Ballot], sentence_count: int, rulings: Mapping[int, str]
) -> CaseVotes:
    votes = count_sentence_votes(ballots, sentence_count, rulings)
    return CaseVotes(votes, compute_relevance_mask(votes, study.rule), has_consensus(study, ballots))
