"""The options that `run_model` and `evaluate` share."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.inference.types import DEFAULT_MASK_CAP, DEFAULT_TARGET_ERROR, DESIGNS, DTYPES

_SETTING_NAMES = {field.name for field in fields(DEFAULT_SETTINGS)}
_TARGET_ERROR_HELP = (
    f"add masks, up to {DEFAULT_MASK_CAP} a case, until the scores' estimated error is under E "
    f"(default: {DEFAULT_TARGET_ERROR})"
)


def add_run_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--design", choices=DESIGNS, default=DEFAULT_SETTINGS.design, help="`random` is the published 64 masks")
    add("--dtype", choices=DTYPES, help="(default: chosen for the hardware)")
    add("--target-error", type=float, metavar="E", help=_TARGET_ERROR_HELP)
    add("--masks", type=int, metavar="N", help="a fixed budget of masks; with --target-error, the cap")
    add("--seed", type=int, default=DEFAULT_SETTINGS.seed)
    add("--reasoning", action="store_true", help="reason first; the whole response is attributed")
    add("--max-new-tokens", type=int, metavar="N", default=DEFAULT_SETTINGS.max_new_tokens)
    add("--thinking", action=BooleanOptionalAction, help="the model's thinking mode (default: as --reasoning)")
    add("--max-thinking-tokens", type=int, metavar="N", default=DEFAULT_SETTINGS.max_thinking_tokens)
    add("--repeats", type=int, metavar="N", default=DEFAULT_SETTINGS.repeats, help="sample N answers and vote")
    add("--context-scores", action=BooleanOptionalAction, help="(default: on, except on an outside service)")
    add("--self-reports", type=int, metavar="N", default=DEFAULT_SETTINGS.self_reports, help="repeats; 0 disables")
    add("--endpoint", default="", metavar="NAME", help="the model server that PERTINENT_ENDPOINT_NAME_URL defines")
    add(
        "--send-outside",
        action="store_true",
        help="agree to send cases and their figures to an external service",
    )


def select_run_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the parsed `options` that are fields of `InferenceSettings`."""
    return {name: options[name] for name in _SETTING_NAMES & options.keys()}
