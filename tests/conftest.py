from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.requirements import SHARED_DIRECTORY, require_or_skip

# The inference tests also run on a GPU machine's stock image, which has no Django.
if find_spec("django"):
    pytest_plugins = ["tests.support.hub", "tests.support.model_endpoint"]

_SLOW_FIXTURES = {"live_server", "hub", "server", "shared"}
_SLOW_PATHS = (
    # These need a browser, a server process or a model.
    "e2e",
    "evaluation/inference/backends",
    "evaluation/inference/test_chat_template.py",
    "evaluation/inference/test_context_cite.py",
    "evaluation/inference/test_devices.py",
    "evaluation/inference/test_log_odds.py",
    "evaluation/services/publishing",
    "pertinent/operations/backup",
    # These crawl the whole site, or build a whole report or release for each test.
    "evaluation/benchmark",
    "evaluation/services/phi_withholding/test_releases.py",
    "evaluation/services/releases",
    "evaluation/services/reports",
    "evaluation/services/variants/test_perturbation_report.py",
    "evaluation/views/test_report_filters.py",
    "evaluation/views/test_reports.py",
    "pertinent/api/test_contract.py",
    "pertinent/bad_input",
    "pertinent/test_access_rules.py",
    "pertinent/test_demo.py",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    require_or_skip(SHARED_DIRECTORY.is_dir(), "the directory ../shared, with the public study data, is absent")
    return SHARED_DIRECTORY


@pytest.fixture
def study(db):
    from annotation.services.studies.lifecycle import create_study

    return create_study(slug="pilot")


def pytest_ignore_collect(collection_path, config):
    """With `-m "not slow"`, do not spend seconds importing torch or Playwright for deselected tests."""
    return config.option.markexpr == "not slow" and _is_slow_path(collection_path) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _is_slow_path(item.path) or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def _is_slow_path(path):
    return any(path.is_relative_to(Path(__file__).parent / name) for name in _SLOW_PATHS)
