"""Opening variants for answer-only reads, with an unchanged copy of each case as the baseline."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Greatest
from django.template.defaultfilters import pluralize

from annotation.database import build_id_list_sql, insert_rows_in_bulk, iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.sampling import HASH_RANGE, compute_stable_hash, shuffle_case_families
from annotation.domain.text import format_count
from annotation.domain.voting import MAX_READ_TARGET
from annotation.models import Case, Cohort, Offer, Study
from annotation.services import audit
from annotation.services.consensus import aggregation, changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.studies.lifecycle import get_or_create_cohort
from evaluation.perturbations.pruning import REPEAT, REVISED
from evaluation.services.variants.capacity import CohortCapacity, compute_cohort_read_capacity
from evaluation.services.variants.persistence import (
    build_unchanged_variant,
    require_no_hidden_variant,
    save_and_enqueue_variants,
)

_IS_CURRENT = ~Q(derivation__has_key="stale") | Q(derivation__stale=False) | Q(derivation__isnull=True)


@dataclass(frozen=True)
class OpenRoundSummary:
    variant: str
    cohort_name: str
    case_count: int
    read_target: int
    other_cohort_count: int
    unreviewed_count: int
    # Cases outside the sample that an earlier call opened, and that still take reads.
    still_open_count: int
    capacity: CohortCapacity
    study_status: str

    @property
    def is_readable(self) -> bool:
        """Whether the cohort can give every outstanding read now."""
        has_enough_readers = not self.capacity.missing_reader_count
        return bool(self.case_count) and has_enough_readers and self.study_status == Study.Status.OPEN

    def __str__(self) -> str:
        capacity, cases = self.capacity, format_count(self.case_count, f"`{self.variant}` case")
        parts = [
            f"Opened {cases} to {self.cohort_name}, for {format_count(self.read_target, 'read')} each, "
            f"with the unchanged {pluralize(self.case_count, 'case beside it,cases beside them')}."
            if self.case_count
            else f"No `{self.variant}` case was opened to {self.cohort_name}."
        ]
        if capacity.missing_reader_count:
            parts.append(
                f"Its physicians can give {capacity.available_read_count or 'none'} of the "
                f"{format_count(capacity.needed_read_count, 'read')} still needed: each pair needs "
                f"{2 * self.read_target} physicians who have seen no case of its family. "
                f"Invite {capacity.missing_reader_count:,} more."
            )
        elif self.case_count and not capacity.needed_read_count:
            parts.append("No more reads are needed.")
        if self.case_count and self.study_status != Study.Status.OPEN:
            parts.append(f"Nobody can read until the study is open: its status is {self.study_status}.")
        counts = {
            "Left out, as another cohort has the variant or its baseline": self.other_cohort_count,
            "Left out until approved and opened again": self.unreviewed_count,
            "Outside this sample, and still open from before": self.still_open_count,
        }
        return " ".join(parts + [f"{label}: {count:,}." for label, count in counts.items() if count])


@dataclass(frozen=True)
class CloseRoundSummary:
    variant: str
    cancelled_read_count: int
    baseline_read_count: int

    def __str__(self) -> str:
        if not self.cancelled_read_count:
            return f"Nothing was closed: no `{self.variant}` case was waiting for reads."
        text = (
            f"Closed `{self.variant}`, and cancelled {format_count(self.cancelled_read_count, 'read')}. "
            "The answers already given stay."
        )
        if self.baseline_read_count:
            text += (
                f" The unchanged cases stay open for {format_count(self.baseline_read_count, 'read')}, "
                "as the baseline of variants that have or await answers."
            )
        return text


def compute_variant_queue_rank(family: str, variant: str) -> int:
    """Return a negative rank, which precedes the first round. A family's cases are adjacent, so pairs complete."""
    return -(compute_stable_hash(family) * HASH_RANGE + compute_stable_hash(family, variant)) - 1


