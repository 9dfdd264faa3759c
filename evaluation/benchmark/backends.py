"""Opening a model for one call of the Python API: by name, on an endpoint, or already loaded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from annotation.domain.exceptions import InvalidInputError
from evaluation.inference import run_settings
from evaluation.inference.backends import factory
from evaluation.inference.backends.interface import Backend
from evaluation.inference.endpoints import (
    EndpointConfig,
    ExternalEndpointError,
    authorize_model_endpoint,
    get_model_endpoint,
)
from evaluation.inference.types import InferenceSettings, JudgeUnavailableError
lazy from evaluation.inference.backends.transformers import LocalBackend
lazy from evaluation.inference.model_loader import wrap_loaded_model


class RunOptions(TypedDict, total=False):
    """The settings of a run. Each is the option of `pertinent run_model` that has its name."""

    design: str
    masks: int | None
    target_error: float | None
    seed: int
    dtype: str | None
    reasoning: bool
    max_new_tokens: int
    self_reports: int
    thinking: bool | None
    max_thinking_tokens: int
    repeats: int
    context_scores: bool | None


@dataclass(frozen=True)
class ModelSource:
    # A Hub ID, an absolute directory, an endpoint's model, or the checkpoint of `loaded_model`.
    name: str
    endpoint: EndpointConfig | None = None
    loaded_model: Any = None
    tokenizer: Any = None

    @property
    def public_name(self) -> str:
        return run_settings.get_public_model_name(self.name)

    def resolve_settings(self, options: RunOptions, *, is_relevance: bool = True, guide: str = "") -> InferenceSettings:
        if unknown_names := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"Unknown setting {min(unknown_names)!r}. Valid: {', '.join(RunOptions.__annotations__)}.")
        settings = replace(run_settings.DEFAULT_SETTINGS, **options)
        run_settings.validate_run_settings(self.name, settings)
        return run_settings.resolve_run_settings(settings, self.endpoint, is_relevance=is_relevance, guide=guide)

    @contextmanager
    def open_backend(self, settings: InferenceSettings, recorded: Mapping[str, Any] | None = None) -> Iterator[Backend]:
        """Yield the backend, with the revision and dtype of the `recorded` provenance. Restore a loaded model."""
        try:
            with ExitStack() as restore:
                yield self._create_backend(settings, recorded or {}, restore)
        except JudgeUnavailableError as error:
            raise InvalidInputError(str(error)) from error

    def _create_backend(self, settings: InferenceSettings, recorded: Mapping[str, Any], restore: ExitStack) -> Backend:
        if self.endpoint:
            return factory.create_served_backend(self.name, self.endpoint)
        if not factory.can_run_local_models():
            raise InvalidInputError("A local model needs the `models` extra. Install it, or name an endpoint.")
        trust_remote_code = factory.allows_remote_code()
        if self.loaded_model is not None:
            model = wrap_loaded_model(self.loaded_model, self.tokenizer, trust_remote_code=trust_remote_code)
            return LocalBackend(model, restore=restore)
        dtype, revision = settings.dtype or recorded.get("dtype"), recorded.get("revision")
        return LocalBackend(self.name, dtype=dtype, revision=revision, trust_remote_code=trust_remote_code)


def resolve_model_source(model: Any, tokenizer: Any, endpoint: str | None, *, send_outside: bool) -> ModelSource:
    """Validate the arguments that select a model. Nothing is loaded or contacted."""
    if not isinstance(model, str | os.PathLike):
        if endpoint:
            raise InvalidInputError("With an endpoint, model must be the name under which it is served.")
        name = getattr(model, "name_or_path", "") or type(model).__name__
        return ModelSource(run_settings.resolve_local_model_path(name, ""), None, model, tokenizer)
    if tokenizer is not None:
        raise InvalidInputError("tokenizer is for a model that is already loaded. A named model uses its own.")
    name = run_settings.resolve_local_model_path(os.fspath(model), endpoint or "")
    if not endpoint:
        return ModelSource(name)
    try:
        return ModelSource(name, get_model_endpoint(authorize_model_endpoint(endpoint, allow_external=send_outside)))
    except ExternalEndpointError as error:
        raise InvalidInputError(f"{error} To agree, add --send-outside, or send_outside=True in Python.") from None
