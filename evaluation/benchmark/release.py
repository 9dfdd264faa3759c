"""A release in memory: its study's settings, and a data frame for each table."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import TABLES, StudyDescription
from annotation.domain.text import format_count, format_quoted
from annotation.domain.units import list_unit_kinds
from annotation.parsers.release_location import open_release
from annotation.parsers.release_study import read_study_description
from evaluation.datasets.model_results import ModelResults
from evaluation.datasets.table_frames import read_table_frame
lazy from evaluation.benchmark.scored_case import ScoredCase, build_scored_case

CASE_KEYS = ["case_id", "variant"]


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    """A release or export. Its dataset card lists the columns of the tables, which join on `case_id` and `variant`."""

    # The path or hf:// URI from which it was loaded.
    location: str
    study: StudyDescription
    cases: pd.DataFrame
    sentences: pd.DataFrame
    answers: pd.DataFrame
    labels: pd.DataFrame
    model_answers: pd.DataFrame
    model_sentences: pd.DataFrame
    majorities: pd.DataFrame
    uncounted_labels: pd.DataFrame
    tags: pd.DataFrame
    # `image` holds the bytes of a PNG or JPEG file.
    figures: pd.DataFrame

    @property
    def protocol(self) -> str:
        return self.study.protocol

    @property
    def is_text_withheld(self) -> pd.Series:
        """For each row of `cases`, whether it lacks its text."""
        return self.cases["restricted"] & self.cases["text"].isna()

    @property
    def is_key_withheld(self) -> pd.Series:
        """For each row of `cases`, whether it lacks its answer key."""
        return self.cases["answer"].isna() & (self.protocol == protocols.RELEVANCE)

    @property
    def withheld(self) -> dict[str, str]:
        """A message on how to restore each of `text`, `figures` and `keys` that the release withholds."""
        command = f"run `pertinent join_text {shlex.quote(self.location)} SOURCE OUT` and load OUT"
        total = self.describe_case_count()
        messages = {}
        if count := self.is_text_withheld.sum():
            sources = ", ".join(self.cases["source"][self.is_text_withheld].replace("", "not stated").unique()[:5])
            messages["text"] = (
                f"The text of {count:,} of {total} is withheld (source: {sources}). If you hold the source, {command}."
            )
        if count := self.figures["image"].isna().sum():
            messages["figures"] = (
                f"{count:,} of {format_count(len(self.figures), 'figure')} are withheld. "
                f"If you hold the source and its image files, {command}."
            )
        if count := self.is_key_withheld.sum():
            remedy = f"If the source has the keys, {command}; or ask" if "text" in messages else "Ask"
            messages["keys"] = (
                f"The answer keys of {count:,} of {total} are withheld, as the study was not closed. "
                f"{remedy} its authors for a later release."
            )
        return messages

    def describe_case_count(self) -> str:
        return format_count(len(self.cases), "case") + " and variants" * bool(self.cases["variant"].str.len().any())

    def add_results(self, results: ModelResults | Sequence[ModelResults] | None) -> Release:
        """Return a copy that has `results` too. A model whose name is already in use gets the suffix ` (new)`."""
        release = self
        for item in results if isinstance(results, Sequence) else [] if results is None else [results]:
            release = _merge_results(release, item)
        return release

    def get_case(
        self,
        case_id: str | int,
        results: ModelResults | Sequence[ModelResults] | None = None,
        *,
        variant: str = "",
        model: str | None = None,
    ) -> ScoredCase:
        """Return a case with every model's context scores. Those of `model`, or else the latest, shade its text."""
        release = self.add_results(results)
        if model is not None and model not in release.study.runs:
            valid = ", ".join(map(format_quoted, release.study.runs)) or "none"
            raise InvalidInputError(f"Unknown model {format_quoted(model)}. Valid values: {valid}.")
        return build_scored_case(release, str(case_id), variant, [model, *reversed(release.study.runs)])

    def __repr__(self) -> str:
        counts = ", ".join(f"{table.name}: {len(getattr(self, table.name)):,}" for table in TABLES)
        return "\n".join([f"<Release {self.study.slug} ({self.protocol}). Rows in {counts}>", *self.withheld.values()])


def _is_case_in(rows: pd.DataFrame, cases: pd.DataFrame) -> Any:
    return pd.MultiIndex.from_frame(rows[CASE_KEYS]).isin(pd.MultiIndex.from_frame(cases[CASE_KEYS]))


def _append_rows(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, rows], ignore_index=True) if len(rows) else table


def _merge_results(release: Release, results: ModelResults) -> Release:
    shared = results.cases.merge(release.cases, on=CASE_KEYS)
    if len(changed := shared[shared["text_x"].fillna("") != shared["text_y"].fillna("")]):
        case_id, variant = changed[CASE_KEYS].iloc[0]
        raise InvalidInputError(
            f"The variant {format_quoted(variant)} of case {format_quoted(case_id)} has another text in `results` "
            "than in the release or earlier results. Evaluate each model on this release, with one seed."
        )
    cases, sentences = (
        _append_rows(table, rows[~_is_case_in(rows, release.cases)])
        for table, rows in ((release.cases, results.cases), (release.sentences, results.sentences))
    )
    model = results.name
    while model in release.study.runs:
        model += " (new)"
    runs = release.study.runs | {model: results.configuration}
    tables = {}
    for name in ("model_answers", "model_sentences"):
        rows = getattr(results, name)
        if len(unknown := rows["case_id"][~_is_case_in(rows, cases)]):
            raise InvalidInputError(
                f"`results` have the case {format_quoted(unknown.iloc[0])}, which the release lacks."
            )
        tables[name] = _append_rows(getattr(release, name), rows.assign(model=model))
    return replace(release, study=replace(release.study, runs=runs), cases=cases, sentences=sentences, **tables)


def _derive_unit_kinds(sentences: pd.DataFrame) -> pd.Series:
    """Return the column `kind` for a release that lacks it. Such a release has no figures or table rows."""
    texts = sentences["text"].fillna("").astype(object).groupby([sentences[key] for key in CASE_KEYS])
    return texts.transform(lambda units: list_unit_kinds(units.tolist(), (), None)).astype("str")


def load_release(location: str | os.PathLike[str]) -> Release:
    """Load a release or export from a directory, a zip file or `hf://datasets/OWNER/NAME@TAG`.

    Raise `InvalidInputError` if it cannot be read. `Release.withheld` says what a published release lacks.
    """
    with open_release(location) as reader:
        tables = {table.name: read_table_frame(reader, table) for table in TABLES}
        if tables["sentences"]["kind"].isna().any():
            tables["sentences"]["kind"] = _derive_unit_kinds(tables["sentences"])
        return Release(os.fspath(location), read_study_description(reader), **tables)