def open_round(
    *,
    study: Study,
    variant: str,
    cohort: Cohort | str,
    read_target: int = 3,
    sample_size: int | None = None,
    seed: int = 0,
) -> OpenRoundSummary:
    """Offer `variant` to `cohort`, which is created if it is a new name.

    For one `seed`, samples are nested and the same for every variant.
    """
    if not study.is_relevance:
        raise InvalidInputError("Only a relevance study has a second round.")
    if not 1 <= read_target <= MAX_READ_TARGET or sample_size is not None and sample_size < 1:
        raise InvalidInputError(f"The read target must be from 1 to {MAX_READ_TARGET}, and the sample size positive.")
    require_no_hidden_variant(study, REPEAT)
    changes.apply_pending_changes(study)
    case_ids = _find_second_round_case_ids(study, variant)
    cohort_name = cohort.strip() if isinstance(cohort, str) else cohort.name
    conflicting_offers = _filter_conflicting_offers(
        study.offers.all(), variant, study.cohorts.filter(name__iexact=cohort_name)
    )
    conflicting_families = case_ids.keys() & set(conflicting_offers.values_list("family", flat=True))
    sampled = shuffle_case_families(case_ids.keys() - conflicting_families, seed)[:sample_size]
    sampled_ids = {case_ids[family] for family in sampled}
    with changes.open_change_transaction(study):
        cohort = get_or_create_cohort(study, cohort) if isinstance(cohort, str) else cohort
        arguments: dict[str, Any] = {"variant": variant, "cohort_id": cohort.pk, "target": read_target}
        changes.enqueue_change(study, sampled_ids, "open_round", is_slow=True, **arguments)
        audit.record_audit_event(study, "round.opened", cohort=cohort.pk, cases=len(sampled), reads=read_target)
    unfilled = cohort.offers.filter(variant=variant, answer_only=True, target__gt=F("counted"))
    return OpenRoundSummary(
        variant=variant,
        cohort_name=cohort.name,
        case_count=len(sampled),
        read_target=read_target,
        other_cohort_count=len(conflicting_families),
        unreviewed_count=len(_get_ids_awaiting_review(study, variant)),
        still_open_count=len(set(unfilled.values_list("family", flat=True)) - set(sampled)),
        capacity=compute_cohort_read_capacity(cohort, sampled),
        study_status=study.status,
    )


def _filter_conflicting_offers(
    candidates: QuerySet[Offer], variant: str, cohorts: QuerySet[Cohort] | list[int]
) -> QuerySet[Offer]:
    # The baseline of a revised case collects labels, so it cannot also be an answer-only baseline.
    own_offers = Q(cohort__in=cohorts, answer_only=True)
    return candidates.filter(variant__in=[variant, REPEAT], target__gt=0).exclude(own_offers)


@register_operation("open_round", is_local=False)
def _open_round_batch(study: Study, case_ids: list[int], *, variant: str, cohort_id: int, target: int) -> None:
    if not (cohort := study.cohorts.filter(pk=cohort_id).first()):
        return
    # A variant may have become stale or flagged since the change was enqueued.
    variants = Case.objects.filter(_IS_CURRENT, pk__in=case_ids, review__in=Case.OFFERABLE_REVIEWS)
    # Each query looks up a list of keys. With subqueries, either database may scan every case of the variant.
    family_cases = study.cases.filter(external_id__in=list(variants.values_list("external_id", flat=True)))
    cases = list(family_cases.only("study_id", "external_id", "variant", "purpose", "review", "retired"))
    stored_offers = Offer.objects.filter(case__in=build_id_list_sql(case.pk for case in cases))
    conflicting_families = set(
        _filter_conflicting_offers(stored_offers, variant, [cohort_id]).values_list("family", flat=True)
    )
    cases = [case for case in cases if case.external_id not in conflicting_families]
    cases += _create_missing_control_cases(study, cases)
    pairs = [case for case in cases if case.variant in (variant, REPEAT) and case.is_for_study and not case.retired]
    with aggregation.lock_and_recount_cases(
        study, [case.pk for case in pairs], increment_revisions=False, rebuild=False
    ):
        _upsert_second_round_offers(pairs, stored_offers, variant, cohort, target)


