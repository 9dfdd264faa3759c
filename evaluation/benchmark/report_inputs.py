"""Converting a release's tables to the inputs of the statistics, as `frame_loader` converts a study's rows."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import FIGURE, KINDS
from evaluation.benchmark.release import CASE_KEYS, Release
from evaluation.inference.repeats import RepeatedReply, vote_on_repeats
from evaluation.perturbations.gender.mentions import get_stated_or_inferred_gender
from evaluation.reports import frame_builder
from evaluation.statistics import segments
from evaluation.statistics.disagreement.inputs import DisagreementInputs
from evaluation.statistics.frames import StudyFrames
from evaluation.statistics.list_frames import build_typed_frame, iter_json_values
from evaluation.statistics.schema import get_run_score_method

_RESULT_KEYS = ["case", "question"]


class _CaseIndex:
    """Numbers the cases of a release by their row, and holds their units in order."""

    def __init__(self, release: Release) -> None:
        self.cases = release.cases.reset_index(drop=True).rename_axis("case")
        self.is_original = (self.cases["variant"] == "").to_numpy()
        self._keys = pd.MultiIndex.from_frame(self.cases[CASE_KEYS])
        if not self._keys.is_unique:
            raise InvalidInputError("The table `cases` repeats a `case_id` and `variant`.")
        self.sentences = self.add_case_column(release.sentences).sort_values(["case", "position"], ignore_index=True)
        self.unit_counts = np.bincount(self.sentences["case"], minlength=len(self.cases))
        if (self.sentences["position"] != segments.expand_ranges(1, self.unit_counts)).any():
            raise InvalidInputError("The table `sentences` lacks or repeats a `position` of a case.")

    def add_case_column(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Replace `CASE_KEYS` by the column `case`, and drop the rows of cases that the table `cases` lacks."""
        case = self._keys.get_indexer(pd.MultiIndex.from_frame(rows[CASE_KEYS]))
        return rows.drop(columns=CASE_KEYS).assign(case=case)[case >= 0]


def _encode_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _encode_json_column(values: Iterable[Any]) -> pd.Series:
    return pd.Series(list(map(_encode_json, values)), dtype=object)


class _UnitLists:
    """Gathers `rows` by position into a list of `lengths` for each of `parents`, which they join on all its columns."""

    def __init__(self, parents: pd.DataFrame, lengths: np.ndarray, rows: pd.DataFrame) -> None:
        parent = pd.MultiIndex.from_frame(parents).get_indexer(pd.MultiIndex.from_frame(rows[list(parents)]))
        self._rows, parent = rows[parent >= 0], parent[parent >= 0]
        position, starts = self._rows["position"].to_numpy(), segments.compute_segment_starts(lengths)
        if ((position < 1) | (position > lengths[parent])).any():
            raise InvalidInputError("A label or score has a `position` that its case lacks.")
        self._offsets, self._size = starts[parent] + position - 1, lengths.sum()
        self._slices = list(map(slice, starts.tolist(), (starts + lengths).tolist(), strict=True))

    def gather_column(self, column: str) -> list[list[Any]]:
        values = np.full(self._size, None)
        values[self._offsets] = self._rows[column].to_numpy(object, na_value=None)
        return list(map(values.tolist().__getitem__, self._slices))


def _build_case_frame(index: _CaseIndex) -> pd.DataFrame:
    cases = index.cases
    is_perturbation = cases["variant"].isin(frame_builder.list_perturbation_names(cases["variant"]))
    is_rewritten = cases["case_id"].isin(cases["case_id"][is_perturbation])
    originals = cases[is_rewritten & (cases["variant"] == "")].fillna({"text": "", "stated_gender": ""})
    genders = {
        case: get_stated_or_inferred_gender(text, {"gender": stated})
        for case, text, stated in originals[["text", "stated_gender"]].itertuples()
    }
    return cases[["variant", "source", "model_written", "stale"]].assign(
        name=cases["case_id"],
        key=cases["answer"].fillna(""),
        option_count=cases["options"].map(len).astype(int),
        gender=pd.Series(genders, dtype=object).reindex(cases.index, fill_value=""),
        made_from=None,
    )


