from dataclasses import asdict, replace
from typing import Any

from django.db import transaction

from annotation.database import lock_rows
from annotation.models import Study
from evaluation.inference.endpoints import authorize_model_endpoint, get_model_endpoint
from evaluation.inference.run_plan import LOG_ODDS, ScoreSource
from evaluation.inference.run_settings import (
    DEFAULT_SETTINGS,
    generate_run_name,
    resolve_run_settings,
    validate_run_settings,
)
from evaluation.inference.types import DEFAULT_TARGET_ERROR, InferenceSettings
from evaluation.models import ModelRun

# The balanced design's budget in runs that were created before `target_error` existed.
_FIXED_MASK_COUNT = 32


def get_recorded_provenance(run: ModelRun) -> dict[str, Any]:
    """Return `run.provenance` with its `score_method`, which version 0.1.0 did not store."""
    return {"score_method": None if run.provenance.get("method") == ScoreSource.NONE else LOG_ODDS} | run.provenance


def get_run_settings(run: ModelRun) -> InferenceSettings:
    """Return the settings of `run`. A run of version 0.1.0 keeps context scores only if it has been getting them."""
    has_scores = bool(get_recorded_provenance(run)["score_method"]) if run.provenance else not run.may_leave
    settings = InferenceSettings(**{"context_scores": has_scores} | run.settings)
    if _has_fixed_default_masks(run):
        settings = replace(settings, masks=_FIXED_MASK_COUNT)
    return replace(settings, thinking=settings.requests_thinking)


def _has_fixed_default_masks(run: ModelRun) -> bool:
    settings = run.settings
    return not (settings.get("target_error") or settings.get("masks")) and settings.get("design") != "random"


def find_or_build_model_run(
    *, study: Study, model: str, endpoint: str = "", settings: InferenceSettings = DEFAULT_SETTINGS
) -> ModelRun:
    """Return the open run with the same model, endpoint and settings, or an unsaved one."""
    validate_run_settings(model, settings)
    config = get_model_endpoint(endpoint) if endpoint else None
    resolved = resolve_run_settings(settings, config, is_relevance=study.is_relevance, guide=study.guide)
    identity = {
        "model": model,
        "endpoint": config.name if config else "",
        "backend": ModelRun.Backend.SERVED if config else ModelRun.Backend.LOCAL,
    }
    for run in study.model_runs.filter(**identity, closed=False).order_by("pk"):
        existing = get_run_settings(run)
        if settings.context_scores is None and "context_scores" not in run.settings:
            existing = replace(existing, context_scores=resolved.context_scores)
        if settings.target_error is None and settings.masks is None and _has_fixed_default_masks(run):
            existing = replace(existing, masks=None, target_error=DEFAULT_TARGET_ERROR)
        if resolved in (existing, replace(existing, dtype=run.provenance.get("dtype"))):
            return run
    used_names = set(ModelRun.including_hidden.filter(study=study).values_list("name", flat=True))
    name = generate_run_name(model, resolved, config, used_names)
    return ModelRun(study=study, **identity, name=name, settings=asdict(resolved))


@transaction.atomic
def get_or_create_model_run(
    *,
    study: Study,
    model: str,
    endpoint: str = "",
    settings: InferenceSettings = DEFAULT_SETTINGS,
    allow_external: bool = False,
) -> ModelRun:
    lock_rows(Study.objects.filter(pk=study.pk))
    run = find_or_build_model_run(study=study, model=model, endpoint=endpoint, settings=settings)
    if endpoint:
        authorize_model_endpoint(endpoint, allow_external=allow_external)
    run.may_leave |= allow_external
    run.save(update_fields=["may_leave"] if run.pk else None)
    return run
