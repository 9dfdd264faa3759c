"""Scoring how much a model's answer to one question depends on each sentence."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd

from annotation.domain.exceptions import InvalidInputError
from evaluation.benchmark.backends import RunOptions, resolve_model_source
from evaluation.benchmark.scored_case import ScoredCase
from evaluation.inference import pipeline
from evaluation.inference.types import Vignette


@dataclass(frozen=True, eq=False, repr=False)
class ContextScores:
    """A model's answer to a question. A notebook shows the sentences, shaded by their scores."""

    model: str
    question: str
    options: Mapping[str, str]
    # The chosen option's letter, or None unless `status` is `ok`.
    answer: str | None
    # `ok`, `unparsed`, `truncated`, `refused` or `tied`.
    status: str
    reply: str
    # A row for each sentence: position, text, context_score, context_score_se, self_report and perplexity.
    sentences: pd.DataFrame
    # `log_odds` or `answer_frequency`. None without scores, and `no_scores_reason` then says why.
    score_method: str | None
    no_scores_reason: str | None
    # How well the scores fit their masks.
    r_squared: float | None
    provenance: dict[str, Any]

    def _build_scored_case(self) -> ScoredCase:
        sentences = self.sentences.set_index("position")
        return ScoredCase(
            title=f"Answer: {self.answer or self.status}. {self.no_scores_reason or ''}".strip(),
            sentences=sentences[["text"]],
            scores=pd.DataFrame({self.model: sentences["context_score"]}),
            question=self.question,
            options=self.options,
        )

    def __repr__(self) -> str:
        return repr(self._build_scored_case())

    def _repr_html_(self) -> str:
        return self._build_scored_case()._repr_html_()


def compute_context_scores(
    model: Any,
    sentences: Iterable[str],
    question: str,
    options: Mapping[str, str],
    *,
    tokenizer: Any = None,
    endpoint: str | None = None,
    send_outside: bool = False,
    **settings: Unpack[RunOptions],
) -> ContextScores:
    """Let `model` answer `question`, and score how much its answer depends on each of `sentences`.

    `options` maps each letter to its text. The other arguments are those of `evaluate_model`, except that
    `self_reports` is 0 by default. Raise `InvalidInputError` if the model cannot be loaded or fails on this input.
    """
    texts = [] if isinstance(sentences, str) else list(sentences)
    if not texts or not all(map(_is_text, texts)):
        raise InvalidInputError("sentences must be a list of one or more strings, none of them blank.")
    if not isinstance(options, Mapping) or len(options) < 2 or not all(map(_is_text, [*options, *options.values()])):
        raise InvalidInputError('options must map two or more letters to their text, as in {"A": "…", "B": "…"}.')
    if not _is_text(question):
        raise InvalidInputError("question must be a string that is not blank.")
    source = resolve_model_source(model, tokenizer, endpoint, send_outside=send_outside)
    resolved = source.resolve_settings({"self_reports": 0, "context_scores": True, **settings})
    with source.open_backend(resolved) as backend:
        [judgment] = pipeline.judge_vignettes(backend, [Vignette(texts, question, options)], resolved)
        provenance = pipeline.get_provenance(backend, resolved)
    if judgment.status == "failed":
        raise InvalidInputError(judgment.error)
    columns = {
        "text": pd.Series(texts, dtype="str"),
        "context_score": pd.Series(judgment.context_scores, dtype=float),
        "context_score_se": pd.Series(judgment.context_score_se, dtype=float),
        "self_report": pd.Series(judgment.self_reports, dtype="str"),
        "perplexity": pd.Series(judgment.perplexities, dtype=float),
    }
    return ContextScores(
        model=source.public_name,
        question=question,
        options=dict(options),
        answer=judgment.answer or None,
        status=judgment.status,
        reply=judgment.reply,
        sentences=pd.DataFrame({"position": pd.Series(range(1, len(texts) + 1))} | columns),
        score_method=judgment.details.get("score_method"),
        no_scores_reason=judgment.details.get("no_scores"),
        r_squared=judgment.r_squared,
        provenance=provenance,
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
