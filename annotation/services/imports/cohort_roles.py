"""The roles of the cohorts that an import creates."""

from collections.abc import Iterable

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.models import Cohort, Study

IMPORTED_COHORT_ROLES = (Cohort.Role.VOTING.value, Cohort.Role.COMPARED.value)


def check_cohort_role(study: Study, cohort_names: Iterable[str], cohort_role: str | None) -> None:
    """Raise if the cohorts `cohort_names` would join the consensus unasked, or if `cohort_role` can have no effect."""
    roles = {name.casefold(): role for name, role in study.cohorts.values_list("name", "role")}
    names = sorted(set(cohort_names))
    new_names = [name for name in names if name.casefold() not in roles]
    if new_names and not cohort_role and Cohort.Role.VOTING in roles.values():
        raise InvalidInputError(
            f"The study already has a voting cohort, and the file adds the cohort {format_quoted(new_names[0])}. "
            "Say whether its reads vote too, or are only compared with the consensus, "
            "with --cohort-role voting or --cohort-role compared."
        )
    for name in names if cohort_role and not new_names else ():
        if (role := roles[name.casefold()]) != cohort_role:
            raise InvalidInputError(
                f"The cohort {format_quoted(name)} exists and is {role}, not {cohort_role}. "
                "Change its role in the study's settings, or put new readers in a new cohort with --cohort NAME."
            )
