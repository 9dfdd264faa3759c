from typing import Any

from django import forms

from annotation.domain import power
from annotation.models import Study
from annotation.services.studies import workload_estimate

_STATISTIC_LABELS = {
    power.CONCORDANCE: "Concordance: a model against physicians",
    power.FLIPS_ABOVE_PHYSICIANS: "Flip rate: a model against physicians",
    power.EXCESS_FLIPS: "Physicians' flip rate: a variant against its control",
}


class PercentField(forms.FloatField):
    """An optional percentage, which is cleaned to a fraction."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, **options)

    def clean(self, value: Any) -> float | None:
        percentage = super().clean(value)
        return None if percentage is None else percentage / 100


class PlanningForm(forms.Form):
    """The assumptions of a forecast, and a power question. An empty field keeps the measured or default value."""

    cases = forms.IntegerField(
        required=False, min_value=1, max_value=10**7, help_text="To plan for a number of new cases instead."
    )
    hours_each = forms.FloatField(label="Hours that each reader gives", required=False, min_value=0.1, max_value=2000)
    minutes = forms.FloatField(label="Minutes a read", required=False, min_value=0.01, max_value=120)
    accuracy = PercentField(label="Correct answers (%)", min_value=1, max_value=100)
    stopping = forms.ChoiceField(label="Stopping rule", required=False)

    statistic = forms.ChoiceField(label="Comparison", required=False)
    difference = PercentField(label="Difference (points)", min_value=-99, max_value=99)
    reader_count = forms.IntegerField(label="Readers", required=False, min_value=3, max_value=power.MAX_READER_COUNT)
    target_power = PercentField(label="Power (%)", min_value=50, max_value=99)
    flip_rate = PercentField(
        label="Flip rate (%)", min_value=0, max_value=100, help_text="The physicians', or the control's."
    )
    case_sd = PercentField(label="SD between cases (points)", min_value=1, max_value=100)
    reader_sd = PercentField(label="SD between readers (points)", min_value=0, max_value=100)

    _POWER_FIELD_NAMES = (
        "statistic",
        "difference",
        "reader_count",
        "target_power",
        "flip_rate",
        "case_sd",
        "reader_sd",
    )

    def __init__(self, study: Study, data: Any) -> None:
        super().__init__(data)
        self.statistics = workload_estimate.list_power_statistics(study)
        self.fields["statistic"].choices = [(name, _STATISTIC_LABELS[name]) for name in self.statistics]  # type: ignore[attr-defined]
        rules = [(name, name.capitalize()) for name in Study.Stopping.values]
        self.fields["stopping"].choices = [("", f"The study's: {study.stopping}"), *rules]  # type: ignore[attr-defined]
        placeholders = {
            "hours_each": workload_estimate.DEFAULT_HOURS_PER_READER,
            "reader_count": workload_estimate.DEFAULT_READER_COUNT,
            "target_power": 100 * workload_estimate.DEFAULT_POWER,
            "flip_rate": 100 * power.DEFAULT_FLIP_RATE,
        }
        for name, value in placeholders.items():
            self.fields[name].widget.attrs["placeholder"] = f"{value:g}"
        if not study.is_relevance:
            del self.fields["accuracy"], self.fields["stopping"]

    @property
    def assumption_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in self._POWER_FIELD_NAMES]

    def get_assumptions(self) -> workload_estimate.Assumptions:
        """Return the assumptions of the valid fields."""
        self.is_valid()
        values = self.cleaned_data
        return workload_estimate.Assumptions(
            case_count=values.get("cases"),
            stopping=values.get("stopping"),
            accuracy=values.get("accuracy"),
            seconds=values.get("minutes") and 60 * values["minutes"],
            hours_per_reader=values.get("hours_each") or workload_estimate.DEFAULT_HOURS_PER_READER,
        )

    def get_power_question(self) -> dict[str, Any]:
        """Return the keyword arguments of `plan_power`."""
        values = {name: self.cleaned_data[name] for name in self._POWER_FIELD_NAMES}
        return {"statistic": self.statistics[0]} | {
            name: values[name] for name in values if values[name] not in (None, "")
        }
