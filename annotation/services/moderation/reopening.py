"""Giving set-aside cases more attempts: at an admin's request, or after their key or figures are corrected."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import F, QuerySet

from annotation.database import update_rows_by_id
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Offer, Study
from annotation.services import audit
from annotation.services.consensus import aggregation, changes, offers
from annotation.services.consensus.operations import register_operation

DEFAULT_EXTRA_ATTEMPTS, MAX_EXTRA_ATTEMPTS = 4, 100


def reopen_offers(study: Study, queryset: QuerySet[Offer], attempts: int | None = None) -> set[int]:
    """Allow each offer at least `attempts` more, by default as many as a new one has. Return the case IDs.

    The caller locks and recounts the cases.
    """
    case_ids = set()
    for offer in queryset.select_related("cohort"):
        cohort_target = offer.cohort and offer.cohort.read_target
        allowance = attempts or (offers.get_default_attempt_cap(cohort_target) if cohort_target else study.attempt_cap)
        if study.stops_early:
            # With fewer attempts than free slots, the offer would stay out of reach.
            allowance = max(allowance, offer.target - offer.counted)
        attempt_cap = max(offer.attempt_cap, offer.attempts + allowance)
        fields = {"attempt_cap": attempt_cap, "reopened_at_attempts": offer.attempts, "dismissed_at_attempts": 0}
        update_rows_by_id(Offer, [offer.pk], fields)
        case_ids.add(offer.case_id)
    return case_ids


def _validate_extra_attempts(attempts: int) -> None:
    if not 1 <= attempts <= MAX_EXTRA_ATTEMPTS:
        raise InvalidInputError(f"Allow from 1 to {MAX_EXTRA_ATTEMPTS} more attempts.")


@register_operation("reopen_cases", is_local=True)
def _reopen_cases(study: Study, case_ids: Collection[int], *, attempts: int) -> set[int]:
    return reopen_offers(study, Offer.objects.filter(case__in=case_ids, state=Offer.State.SET_ASIDE), attempts)


@transaction.atomic
def raise_case_attempt_cap(*, case: Case, attempts: int = DEFAULT_EXTRA_ATTEMPTS) -> None:
    _validate_extra_attempts(attempts)
    with aggregation.lock_and_recount_cases(case.study, [case.pk], rebuild=False):
        if not _reopen_cases(case.study, [case.pk], attempts=attempts):
            raise InvalidInputError("This case is not set aside, so it needs no more attempts.")
    audit.record_audit_event(case.study, "case.attempts_allowed", case=case.pk, attempts=attempts)


def reopen_set_aside_cases(
    *,
    study: Study,
    case_ids: Collection[int] | None = None,
    source: str | None = None,
    attempts: int = DEFAULT_EXTRA_ATTEMPTS,
) -> int:
    """Reopen the set-aside cases among `case_ids` or, if that is None, in the queue. Return how many there were."""
    _validate_extra_attempts(attempts)
    changes.apply_pending_changes(study)
    candidates = offers.filter_active_offers(study).filter(state=Offer.State.SET_ASIDE)
    if case_ids is None:
        candidates = candidates.filter(attempts__gt=F("dismissed_at_attempts"))
    if source is not None:
        candidates = candidates.filter(case__source=source)
    candidate_ids = set(candidates.values_list("case_id", flat=True))
    if not (reopened_ids := candidate_ids if case_ids is None else candidate_ids.intersection(case_ids)):
        raise InvalidInputError("Nothing was reopened: none of those cases is set aside.")
    with transaction.atomic():
        changes.enqueue_change(study, reopened_ids, "reopen_cases", attempts=attempts)
        details = audit.build_case_audit_details(reopened_ids)
        audit.record_audit_event(study, "cases.reopened", attempts=attempts, **details)
    return len(reopened_ids)


def is_awaiting_correction(case: Case) -> bool:
    """Return whether `case` has no consensus, and is set aside or has had no attempt since it was reopened."""
    attempted_offers = list(case.offers.filter(attempts__gt=0))
    return (
        bool(attempted_offers)
        and not Case.objects.filter(pk=case.pk, consensus__isnull=False).exists()
        and all(
            offer.state == Offer.State.SET_ASIDE or offer.attempts == offer.reopened_at_attempts
            for offer in attempted_offers
        )
    )