def _build_unit_frame(index: _CaseIndex) -> pd.DataFrame:
    units = index.sentences[index.is_original[index.sentences["case"]]]
    if not units["kind"].isin(KINDS).all():
        raise InvalidInputError("The table `sentences` has an unknown `kind`. Upgrade Pertinent.")
    words = units["text"].mask(units["kind"] == FIGURE).map(lambda text: len(text.split()), na_action="ignore")
    kinds = pd.Index(KINDS).get_indexer(units["kind"]).astype(np.int8)
    return units[["case", "position"]].assign(words=words.astype(float), kind=kinds).reset_index(drop=True)


def _build_read_frame(release: Release, index: _CaseIndex) -> pd.DataFrame:
    """Return a row per read, with every column of `answers` and those that `build_study_frames` needs."""
    is_gated, keys = release.protocol == protocols.RELEVANCE, ["case", "read"]
    rows = index.add_case_column(release.answers).sort_values(keys, kind="stable")
    reads = rows.drop_duplicates(keys).reset_index(drop=True)
    answers: dict[tuple[int, int], dict[str, str]] = {}
    for case, read, question, answer in rows[[*keys, "question", "answer"]].fillna("").to_numpy().tolist():
        answers.setdefault((case, read), {})[question] = answer
    uncounted = index.add_case_column(release.uncounted_labels)
    labels = pd.concat([index.add_case_column(release.labels), uncounted])
    lengths = index.unit_counts[reads["case"]] * is_gated
    reason = reads[keys].merge(uncounted.drop_duplicates(keys), how="left", on=keys)["reason"]
    # The value for a release that lacks the column `usable`.
    is_usable = reads["counted"] | ((reason == "compared") if is_gated else ~(reads["surplus"] | reads["repeat"]))
    return reads.assign(
        judge=reads.index,
        policy=reads["policy"].fillna("").astype(str),
        pseudonym=reads["reader"],
        reader=pd.factorize(reads["reader"])[0],
        correct=reads["correct"].to_numpy(float, na_value=np.nan),
        usable=reads["usable"].astype("boolean").fillna(is_usable).astype(bool),
        is_imported_wrong=reason == "wrong",
        answers=_encode_json_column(answers.values()),
        labels=_encode_json_column(_UnitLists(reads[keys], lengths, labels).gather_column("label")),
    )


def _aggregate_replies(replies: pd.DataFrame) -> pd.DataFrame:
    """Return a row per result: the majority's `status` and `answer`, and `repeats` unless it has only repeat 1."""
    replies = replies[[*_RESULT_KEYS, "repeat", "status", "answer"]].fillna("").sort_values("repeat", kind="stable")
    is_repeated = replies.duplicated(_RESULT_KEYS, keep=False) | (replies["repeat"] != 1)
    if not is_repeated.any():
        return replies.drop(columns="repeat").assign(repeats="[]")
    repeats: dict[tuple[int, str], list[RepeatedReply]] = {}
    for case, question, repeat, status, answer in replies[is_repeated].to_numpy().tolist():
        reply = RepeatedReply(repeat=repeat, status=status, answer=answer, reply="")
        repeats.setdefault((case, question), []).append(reply)
    rows = (
        (*key, *itemgetter("status", "answer")(vote_on_repeats(items)), _encode_json(items))
        for key, items in repeats.items()
    )
    majorities = build_typed_frame(rows, case=int, question=str, status=str, answer=str, repeats=object)
    return pd.concat([replies[~is_repeated].drop(columns="repeat"), majorities])


def _build_run_records(
    index: _CaseIndex, name: str, configuration: dict[str, Any], replies: pd.DataFrame, scores: pd.DataFrame
) -> frame_builder.RunRecords:
    rows = pd.concat([table[[*_RESULT_KEYS, "figures_omitted"]] for table in (replies, scores)])
    keys = rows[_RESULT_KEYS].drop_duplicates().sort_values("case", kind="stable", ignore_index=True)
    results = keys.merge(_aggregate_replies(replies), how="left", on=_RESULT_KEYS)
    results = results.fillna({"status": "unanswered", "answer": "", "repeats": "[]"})
    # No statistic uses the scores of a variant.
    scored = keys[keys["case"].isin(scores["case"]) & index.is_original[keys["case"]]]
    lists = _UnitLists(scored, index.unit_counts[scored["case"]], scores)
    for column in frame_builder.UNIT_VALUE_COLUMNS:
        texts = np.full(len(results), "[]", object)
        if scores[column].notna().any():
            texts[scored.index] = _encode_json_column(lists.gather_column(column))
        results[column] = pd.Series(texts, dtype=object)
    default_method = get_run_score_method(configuration.get("backend", "imported"), configuration.get("provenance", {}))
    method = next(iter(scores["score_method"].dropna()), default_method)
    return frame_builder.RunRecords(name, method, rows["case"][rows["figures_omitted"]].unique().tolist(), results)


