import re
from dataclasses import replace
from typing import Any

from django import forms

from evaluation.inference.endpoints import load_model_endpoints
from evaluation.inference.run_settings import DEFAULT_SETTINGS, SETTING_RANGES
from evaluation.inference.types import DEFAULT_MASK_CAP, DEFAULT_TARGET_ERROR, DTYPES, InferenceSettings

# Excludes server directories, which only the operator may pass, on the command line.
HUB_ID_PATTERN = r"^\w[\w.-]*(/\w[\w.-]*)?$"


def _build_inference_setting_field(name: str, **options: Any) -> forms.IntegerField:
    minimum, maximum = SETTING_RANGES[name]
    return forms.IntegerField(min_value=minimum, max_value=maximum, initial=getattr(DEFAULT_SETTINGS, name), **options)


def _build_switch_field(default_label: str, **options: Any) -> forms.NullBooleanField:
    choices = [("", default_label), ("true", "On"), ("false", "Off")]
    return forms.NullBooleanField(required=False, widget=forms.Select(choices=choices), **options)


class WriterForm(forms.Form):
    """A model and its endpoint, which are sufficient to generate variants."""

    model = forms.CharField(
        max_length=250,
        help_text="A Hugging Face id, or the name that the server knows the model by.",
        widget=forms.TextInput({"placeholder": "HuggingFaceTB/SmolLM2-135M-Instruct", "spellcheck": "false"}),
    )
    endpoint = forms.ChoiceField(label="Where it runs", required=False)

    def __init__(self, data: Any = None, **options: Any) -> None:
        super().__init__(data, label_suffix="", **options)
        choices = [
            (name, f"{name} (an outside service)" if endpoint.is_external else name)
            for name, endpoint in load_model_endpoints().items()
        ]
        self.fields["endpoint"].choices = [("", "This site's inference workers"), *choices]  # type: ignore[attr-defined]

    def clean(self) -> None:
        model = self.cleaned_data.get("model")
        if model and not self.cleaned_data.get("endpoint") and not re.fullmatch(HUB_ID_PATTERN, model):
            self.add_error("model", "A Hugging Face id looks like owner/name.")

    def get_model_arguments(self) -> dict[str, Any]:
        # The `may_leave` checkbox holds an endpoint name, so that it cannot authorize a different endpoint.
        endpoint = self.cleaned_data["endpoint"]
        allow_external = bool(endpoint) and self.data.get("may_leave") == endpoint
        return {"model": self.cleaned_data["model"], "endpoint": endpoint, "allow_external": allow_external}


class ModelRunForm(WriterForm):
    context_scores = _build_switch_field(
        "On, except on an outside service", help_text=f"Usually 32 to {DEFAULT_MASK_CAP} requests a case."
    )
    design = forms.ChoiceField(
        label="Masks", choices=[("balanced", "Balanced: faster and more accurate"), ("random", "Random: as published")]
    )
    target_error = forms.FloatField(
        min_value=SETTING_RANGES["target_error"][0],
        max_value=SETTING_RANGES["target_error"][1],
        required=False,
        help_text=f"Masks are added until the error is under this. Empty: {DEFAULT_TARGET_ERROR}, without a budget.",
    )
    masks = _build_inference_setting_field(
        "masks", label="Budget of masks", required=False, help_text="A fixed number or, with a target error, the cap."
    )
    dtype = forms.ChoiceField(
        label="Precision", required=False, choices=[("", "By the hardware"), *zip(DTYPES, DTYPES, strict=True)]
    )
    repeats = _build_inference_setting_field("repeats", required=False, help_text="Answers to sample; they vote.")
    self_reports = _build_inference_setting_field(
        "self_reports", label="Self-reports", help_text="Times to ask; repeats vote."
    )
    seed = _build_inference_setting_field("seed")
    max_new_tokens = _build_inference_setting_field("max_new_tokens", label="Longest response, in tokens")
    reasoning = forms.BooleanField(label="Reason before answering", required=False)
    thinking = _build_switch_field("Only when reasoning", label="The model's thinking mode")
    max_thinking_tokens = _build_inference_setting_field(
        "max_thinking_tokens", label="Longest thinking, in tokens", required=False
    )

    def build_settings(self) -> InferenceSettings:
        values = {name: value for name, value in self.cleaned_data.items() if hasattr(DEFAULT_SETTINGS, name)}
        return replace(DEFAULT_SETTINGS, **{name: value for name, value in values.items() if value not in (None, "")})
