"""Applying early stopping and routing to one offer. `read_counts` stores the result."""

from typing import NamedTuple

from annotation.domain import protocols, routing
from annotation.domain.stopping import EARLY, OUT_OF_REACH, StoppingRule
from annotation.models import Cohort

# `Offer.stop_probability` is rounded, so that a small change of a fit rewrites few rows.
_PROBABILITY_DIGITS = 3


class OfferScope(NamedTuple):
    """What decides whether an offer follows the early policy. `cohort_role` is None for a shared offer."""

    stopping: str
    protocol: str
    min_reads: int
    cohort_role: str | None
    variant: str
    answer_only: bool
    extra_reads: int

    def is_early(self, target: int) -> bool:
        """Return whether the offer is a first round that builds a consensus by itself, in an early study.

        Every read of any other offer is useful even if the offer never reaches `target`.
        """
        is_first_round = not (self.variant or self.answer_only or self.extra_reads)
        is_voting = self.cohort_role in (None, Cohort.Role.VOTING) and target >= self.min_reads
        return self.stopping == EARLY and self.protocol == protocols.RELEVANCE and is_first_round and is_voting


class OfferEvidence(NamedTuple):
    """An offer's reads that hold no claim. `wrong` includes "I don't know"."""

    correct: int
    wrong: int
    # The correct reads that fill a slot, or will if their labelling is finished.
    filled: int


def count_needed_reads(evidence: OfferEvidence, *, min_reads: int, target: int) -> int:
    """Return the correct reads that a consensus still needs or, once there is one, that `target` does."""
    return (min_reads if evidence.filled < min_reads else target) - evidence.filled


def compute_stop_probability(
    rule: StoppingRule, evidence: OfferEvidence, *, needed: int, remaining: int, claim_count: int
) -> float | None:
    """Return None if the offer may have another attempt, or else its probability of getting `needed` reads.

    Its `claim_count` reads in progress are assumed to fail, so that no attempt starts which they could make useless.
    """
    correct, wrong = evidence.correct, evidence.wrong + claim_count
    if needed <= 0 or not (reason := rule.get_stop_reason(correct, wrong, needed=needed, remaining=remaining)):
        return None
    outlook = reason != OUT_OF_REACH and rule.get_outlook(correct, wrong, needed=needed, remaining=remaining)
    return max(round(outlook.probability, _PROBABILITY_DIGITS), 10**-_PROBABILITY_DIGITS) if outlook else 0.0


def get_offer_route(rule: StoppingRule, evidence: OfferEvidence, specialty: str, *, are_readers_ranked: bool) -> str:
    """Return `Offer.route`. Of several specialties, the first applies."""
    if not routing.is_in_trouble(rule, evidence.correct, evidence.wrong):
        return ""
    return next(iter(routing.split_specialties(specialty)), routing.ANY_SPECIALTY if are_readers_ranked else "")
