"""Building `StudyFrames` from a row per case, read and model result, which a study or a release supplies.

A list or mapping in such a row is JSON text, which takes a fraction of the memory.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from annotation.domain.labels import LABEL_SCORES
from annotation.domain.protocols import YES
from annotation.domain.voting import has_answer_vote, has_label_vote
from evaluation.inference.uncertainty import is_all_noise
from evaluation.perturbations.kinds import CONTROL_KINDS, is_fact_preserving_variant
from evaluation.statistics.disagreement.inputs import LABELS_QUESTION
from evaluation.statistics.frames import CONTEXT_SCORE, PERPLEXITY, SELF_REPORT, StudyFrames
from evaluation.statistics.list_frames import build_typed_frame, expand_to_sentence_rows, iter_json_values

# Statuses of a reply, parsed or not. Under any other status the answer is missing.
_REPLIED_STATUSES = ("ok", "unparsed", "truncated", "refused", "tied")
_SCORE_COLUMNS = (CONTEXT_SCORE, SELF_REPORT, PERPLEXITY)
UNIT_VALUE_COLUMNS = (*_SCORE_COLUMNS, "context_score_se")

# The case, reader, answers and labels of a repeat read.
type _RepeatRead = tuple[int, int, Mapping[str, str], Sequence[str | None]]


@dataclass(frozen=True)
class RunRecords:
    name: str
    score_method: str | None
    # The cases on which it has a result, but was not shown every figure.
    omitted_case_ids: Collection[int]
    # case, question, answer, status, repeats, and a list by unit in each of `UNIT_VALUE_COLUMNS`. In order of case.
    results: pd.DataFrame


def list_perturbation_names(variants: pd.Series) -> list[str]:
    """Return the `variants` whose originals need a `gender`. The rules that infer one are slow."""
    return [name for name in variants.unique() if is_fact_preserving_variant(name) and name not in CONTROL_KINDS]


def _build_label_frame(reads: pd.DataFrame, is_included: pd.Series) -> pd.DataFrame:
    is_voting = has_label_vote(is_included, reads["answer_only"])
    voting = reads[["judge", "case", "reader", "cohort"]].astype({"cohort": "category"})[is_voting]
    return expand_to_sentence_rows(voting, reads["labels"][is_voting], LABEL_SCORES.get)


def _drop_unscored(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """Drop the rows of each value of `key` that has no score."""
    is_scored = rows["score"].notna()
    return rows if is_scored.all() else rows[rows[key].isin(rows[key][is_scored])].reset_index(drop=True)


def _build_answer_frame(reads: pd.DataFrame, *, gated: bool) -> pd.DataFrame:
    ungated = reads[has_answer_vote(reads["counted"], reads["answer_only"], is_relevance=gated)]
    keys = (ungated[name].tolist() for name in ("case", "reader", "cohort"))
    rows = (
        (case, question, answer, reader, cohort)
        for case, reader, cohort, answers in zip(*keys, iter_json_values(ungated["answers"]), strict=True)
        for question, answer in answers.items()
        if answer
    )
    return build_typed_frame(rows, case=int, question=str, answer=str, reader=int, cohort=str)


def _build_repeat_frame(replies: pd.DataFrame) -> pd.DataFrame:
    replies = replies[replies["repeats"] != "[]"]
    columns = (replies["case"].tolist(), replies["question"].tolist(), iter_json_values(replies["repeats"]))
    rows = (
        (case, question, repeat["repeat"], repeat["answer"])
        for case, question, repeats in zip(*columns, strict=True)
        for repeat in repeats
        if repeat["status"] in _REPLIED_STATUSES
    )
    return build_typed_frame(rows, case=int, question=str, repeat=int, answer=str)


def _iter_score_frames(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a score frame for each method that has scored any of `results`."""
    cases = results[["case"]]
    for method in _SCORE_COLUMNS:
        get_score = LABEL_SCORES.get if method == SELF_REPORT else None
        if len(rows := _drop_unscored(expand_to_sentence_rows(cases, results[method], get_score), "case")):
            yield method, rows


