"""Pruning cases by their consensus, and marking the variants stale when that consensus changes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABEL_SCORES
from annotation.domain.text import format_count
from annotation.models import Case, Consensus, Read, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from evaluation.inference.figures import has_omitted_figures
from evaluation.models import ModelResult, ModelRun
from evaluation.perturbations import pruning
from evaluation.perturbations.pruning import IRRELEVANT, RANDOM, RELEVANT, TOP_PREFIX, list_true_positions
from evaluation.services.variants import persistence, second_round

_SentenceScores = list[float | None]


@dataclass
class PruningSummary:
    variant: str
    created_count: int = 0
    rebuilt_count: int = 0
    existing_count: int = 0
    frozen_count: int = 0
    unprunable_count: int = 0
    unscored_count: int = 0

    def __str__(self) -> str:
        notes = {
            "Made again, as the consensus had changed": self.rebuilt_count,
            "There already": self.existing_count,
            "Out of date, but kept because already read": self.frozen_count,
            "Not made, as every sentence is relevant or none is": self.unprunable_count,
            "Without scores from that model": self.unscored_count,
        }
        details = "".join(f" {note}: {count:,}." for note, count in notes.items() if count)
        return f"Made {format_count(self.created_count, f'`{self.variant}` variant')}.{details}"


def list_sentence_pruning_kinds(study: Study) -> list[str]:
    names = study.model_runs.order_by("pk").values_list("name", flat=True)
    return [RELEVANT, IRRELEVANT, RANDOM, *(TOP_PREFIX + name for name in names if len(TOP_PREFIX + name) <= 200)]


def create_pruned_variants(*, study: Study, kind: str, seed: int = 0) -> PruningSummary:
    """Create the missing variants of `kind`, and rebuild the stale ones that have no reads or imported results."""
    if not study.is_relevance:
        raise InvalidInputError("These variants are cut by sentence labels, which only a relevance study has.")
    if kind not in (kinds := list_sentence_pruning_kinds(study)):
        raise InvalidInputError(f"There is no kind {kind!r}. Choose from: {', '.join(kinds)}, or {TOP_PREFIX}MODEL.")
    persistence.require_no_hidden_variant(study, kind)
    changes.apply_pending_changes(study)
    consensuses = Consensus.objects.filter(case__study=study, case__variant="")
    if not (case_ids := list(consensuses.order_by("pk").values_list("pk", flat=True))):
        raise InvalidInputError(
            f"No case has a consensus yet: that takes {format_count(study.min_reads, 'counted read')}."
        )
    summary = PruningSummary(kind)
    planned_ids = [
        plan.consensus.pk for batch in iter_batches(case_ids) for plan in _plan_pruned_variants(study, batch, summary)
    ]
    with changes.open_change_transaction(study):
        changes.enqueue_change(study, planned_ids, "create_pruned_variants", is_slow=True, kind=kind, seed=seed)
        audit.record_audit_event(study, "variants.made", new=summary.created_count, remade=summary.rebuilt_count)
    return summary


class _VariantPlan(NamedTuple):
    consensus: Consensus
    relevance: dict[int, bool]
    scores: Sequence[float | None]
    previous: Case | None


def _plan_pruned_variants(study: Study, case_ids: list[int], summary: PruningSummary) -> list[_VariantPlan]:
    """Return a plan for each original that needs a variant, and count every outcome in `summary`."""
    kind = summary.variant
    consensuses = list(Consensus.objects.filter(pk__in=case_ids).select_related("case").order_by("pk"))
    existing = _load_variants_by_family(study, kind, [consensus.case.external_id for consensus in consensuses])
    scores = _load_model_sentence_scores(study, kind, case_ids)
    plans = []
    for consensus in consensuses:
        original = consensus.case
        relevance = {position: consensus.relevant[position - 1] for position in _list_prunable_positions(consensus)}
        previous = existing.get(original.external_id)
        if previous and not (previous.derivation or {}).get("stale"):
            summary.existing_count += 1
        elif previous and (previous.has_reads or previous.has_imported_results):
            summary.frozen_count += 1
        elif not pruning.is_prunable(relevance):
            summary.unprunable_count += 1
        elif kind.startswith(TOP_PREFIX) and original.pk not in scores:
            summary.unscored_count += 1
        else:
            plans.append(_VariantPlan(consensus, relevance, scores.get(original.pk, ()), previous))
            summary.created_count += not previous
            summary.rebuilt_count += bool(previous)
    return plans


@register_operation("create_pruned_variants", is_local=False)
def _create_pruned_variant_batch(study: Study, case_ids: list[int], *, kind: str, seed: int) -> None:
    hidden_variants = persistence.filter_hidden_variants(study, kind).filter(external_id=OuterRef("external_id"))
    # An import may have begun, or an undo ended, since the change was enqueued.
    families = dict(Case.objects.filter(~Exists(hidden_variants), pk__in=case_ids).values_list("pk", "external_id"))
    variants = study.cases.filter(variant=kind, external_id__in=families.values())
    offers.lock_cases(list(variants.values_list("pk", flat=True)))
    plans, created = _plan_pruned_variants(study, list(families), PruningSummary(kind)), []
    for consensus, relevance, scores, previous in plans:
        derivation = {
            "kept": pruning.select_kept_positions(kind, consensus.case.external_id, relevance, seed, scores),
            "relevant": list_true_positions(consensus.relevant),
            "reads": consensus.reads,
        }
        created.append(_build_pruned_variant(consensus.case, kind, derivation | {"seed": seed, "stale": False}))
        if previous:
            # Increment the revision, so that the report fingerprint changes although the case count does not.
            created[-1].revision = previous.revision + 1
    Case.objects.filter(pk__in=[plan.previous.pk for plan in plans if plan.previous]).delete()
    persistence.save_and_enqueue_variants(study, created)


def _list_prunable_positions(consensus: Consensus) -> list[int]:
    """Omit each figure that has no vote, as when the reads were imported: physicians did not find it irrelevant."""
    figure_positions = {figure["position"] for figure in consensus.case.figures}
    votes = enumerate(consensus.counts, 1)
    return [position for position, counts in votes if position not in figure_positions or any(counts)]


def _load_variants_by_family(study: Study, kind: str, families: list[str]) -> dict[str, Any]:
    variants = study.cases.filter(variant=kind, external_id__in=families)
    imported = ModelResult.including_hidden.filter(case=OuterRef("pk"), run__backend=ModelRun.Backend.IMPORTED)
    rows = variants.only("external_id", "derivation", "revision").annotate(
        has_reads=Exists(Read.including_hidden.filter(case=OuterRef("pk"))), has_imported_results=Exists(imported)
    )
    return {case.external_id: case for case in rows}


def _load_model_sentence_scores(study: Study, kind: str, case_ids: list[int]) -> dict[int, _SentenceScores]:
    """Return the context scores by case ID for a `top:MODEL` kind, or the self-reports if the run has no scores."""
    if not kind.startswith(TOP_PREFIX):
        return {}
    results = ModelResult.objects.filter(run__study=study, run__name=kind.removeprefix(TOP_PREFIX))
    has_scores = results.exclude(context_scores=[]).exists()
    fields = ("case_id", "context_scores", "self_reports", "case__figures", "details__figures")
    scores_by_case = {
        pk: scores if has_scores else list(map(LABEL_SCORES.get, labels))
        for pk, scores, labels, figures, record in results.filter(case_id__in=case_ids).values_list(*fields)
        if not has_omitted_figures(figures, record)
    }
    return {pk: scores for pk, scores in scores_by_case.items() if any(score is not None for score in scores)}


def _build_pruned_variant(original: Case, name: str, derivation: dict[str, Any]) -> Case:
    fields = pruning.build_pruned_fields(original.units, derivation["kept"])
    return persistence.build_variant(original, name, **fields, derivation=derivation)


def mark_stale_variants(study: Study, case_ids: Collection[int], **_: Any) -> None:
    """Handle `consensus_changed`: flag the variants whose original now has different relevant sentences."""
    families = Case.objects.filter(pk__in=case_ids, variant="").values("external_id")
    derived = study.cases.filter(external_id__in=families, derivation__has_key="relevant")
    if not (variants := list(derived.only("study_id", "external_id", "derivation"))):
        return
    consensuses = Consensus.objects.filter(case_id__in=case_ids, case__variant="")
    rows = consensuses.values_list("case__external_id", "relevant")
    relevant_positions = {family: list_true_positions(relevant) for family, relevant in rows}
    changed = {}
    for case in variants:
        derivation = case.derivation or {}
        is_stale = derivation["relevant"] != relevant_positions.get(case.external_id)
        if is_stale != derivation["stale"]:
            case.derivation, changed[case.pk] = derivation | {"stale": is_stale}, case
    offers.lock_cases(changed)
    Case.objects.bulk_update(changed.values(), ["derivation"], 500)
    offers.increment_revisions(changed)
    # Reports exclude stale variants, so close their offers.
    second_round.close_variants_to_readers(study, derived.filter(derivation__stale=True))
