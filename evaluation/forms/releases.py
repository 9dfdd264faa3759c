from typing import Any

from django import forms

from annotation.domain.question_kinds import TEXT
from annotation.forms.versioning import VersionedForm
from annotation.models import Study, User
from evaluation.datasets.licences import LICENCES
from evaluation.services.releases import lifecycle, publications
from evaluation.services.releases.export_options import MAX_FILTER_NAME_COUNT, ExportOptions

_PURPOSE_CHOICES = [
    ("publishing", "For publishing: nothing restricted, and nothing that points at a reader"),
    ("team", "For the study's team: all text, keys and cohort names"),
]
_FORMAT_CHOICES = [("parquet", "Parquet"), ("csv", "CSV"), ("jsonl", "JSON Lines")]
_FILTER_LABELS = {"cohorts": "Cohorts", "sources": "Sources", "model_runs": "Models"}
_VISIBILITY_CHOICES = [
    ("private", "Private: only its owner, or the organisation's members"),
    ("public", "Public: anyone can download it, and copies cannot be recalled"),
]


def _list_export_filter_choices(study: Study) -> dict[str, list[str]]:
    originals = study.cases.in_results().filter(variant="")
    return {
        "cohorts": list(study.cohorts.order_by("name").values_list("name", flat=True)),
        "sources": list(originals.order_by("source").values_list("source", flat=True).distinct()),
        "model_runs": list(study.model_runs.order_by("pk").values_list("name", flat=True)),
    }


class ReleaseForm(forms.Form):
    purpose = forms.ChoiceField(label="What it is for", choices=_PURPOSE_CHOICES, widget=forms.RadioSelect)
    format = forms.ChoiceField(choices=_FORMAT_CHOICES)
    name = forms.CharField(required=False, help_text="Also its tag on the Hub.")
    licence = forms.ChoiceField(
        label="Licence of your labels",
        choices=[("", "None yet"), *((key, licence.name) for key, licence in LICENCES.items())],
        required=False,
        help_text="The cases' text keeps the licences of its sources.",
    )
    with_report = forms.BooleanField(
        label="Add the report's statistics",
        required=False,
        help_text="Only with every cohort, source and model. A large study's report takes a while.",
    )
    with_free_text = forms.BooleanField(
        label="Publish readers' free text",
        required=False,
        help_text="Read it first: only the names of the study's people are masked. A copy for the team always has it.",
    )

    def __init__(self, study: Study, data: Any = None, *, is_admin: bool = False) -> None:
        """Bind the form to the default options if `data` is empty, so that they can be previewed."""
        self.filter_names = {
            key: names
            for key, names in _list_export_filter_choices(study).items()
            if 0 < len(names) <= MAX_FILTER_NAME_COUNT
        }
        if not data:
            defaults = lifecycle.build_default_export_options(study)
            data = {"purpose": "publishing", "format": defaults.format, "licence": defaults.licence}
            data |= {"with_report": defaults.with_report, **self.filter_names}
        super().__init__(data)
        self.has_free_text = any(question.kind == TEXT for question in study.load_read_question_specs().values())
        if not (is_admin and self.has_free_text):
            del self.fields["with_free_text"]
        self.fields["name"].widget.attrs["placeholder"] = lifecycle.generate_release_name(study)
        for key, names in self.filter_names.items():
            self.fields[key] = forms.MultipleChoiceField(
                label=_FILTER_LABELS[key],
                choices=[(name, name or "Not stated") for name in names],
                required=False,
                widget=forms.CheckboxSelectMultiple,
            )

    def get_filter_fields(self) -> list[forms.BoundField]:
        return [self[key] for key in self.filter_names]

    def get_options(self) -> ExportOptions:
        data = self.cleaned_data
        filters = {key: data[key] for key, names in self.filter_names.items() if set(data[key]) != set(names)}
        return ExportOptions(
            for_publishing=data["purpose"] == "publishing",
            format=data["format"],
            licence=data["licence"],
            with_report=data["with_report"] and not filters,
            with_free_text=data.get("with_free_text", False),
            **filters,
        )


class SourceForm(VersionedForm):
    licence = forms.CharField(
        max_length=200, required=False, widget=forms.TextInput({"placeholder": "Such as CC BY 4.0"})
    )
    credit = forms.CharField(
        max_length=1000, required=False, widget=forms.TextInput({"placeholder": "Authors, title and link"})
    )
    may_be_republished = forms.BooleanField(label="Its text may be republished", required=False)


class RemainingSourcesForm(SourceForm):
    """Terms for every source that has none. They must not reach a source imported after the page loaded."""

    def __init__(self, source_names: list[str], data: Any = None) -> None:
        super().__init__(data, auto_id="rest_%s")
        self.source_names = source_names

    def get_dependencies(self) -> dict[str, object]:
        return {"Sources that have no terms": sorted(self.source_names)}


class PublishForm(forms.Form):
    repository = forms.CharField(
        help_text="It is made if it does not exist.",
        widget=forms.TextInput({"placeholder": "owner/name", "autocapitalize": "off", "spellcheck": "false"}),
    )
    visibility = forms.ChoiceField(
        label="Who can see it", choices=_VISIBILITY_CHOICES, initial="private", widget=forms.RadioSelect
    )
    token = forms.CharField(
        label="Hugging Face token",
        help_text="One with write access, from your account's Access Tokens. It is used once, and not kept.",
        required=False,
        # Browsers ignore "off" here, and would autofill this site's password.
        widget=forms.PasswordInput({"autocomplete": "one-time-code"}),
    )
    use_server_login = forms.BooleanField(label="Use this server's own login instead", required=False)
    overwrite = forms.BooleanField(label="Replace files there that others wrote or edited", required=False)

    def __init__(self, user: User, data: Any = None, **kwargs: Any) -> None:
        super().__init__(data, auto_id="publish_%s", **kwargs)
        if not publications.can_use_server_hub_token(user):
            del self.fields["use_server_login"]
