import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.question_kinds import CONFIDENCE, CONFIDENCE_SPEC, NUMBER, QuestionSpec
from annotation.domain.read_transitions import DONT_KNOW, FINISHED
from annotation.domain.text import format_quoted
from annotation.parsers import answer_keys, case_parser, cell_parsers
from annotation.parsers.case_index import CaseIndex, IndexedCase
from annotation.parsers.cell_parsers import LABEL_SYNONYMS, normalize_label_text, parse_integer
from annotation.parsers.column_selectors import Column
from annotation.parsers.field_bindings import CONTEXT_FIELDS, FieldBindings
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.record_mapping import LIST_FIELDS, MappedRecord, RecordMapper
from annotation.parsers.responses import is_dont_know_text, parse_response
from annotation.parsers.tables import MAX_COLUMN_COUNT, SERIES_FIELDS, FieldSchema, normalize_column_name

CASE_ID_SYNONYMS = {"case_id": "case question_id qid item_id id", "variant": "perturbation"}
READER_SYNONYMS = {
    "reader": "reader_id annotator annotator_id rater rater_id physician physician_id labeler labeller "
    "user_id user anonymized_physician_ids",
    "cohort": "",
    "seconds": "duration duration_seconds duration_in_seconds time_seconds seconds_spent",
}
POSITION_SYNONYMS = {"position": "sentence_position sentence_number"}
_ANSWER_SYNONYMS = {"answer": "response choice selected_option", "met": "binary_labels criteria_met grade"}
_LABEL_COLUMN_REGEX = r"(?:labels?|sentence|s)\d+"
_DURATION_PATTERN = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:\.\d+)?)")
_SAMPLE_ROW_COUNT = 200


def build_read_schema(protocol: str, question_names: list[str], response_names: Collection[str] = ()) -> FieldSchema:
    fields = CASE_ID_SYNONYMS | READER_SYNONYMS | {name: _ANSWER_SYNONYMS.get(name, "") for name in question_names}
    fields |= {name: "" for name in ("dont_know", CONFIDENCE, *response_names) if name not in fields}
    if protocol == protocols.RELEVANCE:
        fields |= {"labels": "sentence_labels label"} | POSITION_SYNONYMS
        return FieldSchema(fields, question_names=question_names)
    if protocol == protocols.RUBRIC:
        fields |= {"completion_id": "", "category": ""}
    if not {"answer", "question"}.isdisjoint(question_names):
        return FieldSchema(fields, question_names=question_names)
    fields |= {"answer": _ANSWER_SYNONYMS["answer"], "question": ""}
    question_fields = {"answer": {name: name for name in question_names}}
    return FieldSchema(fields, question_names=question_names, question_fields=question_fields)


def is_reserved_field_name(name: str) -> bool:
    """Return whether a column or field called `name` has a meaning in some protocol's file of reads."""
    schemas = (build_read_schema(protocol, []) for protocol in protocols.PROTOCOLS)
    keys = {key for schema in schemas for key in schema.known_keys}
    keys.update(map(normalize_column_name, [*CONTEXT_FIELDS, *SERIES_FIELDS, *LIST_FIELDS]))
    return (key := normalize_column_name(name)) in keys or bool(re.fullmatch(_LABEL_COLUMN_REGEX, key))


def require_case_id_columns(bindings: FieldBindings, protocol: str, *other_fields: str) -> None:
    """Raise `InvalidInputError` unless `bindings` has a case ID and each of `other_fields`."""
    bindings.require_field("case_id", *(["completion_id"] if protocol == protocols.RUBRIC else []))
    for name in other_fields:
        bindings.require_field(name)


def find_case_for_record(record: MappedRecord, cases: CaseIndex) -> IndexedCase:
    return cases.find_case(case_parser.build_rubric_case_id(record) or record.get("case_id"), record.get("variant"))


def reject_position_zero(position: Any, row_number: int) -> None:
    """Reject the whole file: skipping such rows as invalid would leave every other value on the wrong sentence."""
    if parse_integer(position) == 0:
        raise InvalidInputError(f"Row {row_number} has position 0, but positions start at 1. Add 1 to each.")


@dataclass(slots=True)
class ReadDraft:
    case: IndexedCase
    reader: str
    cohort: str
    seconds: float | None
    answers: dict[str, str]
    labels: list[str | None]
    ignored_label_count: int = 0
    # A relevance read's answer, which is resolved once the notations of the whole file are known.
    choice: answer_keys.ParsedChoice | None = None
    # The role of `cohort`, if the import creates it.
    cohort_role: str | None = None
    dont_know: bool = False
    responses: dict[str, str] = field(default_factory=dict)

    def is_stored_as(self, answers: dict[str, str], labels: list[str | None], responses: dict[str, str]) -> bool:
        """Return whether a read with these values holds all of this draft. A file may omit responses."""
        return (self.answers, self.labels) == (answers, labels) and self.responses.items() <= responses.items()

    @property
    def state(self) -> str:
        return DONT_KNOW if self.dont_know else FINISHED

    @property
    def vote_count(self) -> int:
        return len(self.labels) - self.labels.count(None) + self.ignored_label_count

    @property
    def correct(self) -> bool | None:
        return self.answers[protocols.KEYED_QUESTION] == self.case.answer if self.case.answer and self.answers else None


