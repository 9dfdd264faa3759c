"""Approving, editing and rejecting rewrites."""

from dataclasses import replace

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Read, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.moderation.case_editing import close_unanswered_reads, get_case_in_use_reason
from evaluation.models import ModelResult, ModelRun
from evaluation.perturbations.case_text import CaseText
from evaluation.services.runs.scheduling import invalidate_case_model_results
from evaluation.services.variants.validation_results import (
    admit_variants_to_study,
    check_variant_fidelity,
    filter_rewritten_variants,
    load_originals_of_variants,
    withhold_variants,
)

_Review = Case.Review


def _require_no_pending_decision(study: Study) -> None:
    """Raise while `Case.review` is out of date. The pending decision would overwrite a later one."""
    if study.pending_changes.filter(operation__in=["approve_variants", "reject_variants"]).exists():
        raise InvalidInputError("The last decision is still being applied. Try again in a moment.")


def _list_variants_for_review(study: Study, cases: QuerySet[Case]) -> list[int]:
    _require_no_pending_decision(study)
    return list(filter_rewritten_variants(study).filter(pk__in=cases).order_by("pk").values_list("pk", flat=True))


def get_variant_uneditable_reason(case: Case) -> str:
    """Return why the variant `case` cannot be edited or rejected, or ""."""
    if case.model_results.filter(run__backend=ModelRun.Backend.IMPORTED).exists():
        return "This variant has imported model results, so it stays as it is."
    return get_case_in_use_reason(case)


register_operation("approve_variants", is_local=False)(admit_variants_to_study)


def approve_variants(*, study: Study, cases: QuerySet[Case]) -> int:
    case_ids = _list_variants_for_review(study, cases.exclude(review=_Review.APPROVED))
    with transaction.atomic():
        changes.enqueue_change(study, case_ids, "approve_variants")
        audit.record_audit_event(study, "variants.approved", cases=len(case_ids))
    return len(case_ids)


def reject_variants(*, study: Study, cases: QuerySet[Case]) -> int:
    """Reject all of `cases` or none. A rejected variant is kept, and can later be approved or edited."""
    case_ids = _list_variants_for_review(study, cases.exclude(review=_Review.REJECTED))
    _require_rejectable_variants(case_ids)
    with transaction.atomic():
        offers.lock_study(study.pk)
        # A reader may have claimed one meanwhile. The page selects more than these only if none has an offer.
        if len(case_ids) <= changes.MAX_INLINE_CASE_COUNT:
            offers.lock_cases(case_ids)
            _require_rejectable_variants(case_ids)
        changes.enqueue_change(study, case_ids, "reject_variants", is_slow=True)
        audit.record_audit_event(study, "variants.rejected", cases=len(case_ids))
    return len(case_ids)


def _filter_variants_with_reads_or_imports(case_ids: list[int]) -> QuerySet[Case]:
    """Return the variants in the results for which `get_variant_uneditable_reason` can have a reason."""
    has_reads = Exists(Read.objects.filter(case=OuterRef("pk")))
    has_imports = Exists(ModelResult.objects.filter(case=OuterRef("pk"), run__backend=ModelRun.Backend.IMPORTED))
    return Case.objects.filter(has_reads | has_imports, pk__in=build_id_list_sql(case_ids), review__in=Case.IN_RESULTS)


def _require_rejectable_variants(case_ids: list[int]) -> None:
    for case in _filter_variants_with_reads_or_imports(case_ids).order_by("pk"):
        _require_editable_variant(case)


@register_operation("reject_variants", is_local=False, blocks_claims=True)
def _reject_variant_batch(study: Study, case_ids: list[int]) -> None:
    """Omit a variant for which an import has added reads or results since the check."""
    used_ids = {
        case.pk for case in _filter_variants_with_reads_or_imports(case_ids) if get_variant_uneditable_reason(case)
    }
    case_ids = [pk for pk in case_ids if pk not in used_ids]
    for case in Case.objects.filter(pk__in=case_ids, review__in=Case.IN_RESULTS):
        case.review = _Review.REJECTED
        reset_variant_claims_and_results(case)
    withhold_variants(study, case_ids, _Review.REJECTED)


def _require_editable_variant(case: Case) -> None:
    if reason := get_variant_uneditable_reason(case):
        raise InvalidInputError(f"{case.external_id}: {reason} To leave it out of the results, retire it on its page.")


def reset_variant_claims_and_results(case: Case) -> None:
    """Close the expired claims and invalidate the model results of `case`. Raise if it is in use."""
    _require_editable_variant(case)
    close_unanswered_reads(case)
    invalidate_case_model_results(case, reworded=True)


@transaction.atomic
def update_variant_text(*, case: Case, text: str, question: str = "", options: list[str] | None = None) -> None:
    """Replace the variant's text and approve it. An empty `question` or `options` keeps the current value."""
    study = case.study
    offers.lock_cases([case.pk])
    if not _list_variants_for_review(study, study.cases.filter(pk=case.pk)):
        raise InvalidInputError("Only a rewrite of a case can be edited here.")
    case.refresh_from_db()
    before = CaseText.from_case(case)
    option_texts = options or [option["text"] for option in before.options]
    after = replace(
        before.replace_vignette(text, conversation=bool(case.turns)),
        question=question or before.question,
        options=[option | {"text": value} for option, value in zip(before.options, option_texts, strict=True)],
    )
    if is_changed := after.display_text != before.display_text:
        reset_variant_claims_and_results(case)
        # An imported variant has no derivation, and does not gain one.
        derivation = case.derivation and case.derivation | {"edited": True}
        study.cases.filter(pk=case.pk).update(**after.to_case_fields(case.units), derivation=derivation)
        case.refresh_from_db()
        check_variant_fidelity(load_originals_of_variants(study, [case]).get(case.external_id), case).save()
    admit_variants_to_study(study, [case.pk])
    audit.record_audit_event(study, "variants.edited" if is_changed else "variants.approved", case=case.pk)
