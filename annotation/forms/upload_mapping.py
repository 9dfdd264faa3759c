"""The form that sets how an uploaded file is read: its encoding, each field's columns, and its coded values."""

from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any
from urllib.parse import quote

from django import forms
from django.utils.text import capfirst

from annotation.domain.labels import HIGH, IRRELEVANT, LOW
from annotation.domain.protocols import NO, YES
from annotation.domain.question_kinds import CONFIDENCE_SPEC
from annotation.models import Cohort, Study, Tag, Upload
from annotation.parsers.pattern_suggestions import suggest_patterns
from annotation.parsers.tables import SERIES_FIELDS
from annotation.parsers.text_decoding import COMMON_ENCODINGS
from annotation.services.imports.cohort_roles import IMPORTED_COHORT_ROLES
from annotation.services.imports.importer_registry import IMPORTERS

# Never a column key. The stylesheet shows a field's text box for the last two.
_NO_COLUMN, _CONSTANT, _TYPED_SELECTOR = "(none)", "(constant)", "(typed)"
_FIELD_LABELS = {
    "id": "Case id",
    "text": "Vignette",
    "sentences": "Sentences, if already split",
    "figures": "Figures' file names",
    "position": "Sentence number",
    "dont_know": "“I don't know”, yes or no",
    "reference": "Reference answers, all questions",
}
_OPTION_NAMES = ("encoding", "answer_base", "cohort", "cohort_role", "allow_unlabelled")
_Choices = list[tuple[str, str]]
_LABEL_MEANINGS = [(label, capfirst(label)) for label in (HIGH, LOW, IRRELEVANT)] + [("n/a", "No label")]
_MEANINGS_BY_FIELD: dict[str, _Choices] = {
    "variant": [("original", "The original case")],
    "labels": _LABEL_MEANINGS,
    "self_report": _LABEL_MEANINGS,
    "confidence": [(value, f"{value}: {label}") for value, label in CONFIDENCE_SPEC.choices.items()],
    "tag": [*Tag.Kind.choices, ("none", "No tag")],
}


