import pytest

from annotation.models import Role
from tests.evaluation.services.reports.studies import add_result
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read, add_reader


def test_power_uses_the_studys_own_sd_between_cases(study):
    api, readers = ApiClient(add_member(study, Role.ADMIN)), [add_reader(study) for _ in range(3)]

    def get_case_sd(**query):
        return api.get("power/", statistic="above_physicians", difference=0.1, **query).json()["case_sd"]

    for index in range(30):
        if index == 29:
            assert get_case_sd() == 0.26
        case = add_case(study, sentences=2)
        for reader in readers:
            add_read(case, ["high", "irrelevant"], reader=reader)
        add_result(case, context_scores=[index % 2, 0.5])
    # The leads are 0 and -1 in equal numbers. 22.475 is the 20% quantile of chi-square with 29 degrees of freedom.
    assert get_case_sd() == pytest.approx((30 * 0.25 / 22.475) ** 0.5, rel=1e-4)
    assert get_case_sd(case_sd=0.2) == 0.2
