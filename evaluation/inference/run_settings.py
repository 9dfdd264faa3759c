"""What identifies a model run, on a site or on a release: its settings, its name and its provenance."""

from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from evaluation.inference.endpoints import EndpointConfig
from evaluation.inference.types import DEFAULT_TARGET_ERROR, DESIGNS, InferenceSettings

DEFAULT_SETTINGS = InferenceSettings(self_reports=1)
_MAX_RUN_NAME_LENGTH = 150
SETTING_RANGES: dict[str, tuple[Any, Any]] = {
    "target_error": (0.01, 1),
    "masks": (8, 4096),
    "self_reports": (0, 15),
    "max_new_tokens": (16, 32768),
    "seed": (0, 2**31 - 1),
    "repeats": (1, 99),
    "max_thinking_tokens": (1024, 131072),
}
_IMMUTABLE_PROVENANCE_FIELDS = {
    "revision": "model's revision",
    "dtype": "precision",
    "prompt": "prompt",
    "questions": "wording of the questions",
    "score_method": "method of the context scores",
    "thinking": "model's thinking mode",
    "figures": "model's support for images",
    "thinking_bypass": "start of the model's reply",
}


def validate_run_settings(model: str, settings: InferenceSettings) -> None:
    if not model or not model.isprintable() or len(model) > 250:
        raise InvalidInputError("The model name must have 1 to 250 printable characters.")
    for name, (minimum, maximum) in SETTING_RANGES.items():
        value = getattr(settings, name)
        if value is not None and not minimum <= value <= maximum:
            raise InvalidInputError(f"The setting {name} must be from {minimum} to {maximum:,}, not {value}.")
    if settings.design not in DESIGNS:
        raise InvalidInputError(f"The setting design must be {' or '.join(DESIGNS)}, not {settings.design!r}.")
    if settings.target_error and not settings.effective_target_error:
        raise InvalidInputError(f"The setting target_error needs the balanced design, not {settings.design}.")


def resolve_local_model_path(model: str, endpoint: str) -> str:
    """Make a model directory absolute, because a worker may have a different working directory."""
    model = model.strip()
    is_directory = model and not endpoint and Path(model).expanduser().is_dir()
    return str(Path(model).expanduser().resolve()) if is_directory else model


def get_public_model_name(model: str) -> str:
    """Strip a model directory's parent path, which would disclose the server's layout in an export."""
    return Path(model).name if Path(model).is_absolute() else model


def _has_default_scores(endpoint: EndpointConfig | None) -> bool:
    return not (endpoint and endpoint.is_external)


def resolve_run_settings(
    settings: InferenceSettings, endpoint: EndpointConfig | None, *, is_relevance: bool, guide: str
) -> InferenceSettings:
    """Fill in the defaults and drop what does not apply, so that equivalent settings are equal."""
    self_report_count = settings.self_reports if is_relevance else 0
    return replace(
        settings,
        dtype=None if endpoint else settings.dtype,
        target_error=settings.effective_target_error,
        self_reports=self_report_count,
        guide=guide if self_report_count else "",
        thinking=settings.requests_thinking,
        context_scores=_has_default_scores(endpoint) if settings.context_scores is None else settings.context_scores,
    )


def generate_run_name(
    model: str, settings: InferenceSettings, endpoint: EndpointConfig | None, used_names: Container[str]
) -> str:
    base_name = get_public_model_name(model)[:_MAX_RUN_NAME_LENGTH]
    qualifiers = [
        settings.design if settings.design != DEFAULT_SETTINGS.design else "",
        f"{settings.masks} masks" if settings.masks else "",
        f"error {settings.target_error:g}" if settings.target_error not in (None, DEFAULT_TARGET_ERROR) else "",
        settings.dtype or "",
        "reasoning" if settings.reasoning else "",
        _describe_switch("thinking", settings.requests_thinking, default=settings.reasoning),
        f"{settings.repeats} repeats" if settings.repeats > 1 else "",
        _describe_switch("context scores", settings.requests_context_scores, default=_has_default_scores(endpoint)),
    ]
    qualified_name = f"{base_name} ({', '.join(filter(None, qualifiers))})" if any(qualifiers) else base_name
    candidates = chain([base_name, qualified_name], (f"{qualified_name} #{number}" for number in count(2)))
    return next(name for name in candidates if name not in used_names)


def _describe_switch(name: str, is_on: bool, *, default: bool) -> str:
    return "" if is_on == default else name if is_on else f"no {name}"


def find_provenance_change(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Describe a field that differs and must not change within a run, or return None."""
    fields = _IMMUTABLE_PROVENANCE_FIELDS.items()
    return next((name for key, name in fields if recorded.get(key) != current.get(key)), None)