class MappingForm(forms.Form):
    def __init__(self, study: Study, upload: Upload, data: Any = None) -> None:
        super().__init__(data)
        self.study, self.upload = study, upload
        self.schema = IMPORTERS[upload.kind].build_schema(study, upload.choices)
        # A file that could not be opened has no columns, and only its encoding can be chosen.
        self.field_names = list(self.schema.aliases) if upload.findings.get("columns") else []
        self.codes_by_input: dict[str, tuple[str, str]] = {}
        for name in self.field_names:
            self.add_column_fields(name)
            self.add_code_fields(name)
        self.add_option_fields()

    def get_field_label(self, name: str) -> str:
        if name == "answer" and self.upload.kind == "cases":
            return "Answer key"
        if name == "answer" and name in self.schema.question_fields:
            return "Answers, all questions"
        if name == "question" and self.upload.kind != "cases":
            return "Question, if a row has one answer"
        return _FIELD_LABELS.get(name, capfirst(name.replace("_", " ")))

    def add_choice_field(self, name: str, label: str, choices: Any, initial: Any) -> None:
        self.fields[name] = forms.ChoiceField(label=label, choices=choices, required=False, initial=initial)

    def add_option_fields(self) -> None:
        choices = self.upload.choices
        encodings = [("", "Unicode (UTF-8)"), *COMMON_ENCODINGS.items()]
        self.add_choice_field("encoding", "Encoding", encodings, choices.get("encoding"))
        if self.field_names and self.upload.kind == "cases" and self.study.is_relevance:
            self.fields["answer_base"] = forms.TypedChoiceField(
                label="Numbers as keys",
                choices=[("", "Tell from the file"), (0, "0 is the first option"), (1, "1 is the first option")],
                coerce=int,
                empty_value=None,
                required=False,
                initial=choices.get("answer_base"),
            )
        if self.field_names and self.upload.kind == "reads":
            self.fields["cohort"] = forms.CharField(
                label="Put all its readers in the cohort", max_length=100, required=False, initial=choices.get("cohort")
            )
            roles = [("", "Not chosen"), *((role, Cohort.Role(role).label) for role in IMPORTED_COHORT_ROLES)]
            self.add_choice_field("cohort_role", "Role of a new cohort", roles, choices.get("cohort_role"))
            if self.study.is_relevance:
                self.fields["allow_unlabelled"] = forms.BooleanField(
                    label="The readers gave no labels", required=False, initial=choices.get("allow_unlabelled")
                )

    def add_column_fields(self, name: str) -> None:
        """Add the field's first column, its last column if it may span several, and a text box."""
        file_columns = self.upload.findings["columns"]
        columns = [(key, f"{title} ({example})" if example else title) for key, title, example in file_columns]
        suggestions = suggest_patterns([title for _, title, _ in file_columns], self.schema, name)
        patterns = [(pattern, f"{pattern} ({count} columns)") for pattern, count in suggestions]
        first, last, text = self.split_stored_choice(name, {key for key, _ in columns + patterns})
        matched_columns = self.upload.findings.get("matched", {}).get(name)
        automatic_label = "Automatic" if first else "None found"
        if matched_columns and not first:
            suffix = f" to {matched_columns[-1]}" if matched_columns[1:] else ""
            automatic_label = f"Found: {matched_columns[0]}{suffix}"
        choices: list[Any] = [("", automatic_label), (_NO_COLUMN, "No column"), (_CONSTANT, "The same in every row…")]
        choices += [(_TYPED_SELECTOR, "A pattern or list that I type…")]
        choices += [("Repeated columns", patterns)] * bool(patterns) + [("Columns", columns)]
        label = self.get_field_label(name)
        self.add_choice_field(f"first-{name}", label, choices, first)
        self.fields[f"text-{name}"] = forms.CharField(
            label="Value or pattern", max_length=2000, required=False, initial=text
        )
        if name in SERIES_FIELDS:
            self.add_choice_field(f"last-{name}", f"Last column of the {name}", [("", "Not chosen"), *columns], last)

    def split_stored_choice(self, name: str, selectable_keys: set[str]) -> tuple[str, str, str]:
        """Return the initial first column, last column and text of the field `name`."""
        if (constant := self.upload.choices.get("constants", {}).get(name)) is not None:
            return _CONSTANT, "", constant
        if not (selector := self.upload.choices.get("mapping", {}).get(name)):
            return "" if selector is None else _NO_COLUMN, "", ""
        first, _, last = selector.partition(":") if name in SERIES_FIELDS else (selector, "", "")
        return (first, last, "") if {first, last or first} <= selectable_keys else (_TYPED_SELECTOR, "", selector)

    def add_code_fields(self, name: str) -> None:
        """Add a choice of meaning for each distinct value of the field `name`, if its meanings are a fixed set."""
        stored_codes = self.upload.choices.get("recodes", {}).get(name, {})
        if meanings := self.list_meanings(name):
            for code in self.upload.findings.get("codes", {}).get(name, ()):
                input_name = f"recode-{name}-{quote(code, safe='')}"
                self.codes_by_input[input_name] = (name, code)
                label = f"“{code}” in {name.replace('_', ' ')}"
                self.add_choice_field(input_name, label, [("", "As written"), *meanings], stored_codes.get(code))

    def list_meanings(self, name: str) -> _Choices:
        if name == "question" and self.upload.kind != "cases":
            return [(question, question) for question in self.study.question_names]
        if name == "answer" or name in self.study.question_names or name.startswith("reference"):
            letters = [(letter, f"Option {letter}") for letter in ascii_uppercase[:10]]
            return letters if self.study.is_relevance else [(YES, "Yes"), (NO, "No")]
        return _MEANINGS_BY_FIELD.get(name, [])

    def list_column_groups(self) -> list[list[forms.BoundField]]:
        input_names = [[f"{part}-{name}" for part in ("first", "text", "last")] for name in self.field_names]
        return [[self[name] for name in names if name in self.fields] for names in input_names]

    def list_code_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.codes_by_input]

    def list_option_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in _OPTION_NAMES if name in self.fields]

    def clean(self) -> None:
        data = self.cleaned_data
        keys_by_title = {title: key for key, title, _ in self.upload.findings.get("columns", [])}
        for name in self.field_names:
            first = data.get(f"first-{name}")
            if first in (_CONSTANT, _TYPED_SELECTOR) and not data.get(f"text-{name}"):
                self.add_error(f"text-{name}", "Type the value or pattern.")
            if data.get(f"last-{name}"):
                # With a last column, the first defaults to the one that the preview found.
                matched_columns = self.upload.findings.get("matched", {}).get(name, [""])
                data[f"first-{name}"] = first = first or keys_by_title.get(matched_columns[0])
                if first not in keys_by_title.values():
                    self.add_error(f"last-{name}", "Choose one first column too, or no last column.")

    def iter_selectors(self) -> Iterator[tuple[str, str]]:
        for name in self.field_names:
            first, last = self.cleaned_data[f"first-{name}"], self.cleaned_data.get(f"last-{name}")
            if first == _TYPED_SELECTOR:
                yield name, self.cleaned_data[f"text-{name}"]
            elif first and first != _CONSTANT:
                yield name, "" if first == _NO_COLUMN else f"{first}:{last}" if last else first

    def get_parser_arguments(self) -> dict[str, Any]:
        data = self.cleaned_data
        arguments = self.upload.choices | {name: data[name] for name in _OPTION_NAMES if name in self.fields}
        if not self.field_names:
            return arguments
        # A field whose codes the preview could not list keeps its stored meanings.
        recodes = self.upload.choices.get("recodes", {}) | {name: {} for name, _ in self.codes_by_input.values()}
        for input_name, (name, code) in self.codes_by_input.items():
            if data[input_name]:
                recodes[name][code] = data[input_name]
        return arguments | {
            "mapping": dict(self.iter_selectors()),
            "constants": {
                name: data[f"text-{name}"] for name in self.field_names if data[f"first-{name}"] == _CONSTANT
            },
            "recodes": {name: codes for name, codes in recodes.items() if codes},
        }
