from typing import Any

from django import forms
from django.http import QueryDict

from annotation.domain.voting import MAX_READ_TARGET
from annotation.forms.versioning import VersionedForm
from annotation.models import Cohort, Question, Role, Study
from annotation.services.participants.cohorts import MAX_INTEGER_VALUE


class CohortForm(VersionedForm):
    name = forms.CharField(max_length=100, help_text="Such as trainees, or board-certified. Readers never see it.")
    role = forms.ChoiceField(label="Its say", choices=Cohort.Role, widget=forms.RadioSelect)
    selection = forms.ChoiceField(label="Its cases", choices=Cohort.Selection, widget=forms.RadioSelect)
    source = forms.ChoiceField(required=False)
    sample_size = forms.IntegerField(
        label="Cases in the sample", required=False, min_value=1, max_value=MAX_INTEGER_VALUE
    )
    sample_seed = forms.IntegerField(
        label="Seed",
        required=False,
        min_value=0,
        max_value=MAX_INTEGER_VALUE,
        help_text="Cohorts with the same seed get the same cases.",
    )
    read_target = forms.IntegerField(
        label="Reads for each case", required=False, min_value=1, max_value=MAX_READ_TARGET
    )
    quota = forms.IntegerField(
        label="Quota for each reader",
        required=False,
        min_value=1,
        max_value=MAX_INTEGER_VALUE,
        help_text="The most cases that one person reads, practice apart. Empty: no limit.",
    )

    def __init__(self, study: Study, data: QueryDict | None, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        sources = study.cases.exclude(source="").order_by("source").values_list("source", flat=True).distinct()
        self.fields["source"].choices = [("", "Choose…"), *((source, source) for source in sources)]  # type: ignore[attr-defined]
        if not study.is_relevance:
            roles = [choice for choice in Cohort.Role.choices if choice[0] != Cohort.Role.ADJUDICATING]
            self.fields["role"].choices = roles  # type: ignore[attr-defined]
        help_text = f"Empty: the study's {study.read_target}, shared with other such cohorts that vote on all cases."
        self.fields["read_target"].help_text = help_text

    def clean_sample_seed(self) -> int:
        return self.cleaned_data["sample_seed"] or 0


class InviteForm(forms.Form):
    addresses = forms.CharField(
        label="Email addresses",
        required=False,
        widget=forms.Textarea({"rows": 5, "spellcheck": "false"}),
        help_text="Paste them from a mail or a spreadsheet. Names and separators do no harm.",
    )
    file = forms.FileField(
        label="Or a file",
        required=False,
        help_text="CSV, xlsx or text. You see its addresses before anyone is invited.",
    )
    to = forms.ChoiceField(label="Invite as")

    def __init__(self, study: Study, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = study.cohorts.order_by("pk").values_list("name", flat=True) or [Cohort.DEFAULT_NAME]
        self.fields["to"].choices = [  # type: ignore[attr-defined]
            *((f"{Role.PHYSICIAN}:{name}", f"Physician, in {name}") for name in names),
            (Role.RESEARCHER, "Researcher: sees keys, reports and exports"),
            (Role.ADMIN, "Admin: runs the study and sees names"),
        ]


class QuestionForm(VersionedForm):
    text = forms.CharField(label="Question", max_length=500, required=False)
    when = forms.ChoiceField(label="Asked", choices=Question.When)
    kind = forms.ChoiceField(label="Answered with", choices=Question.Kind)
    options = forms.CharField(required=False, widget=forms.Textarea({"rows": 4}), help_text="One on each line.")
    name = forms.CharField(
        label="Short name (optional)",
        max_length=40,
        required=False,
        help_text="Its name in imports and releases, such as rationale.",
    )
    required = forms.BooleanField(label="Readers must answer it", required=False)

    def clean_options(self) -> list[str]:
        return self.cleaned_data["options"].splitlines()


class WithdrawalForm(forms.Form):
    reads = forms.ChoiceField(
        label="The reads",
        widget=forms.RadioSelect,
        choices=[("keep", "Keep them in the study, under a pseudonym"), ("remove", "Remove them from the study")],
    )

    @property
    def keep_reads(self) -> bool:
        return self.cleaned_data["reads"] == "keep"
