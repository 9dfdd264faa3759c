"""The forms that a reader submits before the first case and after the last."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.db import transaction

from annotation.domain import question_kinds
from annotation.domain.routing import MAX_SPECIALTY_LENGTH
from annotation.models import Question, Reader
from annotation.services.participants import consent, questionnaires

_PROFILE_FIELDS = ("training", "specialty", "years")


def build_questionnaire_field(question: Question) -> forms.Field:
    label = question.text if question.required else f"{question.text} (optional)"
    field_options: dict[str, Any] = {"label": label, "required": question.required}
    if question.kind == Question.Kind.NUMBER:
        limit = question_kinds.MAX_NUMBER_MAGNITUDE
        return forms.FloatField(min_value=-limit, max_value=limit, **field_options)
    if question.kind == Question.Kind.TEXT:
        return forms.CharField(
            max_length=question_kinds.MAX_TEXT_LENGTH, widget=forms.Textarea({"rows": 2}), **field_options
        )
    widget = forms.RadioSelect({"data-kind": question.kind})
    return forms.ChoiceField(choices=question.spec.choices, widget=widget, **field_options)


def build_unbound_form(questions: Mapping[str, Question], initial: dict[str, str] | None = None) -> forms.Form:
    """Return a form that only displays `questions`, which are by field name."""
    form = forms.Form(initial=initial, label_suffix="")
    form.fields.update({name: build_questionnaire_field(question) for name, question in questions.items()})
    return form


def _format_questionnaire_answer(value: str | float | None) -> str:
    return question_kinds.format_number_response(value) if isinstance(value, float) else value or ""


class QuestionnaireForm(forms.Form):
    """One field for each question that `reader` has not answered."""

    def __init__(self, reader: Reader, when: str, data: Any = None) -> None:
        super().__init__(data, label_suffix="")
        self.reader = reader
        self.questions = {
            f"q{question.pk}": question for question in questionnaires.filter_unanswered_questions(reader, when)
        }
        self.fields.update({name: build_questionnaire_field(question) for name, question in self.questions.items()})

    @property
    def question_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.questions]

    def save(self) -> None:
        values = {
            question: _format_questionnaire_answer(self.cleaned_data[name]) for name, question in self.questions.items()
        }
        questionnaires.save_questionnaire_responses(reader=self.reader, values=values)


class OnboardingForm(QuestionnaireForm):
    """Consent, profile and opening questions, without those that `reader` has already submitted."""

    def __init__(self, reader: Reader, data: Any = None) -> None:
        super().__init__(reader, Question.When.BEFORE, data)
        self.consent_text = consent.get_current_consent_text(reader.study)
        self.withdrawal_terms = consent.WITHDRAWAL_TERMS
        self.latest_consent = reader.consents.select_related("text").order_by("text__version").last()
        if self.latest_consent is None:
            self.add_profile_fields()
        if self.latest_consent is None or self.latest_consent.text.version != self.consent_text.version:
            error_messages = {"required": "Tick this box to take part."}
            self.fields["agree"] = forms.BooleanField(label=consent.AGREEMENT_LABEL, error_messages=error_messages)

    def add_profile_fields(self) -> None:
        training_choices = [("", "Choose…"), *Reader.Training.choices]
        specialty_widget = forms.TextInput({"list": "specialties"})
        self.fields["training"] = forms.ChoiceField(label="Training level", choices=training_choices)
        self.fields["specialty"] = forms.CharField(
            label="Specialties, if any",
            help_text="Separate several with commas.",
            max_length=MAX_SPECIALTY_LENGTH,
            required=False,
            widget=specialty_widget,
        )
        self.fields["years"] = forms.IntegerField(label="Years in practice", min_value=0, max_value=80)
        other_profiles = Reader.objects.filter(user_id=self.reader.user_id or 0).exclude(training="").order_by("pk")
        self.initial = dict(other_profiles.values(*_PROFILE_FIELDS).last() or {})

    def clean_agree(self) -> bool:
        if self.data.get("version") != str(self.consent_text.version):
            raise forms.ValidationError("The consent text has just changed. Please read it again.")
        return True

    @transaction.atomic
    def save(self) -> None:
        super().save()
        if "training" in self.fields:
            active_reader = Reader.objects.filter(pk=self.reader.pk, withdrawn_at=None)
            active_reader.update(**{name: self.cleaned_data[name] for name in _PROFILE_FIELDS})
        if "agree" in self.fields:
            consent.record_consent(reader=self.reader, version=self.consent_text.version)
