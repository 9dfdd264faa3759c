from datetime import timedelta
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.text import slugify

from annotation.domain import protocols
from annotation.forms.versioning import VersionedForm
from annotation.models import Study
from annotation.models.studies import MAX_REPEAT_DELAY
from annotation.services.studies.questions import MAX_STUDY_QUESTION_COUNT

_ONE_DAY = timedelta(days=1)


class MultilineTextField(forms.CharField):
    """A textarea that converts CRLF line endings to LF."""

    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class NewStudyForm(forms.Form):
    title = forms.CharField(max_length=200, help_text="Readers see it.")
    slug = forms.CharField(
        label="Short name",
        required=False,
        help_text="For addresses and file names, and fixed from now on. Leave it empty to use the title.",
    )
    protocol = forms.ChoiceField(
        label="What physicians do",
        widget=forms.RadioSelect,
        initial=protocols.RELEVANCE,
        choices=[
            (protocols.RELEVANCE, "Relevance: answer a question and, if right, label each sentence"),
            (protocols.TRIAGE, "Triage: answer yes/no questions on the care that a patient needs"),
            (protocols.RUBRIC, "Rubric: say whether a model's reply meets a criterion"),
        ],
    )

    def clean_slug(self) -> str:
        return self.cleaned_data["slug"] or slugify(self.cleaned_data.get("title", ""))[:64]


def _build_min_max_form_field(model_field: models.Field, **options: Any) -> forms.Field | None:
    """Build a form field whose `min` and `max` attributes come from the validators of `model_field`."""
    validators = (each for each in model_field.validators if isinstance(each, MinValueValidator | MaxValueValidator))
    limits: dict[str, Any] = {validator.code: validator.limit_value for validator in validators}
    return model_field.formfield(**limits, **options)


class SettingsForm(VersionedForm, forms.ModelForm):
    """Validates an unsaved `Study`. The view passes `cleaned_data` to `update_study`."""

    rule = forms.ChoiceField(
        label="Consensus rule",
        choices=Study.Rule.choices,
        help_text="Majority goes by the votes for each label. Mean, as in MedPAIR, averages them.",
    )
    # The model stores these two in different units.
    repeat_share = forms.FloatField(
        label="Cases shown again (%)",
        min_value=0,
        max_value=100,
        help_text="Of each reader's reads from now on, to measure their consistency. Repeats never vote.",
    )
    repeat_delay = forms.FloatField(
        label="Days before a case is shown again", min_value=0, max_value=MAX_REPEAT_DELAY.days
    )

    class Meta:
        model = Study
        fields = [
            "title",
            "contact",
            "read_target",
            "attempt_cap",
            "stopping",
            "min_reads",
            "rule",
            "table_units",
            "pass_mark",
            "hours_budget",
        ]
        formfield_callback = _build_min_max_form_field
        labels = {
            "contact": "Whom readers contact",
            "attempt_cap": "Attempts",
            "stopping": "Stopping",
            "min_reads": "Reads for a consensus",
            "table_units": "Tables",
            "hours_budget": "Budget (physician hours)",
            "pass_mark": "Pass mark (%)",
        }
        help_texts = {
            "contact": "A name, and an address or phone number. If it is empty, readers see an admin's address.",
            "read_target": "Counted reads wanted for each case.",
            "attempt_cap": "Reads and skips before a case is set aside.",
            "stopping": "Early sets hopeless cases aside, and routes hard ones. Fixed uses every attempt.",
            "min_reads": "At most the read target.",
            "hours_budget": "The study pauses when it is spent, and opens again if you raise it. Empty: no limit.",
            "pass_mark": "On the qualifying cases, if any. Those who have passed stay in.",
        }

    def __init__(self, study: Study, data: Any = None) -> None:
        initial = {name: getattr(study, name) for name in self.base_fields}
        initial |= {
            "hours_budget": study.hours_budget and f"{study.hours_budget:.15g}",
            "repeat_share": f"{100 * study.repeat_share:g}",
            "repeat_delay": f"{study.repeat_delay / _ONE_DAY:g}",
        }
        super().__init__(data, initial=initial)
        # Last, so that the two fields of repeats stay side by side.
        self.fields["hours_budget"] = self.fields.pop("hours_budget")
        if not study.is_relevance:
            for name in ("stopping", "min_reads", "rule", "pass_mark"):
                del self.fields[name]
        else:
            self.fields["stopping"].required = False
            self.fields["stopping"].widget.choices = [(name, name.capitalize()) for name in Study.Stopping.values]
        if not study.is_relevance or study.cases.exists():
            del self.fields["table_units"]
        else:
            self.fields["table_units"].required = False

    def clean_stopping(self) -> str:
        return self.cleaned_data["stopping"] or self.initial["stopping"]

    def clean_table_units(self) -> str:
        return self.cleaned_data["table_units"] or self.initial["table_units"]

    def clean_repeat_share(self) -> float:
        return self.cleaned_data["repeat_share"] / 100

    def clean_repeat_delay(self) -> timedelta:
        return self.cleaned_data["repeat_delay"] * _ONE_DAY

    def clean(self) -> None:
        # Not calling `ModelForm.clean` skips the check constraint, whose error would repeat that of `Study.clean`.
        if "min_reads" not in self.fields:
            self.cleaned_data["min_reads"] = self.cleaned_data.get("read_target", 1)


class TextsForm(VersionedForm):
    instructions = MultilineTextField(12, help_text="Read before the first case.")
    guide = MultilineTextField(10, label="Guide to the labels", help_text="Kept in view while labelling.")
    consent = MultilineTextField(
        14, label="Consent text", help_text="If you change it, every reader is asked to agree again."
    )

    def __init__(self, study: Study, consent: str, data: Any = None) -> None:
        texts = {"instructions": study.instructions, "guide": study.guide, "consent": consent}
        super().__init__(data, initial={name: text.strip() for name, text in texts.items()})
        if not study.is_relevance:
            del self.fields["guide"]


class QuestionsForm(VersionedForm):
    """Fields are keyed by the stored question's name, so that a merge never mixes two questions."""

    def __init__(self, study: Study, data: Any = None) -> None:
        super().__init__(data)
        questions = study.questions + [{"name": "", "text": ""}] * (len(study.questions) < MAX_STUDY_QUESTION_COUNT)
        self.question_names = [question["name"] for question in questions]
        for question in questions:
            for key, label in (("text", "Wording"), ("name", "Short name")):
                field = forms.CharField(label=label, required=False, initial=question[key])
                self.fields[f"{key}-{question['name']}"] = field

    def get_rows(self) -> list[dict[str, forms.BoundField]]:
        return [{key: self[f"{key}-{name}"] for key in ("name", "text")} for name in self.question_names]

    def get_questions(self) -> list[dict[str, str]]:
        rows = [{key: self.cleaned_data[field.name] for key, field in row.items()} for row in self.get_rows()]
        return [question for question in rows if any(question.values())]
