"""Parsing a release's answers and labels into reads, and checking that they reproduce its consensus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS, compute_relevance_mask, count_sentence_votes
from annotation.domain.release_schema import ANSWERS_TABLE, CASES_TABLE, LABELS_TABLE, UNCOUNTED_LABELS_TABLE
from annotation.domain.text import format_quoted
from annotation.models import Cohort, Read, Study
from annotation.parsers import release_reader
from annotation.parsers.case_index import IndexedCase
from annotation.parsers.cell_parsers import parse_name_cell, parse_relevance_label, parse_yes_no
from annotation.parsers.import_results import InvalidRowError, ParseResult
from annotation.parsers.read_parser import ReadDraft
from annotation.parsers.release_reader import CaseIdentity, ReleaseReader, ReleaseRow
from annotation.parsers.spool import Spool, SpooledDict, SpooledGroups
from annotation.services.imports.locking import load_case_index
from annotation.services.imports.release_responses import ExportedResponse, parse_exported_responses

_Purpose = Read.Purpose
# A release has the adjudicated labels, but does not identify the adjudicators.
_ADJUDICATOR_READER_NAME, _ADJUDICATOR_COHORT_NAME = "adjudicator in the export", "imported adjudicators"
_FLAG_COLUMNS = ("counted", "surplus", "answer_only", "simulated")
_ANSWER_COLUMNS = (
    "read",
    "question",
    "answer",
    "seconds",
    "label_seconds",
    "imported",
    "repeat",
    *_FLAG_COLUMNS,
    "dont_know",
    "confidence",
    "responses",
    "policy",
)
_SENTENCE_COLUMNS = ("text", "relevant", "adjudicated", *(f"votes_{label}" for label in LABELS))
_Labels = list[str | None]
_NAME_PARSERS = {
    "reader": lambda cell: parse_name_cell(cell, "reader"),
    "cohort": lambda cell: parse_name_cell(cell, "cohort", max_length=100) or Cohort.DEFAULT_NAME,
}


@dataclass(slots=True)
class ExportedRead(ReadDraft):
    purpose: str = _Purpose.STUDY
    counted: bool = False
    surplus: bool = False
    answer_only: bool = False
    simulated: bool = False
    labelling_skipped: bool = False
    policy: str = ""
    # The kind of each of `responses`, by name.
    response_kinds: dict[str, str] = field(default_factory=dict)

    def iter_responses(self) -> Iterator[ExportedResponse]:
        return (ExportedResponse(name, self.response_kinds[name], value) for name, value in self.responses.items())

    @property
    def is_uncounted_eligible(self) -> bool:
        """Whether the read is uncounted for a reason other than a wrong answer, none, or skipped labelling."""
        return (
            self.purpose == _Purpose.STUDY
            and not (self.counted or self.labelling_skipped or self.dont_know)
            and (self.answer_only or self.correct is not False)
        )


@dataclass
class _ExportedConsensus:
    case_id: str
    sentences: list[ReleaseRow]
    has_consensus: bool
    counted_labels: list[_Labels]

    def matches_rule(self, rule: str) -> bool:
        votes = count_sentence_votes(self.counted_labels, len(self.sentences))
        # A release of version 0.1.0 can have an adjudicated label on a sentence that is not tied.
        for position, label in _get_adjudicated_labels(self.sentences).items():
            (votes[position - 1],) = count_sentence_votes([[label]], 1)
        return compute_relevance_mask(votes, rule) == [row["relevant"] for row in self.sentences]

    def matches_vote_counts(self) -> bool:
        vote_counts = [
            [vote.high, vote.low, vote.irrelevant]
            for vote in count_sentence_votes(self.counted_labels, len(self.sentences))
        ]
        return vote_counts == [[row[f"votes_{label}"] for label in LABELS] for row in self.sentences]


def _get_adjudicated_labels(sentences: list[ReleaseRow]) -> dict[int, str]:
    return {row["position"]: row["label"] for row in sentences if row["adjudicated"]}


def parse_exported_reads(
    study: Study, release: ReleaseReader, *, skip_invalid: bool, is_voting: bool
) -> ParseResult[ExportedRead]:
    """Parse the reads of `release`. Unless `is_voting`, its rulings and consensus settings do not apply to `study`."""
    cases = release.read_rows(CASES_TABLE, ["restricted", "has_consensus", "answer", "text"])
    withheld_cases, warnings = release_reader.find_textless_cases(cases, skip_invalid=skip_invalid)
    parsed: ParseResult[ExportedRead] = ParseResult()
    parsed.warnings |= dict.fromkeys(warnings, [])
    sentences = release.read_sentences(_SENTENCE_COLUMNS, parsers={"label": parse_relevance_label})
    labels, case_index = SpooledGroups(_iter_labels_by_read(release, sentences)), load_case_index(study)
    adjudicated_labels = _match_cases_to_release(study, cases, sentences)
    adjudicated_cases = set()
    rows = _merge_answer_rows(release)
    voting_cohorts = {row["cohort"] for _, row in rows if row["counted"] and not row["answer_only"]}
    counted_labels: Spool[tuple[CaseIdentity, _Labels]] = Spool()
    for row_number, row in rows:
        identity, labels_by_position = row["identity"], dict(labels[row["identity"], row["read"]])
        sentence_count = sentences.get_size(identity) if labels_by_position else 0
        read_labels = list(map(labels_by_position.get, range(1, sentence_count + 1)))
        if row["counted"] and not row["answer_only"]:
            counted_labels.append((identity, read_labels))
        if identity in withheld_cases:
            continue
        try:
            case = case_index.find_case(*identity)
            if identity not in adjudicated_labels:
                raise InvalidRowError(f"{case} has other sentences or another key in the study than in the export")
            parsed.valid.append((row_number, _parse_release_read_row(study, case, row, read_labels, voting_cohorts)))
        except InvalidRowError as error:
            parsed.reject_row(row_number, error)
            continue
        if is_voting and identity not in adjudicated_cases and adjudicated_labels[identity]:
            adjudicated_cases.add(identity)
            adjudication = _build_adjudication_read(case, adjudicated_labels[identity])
            parsed.valid.append((row_number, adjudication))
    if study.is_relevance and is_voting:
        labels_by_case = SpooledGroups(counted_labels)
        expected = (
            _ExportedConsensus(
                row["case_id"], sentences[row["identity"]], row["has_consensus"], labels_by_case[row["identity"]]
            )
            for _, row in cases
        )
        parsed.warnings.update((warning, []) for warning in _check_consensus_reproducible(study, expected))
    return parsed


def _check_consensus_reproducible(study: Study, expected: Iterable[_ExportedConsensus]) -> Iterator[str]:
    if options := _infer_consensus_cli_flags(study, expected):
        # A study with reads has chosen its settings. In one without, a difference is probably a mistake.
        if not Read.objects.filter(case__study=study).exists():
            raise InvalidInputError(
                f"Nothing was imported: {study.slug} would get another consensus than the export's. "
                f"Change its settings, or create it with {options}. You can change them again afterwards."
            )
        yield f"The consensus will differ from the export's, which has {options}"


def _iter_labels_by_read(
    release: ReleaseReader, sentences: SpooledGroups[CaseIdentity, ReleaseRow]
) -> Iterator[tuple[tuple[CaseIdentity, int], tuple[int, str | None]]]:
    """Yield each label's case and read number, with its position and value."""
    get_sentence_count = lru_cache(maxsize=1)(sentences.get_size)
    for table in (LABELS_TABLE, UNCOUNTED_LABELS_TABLE):
        for row_number, row in release.iter_rows(table, ["read", "position"], parsers={"label": parse_relevance_label}):
            if not 1 <= row["position"] <= get_sentence_count(row["identity"]):
                raise InvalidInputError(
                    f"Row {row_number} of {table.get_path(release.format)} labels no sentence of the export."
                )
            yield (row["identity"], row["read"]), (row["position"], row["label"])


