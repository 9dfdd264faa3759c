"""Create, update and delete cohorts."""

from collections.abc import Collection
from contextlib import suppress
from copy import copy
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from annotation import jobs
from annotation.database import list_ids
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import remove_unstorable_chars
from annotation.domain.voting import MAX_READ_TARGET
from annotation.models import Cohort, PanelLink, Read, Reader, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers, operations
from annotation.services.participants import cohort_offers
from annotation.services.studies.lifecycle import require_no_cohort_deletion

Role, Selection = Cohort.Role, Cohort.Selection
COHORT_FIELDS = ("name", "role", "read_target", "selection", "source", "sample_size", "sample_seed", "quota")
MAX_INTEGER_VALUE = 10**9
_MAX_LISTED_READ_COUNT = 20_000


def save_cohort(
    *, study: Study, cohort: Cohort | None = None, require_unchanged: bool = False, **fields: Any
) -> Cohort:
    """Create a cohort, or update `fields` of `cohort`. Existing reads stay counted if its cases change.

    With `require_unchanged`, raise `InvalidInputError` if the stored cohort no longer equals `cohort`.
    """
    if unknown_names := sorted(set(fields) - set(COHORT_FIELDS)):
        raise InvalidInputError(f"A cohort has no field {unknown_names[0]!r}.")
    # Planning reads every case, so it precedes the lock, and is repeated only if its inputs have changed.
    plan = cohort_offers.plan_offer_changes(*_build_updated_cohort(study, cohort, fields))
    with transaction.atomic():
        offers.lock_study(study.pk)
        updated, previous = _build_updated_cohort(study, cohort, fields)
        if require_unchanged and cohort and _list_changed_fields(cohort, previous):
            raise InvalidInputError(f"Not saved: {previous.name} was changed meanwhile. Check it, then save again.")
        if cohort:
            require_no_cohort_deletion(previous)
            _apply_pending_changes_to_claims(previous)
        changed_names = _list_changed_fields(updated, previous)
        plan = cohort_offers.plan_offer_changes(updated, previous, plan)
        # A new name is saved after any case is locked: it blocks the foreign key checks of readers who hold one.
        name, updated.name = updated.name, previous.name or updated.name
        updated.save()
        cohort_offers.enqueue_offer_changes(updated, previous, plan)
        if set(changed_names) - {"quota"}:
            changes.enqueue_change(study, _find_read_case_ids(updated))
        updated.name = name
        updated.save(update_fields=["name"])
        if changed_names:
            action = "cohort.changed" if cohort else "cohort.created"
            audit.record_audit_event(study, action, cohort=updated.pk, fields=changed_names)
    if cohort:
        cohort.refresh_from_db()
    return cohort or updated


def _apply_pending_changes_to_claims(cohort: Cohort) -> None:
    """Apply earlier changes now. A recount between the new settings and their offers would release the claims."""
    if changes.has_pending_changes(cohort.study):
        claims = Read.objects.filter(held_until__isnull=False).values_list("case_id", "cohort_id")
        offers.lock_cases(case_ids := {case_id for case_id, cohort_id in claims if cohort_id == cohort.pk})
        operations.apply_local_changes(case_ids)


def _build_updated_cohort(study: Study, cohort: Cohort | None, fields: dict[str, Any]) -> tuple[Cohort, Cohort]:
    """Return the valid, unsaved result of setting `fields`, and the stored cohort, or a blank one."""
    previous = study.cohorts.get(pk=cohort.pk) if cohort else Cohort(study=study)
    updated = copy(previous)
    for name, value in fields.items():
        setattr(updated, name, value)
    if previous.has_default_target and updated.read_target == previous.read_target:
        updated.read_target = None
    _fill_derived_cohort_fields(updated, previous)
    _validate_cohort(updated, previous)
    return updated, previous


def _list_changed_fields(cohort: Cohort, previous: Cohort) -> list[str]:
    return [name for name in COHORT_FIELDS if getattr(cohort, name) != getattr(previous, name)]


def _find_read_case_ids(cohort: Cohort) -> Collection[int]:
    """Return the cases that `cohort` has read or, if listing those would take longer, all of the study's."""
    case_ids = list(cohort.reads.values_list("case_id", flat=True)[:_MAX_LISTED_READ_COUNT])
    return set(case_ids) if len(case_ids) < _MAX_LISTED_READ_COUNT else list_ids(cohort.study.cases.all())


def build_cohort(study: Study, **fields: Any) -> Cohort:
    """Return a valid, unsaved cohort. Saving it creates no offers."""
    cohort = Cohort(study=study, **fields)
    _fill_derived_cohort_fields(cohort, Cohort(study=study))
    _validate_cohort(cohort, Cohort(study=study))
    return cohort