class ReadRecordParser:
    def __init__(
        self, mapper: RecordMapper, protocol: str, cases: CaseIndex, read_questions: dict[str, QuestionSpec]
    ) -> None:
        self.mapper, self.bindings, self.cases = mapper, mapper.bindings, cases
        self.question_names = mapper.schema.question_names
        self.is_relevance = protocol == protocols.RELEVANCE
        require_case_id_columns(self.bindings, protocol, "reader")
        self.bind_response_columns(read_questions)
        if self.is_relevance:
            self.bindings.require_field(protocols.KEYED_QUESTION)
            self.bind_label_columns()
        else:
            self.bind_answer_columns()
        # In a wide file, one duration covers all of a row's reads, such as a whole survey.
        if "seconds" in self.bindings and len(self.bindings.build_layouts()) > 1:
            self.bindings.unbind_automatic_field("seconds")
        self.decimal_commas = cell_parsers.has_decimal_commas(mapper.iter_cells("seconds"))

    def bind_response_columns(self, read_questions: dict[str, QuestionSpec]) -> None:
        """Select the questions that have a column. Confidence that the study does not ask may have another scale."""
        bindings = self.bindings
        names = [name for name in ("dont_know", CONFIDENCE, *read_questions) if name not in self.question_names]
        if (
            CONFIDENCE in names
            and CONFIDENCE in bindings
            and not (CONFIDENCE in read_questions or bindings.is_explicit(CONFIDENCE))
        ):
            bindings.unbind_automatic_field(CONFIDENCE)
            self.mapper.table.warnings.append(
                "The study does not ask for confidence. If it is from 1 (a guess) to 5, add --map confidence=COLUMN"
            )
        questions = {CONFIDENCE: CONFIDENCE_SPEC} | read_questions
        self.read_questions = [questions[name] for name in questions if name in names and name in bindings]
        self.has_dont_know_field = "dont_know" in names and "dont_know" in bindings
        self.decimal_comma_names = {
            name
            for name, kind, _ in self.read_questions
            if kind == NUMBER and cell_parsers.has_decimal_commas(self.mapper.iter_cells(name))
        }

    def bind_answer_columns(self) -> None:
        """Require an answer to each question: a column each, or `answer`, which a long file gives row by row."""
        bindings, has_answer_field = self.bindings, bool(self.mapper.schema.question_fields)
        if has_answer_field and any(name in bindings for name in self.question_names):
            bindings.unbind_automatic_field("answer")
        if not has_answer_field or "answer" not in bindings:
            for name in self.question_names:
                bindings.require_field(name)
        if has_answer_field:
            if self.bindings.has_single_column("answer") and len(self.question_names) > 1 and "question" in bindings:
                self.mapper.grouping = ("answer", "question")
            else:
                bindings.unbind_automatic_field("question")

    def bind_label_columns(self) -> None:
        """Reject label columns that are unmapped or skip a number, which would lose or shift votes."""
        bindings = self.bindings
        if columns := bindings.find_series_columns("labels", _LABEL_COLUMN_REGEX):
            numbers = [int(re.sub(r"\D", "", column.key)[:9]) for column in columns]
            if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
                raise bindings.finder.build_error("The label columns skip a number; list them with --map labels=A,B,C")
            bindings.bind_columns("labels", columns, is_series=True)
        if self.has_one_label_per_row():
            self.mapper.grouping = ("labels", "position")
        elif "position" in bindings and bindings.is_explicit("position"):
            raise InvalidInputError("position applies to a file with one label in each row. Map labels to one column.")
        else:
            bindings.unbind_automatic_field("position")
        free_columns = [] if "labels" in bindings or bindings.is_explicit("labels") else bindings.list_free_columns()
        if columns := list(filter(self.has_label_text, free_columns)):
            advice = "columns, as in --map labels=FIRST:LAST" if columns[1:] else "column, as in --map labels=COLUMN"
            raise InvalidInputError(
                f"The column {format_quoted(columns[0].name)} seems to hold labels. "
                f"Name the label {advice}, or remove the labels."
            )

    def has_one_label_per_row(self) -> bool:
        """Return False also where a column named `position` is not a sentence's, such as the reader's job."""
        if "position" not in self.bindings or not self.bindings.has_single_column("labels"):
            return False
        labels, positions = (islice(self.mapper.iter_cells(name), _SAMPLE_ROW_COUNT) for name in ("labels", "position"))
        list_flags = list(map(_has_several_labels, labels))
        return self.bindings.is_explicit("position") or (
            any(parse_integer(position) is not None for position in positions) and 2 * sum(list_flags) < len(list_flags)
        )

    def has_label_text(self, column: Column) -> bool:
        cells = self.mapper.table.iter_values(column.key)
        return any(LABEL_SYNONYMS.get(normalize_label_text(str(cell))) for cell in cells)

    def parse_record(self, record: MappedRecord) -> ReadDraft:
        case = find_case_for_record(record, self.cases)
        if not (reader := cell_parsers.parse_name_cell(record.get("reader"), "reader")):
            raise InvalidRowError("reader is blank")
        cohort = cell_parsers.parse_name_cell(record.get("cohort"), "cohort", max_length=100)
        draft = ReadDraft(case, reader, cohort, self.parse_seconds(record.get("seconds")), {}, [])
        for question in self.read_questions:
            name = question.name
            if response := parse_response(question, record.get(name), decimal_commas=name in self.decimal_comma_names):
                draft.responses[name] = response
        if self.is_dont_know(record, case):
            draft.dont_know = True
            draft.responses.pop(CONFIDENCE, None)
            return draft
        if not self.is_relevance:
            draft.answers = {name: cell_parsers.parse_yes_no(record.get(name), name) for name in self.question_names}
            return draft
        draft.choice = _parse_reader_choice(record.get(protocols.KEYED_QUESTION), case)
        cells = _list_labels_by_position(record) if self.mapper.grouping else record.get("labels")
        labels = [cell_parsers.parse_relevance_label(cell, "labels") for cell in cell_parsers.split_list_cell(cells)]
        _reject_labels_of_whole_tables(labels, case)
        draft.labels = labels[: case.text_unit_count] + [None] * (case.text_unit_count - len(labels))
        for position in case.figure_positions:
            draft.labels.insert(position - 1, None)
        draft.ignored_label_count = sum(label is not None for label in labels[case.text_unit_count :])
        return draft

    def is_dont_know(self, record: MappedRecord, case: IndexedCase) -> bool:
        """Return whether the `dont_know` field or every answer says "I don't know", unless an option does too."""
        answers = [record.get(name) for name in self.question_names]
        flag = record.get("dont_know") if self.has_dont_know_field else None
        if _is_missing(flag) or cell_parsers.parse_yes_no(flag, "dont_know") == protocols.NO:
            return all(map(is_dont_know_text, answers)) and not any(map(is_dont_know_text, case.options.values()))
        if not all(_is_missing(answer) or is_dont_know_text(answer) for answer in answers):
            raise InvalidRowError("dont_know is true, but the read has an answer")
        return True

    def parse_seconds(self, value: Any) -> float | None:
        if value is None:
            return None
        if match := _DURATION_PATTERN.fullmatch(str(value)):
            return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
        if isinstance(value, str):
            value = re.sub(r"(?<=\d) ?(?:s|secs?|seconds)$", "", value)
        seconds = cell_parsers.parse_number(value, "seconds", decimal_commas=self.decimal_commas)
        if seconds is not None and seconds < 0:
            raise InvalidRowError(f"seconds is {format_quoted(value)}, which is below zero")
        return seconds