def _get_ids_awaiting_review(study: Study, variant: str) -> set[str]:
    """Return the families in which `variant` or an imported baseline awaits review."""
    cases = study.cases.filter(retired=False)
    awaiting = cases.filter(variant__in=[variant, REPEAT], review__in=Case.AWAITING_REVIEW)
    families = cases.filter(variant=variant, external_id__in=awaiting.values("external_id"))
    return set(families.values_list("external_id", flat=True))


def _find_second_round_case_ids(study: Study, variant: str) -> dict[str, int]:
    """Return the ID of each current, approved `variant`, by family."""
    originals = study.cases.in_results().filter(variant="").values("external_id")
    cases = study.cases.in_results().filter(variant=variant, external_id__in=originals)
    rows = list(cases.exclude(variant__in=["", REPEAT]).values_list("pk", "external_id", "derivation"))
    if any((derivation or {}).get("method") == REVISED for *_, derivation in rows):
        raise InvalidInputError("Revised cases are read with labels, not in a second round. Open them in the worklist.")
    unreviewed = _get_ids_awaiting_review(study, variant)
    current_ids = {family: pk for pk, family, derivation in rows if not (derivation or {}).get("stale")}
    if case_ids := {family: pk for family, pk in current_ids.items() if family not in unreviewed}:
        return case_ids
    if unreviewed:
        raise InvalidInputError(f"No {variant!r} variant has been approved yet. Review them first.")
    raise InvalidInputError(f"The study has no current variant named {variant!r} to open. Make the variants first.")


def _create_missing_control_cases(study: Study, family_cases: list[Case]) -> list[Case]:
    repeated = {case.external_id for case in family_cases if case.variant == REPEAT}
    original_ids = [case.pk for case in family_cases if not case.variant and case.external_id not in repeated]
    controls = list(map(build_unchanged_variant, Case.objects.filter(pk__in=original_ids).order_by("pk")))
    save_and_enqueue_variants(study, controls)
    return controls


def _upsert_second_round_offers(
    cases: list[Case], family_offers: QuerySet[Offer], variant: str, cohort: Cohort, target: int
) -> None:
    """Set `target` on each variant's offer, and on its baseline's the highest target among the variants."""
    own_offers = {offer.case_id: offer for offer in family_offers.all() if offer.cohort_id == cohort.pk}
    baseline_targets: dict[str, int] = defaultdict(lambda: target)
    for offer in own_offers.values():
        if offer.answer_only and offer.variant not in (variant, REPEAT):
            baseline_targets[offer.family] = max(baseline_targets[offer.family], offer.target)
    attempt_cap, new_rows, offer_ids_by_target = offers.get_default_attempt_cap(target), [], defaultdict(list)
    for case in cases:
        if case.pk in own_offers:
            new_target = baseline_targets[case.external_id] if case.variant == REPEAT else target
            offer_ids_by_target[new_target].append(own_offers[case.pk].pk)
        else:
            rank = compute_variant_queue_rank(case.external_id, case.variant)
            new_rows.append({"case": case.pk, "family": case.external_id, "variant": case.variant, "rank": rank})
    for new_target, ids in offer_ids_by_target.items():
        Offer.objects.filter(pk__in=ids).update(
            target=new_target, attempt_cap=Greatest("attempt_cap", attempt_cap), answer_only=True, closed=False
        )
    insert_rows_in_bulk(
        Offer,
        new_rows,
        study=cohort.study_id,
        cohort=cohort.pk,
        target=target,
        attempt_cap=attempt_cap,
        answer_only=True,
    )


