"""Case, review and read counts for each kind of variant."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Count, IntegerField, Q, Sum
from django.db.models.functions import Least

from annotation.models import Case, Study
from annotation.services.consensus.offers import filter_active_offers
from evaluation.models import Writer
from evaluation.perturbations import kinds, pruning
from evaluation.services.variants.llm_scheduling import get_generation_blocking_reason
from evaluation.services.variants.persistence import filter_unmade_variants
from evaluation.services.variants.second_round import can_close_variant_round
from evaluation.services.variants.validation_results import filter_rewritten_variants


@dataclass(frozen=True)
class VariantStatus:
    variant: str
    counts: Counter[str]  # by annotation name in `_count_statuses_by_variant`, or by `UnmadeVariant.Status`
    cohort_names: list[str]
    writer: Writer | None
    is_closable: bool

    @property
    def purpose(self) -> str:
        return kinds.PERTURBATIONS.get(self.variant) or pruning.describe_pruned_variant(self.variant)

    @property
    def is_incomplete(self) -> bool:
        return bool(self.counts["waiting"] or self.counts["failed"])

    @cached_property
    def blocking_reason(self) -> str:
        return get_generation_blocking_reason(self.writer) if self.writer and self.counts["waiting"] else ""


def _count_statuses_by_variant(study: Study) -> dict[str, Counter[str]]:
    cases = study.cases.filter(retired=False).exclude(variant="").values("variant")
    case_rows = cases.annotate(
        created=Count("pk", filter=~Q(review=Case.Review.REJECTED)),
        stale=Count("pk", filter=Q(derivation__stale=True)),
        pending=Count("pk", filter=Q(review__in=Case.AWAITING_REVIEW)),
        rejected=Count("pk", filter=Q(review=Case.Review.REJECTED)),
    )
    flagged = Count("pk", filter=Q(rewrite_check__flagged=True, review=Case.Review.NOT_NEEDED))
    rewrite_rows = filter_rewritten_variants(study).values("variant").annotate(rewrites=Count("pk"), flagged=flagged)
    offers = filter_active_offers(study).exclude(variant="").values("variant")
    counted_reads = Sum(Least("counted", "target", output_field=IntegerField()))
    offer_rows = offers.annotate(target_reads=Sum("target"), counted_reads=counted_reads)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    rows: list[Any] = [*case_rows, *rewrite_rows, *offer_rows]
    for row in rows:
        counts[row.pop("variant")].update(row)
    for variant, status, count in filter_unmade_variants(study).values_list("variant", "status").annotate(Count("pk")):
        counts[variant][status] = count
    return counts


def list_variant_statuses(study: Study) -> list[VariantStatus]:
    offers = filter_active_offers(study).exclude(variant="").exclude(cohort=None)
    cohort_names = defaultdict(list)
    for variant, name in offers.values_list("variant", "cohort__name").order_by("cohort__name").distinct():
        cohort_names[variant].append(name)
    writers = {writer.variant: writer for writer in study.writers.all()}
    return [
        VariantStatus(
            variant, counts, cohort_names[variant], writers.get(variant), can_close_variant_round(study, variant)
        )
        for variant, counts in sorted(_count_statuses_by_variant(study).items())
    ]
