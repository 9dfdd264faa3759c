"""Creating a backend as the environment configures it. Imports no model library until one is needed."""

from importlib.util import find_spec

from evaluation.inference.backends.interface import Backend
from evaluation.inference.endpoints import EndpointConfig, read_env_flag
from evaluation.inference.types import JudgeUnavailableError


def can_run_local_models() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers"))


def allows_remote_code() -> bool:
    return read_env_flag("PERTINENT_REMOTE_CODE")


def create_served_backend(model: str, endpoint: EndpointConfig) -> Backend:
    from evaluation.inference.backends.served import ServedBackend

    if endpoint.lacks_required_key:
        raise JudgeUnavailableError(f"Set PERTINENT_ENDPOINT_{endpoint.name.upper()}_KEY for the inference process.")
    return ServedBackend(
        model, base_url=endpoint.url, api_key=endpoint.key, concurrency=endpoint.concurrency, timeout=endpoint.timeout
    )