def _fill_derived_cohort_fields(cohort: Cohort, previous: Cohort) -> None:
    """Normalize `cohort.name`, and set the fields that `role` and `selection` determine."""
    cohort.name = " ".join(remove_unstorable_chars(str(cohort.name or "")).split())
    if cohort.role == Role.ADJUDICATING:
        cohort.selection, cohort.read_target = Selection.NONE, None
    if cohort.selection != Selection.SOURCE:
        cohort.source = ""
    if cohort.selection != Selection.SAMPLE:
        cohort.sample_size = None
    requires_target = cohort.role != Role.VOTING or cohort.selection != Selection.ALL
    cohort.has_default_target = requires_target and cohort.read_target is None
    if cohort.role == Role.ADJUDICATING:
        # One adjudicating read resolves a tie.
        cohort.read_target = 1
    elif cohort.has_default_target:
        is_unchanged = previous.has_default_target and previous.role != Role.ADJUDICATING
        cohort.read_target = previous.read_target if is_unchanged else cohort.study.read_target


def _validate_cohort(cohort: Cohort, previous: Cohort) -> None:
    study = cohort.study
    try:
        cohort.clean_fields()
    except ValidationError as error:
        name, messages = next(iter(error.message_dict.items()))
        raise InvalidInputError(f"{name.replace('_', ' ').capitalize()}: {messages[0]}") from None
    if Cohort.including_hidden.filter(study=study, name__iexact=cohort.name).exclude(pk=cohort.pk).exists():
        raise InvalidInputError(f"There is already a cohort named {cohort.name}.")
    if cohort.read_target is not None and not 1 <= cohort.read_target <= MAX_READ_TARGET:
        raise InvalidInputError(f"The read target must be from 1 to {MAX_READ_TARGET}.")
    if cohort.quota is not None and not 1 <= cohort.quota <= MAX_INTEGER_VALUE:
        raise InvalidInputError(f"A quota must be from 1 to {MAX_INTEGER_VALUE:,}. Leave it empty for no limit.")
    if cohort.selection == Selection.SAMPLE and not 1 <= (cohort.sample_size or 0) <= MAX_INTEGER_VALUE:
        raise InvalidInputError("Say how many cases the sample holds.")
    if cohort.selection == Selection.SOURCE and not study.cases.filter(source=cohort.source).exists():
        raise InvalidInputError(f"No case has the source {cohort.source!r}." if cohort.source else "Choose a source.")
    if cohort.role == Role.ADJUDICATING and not study.is_relevance:
        raise InvalidInputError("Only a relevance study has tied sentences to settle.")
    # An adjudicating read labels only the tied sentences, so it is not interchangeable with a vote.
    toggles_adjudication = cohort.pk and (cohort.role == Role.ADJUDICATING) != (previous.role == Role.ADJUDICATING)
    if toggles_adjudication and (cohort.reads.exists() or cohort.offers.exclude(positions=[]).exists()):
        raise InvalidInputError("A cohort that has begun its work cannot start or stop adjudicating. Make another.")


def refill_cohort_samples(study: Study) -> None:
    """Extend each cohort's sample to its size, after cases were deleted."""
    for cohort_id in list(study.cohorts.filter(selection=Selection.SAMPLE).values_list("pk", flat=True)):
        changes.apply_pending_changes(study)
        with transaction.atomic():
            offers.lock_study(study.pk)
            changes.apply_pending_changes(study)
            for cohort in study.cohorts.filter(pk=cohort_id):
                cohort_offers.enqueue_offer_changes(cohort, cohort, cohort_offers.build_offer_plan(cohort, cohort))


def delete_cohort(*, study: Study, cohort: Cohort) -> None:
    """Delete the cohort's offers in batches, and then the cohort. After a crash, a job does the rest."""
    with changes.open_change_transaction(study):
        _require_unused_cohort(cohort)
        PanelLink.objects.filter(cohort=cohort, revoked_at=None).update(revoked_at=timezone.now())
        cohort_offers.enqueue_offer_deletion(cohort)
        audit.record_audit_event(study, "cohort.deleted", cohort=cohort.pk)
        job = jobs.enqueue_job("delete_cohort", study, cohort_id=cohort.pk)
    finish_cohort_deletion(study, cohort.pk)
    study.jobs.filter(pk=job.pk).delete()
    if study.cohorts.filter(pk=cohort.pk).exists():
        raise InvalidInputError(f"{cohort.name} got readers meanwhile, so it stays. Choose its cases again.")


def finish_cohort_deletion(study: Study, cohort_id: int) -> None:
    """Delete the cohort, unless an import has added readers to it meanwhile."""
    changes.apply_pending_changes(study)
    with transaction.atomic(), suppress(InvalidInputError):
        offers.lock_study(study.pk)
        for cohort in study.cohorts.filter(pk=cohort_id):
            _require_unused_cohort(cohort)
            cohort.delete()


def _require_unused_cohort(cohort: Cohort) -> None:
    if any(model.including_hidden.filter(cohort=cohort).exists() for model in (Reader, Read)):
        raise InvalidInputError("Only a cohort with no readers and no reads can be deleted.")
    if cohort.invitation_set.filter(accepted_at=None).exists():
        raise InvalidInputError("People are invited to this cohort. Revoke their invitations first.")
