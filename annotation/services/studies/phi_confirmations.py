"""Confirm, or revoke the confirmation, that cases with suspected identifiers may be shared."""

from collections.abc import Collection, Mapping

from django.db import transaction

from annotation.database import build_id_list_sql, iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, IdentifierConfirmation, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.studies.phi_screening import find_withheld_cases
from annotation.signals import cases_cleared


def confirm_cases_free_of_phi(*, study: Study, digests: Mapping[int, str]) -> int:
    """Confirm all cases or none. `digests` maps a case id to the digest of the content that the admin saw.

    Return the number of new confirmations.
    """
    changes.apply_pending_changes(study)
    # The scan needs no lock: a confirmation of a case that is edited later no longer matches its digest.
    new_digests: dict[int, str] = {}
    for batch in iter_batches(sorted(digests)):
        screening = find_withheld_cases(study, batch)
        current_digests = screening.unconfirmed | screening.confirmed
        if any(current_digests.get(pk) != digests[pk] for pk in batch):
            raise InvalidInputError("Nothing was confirmed: a case has changed since you saw it. Review it again.")
        new_digests |= {pk: digests[pk] for pk in batch if pk in screening.unconfirmed}
    if new_digests:
        with transaction.atomic():
            changes.enqueue_change(study, set(new_digests), "confirm_identifiers", is_slow=True, values=new_digests)
            details = audit.build_case_audit_details(digests, len(new_digests))
            audit.record_audit_event(study, "identifiers.confirmed", **details)
    return len(new_digests)


@register_operation("confirm_identifiers", is_local=False)
def _confirm_case_batch(study: Study, case_ids: list[int], *, values: dict[str, str]) -> None:
    withheld_ids = find_withheld_cases(study, case_ids).withheld.keys()
    existing_ids = Case.objects.filter(pk__in=case_ids).values_list("pk", flat=True)
    rows = [IdentifierConfirmation(case_id=pk, digest=values[str(pk)]) for pk in existing_ids]
    IdentifierConfirmation.objects.bulk_create(
        rows, update_conflicts=True, update_fields=["digest"], unique_fields=["case"]
    )
    offers.lock_cases(cleared_ids := withheld_ids - find_withheld_cases(study, case_ids).withheld.keys())
    cases_cleared.send(IdentifierConfirmation, study=study, case_ids=sorted(cleared_ids))


def revoke_phi_confirmations(*, study: Study, case_ids: Collection[int]) -> int:
    """Withhold the cases again. Return the number of confirmations deleted."""
    changes.apply_pending_changes(study)
    confirmed_ids = set(IdentifierConfirmation.objects.filter(case__study=study).values_list("pk", flat=True))
    # One statement instead of batches, so that no model is sent a case after the revocation.
    confirmations = IdentifierConfirmation.objects.filter(pk__in=build_id_list_sql(confirmed_ids & set(case_ids)))
    with transaction.atomic():
        offers.lock_study(study.pk)
        if revoked_count := confirmations.delete()[0]:
            details = audit.build_case_audit_details(case_ids, revoked_count)
            audit.record_audit_event(study, "identifiers.confirmation_revoked", **details)
    return revoked_count
