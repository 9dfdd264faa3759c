"""The entry point that creates or enqueues variants of any kind."""

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from evaluation.perturbations.kinds import MODEL_WRITTEN_KINDS, PERTURBATIONS, RULE_BASED_KINDS
from evaluation.services.variants import llm_scheduling, pruned_variants, rule_based
from evaluation.services.variants.persistence import PerturbationSummary


def create_or_enqueue_variants(
    *, study: Study, kind: str, seed: int = 0, model: str = "", endpoint: str = "", allow_external: bool = False
) -> pruned_variants.PruningSummary | PerturbationSummary:
    if kind in MODEL_WRITTEN_KINDS:
        if not model:
            raise InvalidInputError(f"A model writes `{kind}` variants, so name one.")
        return llm_scheduling.start_variant_generation(
            study=study, kind=kind, model=model, endpoint=endpoint, allow_external=allow_external, seed=seed
        )
    valid_kinds = [*PERTURBATIONS, *(pruned_variants.list_sentence_pruning_kinds(study) if study.is_relevance else ())]
    if kind not in valid_kinds:
        raise InvalidInputError(f"This study has no kind {kind!r}. Choose from: {', '.join(valid_kinds)}.")
    if model or endpoint:
        raise InvalidInputError(f"No model is needed for `{kind}` variants.")
    if kind in RULE_BASED_KINDS:
        return rule_based.create_rule_based_variants(study=study, kind=kind)
    return pruned_variants.create_pruned_variants(study=study, kind=kind, seed=seed)
