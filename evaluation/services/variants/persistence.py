"""Finding the originals that lack a variant, and building and dispatching variants."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import RUBRIC
from annotation.domain.text import format_count
from annotation.domain.units import UNIT_FIELDS
from annotation.models import Case, Changeset, Study
from annotation.services.consensus import offers
from evaluation.models import UnmadeVariant
from evaluation.perturbations import pruning
from evaluation.perturbations.case_text import CaseText
from evaluation.perturbations.kinds import MODEL_WRITTEN_KINDS
from evaluation.services.runs.scheduling import enqueue_cases_for_model_runs


@dataclass
class PerturbationSummary:
    variant: str
    created_count: int = 0
    queued_count: int = 0
    existing_count: int = 0
    pending_review_count: int = 0
    held_count: int = 0
    genderless_count: int = 0
    failed_count: int = 0

    def __str__(self) -> str:
        held_reason = "for patient identifiers" if self.variant in MODEL_WRITTEN_KINDS else "as sex matters clinically"
        notes = {
            "To review before anyone sees them": self.pending_review_count,
            "There already": self.existing_count,
            f"Held back, {held_reason}": self.held_count,
            "With no gender to change": self.genderless_count,
            "Failed": self.failed_count,
        }
        verb, count = ("Queued", self.queued_count) if self.queued_count else ("Made", self.created_count)
        details = "".join(f" {note}: {number:,}." for note, number in notes.items() if number)
        return f"{verb} {format_count(count, f'`{self.variant}` variant')}.{details}"


def get_perturbable_originals(study: Study) -> QuerySet[Case]:
    if study.protocol == RUBRIC:
        raise InvalidInputError("Perturbations are for triage and relevance studies.")
    originals = study.cases.in_results().filter(variant="").order_by("pk")
    if not originals.exists():
        raise InvalidInputError("The study has no cases yet to make variants of.")
    return originals


def filter_cases_lacking_variant(originals: QuerySet[Case], kind: str) -> QuerySet[Case]:
    variants = Case.including_hidden.filter(study=OuterRef("study"), external_id=OuterRef("external_id"), variant=kind)
    return originals.filter(~Exists(variants))


def filter_unmade_variants(study: Study) -> QuerySet[UnmadeVariant]:
    """Exclude the rows whose original was retired or is hidden, or whose variant has since been imported."""
    variants = study.cases.filter(external_id=OuterRef("original__external_id"), variant=OuterRef("variant"))
    originals = study.cases.filter(pk=OuterRef("original"), retired=False)
    return UnmadeVariant.objects.filter(Exists(originals), ~Exists(variants), original__study=study)


def filter_hidden_variants(study: Study, kind: str) -> QuerySet[Case]:
    """Return the variants that an import or undo hides. The unique constraint forbids making them again."""
    marks = [changeset.hidden_mark for changeset in Changeset.objects.filter(study=study.pk)]
    return Case.including_hidden.filter(changeset_mark__in=marks, study=study, variant=kind)


def require_no_hidden_variant(study: Study, kind: str, **filters: Any) -> None:
    if filter_hidden_variants(study, kind).filter(**filters).exists():
        raise InvalidInputError(f"An import or undo of `{kind}` variants is in progress. Try again when it has ended.")


def build_rewritten_variant(original: Case, kind: str, rewrite: CaseText, derivation: dict[str, Any]) -> Case:
    return build_variant(
        original, kind, **rewrite.to_case_fields(original.units), derivation=derivation | {"stale": False}
    )


def assign_variants_for_evaluation(study: Study, cases: Sequence[Case]) -> None:
    """Create offers and enqueue attached runs for those of `cases` that have `is_for_study`."""
    cleared = [case for case in cases if case.is_for_study]
    offers.create_offers(study, cleared)
    enqueue_cases_for_model_runs(study, [case.pk for case in cleared])


def build_variant(original: Case, name: str, **changes: Any) -> Case:
    copied_fields = ("study_id", "external_id", "source", "text", *UNIT_FIELDS, "question", "options", "answer")
    fields = {name: getattr(original, name) for name in (*copied_fields, "turns", "reply", "category", "model_written")}
    return Case(**fields | changes, variant=name)


def build_unchanged_variant(original: Case) -> Case:
    return build_variant(original, pruning.REPEAT, derivation={"method": "copy", "stale": False})


def save_and_enqueue_variants(study: Study, variants: Iterable[Case]) -> None:
    enqueue_cases_for_model_runs(study, [case.pk for case in Case.objects.bulk_create(variants)])
