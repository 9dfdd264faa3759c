from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Max, QuerySet

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Study
from annotation.services import audit
from annotation.services.assignment.selection import grade_qualifying_set, lock_unqualified_readers
from annotation.services.consensus import aggregation, changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.signals import cases_added


@contextmanager
def lock_and_recount_family(case: Case) -> Iterator[QuerySet[Case]]:
    """Lock and yield the family of `case` in a transaction, then update the state derived from it.

    `case` is reloaded before and after the block.
    """
    with transaction.atomic():
        study = case.study
        offers.lock_study(study.pk)
        family = study.cases.filter(external_id=case.external_id).order_by("pk")
        is_qualifying = family.filter(purpose=Case.Purpose.QUALIFYING).exists()
        readers = lock_unqualified_readers(study) if is_qualifying else []
        with aggregation.lock_and_recount_cases(study, set(family.values_list("pk", flat=True))):
            case.refresh_from_db()
            yield family
        for reader in readers:
            grade_qualifying_set(reader)
        case.refresh_from_db()


def retire_case(*, case: Case) -> None:
    """Remove `case` from assignment and results. Retiring an original also retires its variants."""
    with lock_and_recount_family(case) as family:
        if case.retired:
            raise InvalidInputError("This case is already retired.")
        family.filter(pk=case.pk).update(retired=True)
        variants = family.none() if case.variant else family.filter(retired=False)
        variant_count = variants.update(retired=True, retired_with_original=True)
        audit.record_audit_event(case.study, "case.retired", case=case.pk, variants=variant_count)


def retire_cases(*, study: Study, case_ids: Collection[int]) -> None:
    """Retire the unretired `case_ids` as `retire_case` does, in one change. Use it outside a transaction."""
    changes.apply_pending_changes(study)
    selected_ids = set(case_ids)
    last_case_id = Case.including_hidden.aggregate(pk=Max("pk", default=0))["pk"]
    fields = ("pk", "external_id", "variant", "purpose")
    rows = list(study.cases.filter(retired=False).values_list(*fields, named=True))
    families = {row.external_id for row in rows if row.pk in selected_ids and not row.variant}
    variant_ids = {row.pk for row in rows if row.external_id in families} - selected_ids
    # A practice or qualifying case has no offer, and can change a reader's grade.
    warm_up_ids = {row.pk for row in rows if row.purpose != Case.Purpose.STUDY} & selected_ids
    with transaction.atomic():
        offers.lock_study(study.pk)
        if warm_up_ids:
            lock_unqualified_readers(study)
        for case in Case.objects.filter(pk__in=build_id_list_sql(warm_up_ids), retired=False):
            retire_case(case=case)
        new_cases = Case.objects.filter(pk__gt=last_case_id).values_list("pk", "study_id", "external_id")
        variant_ids.update(pk for pk, study_id, family in new_cases if study_id == study.pk and family in families)
        if study_case_ids := selected_ids - warm_up_ids:
            changes.enqueue_change(study, study_case_ids, "retire_cases", with_original=False)
            changes.enqueue_change(study, variant_ids, "retire_cases", with_original=True)
            audit.record_audit_event(study, "cases.retired", **audit.build_case_audit_details(study_case_ids))


@register_operation("retire_cases", is_local=True)
def _retire_case_batch(study: Study, case_ids: list[int], *, with_original: bool) -> None:
    Case.objects.filter(pk__in=case_ids, retired=False).update(retired=True, retired_with_original=with_original)


def restore_case(*, case: Case) -> None:
    """Undo `retire_case`. A variant that was retired individually stays retired."""
    with lock_and_recount_family(case) as family:
        if not case.retired:
            raise InvalidInputError("This case is not retired.")
        if case.variant and family.filter(variant="", retired=True).exists():
            raise InvalidInputError("This variant's original is retired. Restore the original first.")
        family.filter(pk=case.pk).update(retired=False)
        variant_count = family.filter(retired_with_original=True).update(retired=False, retired_with_original=False)
        cases_added.send(Case, study=case.study, case_ids=list(family.values_list("pk", flat=True)))
        audit.record_audit_event(case.study, "case.restored", case=case.pk, variants=variant_count)