def _iter_run_records(release: Release, index: _CaseIndex) -> Iterator[frame_builder.RunRecords]:
    replies = index.add_case_column(release.model_answers.drop(columns=["reply", "correct", "r_squared"]))
    scores = index.add_case_column(release.model_sentences)
    # A withheld answer is missing, not unparsed. An answer to a case without its key is missing, not wrong.
    is_withheld = (replies["status"] == "ok") & replies["answer"].isna()
    is_withheld |= replies["model"].isin(replies["model"][is_withheld])
    is_withheld |= release.is_key_withheld.to_numpy()[replies["case"]]
    replies = replies.assign(status=replies["status"].mask(is_withheld, "unanswered"))
    reply_rows, score_rows = (table.groupby("model").indices for table in (replies, scores))
    for name in sorted({*release.study.runs, *reply_rows, *score_rows}):
        rows = replies.iloc[reply_rows.get(name, [])], scores.iloc[score_rows.get(name, [])]
        yield _build_run_records(index, name, release.study.runs.get(name, {}), *rows)


def _build_release_frames(release: Release, index: _CaseIndex, reads: pd.DataFrame) -> StudyFrames:
    units, references = index.sentences, index.cases["reference"][index.is_original]
    rulings = units[["case", "position"]].assign(
        ruling=units["ruling"].fillna(units["label"].where(units["adjudicated"]))
    )
    reference_rows = ((case, item["question"], item["answer"]) for case, items in references.items() for item in items)
    reads, dont_know_reads = reads[~reads["dont_know"]], reads[reads["dont_know"]]
    return frame_builder.build_study_frames(
        rule=release.study.rule,
        min_reads=release.study.min_reads,
        questions=list(release.study.questions),
        gated=release.protocol == protocols.RELEVANCE,
        cases=_build_case_frame(index),
        sentences=_build_unit_frame(index),
        reads=reads.reset_index(drop=True),
        runs=_iter_run_records(release, index),
        dont_know_reads=dont_know_reads[["case", "cohort"]],
        stopped_cases=index.cases["stop_probability"].dropna().astype(float).reset_index(name="probability"),
        confidences=reads.loc[reads["usable"], ["judge", "confidence"]].dropna().astype(int),
        rulings=rulings.dropna().reset_index(drop=True),
        references=build_typed_frame(reference_rows, case=int, question=str, answer=str),
    )


def _build_case_text_frame(index: _CaseIndex) -> pd.DataFrame:
    cases, units = index.cases, index.sentences[["case", "position", "text"]].fillna("")
    sentences = _UnitLists(cases.index.to_frame(), index.unit_counts, units).gather_column("text")
    columns = {
        # A hash stands for withheld text where cases are grouped by equal text.
        "text": cases["text"].fillna(cases["text_hash"]),
        "sentences": sentences,
        "reply": cases["reply"].fillna(""),
        "criterion": cases["question"].fillna(""),
        "metadata": [{"prompt_id": value} if value else {} for value in cases["prompt_id"].fillna("")],
    }
    frame = pd.DataFrame({name: pd.Series(values, cases.index, object) for name, values in columns.items()})
    return frame.assign(rubric=cases["category"].fillna(""))


def build_report_inputs(release: Release) -> DisagreementInputs:
    index = _CaseIndex(release)
    reads = _build_read_frame(release, index)
    repeats = reads[reads["repeat"]]
    contents = (iter_json_values(repeats[name]) for name in ("answers", "labels"))
    return DisagreementInputs(
        frames=_build_release_frames(release, index, reads[~reads["repeat"]]),
        is_rubric=release.protocol == protocols.RUBRIC,
        cases=_build_case_text_frame(index),
        readers=reads.drop_duplicates("reader").set_index("reader")[["pseudonym"]].assign(specialty=""),
        tags=index.add_case_column(release.tags)[["case", "kind"]],
        repeats=frame_builder.build_retest_frame(
            zip(repeats["case"], repeats["reader"], *contents, strict=True),
            gated=release.protocol == protocols.RELEVANCE,
        ),
    )