def _is_missing(cell: Any) -> bool:
    return cell_parsers.is_blank(cell) or str(cell).casefold() in cell_parsers.MISSING_VALUES


def _reject_labels_of_whole_tables(labels: list[str | None], case: IndexedCase) -> None:
    """Raise if `labels` fit `case` with each table as one unit, as those after a table would land on its rows."""
    last_position = max((position for position, label in enumerate(labels, 1) if label), default=0)
    if last_position == case.whole_table_unit_count != case.text_unit_count:
        raise InvalidRowError(
            f"the read has {last_position} labels, as if a table had one, but {case} needs {case.text_unit_count}, "
            "with one for each table row; import it into a study with --table-units table"
        )


def _has_several_labels(cell: Any) -> bool:
    try:
        return len(cell_parsers.split_list_cell(cell)) > 1
    except InvalidRowError:
        return False


def _parse_reader_choice(answer: Any, case: IndexedCase) -> answer_keys.ParsedChoice:
    try:
        return answer_keys.parse_answer_choice(answer, case.options, allow_number=False)
    except InvalidRowError as error:
        # Survey tools can export an option's number.
        hint = cell_parsers.format_recode_hint("answer", str(answer), "LETTER") if str(answer).isdecimal() else ""
        raise InvalidRowError(f"{error}{hint}") from None


def _list_labels_by_position(record: MappedRecord) -> list[Any]:
    labels = {}
    for text, label in record["labels"].items():
        reject_position_zero(text, record.row_number)
        if not 1 <= (position := parse_integer(text) or 0) <= MAX_COLUMN_COUNT:
            raise InvalidRowError(f"a label's position is {format_quoted(text)}, not a sentence's number")
        labels[position] = label
    return [labels.get(position) for position in range(1, max(labels, default=0) + 1)]
