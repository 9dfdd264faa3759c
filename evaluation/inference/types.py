"""The inputs, outputs and errors of the inference pipeline. Imports no model library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from evaluation.inference.figures import FigureImage
from evaluation.inference.repeats import RepeatedReply

DESIGNS = ("balanced", "random")
DTYPES = ("float32", "bfloat16")
MIN_MASK_COUNT, MAX_MASK_COUNT = 4, 4096
DEFAULT_TARGET_ERROR, DEFAULT_MASK_CAP = 0.25, 256


class JudgeUnavailableError(Exception):
    """The judge cannot process any case, e.g. for an unknown model. The message is one line with no secret."""


class BalanceExhaustedError(JudgeUnavailableError):
    """The provider's account has no credit or quota left, so the run pauses until an admin resumes it."""


class CaseInferenceError(Exception):
    """Inference failed for one case. The pipeline converts this into a `Judgment` with status "failed"."""


class ScoresUnavailableError(CaseInferenceError):
    """The case keeps its answer without context scores. The message is stored as `details["no_scores"]`."""


class NoScoresReason(StrEnum):
    NOT_REQUESTED = "The run was started without context scores."
    ANSWER_ONLY = "Second-round variants and rubric cases are only answered."
    NO_ANSWER = "The model gave no answer to attribute."
    UNEXPECTED_THINKING = "The model thought although thinking was off. Run it with thinking on."
    ANSWER_NEVER_CHANGES = "No mask changed the answer."
    ANSWER_ALWAYS_CHANGES = "Every mask changed the answer."
    ONLY_BOUNDS = "The server listed too few log-probabilities to measure the answer's probability under any mask."
    MISSING_OUTCOMES = "Over a quarter of the masks' replies were truncated or filtered."


UNREQUESTED_SCORE_REASONS = (NoScoresReason.NOT_REQUESTED, NoScoresReason.ANSWER_ONLY)
# By the key of `Judgment.details` that gives the reason, the output that is missing.
MISSING_OUTPUT_NAMES = {"no_scores": "context scores", "no_self_reports": "self-report"}


@dataclass(frozen=True)
class Vignette:
    sentences: Sequence[str]
    question: str
    options: Mapping[str, str]
    answer_only: bool = False  # Skip context scores and self-reports, which dominate the cost.
    # A served model's responses to this case are stored here, and reused if it is judged again.
    response_directory: Path | None = None
    # By index in `sentences`, where a figure has its number and caption. None: the model cannot take the image.
    figures: Mapping[int, FigureImage | None] = field(default_factory=dict)
    # For the index of each table row, the header lines that precede it, or "". Every mask keeps them.
    row_headers: Mapping[int, str] = field(default_factory=dict)

    @property
    def scored_sentence_count(self) -> int:
        return 0 if self.answer_only else len(self.sentences)


@dataclass(frozen=True)
class InferenceSettings:
    """The parameters that, with the model, determine a run's results. Stored by field name in `ModelRun.settings`."""

    design: str = "balanced"
    masks: int | None = None  # None: 64 random masks, or balanced rounds up to `DEFAULT_MASK_CAP`
    target_error: float | None = None  # if set, `masks` caps the rounds; see `effective_target_error`
    seed: int = 0
    dtype: str | None = None  # None: selected for the device
    reasoning: bool = False
    max_new_tokens: int = 1024
    self_reports: int = 0  # number of samples
    guide: str = ""
    thinking: bool | None = None  # None: the same as `reasoning`
    max_thinking_tokens: int = 16384  # added to `max_new_tokens` if the model thinks
    repeats: int = 1
    context_scores: bool | None = None  # None: on, but a site's run on an outside service gets none

    @property
    def effective_target_error(self) -> float | None:
        """The estimated error under which no more masks are added, or None if the mask count is fixed."""
        if self.design != "balanced":
            return None
        return DEFAULT_TARGET_ERROR if self.target_error is None and not self.masks else self.target_error

    @property
    def mask_cap(self) -> int:
        """The most masks that rounds may reach. The first round always has more masks than the case has sentences."""
        return self.masks or DEFAULT_MASK_CAP

    @property
    def requests_context_scores(self) -> bool:
        return self.context_scores is not False

    @property
    def requests_thinking(self) -> bool:
        return self.reasoning if self.thinking is None else self.thinking


@dataclass
class Judgment:
    """The result for one vignette. Each list is empty, or has a finite value or None for each sentence."""

    status: str  # ok, unparsed, truncated, refused, tied or failed
    reply: str = ""
    answer: str = ""  # the option letter, if `status` is "ok"
    repeats: list[RepeatedReply] = field(default_factory=list)  # empty unless the model was asked several times
    context_scores: list[float | None] = field(default_factory=list)
    context_score_se: list[float | None] = field(default_factory=list)  # standard errors
    self_reports: list[str | None] = field(default_factory=list)
    perplexities: list[float | None] = field(default_factory=list)
    r_squared: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    error: str = ""


def format_one_line_error(error: BaseException) -> str:
    """Format `error` as one line. Library errors get their class name, as their message may be uninformative."""
    text = " ".join(str(error).split())[:300]
    return text if isinstance(error, CaseInferenceError | JudgeUnavailableError) else f"{type(error).__name__}: {text}"


def validate_inference_request(vignette: Vignette, settings: InferenceSettings) -> None:
    if settings.design not in DESIGNS:
        raise CaseInferenceError(f"design must be {' or '.join(DESIGNS)}, not {settings.design!r}.")
    if settings.masks and not MIN_MASK_COUNT <= settings.masks <= MAX_MASK_COUNT:
        raise CaseInferenceError(f"masks must be from {MIN_MASK_COUNT} to {MAX_MASK_COUNT:,}, not {settings.masks}.")
    if settings.repeats < 1:
        raise CaseInferenceError(f"repeats must be at least 1, not {settings.repeats}.")
    if len(vignette.options) < 2:
        raise CaseInferenceError("The question has fewer than two options.")
