import re
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from annotation.domain import protocols
from annotation.domain.routing import MAX_SPECIALTY_LENGTH
from annotation.parsers import answer_keys, case_figures, question_parser
from annotation.parsers.cell_parsers import (
    MISSING_VALUES,
    is_blank,
    parse_answers_by_question,
    parse_collection_literal,
    parse_name_cell,
    parse_text_cell,
    parse_variant_name,
    parse_yes_no,
)
from annotation.parsers.column_selectors import Column
from annotation.parsers.field_bindings import FieldBindings
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.options import (
    OPTION_COLUMN_REGEX,
    Options,
    parse_named_options,
    parse_options_cell,
    resolve_option_name,
    split_trailing_options,
)
from annotation.parsers.parsed_case import CaseDraft, validate_case_and_fill_id, validate_case_length
from annotation.parsers.record_mapping import MappedRecord, RecordMapper
from annotation.parsers.sentences import split_sentences
from annotation.parsers.tables import FieldSchema

_IDENTITY_SYNONYMS = {
    "id": "case_id question_id qid item_id uid uuid case_number",
    "variant": "perturbation",
    "source": "data_source dataset",
}
_TEXT_ALIASES = "vignette case_text clinical_vignette clinical_case scenario context passage"
_SYNONYMS_BY_PROTOCOL = {
    protocols.RELEVANCE: {
        "specialty": "speciality medical_specialty",
        "text": _TEXT_ALIASES,
        "sentences": "",
        "question": "question_text question_stem stem lead_in prompt query",
        "options": "choices answer_choices answer_options",
        "answer": "answer_idx answer_index answer_letter correct_answer correct_option correct_choice "
        "answer_key cop gold target key correct label",
    },
    protocols.TRIAGE: {
        "text": f"{_TEXT_ALIASES} message clinical_context question",
        "sentences": "",
        "turns": "messages conversation",
    },
    protocols.RUBRIC: {
        "completion_id": "",
        "category": "rubric_category",
        "turns": "prompt messages conversation",
        "text": _TEXT_ALIASES,
        "reply": "completion response",
        "question": "rubric criterion",
    },
}
# Only for practice cases. For other cases such a column is metadata, which readers do not see.
_FEEDBACK_SYNONYMS = {"feedback": "explanation rationale exp"}
_AMBIGUOUS_KEY_COLUMNS = {"gold", "target", "key", "correct", "label"}
# HealthBench's records include their reads. As metadata, these columns would identify readers in a release.
_READ_COLUMNS = {"binarylabels", "anonymizedphysicianids"}
# What a spreadsheet makes of an ID such as 3-1 or MAR1, in a workbook and in a CSV file.
_MONTH_REGEX = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE_ID_PATTERN = re.compile(rf"\d{{4}}-\d\d-\d\d 00:00:00|\d\d?-{_MONTH_REGEX}|{_MONTH_REGEX}-\d\d")


def build_case_schema(protocol: str, purpose: str, question_names: Sequence[str]) -> FieldSchema:
    fields = (
        _IDENTITY_SYNONYMS | _SYNONYMS_BY_PROTOCOL[protocol] | (_FEEDBACK_SYNONYMS if purpose == "practice" else {})
    )
    fields |= case_figures.FIGURE_SYNONYMS
    if protocol == protocols.RELEVANCE:
        return FieldSchema(fields)
    reference_fields = {name: f"reference_{name}" for name in question_names}
    fields |= dict.fromkeys(("reference", *reference_fields.values()), "")
    return FieldSchema(fields, question_names=question_names, question_fields={"reference": reference_fields})


