"""Correct an answer key and regrade the reads. No answer or label is deleted."""

from dataclasses import dataclass

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import KEYED_QUESTION
from annotation.models import Case, Flag, Offer, Read, Study
from annotation.services import audit
from annotation.services.consensus import read_counts
from annotation.services.moderation.reopening import reopen_offers
from annotation.services.moderation.retirement import lock_and_recount_family

State = Read.State


@dataclass
class RegradeResult:
    letter: str
    study_status: str
    now_correct_count: int = 0
    now_wrong_count: int = 0
    label_request_count: int = 0

    def __str__(self) -> str:
        text = (
            f"The key is now {self.letter}. Reads now correct: {self.now_correct_count:,}; now wrong: "
            f"{self.now_wrong_count:,}. Readers asked for labels: {self.label_request_count:,}"
        )
        if self.label_request_count and self.study_status != Study.Status.OPEN:
            return f"{text}, but not until you open the study, which is {self.study_status}."
        return f"{text}."


def correct_answer_key(*, case: Case, letter: str) -> RegradeResult:
    """Set the key of `case` to `letter`, and that of the rest of its family to the matching option."""
    with lock_and_recount_family(case) as family:
        study = case.study
        if not study.is_relevance:
            raise InvalidInputError("Only a relevance study has answer keys.")
        if letter not in case.option_texts:
            raise InvalidInputError(f"The key must be one of {', '.join(case.option_texts)}.")
        if letter == case.answer:
            raise InvalidInputError(f"The key is already {letter}.")
        result = RegradeResult(letter, study.status)
        for member in family.all():
            member.answer = _map_option_to_variant(member, case, letter)
            member.save(update_fields=["answer"])
            for read in member.reads.exclude(state=State.ANSWERING):
                _regrade_read(read, member, result)
        _reopen_affected_offers(study, family)
        Flag.objects.filter(read__case__in=family, reason=Flag.Reason.WRONG_KEY).update(dismissed=True)
        counts = {"now_correct": result.now_correct_count, "now_wrong": result.now_wrong_count}
        audit.record_audit_event(study, "case.key_corrected", case=case.pk, was=case.answer, now=letter, **counts)
    return result


def _reopen_affected_offers(study: Study, family: QuerySet[Case]) -> None:
    """Reopen the offers that were set aside or exhausted under the wrong key, or that the regrading sets aside."""
    gated_offers = Offer.objects.filter(case__in=family, answer_only=False)
    is_stopped = Q(attempts__gte=F("attempt_cap")) | Q(state=Offer.State.SET_ASIDE)
    stopped_ids = list(gated_offers.filter(is_stopped).values_list("pk", flat=True))
    read_counts.recount_case_reads([member.pk for member in family])
    reopen_offers(study, gated_offers.filter(is_stopped | Q(pk__in=stopped_ids)))


def _map_option_to_variant(member: Case, case: Case, letter: str) -> str:
    """Return the letter in `member` for option `letter` of `case`. A variant may shuffle or reword the options."""
    matches = [candidate for candidate, text in member.option_texts.items() if text == case.option_texts[letter]]
    if matches:
        return letter if letter in matches else matches[0]
    if member.answer == case.answer and letter in member.option_texts:
        return letter
    raise InvalidInputError(f"This family's {member.variant or 'original'} case has no option that matches {letter}.")


def _regrade_read(read: Read, case: Case, result: RegradeResult) -> None:
    answer = read.answers.get(KEYED_QUESTION)
    if answer is None or (answer == case.answer) == read.correct:
        return
    read.correct = answer == case.answer
    if read.correct:
        result.now_correct_count += 1
        if _should_reopen_for_labels(read):
            read.state, read.owes_labels = State.LABELLING, True
            read.labels = read.labels or [None] * len(case.sentences)
            result.label_request_count += 1
    else:
        result.now_wrong_count += 1
        if not read.answer_only:
            _exclude_read_from_consensus(read)
    read.save()


def _should_reopen_for_labels(read: Read) -> bool:
    """Return whether to reopen `read` for labelling: not if it was skipped, is labelled, or could never vote."""
    if read.imported or read.answer_only or read.state != State.FINISHED or read.purpose not in Read.OFFERED_PURPOSES:
        return False
    return not (read.labels and all(read.labels[position - 1] for position in read.asked_positions))


def _exclude_read_from_consensus(read: Read) -> None:
    read.usable = read.counted = False
    if read.owes_labels and not read.held_until and not any(read.labels):
        read.labels = []
    if read.state == State.LABELLING or read.owes_labels:
        read.state, read.owes_labels, read.held_until = State.FINISHED, False, None
        read.finished_at = read.finished_at or timezone.now()
