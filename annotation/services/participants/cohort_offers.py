"""Keeping a cohort's first-round offers consistent with its settings."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import F, QuerySet
from django.db.models.functions import Greatest

from annotation.database import list_ids
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Cohort, Offer, Study
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation

Selection = Cohort.Selection
_OFFER_SETTING_FIELDS = ("role", "read_target", "selection", "source", "sample_size", "sample_seed")


def _filter_first_round_offers(cohort_id: int) -> QuerySet[Offer]:
    return Offer.objects.filter(cohort=cohort_id, answer_only=False, positions=[])


def _filter_offerable_cases(study: Study) -> QuerySet[Case]:
    cases = study.cases.filter(purpose=Case.Purpose.STUDY, review__in=Case.OFFERABLE_REVIEWS)
    return cases.filter(variant="") if study.is_relevance else cases


def _select_case_ids(cohort: Cohort, previous: Cohort, offered_ids: set[int]) -> set[int]:
    cases = _filter_offerable_cases(cohort.study)
    if cohort.read_target is None or cohort.selection == Selection.NONE:
        return set()
    if cohort.selection != Selection.SAMPLE:
        cases = cases.filter(source=cohort.source) if cohort.selection == Selection.SOURCE else cases
        return set(cases.values_list("pk", flat=True))
    rows = cases.values_list("pk", "external_id", "retired")
    families = {pk: family for pk, family, retired in rows if not retired or pk in offered_ids}
    is_same_sample = (previous.selection, previous.sample_seed) == (cohort.selection, cohort.sample_seed)
    keep_sample = bool(cohort.pk) and is_same_sample and (cohort.sample_size or 0) >= (previous.sample_size or 0)
    sample = offers.select_sample_families(cohort, set(families.values()), keep_sample=keep_sample)
    return {pk for pk, family in families.items() if family in sample}


class OfferPlan(NamedTuple):
    """The IDs of the cases whose offer is to be deleted, created or kept."""

    deleted_ids: Sequence[int] = ()
    created_ids: Sequence[int] = ()
    kept_ids: Sequence[int] = ()
    # What the plan depends on.
    inputs: object = None


def build_offer_plan(cohort: Cohort, previous: Cohort) -> OfferPlan:
    offered_ids = set(_filter_first_round_offers(cohort.pk or 0).values_list("case_id", flat=True))
    selected_ids = _select_case_ids(cohort, previous, offered_ids)
    return OfferPlan(*map(sorted, (offered_ids - selected_ids, selected_ids - offered_ids, selected_ids & offered_ids)))


def plan_offer_changes(cohort: Cohort, previous: Cohort, earlier_plan: OfferPlan | None = None) -> OfferPlan:
    """Return the plan that replaces the offers of `previous`: `earlier_plan`, if its inputs are unchanged."""
    old_settings, new_settings = map(attrgetter(*_OFFER_SETTING_FIELDS), (previous, cohort))
    if old_settings == new_settings:
        return OfferPlan()
    study = cohort.study
    if cohort.pk and study.pending_changes.filter(arguments__cohort_id=cohort.pk).exists():
        raise InvalidInputError(f"The last change to {previous.name} is still being applied. Try again in a moment.")
    # A case becomes offerable by a new shared offer or a changeset, and stops by an audited action.
    inputs = (
        (old_settings, new_settings),
        Offer.including_hidden.filter(cohort=None).order_by("pk").values_list("pk").last(),
        sorted(study.changesets.values_list("pk", "is_committed")),
        study.audit_events.order_by("pk").values_list("pk").last(),
    )
    if earlier_plan and earlier_plan.inputs == inputs:
        return earlier_plan
    return build_offer_plan(cohort, previous)._replace(inputs=inputs)


def enqueue_offer_changes(cohort: Cohort, previous: Cohort, plan: OfferPlan) -> None:
    """Carry out `plan` for the saved `cohort`. The caller holds the study lock."""

    def enqueue_operation(name: str, case_ids: Sequence[int], **arguments: Any) -> None:
        changes.enqueue_change(cohort.study, case_ids, name, rebuild=False, cohort_id=cohort.pk, **arguments)

    target = cohort.read_target
    enqueue_operation("delete_cohort_offers", plan.deleted_ids)
    enqueue_operation("create_cohort_offers", plan.created_ids, target=target)
    if target and previous.read_target and (delta := target - previous.read_target):
        enqueue_operation("shift_cohort_targets", plan.kept_ids, target=target, delta=delta)


def enqueue_offer_deletion(cohort: Cohort) -> None:
    """Delete every offer of `cohort`, and stop it from getting more. The caller holds the study lock."""
    cohort.study.pending_changes.filter(arguments__cohort_id=cohort.pk).delete()
    Cohort.objects.filter(pk=cohort.pk).exclude(read_target=None).update(selection=Selection.NONE)
    case_ids = list_ids(cohort.offers.all(), "case_id")
    changes.enqueue_change(cohort.study, case_ids, "delete_all_cohort_offers", rebuild=False, cohort_id=cohort.pk)


@register_operation("delete_all_cohort_offers", is_local=True)
def _delete_all_cohort_offers(study: Study, case_ids: list[int], *, cohort_id: int) -> None:
    Offer.objects.filter(cohort=cohort_id, case__in=case_ids).delete()


@register_operation("delete_cohort_offers", is_local=True)
def _delete_cohort_offers(study: Study, case_ids: list[int], *, cohort_id: int) -> None:
    _filter_first_round_offers(cohort_id).filter(case__in=case_ids).delete()


@register_operation("create_cohort_offers", is_local=True)
def _create_cohort_offers(study: Study, case_ids: list[int], *, cohort_id: int, target: int) -> None:
    if study.cohorts.filter(pk=cohort_id).exists():
        cases = Case.objects.filter(pk__in=case_ids).only("external_id", "variant", "purpose", "review")
        offerable_cases = [case for case in cases if case.is_offerable]
        offers.insert_missing_offers(study, offerable_cases, cohort_id, target, offers.get_default_attempt_cap(target))


@register_operation("shift_cohort_targets", is_local=True)
def _shift_cohort_targets(study: Study, case_ids: list[int], *, cohort_id: int, target: int, delta: int) -> None:
    """Add `delta`, to preserve any extra read that was requested for a tie."""
    _filter_first_round_offers(cohort_id).filter(case__in=case_ids).update(
        target=Greatest(F("target") + delta, target),
        attempt_cap=Greatest(F("attempt_cap"), offers.get_default_attempt_cap(target)),
    )
