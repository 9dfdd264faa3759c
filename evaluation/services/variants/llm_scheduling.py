"""Enqueueing, cancelling and waiting for model-written variants."""

from django.db import transaction
from django.db.models import QuerySet

from annotation import jobs
from annotation.database import iter_batches
from annotation.jobs import heartbeat
from annotation.models import Case, Job, Study
from annotation.services import audit
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from evaluation.inference.endpoints import authorize_model_endpoint
from evaluation.inference.run_settings import get_public_model_name, validate_run_settings
from evaluation.inference.types import InferenceSettings
from evaluation.models import UnmadeVariant, Writer
from evaluation.services.runs.wait import wait_for_inference_jobs
from evaluation.services.variants import persistence

# Small, so that scoring jobs on the same queue are not starved.
_CASES_PER_JOB = 8
_NO_WORKER_MESSAGE = "No inference worker is listening. The cases wait, and are written when one starts."


def _filter_variant_generation_jobs(writer: Writer) -> QuerySet[Job]:
    return writer.study.jobs.filter(queue=jobs.INFERENCE_QUEUE, arguments__writer_id=writer.pk)


def start_variant_generation(
    *, study: Study, kind: str, model: str, endpoint: str = "", allow_external: bool = False, seed: int = 0
) -> persistence.PerturbationSummary:
    """Replace the writer for `kind`, and enqueue the originals that lack the variant, including failed ones."""
    originals = persistence.get_perturbable_originals(study)
    validate_run_settings(model, InferenceSettings(seed=seed))
    endpoint = endpoint and authorize_model_endpoint(endpoint, allow_external=allow_external)
    changes.apply_pending_changes(study)
    rejected_families = _filter_replaceable_variants(study.cases.filter(variant=kind), model).values("external_id")
    case_ids = set(persistence.filter_cases_lacking_variant(originals, kind).values_list("pk", flat=True))
    case_ids.update(originals.filter(external_id__in=rejected_families).values_list("pk", flat=True))
    with transaction.atomic():
        offers.lock_study(study.pk)
        persistence.require_no_hidden_variant(study, kind)
        for previous_writer in study.writers.filter(variant=kind):
            _filter_variant_generation_jobs(previous_writer).delete()
            previous_writer.delete()
        writer = study.writers.create(variant=kind, model=model, endpoint=endpoint, may_leave=allow_external, seed=seed)
        changes.enqueue_change(study, case_ids, "enqueue_rewrites", writer_id=writer.pk)
        audit.record_audit_event(
            study, "variants.writing_started", kind=kind, cases=len(case_ids), outside=allow_external
        )
    return persistence.PerturbationSummary(
        kind, queued_count=len(case_ids), existing_count=originals.count() - len(case_ids)
    )


@register_operation("enqueue_rewrites", is_local=False)
def _enqueue_rewrites(study: Study, case_ids: list[int], *, writer_id: int) -> None:
    for writer in study.writers.filter(pk=writer_id):
        originals = Case.objects.filter(pk__in=case_ids)
        family_cases = Case.objects.filter(pk__in=study.cases.filter(external_id__in=originals.values("external_id")))
        _filter_replaceable_variants(family_cases.filter(variant=writer.variant), writer.model).delete()
        UnmadeVariant.objects.filter(original__in=case_ids, variant=writer.variant).delete()
        ids = sorted(persistence.filter_cases_lacking_variant(originals, writer.variant).values_list("pk", flat=True))
        UnmadeVariant.objects.bulk_create(
            UnmadeVariant(original_id=pk, variant=writer.variant, status=UnmadeVariant.Status.WAITING) for pk in ids
        )
        for batch in iter_batches(ids, _CASES_PER_JOB):
            jobs.enqueue_job("write_variants", study, queue=jobs.INFERENCE_QUEUE, writer_id=writer.pk, case_ids=batch)


def _filter_replaceable_variants(variants: QuerySet[Case], model: str) -> QuerySet[Case]:
    """Return the unused rejected variants of other models. The same model would regenerate the same text."""
    rejected = variants.filter(review=Case.Review.REJECTED, reads=None, model_results=None)
    return rejected.filter(derivation__method="model").exclude(derivation__model=get_public_model_name(model))


def resume_variant_generation(*, writer: Writer) -> persistence.PerturbationSummary:
    options = {name: getattr(writer, name) for name in ("study", "model", "endpoint", "seed")}
    return start_variant_generation(kind=writer.variant, allow_external=writer.may_leave, **options)


@transaction.atomic
def cancel_variant_generation(*, writer: Writer) -> None:
    """Delete the pending rewrites and jobs of `writer`. Saved variants are kept."""
    offers.lock_study(writer.study_id)
    writer.study.pending_changes.filter(arguments__writer_id=writer.pk).delete()
    rows = UnmadeVariant.objects.filter(variant=writer.variant, status=UnmadeVariant.Status.WAITING)
    case_ids = set(rows.filter(original__study=writer.study_id).values_list("original_id", flat=True))
    changes.enqueue_change(writer.study, case_ids, "cancel_rewrites", kind=writer.variant)
    _filter_variant_generation_jobs(writer).delete()
    audit.record_audit_event(writer.study, "variants.writing_cancelled", kind=writer.variant)


@register_operation("cancel_rewrites", is_local=False)
def _cancel_rewrites(study: Study, case_ids: list[int], *, kind: str) -> None:
    UnmadeVariant.objects.filter(original__in=case_ids, variant=kind, status=UnmadeVariant.Status.WAITING).delete()


def get_generation_blocking_reason(writer: Writer) -> str:
    writer_jobs = _filter_variant_generation_jobs(writer)
    if not writer_jobs.exists():
        return "These cases were retired when their turn came."
    if failed_job := writer_jobs.exclude(error="").first():
        return failed_job.error
    return "" if heartbeat.filter_live_workers(jobs.INFERENCE_QUEUE).exists() else _NO_WORKER_MESSAGE


def wait_for_variant_generation(
    study: Study, summary: persistence.PerturbationSummary
) -> persistence.PerturbationSummary:
    kind = summary.variant
    rows = persistence.filter_unmade_variants(study).filter(variant=kind)
    changes.apply_pending_changes(study)
    wait_for_inference_jobs(
        # Restarting the generation replaces the writer, so it is loaded on each poll.
        lambda: _filter_variant_generation_jobs(study.writers.get(variant=kind)),
        lambda: set(rows.filter(status=UnmadeVariant.Status.WAITING).values_list("original_id", flat=True)),
        title=kind,
        case_count=summary.queued_count,
    )
    return persistence.PerturbationSummary(
        kind,
        created_count=summary.queued_count
        - persistence.filter_cases_lacking_variant(persistence.get_perturbable_originals(study), kind).count(),
        existing_count=summary.existing_count,
        pending_review_count=study.cases.filter(variant=kind, review__in=Case.AWAITING_REVIEW).count(),
        held_count=rows.filter(status=UnmadeVariant.Status.HELD).count(),
        failed_count=rows.filter(status=UnmadeVariant.Status.FAILED).count(),
    )
