"""The data frames from which every statistic is computed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

CONTEXT_SCORE, SELF_REPORT = METHODS = ("context_score", "self_report")
PERPLEXITY = "perplexity"
LOG_ODDS = "log_odds"


@dataclass(frozen=True)
class StudyFrames:
    """A snapshot of one study. Each `case` column refers to the index of `cases`; positions start at 1."""

    rule: str
    min_reads: int
    questions: list[str]
    # Questions have a key, and only correct first-round reads count.
    gated: bool

    # name (external ID), gender (the patient's, for originals with a perturbation; else ""), family (a number),
    # variant, source, key, option_count, model_written, stale, made_from (a pruned variant's relevant positions;
    # else None). Families are numbered from 0 without gaps.
    cases: pd.DataFrame
    # case, position, words (NaN for a figure), kind (an index into `units.KINDS`): each unit of the originals.
    sentences: pd.DataFrame
    # case, reader, cohort, simulated, correct (1, 0 or NaN), counted, surplus, answer_only, policy: finished reads.
    reads: pd.DataFrame
    # case, question, answer, reader, cohort: the counted reads that no gate has selected.
    answers: pd.DataFrame
    # judge (the read), case, position, score (NaN for no vote), reader, cohort: each sentence of each
    # read that votes, in order.
    labels: pd.DataFrame
    # The columns of `labels`, for cohorts that are compared with the consensus but do not vote.
    compared_labels: pd.DataFrame
    # The columns of `labels`, for the imported wrong answers of voting cohorts that have labels. They do not vote.
    wrong_labels: pd.DataFrame
    # case, position, ruling: adjudicators' labels.
    rulings: pd.DataFrame
    # case, question, answer: the reference answers of the originals.
    references: pd.DataFrame
    # For each model: case, question, answer (the majority of its repeats), tied. `answer` is "" where the reply
    # names no option, and also where `tied`, which is not unparsed: the parsed repeats have no majority.
    model_answers: dict[str, pd.DataFrame]
    # For each model and method, or perplexity: case, position, score (NaN where missing), for each
    # sentence of each original that has any.
    model_scores: dict[tuple[str, str], pd.DataFrame]
    # For each model with repeats: case, question, repeat, answer ("" where unparsed).
    model_repeats: dict[str, pd.DataFrame] = field(default_factory=dict)
    # For each model with context scores: `log_odds`, `answer_frequency`, or None for imported scores.
    score_methods: dict[str, str | None] = field(default_factory=dict)
    # For each model: case, for the results that are in no other frame, as it was not shown their family's figures.
    omitted_results: dict[str, pd.DataFrame] = field(default_factory=dict)
    # For each model: case, is_all_noise, for each original whose context scores have standard errors.
    noise_flags: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The columns of `answers`, for cohorts that do not vote.
    compared_answers: pd.DataFrame | None = None
    # case, cohort: the reads that ended with "I don't know". They are in no other frame.
    dont_know_reads: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["case", "cohort"]))
    # judge (as in `labels`), confidence (1 to 5): the reads that have one; those of a case are in order of pseudonym.
    confidences: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["judge", "confidence"]))
    # case, probability (of a consensus, had it continued): the originals that were set aside early.
    stopped_cases: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["case", "probability"]))

    @cached_property
    def originals(self) -> pd.DataFrame:
        return self.cases[self.cases["variant"] == ""]

    @cached_property
    def _families(self) -> tuple[np.ndarray, np.ndarray]:
        families = self.cases["family"].sort_index()
        return families.index.to_numpy(), families.to_numpy()

    def get_families(self, cases: np.ndarray) -> np.ndarray:
        case_ids, families = self._families
        return families[np.searchsorted(case_ids, cases)]

    def join_cases(self, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
        return rows.join(self.cases[["family", *columns]], on="case")