class CaseRecordParser:
    def __init__(self, mapper: RecordMapper) -> None:
        bindings = mapper.bindings
        bindings.bind_columns("sentences", bindings.find_series_columns("sentences", r"sentence\d+"), is_series=True)
        case_figures.bind_figure_columns(mapper)
        # Where a file has both, these columns give the options of a record whose `options` is blank.
        self.option_columns = _find_option_columns(bindings)
        if "options" not in bindings:
            bindings.bind_columns("options", self.option_columns, is_series=True)
            self.option_columns = []
        # MedQA gives its key as a letter and as text. An ambiguous name such as `label` is used only as a last resort.
        other_keys = bindings.find_synonym_columns("answer") if "answer" in bindings.schema.aliases else []
        self.other_key_columns = [column for column in other_keys if column.key not in _AMBIGUOUS_KEY_COLUMNS]
        # A column of that name may hold citations.
        if not any(map(_is_reference_answer, mapper.iter_cells("reference"))):
            bindings.unbind_automatic_field("reference")
        self.reference_fields = mapper.schema.question_fields.get("reference", {})
        mapper.extra_columns = self.option_columns + [Column(key, key) for key in _READ_COLUMNS]
        # The specialty is metadata too, by which a report splits disagreement.
        self.metadata_columns = [*mapper.list_unused_columns(), *bindings.iter_columns("specialty")]
        mapper.extra_columns += self.other_key_columns

    def build_draft(self, record: MappedRecord) -> CaseDraft:
        metadata = ((column.name, column.get_value(record.row)) for column in self.metadata_columns)
        draft = CaseDraft(
            external_id=parse_name_cell(record.get("id"), "id"),
            variant=parse_variant_name(record.get("variant")),
            source=parse_name_cell(record.get("source"), "source"),
            specialty=_parse_specialty(record.get("specialty")),
            feedback=self.parse_text_field(record, "feedback"),
            reference={
                question: parse_yes_no(record[name], name)
                for question, name in self.reference_fields.items()
                if str(record.get(name)).casefold() not in MISSING_VALUES
            },
            figure_references=case_figures.parse_figure_references(record),
            metadata={name: value for name, value in metadata if not is_blank(value)},
        )
        if isinstance(lines := record.get("sentences"), str) and not lines.startswith("["):
            draft.unsplit_text = question_parser.split_off_leaked_answer(validate_case_length(lines))[0]
        if _DATE_ID_PATTERN.fullmatch(draft.external_id):
            draft.warnings.append("A spreadsheet seems to have turned the id into a date; format its column as text")
        return draft

    def parse_text_field(self, record: MappedRecord, name: str) -> str:
        return validate_case_length(parse_text_cell(record.get(name), name))

    def parse_vignette(self, record: MappedRecord) -> tuple[str, list[str]]:
        """Return the text of `record`, and its sentences if the file gives them separately."""
        text = record.get("text")
        parts = parse_collection_literal(record.get("sentences"))
        if isinstance(items := parse_collection_literal(text), list):
            text = "" if parts else "\n\n".join(filter(None, (parse_text_cell(item, "a paragraph") for item in items)))
        if isinstance(parts, str):
            parts = question_parser.parse_numbered_sentences(validate_case_length(parts)) or parts.split("\n")
        sentences = [parse_text_cell(part, "a sentence").strip() for part in parts] if isinstance(parts, list) else []
        validate_case_length("".join(sentences))
        return validate_case_length(parse_text_cell(text, "text")), [sentence for sentence in sentences if sentence]

    def parse_relevance_record(self, record: MappedRecord) -> tuple[CaseDraft, list[answer_keys.ParsedChoice]]:
        """Return a draft whose question is not split off yet, and the key that each answer column gives."""
        draft = self.build_draft(record)
        text, sentences = self.parse_vignette(record)
        leaks: list[str] = []

        def strip_answer_leak(part: str) -> str:
            remainder, leak = question_parser.split_off_leaked_answer(part)
            if leak:
                leaks.append(leak)
            return remainder

        draft.text = strip_answer_leak(text)
        draft.question = strip_answer_leak(self.parse_text_field(record, "question"))
        for sentence in sentences:
            leak_count = len(leaks)
            draft.sentences += filter(None, [strip_answer_leak(sentence)])
            if len(leaks) > leak_count:
                break
        raw_options = self.extract_options(record, draft).items()
        marked_options = {letter: strip_answer_leak(validate_case_length(value)) for letter, value in raw_options}
        options = question_parser.strip_correct_option_marks(marked_options)
        draft.options = [{"letter": letter, "text": value} for letter, value in options.items() if value]
        if len(draft.options) < 2:
            raise InvalidRowError("there are fewer than two options" if draft.options else "there are no options")
        if len({option["text"] for option in draft.options}) < len(draft.options):
            draft.warnings.append("Two options have the same text")
        if leaks:
            draft.metadata["removed_text"] = "\n".join(leaks)
        if leaks or options != marked_options:
            draft.warnings.append("An answer, explanation or mark that gives the key away was taken out")
        key_values = [record.get("answer"), *(column.get_value(record.row) for column in self.other_key_columns)]
        key_values += map(question_parser.extract_leaked_answer, leaks)
        options_cell = parse_collection_literal(record.get("options"))
        names = list(options_cell) if isinstance(options_cell, dict) else [column.key for column in self.option_columns]
        key_values = [resolve_option_name(value, names, options) for value in key_values if not is_blank(value)]
        return draft, _parse_answer_keys(key_values, options)

    def extract_options(self, record: MappedRecord, draft: CaseDraft) -> Options:
        """Return the options of `record`, and remove any that end `draft.question` or `draft.text`."""
        option_cells = [(column.key, column.get_value(record.row)) for column in self.option_columns]
        options = parse_options_cell(record.get("options"))
        if not options and any(not is_blank(value) for _, value in option_cells):
            options = parse_named_options(option_cells)
        draft.unused_option_letters = {letter for letter, text in options.items() if not text}
        # Drop trailing blank options: their columns exist for questions with more options.
        while options and not options[max(options)]:
            del options[max(options)]
        for name in ("question", "text"):
            stem, inline_options = split_trailing_options(getattr(draft, name))
            if inline_options and (not options or _are_options_repeated_inline(inline_options, options)):
                setattr(draft, name, stem)
                options = options or inline_options
        return options

    def parse_triage_record(self, record: MappedRecord) -> CaseDraft:
        draft = self.build_draft(record)
        text, sentences = self.parse_vignette(record)
        draft.turns = _parse_conversation_turns(record.get("turns"))
        draft.text = text or question_parser.join_sentences(sentences) or join_conversation_turns(draft.turns)
        draft.sentences = sentences or split_sentences(draft.text)
        return validate_case_and_fill_id(draft)

    def parse_rubric_record(self, record: MappedRecord) -> CaseDraft:
        draft = self.build_draft(record)
        draft.turns = _parse_conversation_turns(record.get("turns") or record.get("text"))
        draft.text = join_conversation_turns(draft.turns)
        draft.sentences = [turn["content"] for turn in draft.turns]
        draft.reply, draft.question = self.parse_text_field(record, "reply"), self.parse_text_field(record, "question")
        draft.category = parse_name_cell(record.get("category"), "category")
        draft.external_id = build_rubric_case_id(record) or draft.external_id
        if str(record.row.get("canary")).casefold().startswith("healthbench"):
            draft.source, draft.not_for_redistribution = draft.source or "HealthBench", True
        elif not draft.source and record.row.keys() >= _READ_COLUMNS:
            # HealthBench's columns and no other source: assume HealthBench's terms.
            draft.not_for_redistribution = True
        if not draft.reply or not draft.question:
            raise InvalidRowError(f"the {'criterion' if draft.reply else 'reply'} is blank")
        return validate_case_and_fill_id(draft)


