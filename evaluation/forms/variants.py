from typing import Any

from django import forms

from annotation.domain.voting import MAX_READ_TARGET
from annotation.forms.moderation import CaseForm
from annotation.forms.versioning import VersionedForm
from annotation.models import Case, Study
from annotation.parsers.parsed_case import MAX_CASE_LENGTH
from evaluation.perturbations.case_text import CaseText
from evaluation.perturbations.pruning import REPEAT, REVISED


class RoundForm(forms.Form):
    variant = forms.ChoiceField()
    cohort = forms.ChoiceField()
    reads = forms.IntegerField(label="Answers a case", min_value=1, max_value=MAX_READ_TARGET, initial=3)
    sample = forms.IntegerField(label="Cases", min_value=1, required=False, help_text="Empty: all of them.")

    def __init__(self, study: Study, data: Any = None) -> None:
        super().__init__(data, label_suffix="")
        cases = study.cases.in_results().filter(review__in=Case.OFFERABLE_REVIEWS).exclude(variant__in=["", REPEAT])
        cases = cases.exclude(pk__in=cases.filter(derivation__method=REVISED))
        variants = cases.order_by("variant").values_list("variant", flat=True).distinct()
        cohorts = study.cohorts.order_by("name").values_list("name", flat=True)
        for name, values in (("variant", variants), ("cohort", cohorts)):
            self.fields[name].choices = [(value, value) for value in values]  # type: ignore[attr-defined]


class VariantEditForm(VersionedForm):
    def __init__(self, case: Case, data: Any) -> None:
        super().__init__(data, label_suffix="")
        self.case, text = case, CaseText.from_case(case)
        help_text = "Start each turn on a new line, with its speaker and a colon." if text.turns else ""
        self._add_textarea("script", "Text", text.vignette_text, rows=14, help_text=help_text)
        if text.question:
            self._add_textarea("question", "Question", text.question, rows=2)
        for index, option in enumerate(text.options):
            self._add_textarea(f"option-{index}", f"Option {option['letter']}", option["text"], rows=1)

    def get_dependencies(self) -> dict[str, object]:
        # Saving approves the variant, which would undo a newer rejection.
        return {"Rejected": self.case.review == Case.Review.REJECTED}

    def _add_textarea(self, name: str, label: str, text: str, *, rows: int, **options: Any) -> None:
        options["widget"] = forms.Textarea({"rows": rows})
        self.fields[name] = forms.CharField(label=label, initial=text, max_length=MAX_CASE_LENGTH, **options)

    def get_changes(self) -> dict[str, Any]:
        values = {name: text.replace("\r\n", "\n") for name, text in self.cleaned_data.items()}
        options = [text for name, text in values.items() if name.startswith("option-")]
        return {"text": values["script"], "question": values.get("question", ""), "options": options}


class RevisionForm(CaseForm):
    def __init__(self, case: Case, data: Any) -> None:
        super().__init__(case, data)
        for name in ("purpose", "feedback", "answer", "reply"):
            self.fields.pop(name, None)
