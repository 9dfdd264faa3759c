"""The values by which a study's report can be filtered, and the validation of a filter against them."""

from functools import partial
from typing import Any

from annotation.models import Cohort, Study
from evaluation.statistics.filters import ReportFilter, validate_report_filter


def list_filter_choices(study: Study, name: str) -> list[str]:
    """Return the sorted values of the `ReportFilter` field `name`."""
    values = {
        "source": study.cases.in_results().filter(variant="").exclude(source="").values_list("source", flat=True),
        "model": study.model_runs.values_list("name", flat=True),
        "cohort": study.cohorts.exclude(role=Cohort.Role.ADJUDICATING).values_list("name", flat=True),
    }
    return sorted(values[name].distinct())


def build_report_filter(study: Study, **options: Any) -> ReportFilter:
    return validate_report_filter(study, partial(list_filter_choices, study), **options)
