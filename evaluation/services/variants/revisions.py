"""Revising a disputed case, and offering the revision and an unchanged copy to new readers."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import UNIT_FIELDS
from annotation.models import Case, Cohort, Offer, Study
from annotation.parsers.parsed_case import CaseDraft
from annotation.services import audit
from annotation.services.consensus import aggregation, offers, operations
from annotation.services.moderation.case_editing import sync_case_text_and_sentences, validate_edited_case
from evaluation.perturbations.pruning import REPEAT, REVISED
from evaluation.services.runs.scheduling import enqueue_cases_for_model_runs
from evaluation.services.variants import persistence, second_round
from evaluation.services.variants.review import get_variant_uneditable_reason, reset_variant_claims_and_results

# `reply` and `answer` are the subject of the judgment, so they cannot be revised.
_REVISABLE_FIELDS = ("text", *UNIT_FIELDS, "turns", "question", "options")
# Disagreement is undefined for fewer reads.
MIN_REVISION_READ_COUNT = 2


def find_variant_of_case(original: Case, variant: str) -> Case | None:
    return original.study.cases.filter(external_id=original.external_id, variant=variant).first()


def build_revised_case(original: Case, changes: dict[str, Any]) -> Case:
    """Apply `changes` to the family's revision, or to `original` if it has none, and return an unsaved case."""
    base = find_variant_of_case(original, REVISED) or original
    field_names = (*_REVISABLE_FIELDS, "external_id", "reply", "answer")
    before = CaseDraft(**{name: getattr(base, name) for name in field_names})
    after = sync_case_text_and_sentences(original.study, before, replace(before, **changes))
    after = validate_edited_case(original.study, after)
    fields = {name: getattr(after, name) for name in _REVISABLE_FIELDS}
    if all(value == getattr(original, name) for name, value in fields.items()):
        raise InvalidInputError("This is the same as the original. Add what was missing, or reword what was unclear.")
    derivation = {"method": "revised", "stale": False}
    return persistence.build_variant(original, REVISED, **fields, derivation=derivation, review=Case.Review.APPROVED)


def get_revision_blocking_reason(original: Case) -> str:
    """Return why a revision of `original` cannot be created or replaced, or ""."""
    study = original.study
    if revised := find_variant_of_case(original, REVISED):
        return (
            "Its revision is retired. Restore it first." if revised.retired else get_variant_uneditable_reason(revised)
        )
    if study.offers.filter(family=original.external_id, variant=REPEAT, answer_only=True).exists():
        return "Its unchanged copy belongs to a second round, whose readers give no labels to compare with."
    return ""


def _lock_case_and_variants(original: Case) -> None:
    offers.lock_study(original.study_id)
    family = original.study.cases.filter(external_id=original.external_id)
    offers.lock_cases(case_ids := list(family.values_list("pk", flat=True)))
    operations.apply_local_changes(case_ids)
    original.refresh_from_db()
    if original.variant or original.retired or not original.is_for_study:
        raise InvalidInputError("Only an original that is in the study's results can be revised.")
    for kind in (REVISED, REPEAT):
        persistence.require_no_hidden_variant(original.study, kind, external_id=original.external_id)


@transaction.atomic
def save_revised_case(*, original: Case, **changes: Any) -> None:
    """Create the revision of `original`, or replace an unread one, and open it."""
    _lock_case_and_variants(original)
    if reason := get_revision_blocking_reason(original):
        raise InvalidInputError(reason)
    study, revised = original.study, build_revised_case(original, changes)
    if previous := find_variant_of_case(original, REVISED):
        fields = {name: getattr(revised, name) for name in (*_REVISABLE_FIELDS, "derivation", "review")}
        reset_variant_claims_and_results(previous)
        study.cases.filter(pk=previous.pk).update(**fields)
    else:
        revised.save()
    audit.record_audit_event(study, "revision.written", case=original.pk)
    open_revised_case_to_readers(original=original)


def filter_revised_case_and_control(original: Case) -> QuerySet[Case]:
    cases = original.study.cases.in_results().filter(review__in=Case.OFFERABLE_REVIEWS)
    return cases.filter(external_id=original.external_id, variant__in=[REVISED, REPEAT]).order_by("pk")


def filter_consensus_case_offers(study: Study) -> QuerySet[Offer]:
    """Return the active offers whose reads are full judgments that count toward the consensus."""
    voting = Q(cohort=None) | Q(cohort__role=Cohort.Role.VOTING)
    return offers.filter_active_offers(study).filter(voting, answer_only=False, positions=[])


@transaction.atomic
def open_revised_case_to_readers(*, original: Case) -> None:
    """Offer the revision and an unchanged copy to the cohorts that vote on `original`."""
    _lock_case_and_variants(original)
    study = original.study
    if find_variant_of_case(original, REPEAT) is None:
        persistence.build_unchanged_variant(original).save()
    if len(pair := list(filter_revised_case_and_control(original))) < 2:
        raise InvalidInputError(
            "The revised case and its unchanged copy must both be in the study's results, and approved."
        )
    if not (voting_offers := list(filter_consensus_case_offers(study).filter(case=original).select_related("cohort"))):
        raise InvalidInputError("No voting cohort reads this case, so its revision would get no reads.")
    case_ids = [case.pk for case in pair]
    with aggregation.lock_and_recount_cases(study, case_ids, rebuild=False):
        for case in pair:
            for offer in voting_offers:
                _upsert_revised_case_offer(case, offer.cohort, study)
    enqueue_cases_for_model_runs(study, case_ids)
    audit.record_audit_event(study, "revision.opened", case=original.pk)


def _upsert_revised_case_offer(case: Case, cohort: Cohort | None, study: Study) -> None:
    target = max(cohort and cohort.read_target or study.read_target, MIN_REVISION_READ_COUNT)
    fields = {"target": target, "attempt_cap": max(study.attempt_cap, offers.get_default_attempt_cap(target))}
    rank = second_round.compute_variant_queue_rank(case.external_id, case.variant)
    existing = case.offers.filter(cohort=cohort)
    if existing.update(rank=rank, closed=False):
        existing.filter(target__lt=target).update(**fields)
    else:
        offers.build_offer(case, cohort=cohort, rank=rank, **fields).save()


@transaction.atomic
def close_revised_case_to_readers(*, original: Case) -> None:
    _lock_case_and_variants(original)
    second_round.close_revised_case_offers(original.study, [original.external_id])
    audit.record_audit_event(original.study, "revision.closed", case=original.pk)