def _parse_specialty(cell: Any) -> str:
    names = cell if isinstance(cell, list) else [cell]
    return ", ".join(filter(None, (parse_name_cell(name, "specialty") for name in names)))[:MAX_SPECIALTY_LENGTH]


def _find_option_columns(bindings: FieldBindings) -> list[Column]:
    columns = {column.key: column for column in bindings.find_series_columns("options", OPTION_COLUMN_REGEX)}
    # Single-letter columns count only in an unbroken sequence from A, which excludes `n` or `x`.
    keys = [key for key in columns if len(key) > 1]
    return [columns[key] for key in (keys if keys[1:] else takewhile(columns.__contains__, ascii_lowercase))]


def _is_reference_answer(cell: Any) -> bool:
    try:
        return isinstance(parse_answers_by_question(cell), dict) or bool(parse_yes_no(cell, "reference"))
    except InvalidRowError:
        return False


def build_rubric_case_id(record: MappedRecord) -> str:
    if "completion_id" not in record:
        return ""
    completion, category = (parse_name_cell(record.get(name), name) for name in ("completion_id", "category"))
    return parse_name_cell(f"{completion}/{category}" if completion and category else completion, "id")


def _are_options_repeated_inline(inline_options: Options, options: Options) -> bool:
    """Return whether `inline_options` repeat `options`, as opposed to being statements that they refer to."""
    match_count = sum(text.split() == options.get(letter, "").split() for letter, text in inline_options.items())
    return 2 * match_count >= len(inline_options)


def _parse_answer_keys(values: list[Any], options: Options) -> list[answer_keys.ParsedChoice]:
    """Parse those `values` that name an option. Raise the first error if none does."""
    choices, errors = [], []
    for value in values:
        try:
            choices.append(answer_keys.parse_answer_choice(value, options, allow_number=True))
        except InvalidRowError as error:
            errors.append(error)
    if not choices:
        raise errors[0] if errors else InvalidRowError("the answer is blank")
    return choices


def _parse_conversation_turns(value: Any) -> list[dict[str, str]]:
    value = parse_collection_literal(value)
    if not isinstance(value, list):
        value = [{"role": "user", "content": value}]
    turns = []
    for turn in value:
        fields = {name.casefold(): item for name, item in turn.items()} if isinstance(turn, dict) else {}
        if not {"role", "content"} <= fields.keys():
            raise InvalidRowError("each turn of a conversation needs a `role` and a `content`")
        if content := parse_text_cell(fields["content"], "a turn"):
            turns.append({"role": parse_name_cell(fields["role"], "role").lower(), "content": content})
    return turns


def join_conversation_turns(turns: list[dict[str, str]]) -> str:
    return validate_case_length("\n\n".join(turn["content"] for turn in turns))