def _close_cases_to_readers(study: Study, open_offers: QuerySet[Offer]) -> None:
    """Close `open_offers` and recount their cases. Existing reads are kept."""
    case_ids_by_offer = dict(open_offers.filter(closed=False).values_list("pk", "case_id"))
    case_ids = set(case_ids_by_offer.values())
    with aggregation.lock_and_recount_cases(study, case_ids, increment_revisions=False, rebuild=False):
        for batch in iter_batches(case_ids_by_offer):
            Offer.objects.filter(pk__in=batch).update(closed=True, extra_reads=0)


def close_variants_to_readers(study: Study, variants: QuerySet[Case]) -> None:
    """Close the offers of `variants`, and of each baseline that no variant with existing or pending reads needs."""
    family_cases = study.cases.filter(external_id__in=variants.values("external_id"))
    round_offers = Offer.objects.filter(case__in=family_cases, answer_only=True)
    _close_cases_to_readers(study, round_offers.filter(case__in=variants))
    is_current = Q(case__derivation__stale=False) | Q(case__derivation__isnull=True)
    needed = round_offers.filter(is_current, target__gt=0).exclude(case__variant=REPEAT)
    baselines = round_offers.filter(case__variant=REPEAT)
    _close_cases_to_readers(study, baselines.exclude(case__external_id__in=needed.values("case__external_id")))


def close_revised_case_offers(study: Study, families: QuerySet[Case, Any] | list[str]) -> None:
    """Close the revisions of `families`, and each unchanged copy that is not another variant's control."""
    full_offers = study.offers.filter(family__in=families, answer_only=False)
    controlled_families = full_offers.filter(target__gt=0).exclude(variant__in=["", REVISED, REPEAT]).values("family")
    _close_cases_to_readers(
        study, full_offers.filter(Q(variant=REVISED) | Q(variant=REPEAT) & ~Q(family__in=controlled_families))
    )


def can_close_variant_round(study: Study, variant: str) -> bool:
    return variant == REVISED or study.is_relevance and variant not in ("", REPEAT)


def _count_outstanding_reads(offer_set: QuerySet[Offer]) -> int:
    unfilled = offer_set.filter(target__gt=F("counted"))
    return unfilled.aggregate(count=Sum(F("target") - F("counted"), default=0))["count"]


@register_operation("close_round", is_local=False, blocks_claims=True)
def _close_round_batch(study: Study, case_ids: list[int], *, variant: str) -> None:
    variants = Case.objects.filter(pk__in=case_ids).exclude(variant=REPEAT)
    close_variants_to_readers(study, variants)
    if variant == REVISED:
        close_revised_case_offers(study, variants.values("external_id"))


def close_round(*, study: Study, variant: str) -> CloseRoundSummary:
    """Close the offers of a second-round `variant`, or of all revised cases."""
    if not can_close_variant_round(study, variant):
        raise InvalidInputError("Only a second round's variant or the revised cases can be closed.")
    changes.apply_pending_changes(study)
    variants = study.cases.filter(variant=variant)
    families = variants.values("external_id")
    pairs = offers.filter_active_offers(study).filter(family__in=families, variant__in=[variant, REPEAT])
    outstanding_count = _count_outstanding_reads(pairs)
    # The baselines are listed so that nobody claims one before its variant's batch has decided whether it stays open.
    cases = study.cases.filter(external_id__in=families, variant__in=[variant, REPEAT])
    rows = sorted(cases.values_list("external_id", "variant", "pk"), key=lambda row: (row[1] == REPEAT, row[2]))
    case_ids = [pk for *_, pk in rows]
    has_outstanding_reads = pairs.filter(variant=variant, target__gt=F("counted")).exists()
    with changes.open_change_transaction(study):
        changes.enqueue_change(study, case_ids, "close_round", is_slow=True, variant=variant)
        if has_outstanding_reads:
            audit.record_audit_event(study, "round.closed")
    baseline_read_count = _count_outstanding_reads(pairs)
    return CloseRoundSummary(variant, outstanding_count - baseline_read_count, baseline_read_count)
