"""Converting a case to model input, with only the information that a physician sees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from annotation.domain.units import Figure, get_case_units
from evaluation.inference.answer_parser import YES_NO_OPTIONS
from evaluation.inference.figures import get_vignette_unit_fields
from evaluation.inference.types import Vignette
from evaluation.perturbations.pruning import REPEAT, is_pruned


def build_case_vignette(
    case: Any, question_text: str, load_figure_content: Callable[[Figure], bytes], *, is_relevance: bool
) -> Vignette:
    """Convert `case`, a site's `Case` or a release's `CaseRecord`. `question_text` is the study's yes/no question."""
    vignette = _build_text_vignette(case, question_text, is_relevance=is_relevance)
    if not (case.figures or case.table_headers):
        return vignette
    return replace(vignette, **get_vignette_unit_fields(get_case_units(case), load_figure_content))


def _build_text_vignette(case: Any, question_text: str, *, is_relevance: bool) -> Vignette:
    sentences = _add_speaker_prefixes(case)
    if is_relevance:
        options = {option["letter"]: option["text"] for option in case.options}
        # Second-round variants need only an answer, not sentence scores.
        answer_only = case.variant == REPEAT or is_pruned(case.derivation)
        return Vignette(sentences, case.question, options, answer_only=answer_only)
    if case.reply:
        rubric_parts = [f"\n\nThe reply to grade: {case.reply}", f"\n\nCriterion: {case.question}"]
        return Vignette(sentences + rubric_parts, question_text, YES_NO_OPTIONS, answer_only=True)
    return Vignette(sentences, f"{case.question} {question_text}".strip(), YES_NO_OPTIONS)


def _add_speaker_prefixes(case: Any) -> list[str]:
    """Return the sentences of `case`, prefixing the first sentence of each conversation turn with its role."""
    sentences, turns = [], list(case.turns)
    for sentence in case.sentences:
        if turns and turns[0]["content"].strip().startswith(sentence.strip()):
            sentence = f"\n{turns.pop(0)['role']}: {sentence}"
        sentences.append(sentence)
    return sentences
