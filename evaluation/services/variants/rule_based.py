"""Creating the variants that need no model: `gender_swapped`, `gender_removed` and `repeat`."""

from collections import Counter

from django.db.models import Max

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Study
from annotation.services import audit
from annotation.services.consensus import changes
from annotation.services.consensus.operations import register_operation
from evaluation.models import RewriteCheck, UnmadeVariant
from evaluation.perturbations import gender, pruning, validation
from evaluation.perturbations.case_text import CaseText
from evaluation.services.variants import persistence, validation_results

_Status = UnmadeVariant.Status


def create_rule_based_variants(*, study: Study, kind: str) -> persistence.PerturbationSummary:
    originals = persistence.get_perturbable_originals(study)
    persistence.require_no_hidden_variant(study, kind)
    case_ids = list(persistence.filter_cases_lacking_variant(originals, kind).values_list("pk", flat=True))
    existing_count = originals.count() - len(case_ids)
    last_case_id = Case.including_hidden.aggregate(pk=Max("pk", default=0))["pk"]
    with changes.open_change_transaction(study):
        changes.enqueue_change(study, case_ids, "create_rule_based_variants", is_slow=True, kind=kind)
    created = study.cases.filter(variant=kind, pk__gt=last_case_id)
    statuses = Counter(persistence.filter_unmade_variants(study).filter(variant=kind).values_list("status", flat=True))
    summary = persistence.PerturbationSummary(
        kind,
        created_count=created.count(),
        existing_count=existing_count,
        pending_review_count=created.filter(review=Case.Review.PENDING).count(),
        held_count=statuses[_Status.HELD],
        genderless_count=statuses[_Status.GENDERLESS],
        failed_count=statuses[_Status.FAILED],
    )
    if case_ids:
        audit.record_audit_event(study, "variants.made", kind=kind, new=summary.created_count)
    return summary


@register_operation("create_rule_based_variants", is_local=False)
def _create_variant_batch(study: Study, case_ids: list[int], *, kind: str) -> None:
    cases = Case.objects.in_results().filter(pk__in=case_ids).order_by("pk")
    originals = list(persistence.filter_cases_lacking_variant(cases, kind))
    if kind == pruning.REPEAT:
        variants = Case.objects.bulk_create(map(persistence.build_unchanged_variant, originals))
    else:
        variants = _create_gender_variants(originals, kind)
    persistence.assign_variants_for_evaluation(study, variants)


def _create_gender_variants(originals: list[Case], kind: str) -> list[Case]:
    checks, skipped = [], []
    for original in originals:
        result = _build_gender_variant(original, kind)
        if isinstance(result, UnmadeVariant):
            skipped.append(result)
        else:
            checks.append(check := validation_results.check_variant_fidelity(original, result))
            result.review = Case.Review.PENDING if check.flagged else Case.Review.NOT_NEEDED
    UnmadeVariant.objects.filter(original__in=originals, variant=kind).delete()
    UnmadeVariant.objects.bulk_create(skipped)
    variants = Case.objects.bulk_create(check.case for check in checks)
    RewriteCheck.objects.bulk_create(checks)
    return variants


def _build_gender_variant(original: Case, kind: str) -> Case | UnmadeVariant:
    text = CaseText.from_case(original)
    if reason := gender.find_sex_specific_reason(text.full_text):
        return UnmadeVariant(original=original, variant=kind, status=_Status.HELD, reason=reason)
    try:
        rewrite = text.apply_rule(gender.swap_gender if kind == validation.GENDER_SWAPPED else gender.remove_gender)
        if rewrite.full_text.split() == text.full_text.split():
            return UnmadeVariant(original=original, variant=kind, status=_Status.GENDERLESS)
        return persistence.build_rewritten_variant(original, kind, rewrite, {"method": "rules"})
    except InvalidInputError as error:
        return UnmadeVariant(original=original, variant=kind, status=_Status.FAILED, reason=str(error))