def _infer_consensus_cli_flags(study: Study, cases: Iterable[_ExportedConsensus]) -> str:
    """Return the `create_study` flags that reproduce the consensus of `cases`, or "" if `study` already does."""
    rules = list(dict.fromkeys((study.rule, *Study.Rule.values)))
    read_counts: dict[bool, set[int]] = {True: set(), False: set()}
    for case in cases:
        if not case.matches_vote_counts():
            raise InvalidInputError(
                f"The export's labels of {format_quoted(case.case_id)} do not add up to its votes: rows are missing."
            )
        read_counts[case.has_consensus].add(len(case.counted_labels))
        if case.has_consensus:
            rules = list(filter(case.matches_rule, rules))
    upper_bound, lower_bound = min(read_counts[True], default=None), 1 + max(read_counts[False], default=0)
    if not rules or upper_bound is not None and lower_bound > upper_bound:
        raise InvalidInputError("The export's consensus does not follow from its labels, so it has been edited.")
    min_reads = max(lower_bound, min(study.min_reads, upper_bound or study.min_reads))
    if (rules[0], min_reads) == (study.rule, study.min_reads):
        return ""
    return f"--reads {max(min_reads, study.read_target)} --min-reads {min_reads} --rule {rules[0]}"


def _match_cases_to_release(
    study: Study, cases: Iterable[tuple[int, ReleaseRow]], sentences: SpooledGroups[CaseIdentity, ReleaseRow]
) -> dict[CaseIdentity, dict[int, str]]:
    """Return the adjudicated labels of each case whose key and sentences in `study` equal the release's."""
    keys, adjudicated_labels = SpooledDict((row["identity"], row["answer"]) for _, row in cases), {}
    stored = study.cases.values_list("external_id", "variant", "sentences", "answer")
    for case_id, variant, texts, key in stored.iterator():
        if keys.get(identity := (case_id, variant)) == key:
            rows = sentences[identity]
            if [text.split() for text in texts] == [row["text"].split() for row in rows]:
                adjudicated_labels[identity] = _get_adjudicated_labels(rows)
    return adjudicated_labels


