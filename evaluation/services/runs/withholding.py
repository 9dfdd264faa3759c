"""Withholding cases with suspected patient identifiers from external models."""

from collections.abc import Collection

from annotation.database import iter_batches
from annotation.models import Study
from annotation.services.studies.phi_screening import find_withheld_cases
from evaluation.inference.endpoints import load_model_endpoints
from evaluation.models import ModelRun, Writer


def is_external_model(model: ModelRun | Writer) -> bool:
    """Use the endpoint's configuration, or `model.may_leave` if this process has none."""
    endpoint = load_model_endpoints().get(model.endpoint) if model.endpoint else None
    return endpoint.is_external if endpoint else bool(model.endpoint) and model.may_leave


def find_phi_withheld_ids(model: ModelRun | Writer, case_ids: Collection[int]) -> set[int]:
    """Return those of `case_ids` that must not be sent to `model`, from a scan of their stored text."""
    if not is_external_model(model):
        return set()
    withheld_ids = set(case_ids)
    for batch in iter_batches(case_ids):
        # Only cases in results are screened, so one that was retired after it was enqueued is withheld too.
        screened_ids = model.study.cases.in_results().filter(pk__in=batch).values_list("pk", flat=True)
        withheld_ids -= set(screened_ids) - find_withheld_cases(model.study, batch).withheld.keys()
    return withheld_ids


def get_cached_phi_withheld_ids(study: Study, runs: Collection[ModelRun]) -> set[int]:
    """Return the cached IDs of the withheld cases, or an empty set if none of `runs` is external."""
    return set(find_withheld_cases(study, use_cache=True).withheld) if any(map(is_external_model, runs)) else set()
