"""The methods section's text on models: one paragraph for each run, and the score methods that they used."""

from collections.abc import Iterator

from evaluation.reports.formatting import join_with_and
from evaluation.reports.latex.design import ModelDesign, StudyDesign
from evaluation.reports.latex.escaping import escape_latex, render_latex
from evaluation.statistics.schema import Report

IMPORTED_BACKEND = "imported"
_SCORE_METHOD_TEXTS = {
    "log_odds": r"For scores from log-odds, which follow ContextCite~\cite{cohenwang2024contextcite}, the model's "
    "response to the full case was held fixed, and its log-odds were computed with subsets of the sentences (masks). "
    "The weights of a lasso (penalty 0.01) from the standardised masks to the log-odds per token, scaled back, are the "
    "context scores.",
    "answer_frequency": "For scores from answer frequency, the outcome of each subset of the sentences (mask) was "
    "whether the model still gave its answer to the full case, and the context scores are the fitted changes in that "
    "probability. A case in which no mask changed the answer has no scores. These scores are never pooled with those "
    "from log-odds.",
}
_SCORE_METHOD_NAMES = {"log_odds": "log-odds", "answer_frequency": "answer frequency"}


def _format_range(bounds: tuple[int, int]) -> str:
    return " to ".join(f"{bound:,}" for bound in dict.fromkeys(bounds))


def _get_sentence_methods(report: Report, model: ModelDesign) -> list[str]:
    """Return the keys of the model's sentence scores in the report: `context_score`, `self_report` or both."""
    return list(report.get("alignment", {}).get("models", {}).get(model.name, ()))


def get_score_method(report: Report, model: ModelDesign) -> str | None:
    """Return None for a model without context scores, or with imported ones of an unstated method."""
    if set(_get_sentence_methods(report, model)) <= {"self_report"}:
        return None
    return model.provenance.get("score_method") or (None if model.backend == IMPORTED_BACKEND else "log_odds")


def _describe_imported_model(report: Report, model: ModelDesign) -> Iterator[str]:
    methods = _get_sentence_methods(report, model)
    has_answers = any(
        stats["cases"] + stats["unparsed"]
        for block in report["answers"].values()
        if (stats := block["models"].get(model.name))
    )
    parts = ["answers"] * has_answers + [
        "self-reports" if key == "self_report" else "context scores" for key in methods
    ]
    yield f"Its {join_with_and(parts or ['results'])} were imported from a file."
    if method := _SCORE_METHOD_NAMES.get(get_score_method(report, model) or ""):
        yield f"The file gives the score method as {method}."
    if model.repeat_count_range:
        yield f"It holds {_format_range(model.repeat_count_range)} replies to a question, whose majority is the answer."


def _describe_run(report: Report, model: ModelDesign) -> Iterator[str]:
    settings, provenance = model.settings, model.provenance
    revision = f"revision {provenance['revision']}" if provenance.get("revision") else "revision not recorded"
    precision = f" in {provenance['dtype']}" if provenance.get("dtype", "unknown") != "unknown" else ""
    location = f"was run locally{precision}" if model.backend == "local" else "was queried through an API"
    yield f"{model.model_id} ({revision}) {location}."
    if "original_backend" in provenance:
        yield "Its results were imported with their settings and provenance."
    prompt = "reason before answering" if settings.get("reasoning") else "answer directly"
    thinking = {True: ", with thinking on", False: ", with thinking off", None: ""}[provenance.get("thinking")]
    yield f"It was prompted to {prompt}{thinking}."
    if figures := provenance.get("figures"):
        yield ("It was shown the figures." if figures == "shown" else "It was told that each figure was omitted.")
    if (temperature := provenance.get("temperature")) is not None:
        is_rejected = "temperature" in provenance.get("rejected_parameters", ())
        yield "The server chose the temperature." if is_rejected else f"The temperature was {temperature:g}."
    if (repeat_count := settings.get("repeats", 1)) > 1:
        yield f"Each question was asked {repeat_count:,} times, and the majority of the parsed replies is the answer."
    else:
        yield "Each question was asked once."
    if method := get_score_method(report, model):
        masks = f"{_format_range(model.mask_count_range)} masks per case" if model.mask_count_range else "masks"
        design = "drawn at random" if settings.get("design") == "random" else "in a balanced design"
        yield f"Context scores are from {_SCORE_METHOD_NAMES[method]}, with {masks} {design}."
        if target_error := settings.get("target_error"):
            yield (
                "The masks were doubled until the length of a case's standard errors was under "
                f"{target_error:g} of that of its scores, every mask was used, or a cap was reached."
            )
        if provenance.get("method") == "top log-probabilities":
            yield "The log-odds came from the server's top log-probabilities, with a bound for an unlisted option."
    if sample_count := settings.get("self_reports", 0) * ("self_report" in _get_sentence_methods(report, model)):
        samples = f", by the majority of {sample_count:,} samples" if sample_count > 1 else ""
        yield f"It also labelled each sentence itself{samples} (self-report)."
    versions = [f"{name} {version}" for name, version in provenance.get("versions", {}).items()]
    libraries = [version for version in versions if version.startswith(("torch ", "transformers "))]
    yield f"The seed was {settings.get('seed', 0)}{f', with {join_with_and(libraries)}' if libraries else ''}."


def iter_model_paragraphs(report: Report, design: StudyDesign) -> Iterator[str]:
    if not design.models:
        yield "No model's results are included."
        return
    yield "A reply that named no option was counted as unparsed, not as wrong, and was left out of that model's rates."
    if any(model.backend == IMPORTED_BACKEND for model in design.models):
        yield "For results from a file, the study records neither the model's revision nor its prompt and settings."
    for model in design.models:
        describe = _describe_imported_model if model.backend == IMPORTED_BACKEND else _describe_run
        yield render_latex(rt"\emph{{{model.name}.}} ") + escape_latex(" ".join(describe(report, model)))
    methods = {get_score_method(report, model) for model in design.models if model.backend != IMPORTED_BACKEND}
    yield from (text for method, text in _SCORE_METHOD_TEXTS.items() if method in methods)
