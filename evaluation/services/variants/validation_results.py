"""Storing the findings of each rewrite, and withholding flagged variants from physicians."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotation.database import iter_batches, write_in_batches
from annotation.models import Case, Offer, Study
from annotation.services.consensus import aggregation, offers
from evaluation.models import RewriteCheck
from evaluation.perturbations import comparison
from evaluation.services.variants import persistence, second_round

_Review = Case.Review
_Findings = list[dict[str, Any]]


def filter_rewritten_variants(study: Study) -> QuerySet[Case]:
    """Return the generated or imported variants that must preserve their original's clinical content."""
    # A range condition can use the index, unlike `exclude(variant="")`.
    variants = study.cases.filter(variant__gt="", purpose=Case.Purpose.STUDY, retired=False)
    is_exempt = Q(derivation__has_key="kept") | Q(derivation__method__in=comparison.UNCHECKED_METHODS)
    return variants.exclude(Exists(Case.including_hidden.filter(is_exempt, pk=OuterRef("pk"))))


def load_originals_of_variants(study: Study, variants: list[Case]) -> dict[str, Case]:
    originals = study.cases.filter(variant="", external_id__in=[case.external_id for case in variants])
    return {case.external_id: case for case in originals}


def _list_findings(original: Case | None, rewrite: Case) -> _Findings:
    return list(map(asdict, comparison.find_variant_case_issues(original, rewrite)))


def check_variant_fidelity(original: Case | None, rewrite: Case) -> RewriteCheck:
    findings = _list_findings(original, rewrite)
    return RewriteCheck(case=rewrite, findings=findings, flagged=bool(findings))


def check_imported_variants(pairs: Sequence[tuple[Case | None, Case]], **_: Any) -> list[_Findings | None]:
    """Handle `variants_checking`."""
    return [_list_findings(*pair) if comparison.needs_variant_validation(pair[1]) else None for pair in pairs]


def save_imported_variant_checks(findings: Mapping[int, _Findings], **_: Any) -> None:
    """Handle `variants_staged`."""
    checks = (RewriteCheck(case_id=pk, findings=items, flagged=bool(items)) for pk, items in findings.items())
    RewriteCheck.objects.bulk_create(checks)


def recheck_variants(study: Study, variant_ids: Iterable[int], *, forget_findings: bool = False, **_: Any) -> None:
    """Handle `originals_changed`. With `forget_findings`, no finding is new, so approved variants stay approved."""

    def check_batch(batch: list[int]) -> None:
        offers.lock_study(study.pk)
        offers.lock_cases(batch)
        variants = list(filter(comparison.needs_variant_validation, study.cases.filter(pk__in=batch)))
        originals = load_originals_of_variants(study, variants)
        checks = [check_variant_fidelity(originals.get(case.external_id), case) for case in variants]
        if forget_findings:
            RewriteCheck.objects.filter(case_id__in=batch).delete()
        _apply_variant_check_results(study, checks)

    write_in_batches(variant_ids, check_batch)


def recheck_edited_case_variants(case: Case, **_: Any) -> None:
    """Handle `case_corrected` and `figures_changed`: check `case` if it is a variant, or else its variants."""
    family = case.study.cases.filter(external_id=case.external_id)
    variants = [case] if case.variant else list(family.exclude(variant=""))
    original = family.filter(variant="").first()
    _apply_variant_check_results(
        case.study,
        [
            check_variant_fidelity(original, variant)
            for variant in variants
            if comparison.needs_variant_validation(variant)
        ],
    )


def _apply_variant_check_results(study: Study, checks: list[RewriteCheck]) -> None:
    """Save `checks`, and withhold or release their variants accordingly. The caller holds the study lock."""
    offers.lock_cases([check.case_id for check in checks])
    for batch in iter_batches(checks):
        stored = RewriteCheck.objects.filter(case_id__in=[check.case_id for check in batch])
        previous = dict(stored.values_list("case_id", "findings"))
        # An approval covers only the findings that existed when it was given.
        newly_flagged_ids = [
            check.case_id
            for check in batch
            if any(finding not in previous.get(check.case_id, check.findings) for finding in check.findings)
        ]
        stored.delete()
        RewriteCheck.objects.bulk_create(batch)
        flagged = study.cases.filter(pk__in=[check.case_id for check in batch if check.flagged])
        withheld_ids = list(flagged.filter(review=_Review.NOT_NEEDED).values_list("pk", flat=True))
        approved = study.cases.filter(pk__in=newly_flagged_ids, review=_Review.APPROVED)
        withheld_ids += approved.values_list("pk", flat=True)
        withhold_variants(study, withheld_ids)
        unflagged = study.cases.filter(pk__in=[check.case_id for check in batch if not check.flagged])
        released_ids = list(unflagged.filter(review=_Review.FLAGGED).values_list("pk", flat=True))
        admit_variants_to_study(study, released_ids, _Review.NOT_NEEDED)


def withhold_variants(study: Study, case_ids: Collection[int], review: str = _Review.FLAGGED) -> None:
    """Set `review` on these locked variants and delete their offers. Finished reads keep counting."""
    for batch in iter_batches(case_ids):
        with aggregation.lock_and_recount_cases(study, batch, rebuild=False):
            cases = Case.objects.filter(pk__in=batch)
            cases.update(review=review)
            if study.is_relevance:
                second_round.close_variants_to_readers(study, cases)
            Offer.objects.filter(case__in=batch).delete()


def admit_variants_to_study(study: Study, case_ids: Collection[int], review: str = _Review.APPROVED) -> None:
    """Set `review` on these locked variants, and create their offers and scoring jobs."""
    for batch in iter_batches(case_ids):
        with aggregation.lock_and_recount_cases(study, batch, rebuild=False):
            cases = study.cases.filter(pk__in=batch).order_by("pk")
            cases.update(review=review)
            persistence.assign_variants_for_evaluation(study, list(cases))


def check_stored_variants(study: Study) -> None:
    """Replace every variant's `RewriteCheck`, and withhold the unreviewed variants that have findings."""
    recheck_variants(
        study, sorted(study.cases.filter(variant__gt="").values_list("pk", flat=True)), forget_findings=True
    )
