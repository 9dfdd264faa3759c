import time

from evaluation.inference.backends.factory import allows_remote_code, can_run_local_models, create_served_backend
from evaluation.inference.backends.interface import Backend
from evaluation.inference.endpoints import get_model_endpoint
from evaluation.inference.types import JudgeUnavailableError
from evaluation.models import ModelRun
lazy from evaluation.inference.model_cache import get_or_load_local_model

MISSING_EXTRA_MESSAGE = (
    "Local models need the `models` extra. Start Pertinent with `uv run --extra models pertinent …`, "
    "or install it with that extra, and the waiting cases are scored."
)
# Load failures are cached, so that each queued job does not repeat a failing load.
FAILURE_CACHE_SECONDS = 5

cached_failures: dict[tuple[int | None, str, str], tuple[float, str]] = {}


def load_model_backend(run: ModelRun) -> Backend:
    # `run.pk` is None for the unsaved run that generates variants.
    key = (run.pk, run.model, run.endpoint)
    failed_at, message = cached_failures.get(key, (0.0, ""))
    if message and time.monotonic() - failed_at < FAILURE_CACHE_SECONDS:
        raise JudgeUnavailableError(message)
    try:
        return _create_api_model_backend(run) if run.endpoint else _load_local_model_backend(run)
    except JudgeUnavailableError as error:
        cached_failures[key] = time.monotonic(), str(error)
        raise


def _create_api_model_backend(run: ModelRun) -> Backend:
    endpoint = get_model_endpoint(run.endpoint)
    if endpoint.is_external and not run.may_leave:
        scores_hint = ", with context scores on," if run.settings.get("context_scores") else ""
        raise JudgeUnavailableError(
            f"{endpoint.name} is now an outside service. Attach the model again{scores_hint} to agree."
        )
    return create_served_backend(run.model, endpoint)


def _load_local_model_backend(run: ModelRun) -> Backend:
    if not can_run_local_models():
        raise JudgeUnavailableError(MISSING_EXTRA_MESSAGE)
    # A started run keeps its revision and dtype on every worker.
    dtype = run.provenance.get("dtype") or run.settings.get("dtype")
    revision = run.provenance.get("revision")
    return get_or_load_local_model(run.model, dtype, revision, trust_remote_code=allows_remote_code())