def _merge_answer_rows(release: ReleaseReader) -> Spool[tuple[int, ReleaseRow]]:
    """Merge each read's rows, one per question, into its first row, with all their answers under "answers"."""
    reads: SpooledDict[tuple[CaseIdentity, int], tuple[int, ReleaseRow]] = SpooledDict()
    for row_number, row in release.iter_rows(ANSWERS_TABLE, _ANSWER_COLUMNS, parsers=_NAME_PARSERS):
        if not (row["answer"] or row.get("dont_know")):
            raise InvalidInputError(
                "This release withholds readers' answers, as its study was still open. Ask for a later one."
            )
        key, row["answers"] = (row["identity"], row["read"]), {row["question"]: row["answer"]}
        first_row_number, first_row = reads.setdefault(key, (row_number, row))
        if first_row is not row:
            first_row["answers"] |= row["answers"]
            reads[key] = first_row_number, first_row
    if not reads:
        raise InvalidInputError("The export has no reads.")
    return Spool(read for _, read in reads.iter_items())


def _parse_release_read_row(
    study: Study, case: IndexedCase, row: ReleaseRow, labels: list[str | None], voting_cohorts: set[str]
) -> ExportedRead:
    answers = row["answers"]
    if answers.keys() != set(study.question_names):
        raise InvalidInputError(
            f"The export's questions are {', '.join(map(format_quoted, answers))}, and those of {study.slug} are "
            f"{', '.join(map(format_quoted, study.question_names))}. Make them the same in the study's settings."
        )
    if row.get("dont_know"):
        answers, labels = {}, []
    elif not study.is_relevance:
        answers = {name: parse_yes_no(answer, name) for name, answer in answers.items()}
    elif not set(answers.values()) <= case.options.keys():
        raise InvalidRowError(f"the answer is not an option of {case}")
    if not row["reader"]:
        raise InvalidRowError("reader is blank")
    durations = [row[name] for name in ("seconds", "label_seconds") if row[name] is not None]
    if not all(0 <= seconds < 10**9 for seconds in durations):
        raise InvalidRowError("its time is no number of seconds")
    read = ExportedRead(case, row["reader"], row["cohort"], sum(durations) if durations else None, answers, labels)
    read.purpose = _Purpose.REPEAT if row["repeat"] else _Purpose.STUDY
    read.policy = row.get("policy") or ""
    if read.policy not in ("", *Read.Policy.values):
        raise InvalidRowError(f"policy is not one of {', '.join(Read.Policy.values)}")
    read.dont_know = row.get("dont_know", False)
    for name, kind, value in parse_exported_responses(row):
        read.responses[name], read.response_kinds[name] = value, kind
    for name in _FLAG_COLUMNS:
        setattr(read, name, row[name])
    # A compared cohort's reads have labels in the export, unless they were imported without any.
    if study.is_relevance and read.is_uncounted_eligible and not (read.surplus or read.answer_only):
        read.labelling_skipped = not labels and (not row["imported"] or read.cohort in voting_cohorts)
    return read


def _build_adjudication_read(case: IndexedCase, adjudicated_labels: dict[int, str]) -> ExportedRead:
    labels = [adjudicated_labels.get(position) for position in range(1, case.sentence_count + 1)]
    return ExportedRead(
        case, _ADJUDICATOR_READER_NAME, _ADJUDICATOR_COHORT_NAME, None, {}, labels, purpose=_Purpose.ADJUDICATION
    )
