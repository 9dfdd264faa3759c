"""What a run's model can and cannot give, and why cases lack sentence scores."""

from django.db.models import Count, TextField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from annotation.domain.protocols import RUBRIC
from evaluation.inference.figures import OMITTED, SHOWN
from evaluation.inference.run_plan import ANSWER_FREQUENCY, ScoreSource
from evaluation.inference.types import MISSING_OUTPUT_NAMES, UNREQUESTED_SCORE_REASONS
from evaluation.models import ModelRun
from evaluation.services.runs.creation import get_recorded_provenance, get_run_settings

_MAX_REASON_COUNT = 10
_FIGURE_DESCRIPTIONS = {
    SHOWN: "Shown to the model as images.",
    OMITTED: "Omitted: this model takes no images, and is told so. Reports leave out its cases with figures.",
}


def describe_run_outputs(run: ModelRun) -> dict[str, str]:
    """Map each output to how `run` obtains it. Empty until the first result has recorded the provenance."""
    if run.backend == ModelRun.Backend.IMPORTED or not run.provenance:
        return {}
    settings, provenance = get_run_settings(run), get_recorded_provenance(run)
    is_local, thinks = run.backend == ModelRun.Backend.LOCAL, provenance.get("thinking")
    is_ranked = is_local and not settings.reasoning and not thinks
    outputs = {"answers": "From the options' probabilities." if is_ranked else "Parsed from the model's reply."}
    if settings.repeats > 1:
        outputs["answers"] += f" The majority of {settings.repeats} samples."
    if thinks is not None:
        outputs["thinking"] = {
            (True, True): "On, for the answer and its scores.",
            (True, False): "On: this model cannot turn it off.",
            (False, True): "Off: this model has no thinking mode.",
            (False, False): "Off.",
        }[thinks, settings.requests_thinking]
    if figures := provenance.get("figures"):
        outputs["figures"] = _FIGURE_DESCRIPTIONS[figures]
    if run.study.protocol == RUBRIC:
        return outputs
    outputs["context scores"] = _describe_score_method(provenance["score_method"], provenance.get("method"))
    if provenance["score_method"] and (target_error := settings.effective_target_error):
        outputs["context scores"] += f" Target error {target_error:g}, with up to {settings.mask_cap:,} masks a case."
    elif provenance["score_method"] and settings.masks:
        outputs["context scores"] += f" A fixed budget of {settings.masks:,} masks a case."
    self_report_source = "Constrained to valid labels." if is_local else "Parsed from the model's reply."
    outputs["self-reports"] = self_report_source if settings.self_reports else "Not requested."
    outputs["perplexities"] = "For each scored sentence." if is_local else "None: they need a local model."
    return outputs


def _describe_score_method(score_method: str | None, source: str | None) -> str:
    if not score_method:
        return "None. Attach the model with context scores on (--context-scores) to get them."
    if score_method == ANSWER_FREQUENCY:
        return (
            f"{score_method}: whether the answer survives each mask. "
            "The server gives no usable log-probabilities with these settings."
        )
    if source == ScoreSource.TOP_LOGPROBS:
        return f"{score_method}, from the top log-probabilities of one short reply for each mask."
    return f"{score_method}, from the probability of the response under each mask."


def describe_missing_outputs(run: ModelRun) -> list[str]:
    """Return a line with the result count for each common reason, except where no scores were requested."""
    lines = []
    for key, name in MISSING_OUTPUT_NAMES.items():
        results = run.results.filter(details__has_key=key).annotate(reason=Cast(KT(f"details__{key}"), TextField()))
        results = results.exclude(reason__in=UNREQUESTED_SCORE_REASONS)
        counts = results.values_list("reason").annotate(count=Count("pk")).order_by("-count", "reason")
        lines += [f"{count:,} without {name}: {reason}" for reason, count in counts[:_MAX_REASON_COUNT]]
    return lines
