"""Running a model on a release, with the pipeline, inputs and settings of a site's run."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from tqdm import tqdm

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.parsers.case_index import format_case_name
from evaluation.benchmark.backends import RunOptions, resolve_model_source
from evaluation.benchmark.checkpoint import Checkpoint, JudgmentKey, open_checkpoint
from evaluation.benchmark.release import Release, load_release
from evaluation.benchmark.release_cases import ReleaseCases
from evaluation.benchmark.result_tables import build_model_results, write_result_tables
from evaluation.datasets.model_results import ModelResults
from evaluation.inference import pipeline, run_settings
from evaluation.inference.backends.interface import Backend
from evaluation.inference.case_input import build_case_vignette
from evaluation.inference.figures import OMITTED, SHOWN
from evaluation.inference.types import (
    MISSING_OUTPUT_NAMES,
    UNREQUESTED_SCORE_REASONS,
    InferenceSettings,
    Judgment,
    Vignette,
)

log = logging.getLogger(__name__)


def evaluate_model(
    release: Release | str | os.PathLike[str],
    model: Any,
    *,
    limit: int | None = None,
    output_directory: str | os.PathLike[str] | None = None,
    name: str | None = None,
    tokenizer: Any = None,
    endpoint: str | None = None,
    send_outside: bool = False,
    second_round: bool = True,
    show_progress: bool = True,
    **settings: Unpack[RunOptions],
) -> ModelResults:
    """Run `model` on the cases and variants of `release`, and return its answers and sentence scores.

    model: a Hub ID, a directory, a model that `endpoint` serves, or a loaded transformers model, which is not changed.
    limit: the number of cases, those with a consensus first. Their variants are not counted.
    output_directory: where each result is saved. The same call then resumes, and one with other settings is refused.
    name: the model's name in tables and reports.
    tokenizer: the tokenizer or processor of a loaded model; by default, that of its checkpoint.
    endpoint: the NAME of `PERTINENT_ENDPOINT_NAME_URL`. An outside service needs `send_outside`.
    second_round: also ask each question with only the relevant sentences, and with as many random ones.

    Raise `InvalidInputError` if the model cannot run. A case on which it fails has the status `failed`.
    """
    if limit is not None and limit < 1:
        raise InvalidInputError(f"limit must be at least 1, not {limit}.")
    source = resolve_model_source(model, tokenizer, endpoint, send_outside=send_outside)
    release = release if isinstance(release, Release) else load_release(release)
    is_relevance = release.protocol == protocols.RELEVANCE
    resolved = source.resolve_settings(settings, is_relevance=is_relevance, guide=release.study.guide)
    used_names = {*release.study.runs, *release.model_answers["model"], *release.model_sentences["model"]}
    if name is not None and (name in used_names or not name.strip() or not name.isprintable() or len(name) > 200):
        raise InvalidInputError("name must have 1 to 200 printable characters, and differ from the release's models.")
    release_cases, cases = ReleaseCases(release), []
    for family in release_cases.select_families(
        limit, is_external=bool(source.endpoint and source.endpoint.is_external)
    ):
        cases += [*family.cases.values(), *(family.build_second_round(resolved.seed) if second_round else ())]
    vignettes = {
        (case.external_id, case.variant, question): build_case_vignette(
            case, text, release_cases.get_figure_content, is_relevance=is_relevance
        )
        for case in cases
        for question, text in release.study.questions.items()
    }
    run: dict[str, Any] = {
        "name": name or run_settings.generate_run_name(source.name, resolved, source.endpoint, used_names),
        "model": source.public_name,
        "backend": "served" if source.endpoint else "local",
        "endpoint": source.endpoint.name if source.endpoint else "",
        "settings": asdict(resolved),
        "release": {"study": release.study.slug, "inputs_sha256": release_cases.compute_digest()},
        "pertinent": version("pertinent"),
    }
    with ExitStack() as stack:
        directory = output_directory or stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        checkpoint = stack.enter_context(open_checkpoint(Path(directory).expanduser()))
        if checkpoint.run:
            _reject_change(checkpoint, _find_run_change(checkpoint.run, run))
        pending = {key: vignette for key, vignette in vignettes.items() if key not in checkpoint.judgments}
        run["provenance"] = recorded = checkpoint.run.get("provenance", {})
        # A local model is loaded even for a finished run, since its directory may have been trained further.
        if pending or not source.endpoint:
            backend = stack.enter_context(source.open_backend(resolved, recorded))
            has_figures = "figures" in recorded or any(vignette.figures for vignette in pending.values())
            current = _get_provenance(backend, resolved, release, has_figures=has_figures)
            run["provenance"] = current | recorded
            _reject_change(checkpoint, run_settings.find_provenance_change(run["provenance"], current))
        checkpoint.save_run(run)
        if pending:
            unit, done_count = "case" if is_relevance else "question", len(vignettes) - len(pending)
            with tqdm(
                desc=run["name"], total=len(vignettes), initial=done_count, unit=unit, disable=not show_progress
            ) as bar:
                _judge_pending_vignettes(backend, resolved, pending, checkpoint, bar)
        results = build_model_results(release, run, cases, checkpoint.judgments)
        _log_missing_outputs({key: checkpoint.judgments[key] for key in vignettes})
        if output_directory:
            write_result_tables(checkpoint.directory, results, cases)
    return results


def _find_run_change(recorded: Mapping[str, Any], run: Mapping[str, Any]) -> str | None:
    if recorded["release"] != run["release"]:
        return "release"
    # The provenance has the dtype that was used, whether or not it was requested.
    before, after = (values | values["settings"] for values in (recorded, run))
    names = ("model", "endpoint", *(name for name in run["settings"] if name != "dtype"))
    changes = (
        name if name == "guide" else f"{name} ({before.get(name)!r}, now {after[name]!r})"
        for name in names
        if before.get(name) != after[name]
    )
    return next(changes, None)


def _reject_change(checkpoint: Checkpoint, change: str | None) -> None:
    if change:
        raise InvalidInputError(
            f"The {change} differs from that of the results in {checkpoint.directory}, and they cannot be mixed. "
            "Use another output directory."
        )


def _get_provenance(
    backend: Backend, settings: InferenceSettings, release: Release, *, has_figures: bool
) -> dict[str, Any]:
    provenance = pipeline.get_provenance(backend, settings)
    if release.protocol != protocols.RELEVANCE:
        provenance["questions"] = [{"name": name, "text": text} for name, text in release.study.questions.items()]
    if has_figures:
        provenance["figures"] = SHOWN if backend.accepts_images(thinking=settings.requests_thinking) else OMITTED
    return provenance


def _judge_pending_vignettes(
    backend: Backend,
    settings: InferenceSettings,
    vignettes: Mapping[JudgmentKey, Vignette],
    checkpoint: Checkpoint,
    bar: tqdm,
) -> None:
    keys = list(vignettes)
    inputs = (replace(vignettes[key], response_directory=checkpoint.get_response_directory(key)) for key in keys)
    with closing(pipeline.iter_indexed_judgments(backend, inputs, settings)) as judgments:
        for index, judgment in judgments:
            checkpoint.save_judgment(keys[index], judgment)
            bar.update()


def _log_missing_outputs(judgments: Mapping[JudgmentKey, Judgment]) -> None:
    if failed_keys := [key for key, judgment in judgments.items() if judgment.status == "failed"]:
        case_id, variant, _ = failed_keys[0]
        message = (
            f"{len(failed_keys):,} of {len(judgments):,} failed, and a repeated run tries them again. "
            f"The first, {format_case_name(case_id, variant)}: {judgments[failed_keys[0]].error}"
        )
        if len(failed_keys) == len(judgments):
            raise InvalidInputError(message)
        log.warning(message)
    for key, name in MISSING_OUTPUT_NAMES.items():
        reasons = Counter(judgment.details.get(key) for judgment in judgments.values())
        for reason, count in reasons.most_common(10):
            if reason and reason not in UNREQUESTED_SCORE_REASONS:
                log.warning(f"{count:,} without {name}: {reason}")
