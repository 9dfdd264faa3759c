"""What starting a run would send. Nothing is stored, and no model is contacted."""

from dataclasses import dataclass

from django.template.defaultfilters import pluralize

from evaluation.inference.types import InferenceSettings
from evaluation.models import ModelRun
from evaluation.services.runs import creation, scheduling, scoring
lazy from evaluation.inference.usage_estimate import UsageEstimate, estimate_usage

# A dataclass evaluates its annotations, which would import numpy with this module.
type _Usage = UsageEstimate


@dataclass(frozen=True)
class RunEstimate:
    case_count: int
    settings: InferenceSettings
    usage: _Usage
    is_served: bool

    @property
    def summary(self) -> str:
        usage, unit = self.usage, "request" if self.is_served else "prompt"
        scores_text = f" ({usage.context_score_requests:,} for context scores)" if usage.context_score_requests else ""
        text = (
            f"{self.case_count:,} case{pluralize(self.case_count)} to score: "
            f"{usage.requests:,} {unit}{pluralize(usage.requests)}{scores_text}, "
            f"about {usage.input_tokens:,} input tokens, and output tokens from about {usage.min_output_tokens:,} "
            f"for bare answers to {usage.max_output_tokens:,} if every reply reaches its limit."
        )
        if usage.min_context_score_requests < usage.context_score_requests:
            text += (
                f" That is the most: it assumes the cap of {self.settings.mask_cap:,} masks a case. A case stops once "
                f"its estimated error is under {self.settings.effective_target_error:g}, so context scores may take "
                f"as few as {usage.min_context_score_requests:,} {unit}s."
            )
        if self.is_served and not self.settings.requests_thinking:
            text += (
                f" A model that always thinks may add up to {self.settings.max_thinking_tokens:,} tokens to a reply."
            )
        return text


def estimate_model_run(run: ModelRun, *, limit: int | None = None, include_failed: bool = False) -> RunEstimate:
    """Estimate the first `limit` cases that have no result in `run`, which may be unsaved."""
    study, settings = run.study, creation.get_run_settings(run)
    cases = list(scheduling.filter_unscored_cases(run, include_failed=include_failed)[:limit])
    vignettes = (scoring.build_model_input(study, case, name) for case in cases for name in study.question_names)
    return RunEstimate(len(cases), settings, estimate_usage(vignettes, settings), bool(run.endpoint))
