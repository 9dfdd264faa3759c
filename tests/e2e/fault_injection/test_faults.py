"""Each fault of benchmarks/fault_injection.py, with fewer physicians, shorter faults and shorter leases."""

import pytest

from harness import faults, invariants, study_setup
from harness.fault_injection import FAULTS_BY_STACK, inject_fault, run_site_with_model
from harness.load_generator import LoadGenerator
from tests.support.requirements import require_models_extra, require_postgres_and_redis

require_models_extra()

CORRUPTION_SQL_BY_KIND = {
    "model run": "DELETE FROM evaluation_modelresult",
    "consensus": "UPDATE annotation_consensus SET counts = '[]'",
    "miscounted": "UPDATE annotation_offer SET counted = 0",
    "lost or duplicated": "UPDATE annotation_read SET labels = replace(labels, 'high', 'low')",
    "overfilled": "UPDATE annotation_read SET case_id = (SELECT min(case_id) FROM annotation_consensus)",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return study_setup.save_random_model(tmp_path_factory.mktemp("model"), "tiny")


@pytest.fixture(scope="class")
def load(request, model, tmp_path_factory):
    """Share one site among the tests of a class."""
    stack = request.cls.stack
    if stack == "compose":
        require_postgres_and_redis()
    directory = tmp_path_factory.mktemp(stack)
    with run_site_with_model(stack, directory, model=model, case_count=1000, PERTINENT_LEASE_SECONDS="4") as site:
        site.quiet = False
        yield LoadGenerator(site, 6, mean_delay_seconds=0.1, fault_seconds=0)


def get_violation_kinds(load):
    violations = invariants.list_invariant_violations(load.site, load.all_physicians)
    violations += invariants.check_model_run_complete(load.site)
    return {line.partition(":")[0] for line in violations}


class TestCompose:
    stack = "compose"

    @pytest.mark.parametrize("fault", FAULTS_BY_STACK[stack])
    def test_fault_preserves_invariants(self, load, fault):
        assert inject_fault(load, fault)["broken"] == []


class TestServe:
    stack = "serve"

    @pytest.mark.parametrize("fault", [*FAULTS_BY_STACK[stack], faults.block_file_writes])
    def test_fault_preserves_invariants(self, load, fault):
        assert inject_fault(load, fault)["broken"] == []

    def test_invariant_checks_detect_each_corruption(self, load):
        """Keep this test last, because it corrupts the shared site."""
        assert inject_fault(load, lambda _: None)["broken"] == []
        for kind, sql in CORRUPTION_SQL_BY_KIND.items():
            assert kind not in get_violation_kinds(load)
            load.site.fetch_rows(sql)
            assert kind in get_violation_kinds(load)
