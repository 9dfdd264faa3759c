"""Creating and selecting offers, and locking cases.

A change to a case's reads or offers locks the case and then recounts it, in one transaction; see
`aggregation.lock_and_recount_cases`. Every transaction locks rows in this order: the study, readers, cases, model runs.
A transaction that does not lock the study locks at most one reader and one case.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotation.database import (
    build_id_list_sql,
    format_sql_placeholders,
    insert_rows_in_bulk,
    iter_batches,
    lock_rows_by_sql,
    update_rows_by_id,
)
from annotation.domain.sampling import shuffle_case_families
from annotation.models import Case, Cohort, Offer, PendingChange, Study


def get_default_attempt_cap(read_target: int) -> int:
    return max(8, 2 * read_target + 2)


def build_offer(case: Case, **fields: Any) -> Offer:
    case_fields = {"study_id": case.study_id, "case_id": case.pk, "family": case.external_id, "variant": case.variant}
    return Offer(**case_fields, **{"rank": case.pk} | fields)


def build_cohort_offer_fields(cohort: Cohort, read_target: int) -> dict[str, Any]:
    return {"cohort": cohort, "target": read_target, "attempt_cap": get_default_attempt_cap(read_target)}


def create_offers(study: Study, cases: Iterable[Case]) -> None:
    """Create the missing first-round offers of `cases`, which are new or locked."""
    for group in iter_offer_groups(study, cases):
        insert_missing_offers(study, *group)


def iter_offer_groups(study: Study, cases: Iterable[Case]) -> Iterator[tuple[list[Case], int | None, int, int]]:
    """Yield the arguments of `insert_missing_offers` for each cohort. A relevance study offers originals."""
    offerable_cases = [case for case in cases if case.is_offerable and not (study.is_relevance and case.variant)]
    yield offerable_cases, None, study.read_target, study.attempt_cap
    for cohort in study.cohorts.exclude(read_target=None) if offerable_cases else ():
        target = cohort.read_target or 0
        yield (select_cohort_cases(cohort, offerable_cases), cohort.pk, target, get_default_attempt_cap(target))


def insert_missing_offers(
    study: Study, cases: list[Case], cohort_id: int | None, target: int, cap: int, **fields: Any
) -> None:
    stored_offers = Offer.objects.filter(case__in=build_id_list_sql(case.pk for case in cases))
    offered_ids = {pk for pk, cohort in stored_offers.values_list("case_id", "cohort_id") if cohort == cohort_id}
    rows = [
        {"case": case.pk, "family": case.external_id, "variant": case.variant, "rank": case.pk}
        for case in cases
        if case.pk not in offered_ids
    ]
    insert_rows_in_bulk(Offer, rows, study=study.pk, cohort=cohort_id, target=target, attempt_cap=cap, **fields)


def select_cohort_cases(cohort: Cohort, cases: list[Case], *, keep_sample: bool = True) -> list[Case]:
    """Return the `cases` that match `cohort.selection`."""
    if cohort.selection == Cohort.Selection.SOURCE:
        return [case for case in cases if case.source == cohort.source]
    if cohort.selection == Cohort.Selection.SAMPLE:
        families = select_sample_families(cohort, {case.external_id for case in cases}, keep_sample=keep_sample)
        return [case for case in cases if case.external_id in families]
    return cases if cohort.selection == Cohort.Selection.ALL else []


def select_sample_families(cohort: Cohort, candidates: set[str], *, keep_sample: bool) -> set[str]:
    """Return the cohort's sample. With `keep_sample`, the existing one is only extended from `candidates`."""
    sampled_offers = Offer.objects.filter(cohort=cohort.pk, answer_only=False, target__gt=0)
    families = set(sampled_offers.values_list("family", flat=True)) if keep_sample else set()
    # The stored offers alone would make a sample that is being opened or replaced look incomplete.
    pending_changes = PendingChange.objects.filter(study=cohort.study_id, arguments__cohort_id=cohort.pk)
    for name, case_ids in pending_changes.order_by("pk").values_list("operation", "case_ids") if keep_sample else ():
        if update := {"create_cohort_offers": families.update, "delete_cohort_offers": families.difference_update}.get(
            name
        ):
            update(Case.objects.filter(pk__in=case_ids).values_list("external_id", flat=True))
    if (missing_count := (cohort.sample_size or 0) - len(families)) > 0:
        families.update(shuffle_case_families(candidates - families, cohort.sample_seed)[:missing_count])
    return families


def filter_cohort_offers(cohort: Cohort) -> QuerySet[Offer]:
    """Return the cohort's own offers, and the study's shared ones unless the cohort has a `read_target`."""
    return filter_own_and_shared_offers(cohort.study_id, cohort.pk, include_shared=cohort.read_target is None)


def filter_own_and_shared_offers(study_id: int, cohort_id: int, *, include_shared: bool) -> QuerySet[Offer]:
    return Offer.objects.filter(Q(cohort=cohort_id) | (Q(cohort=None) if include_shared else Q()), study_id=study_id)


def filter_active_offers(study: Study) -> QuerySet[Offer]:
    """Return the offers that some cohort can fill, which excludes shared ones if every cohort has a `read_target`."""
    targets = set(study.cohorts.values_list("read_target", flat=True))
    offers = study.offers.filter(target__gt=0).exclude(state=Offer.State.RETIRED)
    return offers if not targets or None in targets else offers.exclude(cohort=None)


def filter_case_offers(queryset: QuerySet[Offer], cases: Iterable[Any]) -> QuerySet[Offer]:
    """Narrow `queryset` to the offers of `cases`. With one `filter`, SQLite would scan an index on the study."""
    return Offer.objects.filter(Exists(queryset.filter(pk=OuterRef("pk"))), case__in=cases)


def lock_study(study_id: int) -> None:
    lock_rows_by_sql(Study, "%s", study_id)


def lock_case(case_id: int) -> None:
    """Lock one case without its study. The transaction may then lock no other case."""
    lock_rows_by_sql(Case, "%s", case_id)


def lock_cases(case_ids: Collection[int]) -> None:
    """Lock the study of `case_ids`, then the cases. To lock readers too, call `lock_study` and lock them first."""
    if case_ids:
        lock_rows_by_sql(Study, "SELECT study_id FROM annotation_case WHERE id = %s", min(case_ids))
    for batch in iter_batches(sorted(case_ids)):
        lock_rows_by_sql(Case, format_sql_placeholders(len(batch)), *batch)


def increment_revisions(case_ids: Collection[int]) -> None:
    """Increment `Case.revision` for `case_ids`, which invalidates cached reports."""
    for batch in iter_batches(sorted(case_ids)):
        update_rows_by_id(Case, batch, {}, increment_column="revision")