def _build_noise_frame(results: pd.DataFrame) -> pd.DataFrame:
    results = results[results["context_score_se"] != "[]"]
    columns = (iter_json_values(results[name]) for name in (CONTEXT_SCORE, "context_score_se"))
    rows = (
        (case, is_noise)
        for case, scores, standard_errors in zip(results["case"].tolist(), *columns, strict=True)
        if (is_noise := is_all_noise(scores, standard_errors)) is not None
    )
    return build_typed_frame(rows, case=int, is_all_noise=bool)


def _extend_to_variants(cases: pd.DataFrame, case_ids: Collection[int]) -> pd.Index:
    """Return `case_ids`, and the variants of the originals among them."""
    selected = cases.loc[list(case_ids)]
    is_in_family = cases["family"].isin(selected["family"][selected["variant"] == ""])
    return cases.index[is_in_family | cases.index.isin(selected.index)]


def _build_model_frames(cases: pd.DataFrame, runs: Iterable[RunRecords], *, gated: bool) -> dict[str, Any]:
    """Return the fields of `StudyFrames` that are keyed by model."""
    names = ("model_answers", "model_scores", "model_repeats", "omitted_results", "noise_flags", "score_methods")
    fields: dict[str, dict[Any, Any]] = {name: {} for name in names}
    for run in runs:
        omitted_ids = _extend_to_variants(cases, run.omitted_case_ids)
        fields["omitted_results"][run.name] = pd.DataFrame({"case": omitted_ids})
        results = run.results[run.results["case"].isin(cases.index.drop(omitted_ids))]
        replies = results[results["status"].isin(_REPLIED_STATUSES)].reset_index(drop=True)
        answers = replies[["case", "question", "answer"]].assign(tied=replies["status"] == "tied")
        fields["model_answers"][run.name] = answers
        if len(repeats := _build_repeat_frame(replies)):
            fields["model_repeats"][run.name] = repeats
        if gated:
            originals = results[results["case"].isin(cases.index[cases["variant"] == ""])]
            fields["model_scores"] |= {(run.name, method): rows for method, rows in _iter_score_frames(originals)}
            fields["noise_flags"][run.name] = _build_noise_frame(originals)
        if (run.name, CONTEXT_SCORE) in fields["model_scores"]:
            fields["score_methods"][run.name] = run.score_method
    return fields


def build_study_frames(
    *, gated: bool, cases: pd.DataFrame, reads: pd.DataFrame, runs: Iterable[RunRecords], **other_fields: Any
) -> StudyFrames:
    """Derive the frames of labels, answers and scores. `other_fields` are the remaining fields of `StudyFrames`.

    `cases` lacks `family`. `reads` is in order of case, and also has `judge` (the read's ID), `answers`, `labels`
    and `is_imported_wrong` (an imported wrong answer of a voting cohort). `runs` are in order of name.
    """
    # Number families by external ID, so that intervals are independent of import order.
    cases = cases.assign(family=pd.factorize(cases["name"], sort=True)[0])
    is_compared = reads["usable"] & ~reads["counted"]
    return StudyFrames(
        gated=gated,
        cases=cases,
        reads=reads.drop(columns=["judge", "answers", "labels", "is_imported_wrong"]),
        answers=_build_answer_frame(reads, gated=gated),
        labels=_build_label_frame(reads, reads["counted"]),
        compared_labels=_build_label_frame(reads, is_compared),
        wrong_labels=_drop_unscored(_build_label_frame(reads, reads["is_imported_wrong"]), "judge"),
        compared_answers=_build_answer_frame(reads.assign(counted=is_compared), gated=gated),
        **_build_model_frames(cases, runs, gated=gated),
        **other_fields,
    )


def _iter_retest_judgments(reads: Iterable[_RepeatRead], gated: bool) -> Iterator[tuple[str, int, int, int, float]]:
    for case, reader, answers, labels in reads:
        if gated:
            votes = ((position, label) for position, label in enumerate(labels, 1) if label)
            yield from ((LABELS_QUESTION, case, position, reader, LABEL_SCORES[label]) for position, label in votes)
        else:
            yield from ((name, case, 0, reader, answer == YES) for name, answer in answers.items() if answer)


def build_retest_frame(reads: Iterable[_RepeatRead], *, gated: bool) -> pd.DataFrame:
    """Return `DisagreementInputs.repeats`."""
    judgments = _iter_retest_judgments(reads, gated)
    return build_typed_frame(judgments, question=str, case=int, position=int, reader=int, value=float)
