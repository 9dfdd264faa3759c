"""Run a site under load, inject one fault, and check the invariants."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NotRequired, TypedDict

from harness import faults, invariants, study_setup
from harness.clients import STUDY_SLUG
from harness.compose import WORKER_SERVICES, ComposeSite
from harness.load_generator import LoadGenerator
from harness.sites import Site


class FaultResult(TypedDict):
    writes: int
    failed_requests: int
    p95_ms: int
    longest_wait_s: float
    caught_up_s: float
    cases_scored: int
    broken: list[str]  # Invariant violations.
    by: NotRequired[str]  # The mechanism, for a fault that has more than one.


# A fault may return the name of the mechanism that it used.
Fault = Callable[[LoadGenerator], str | None]
FAULTS_BY_STACK: dict[str, list[Fault]] = {
    "compose": [
        faults.kill_web,
        faults.kill_worker,
        faults.kill_inference,
        faults.flush_redis,
        faults.stop_redis,
        faults.freeze_redis,
        faults.restart_postgresql,
    ],
    "serve": [faults.kill_web, faults.kill_model_process, faults.fill_disk],
    "serve_on_postgresql": [faults.restart_postgresql],
}


@contextmanager
def run_site_with_model(
    stack: str, directory: Path, *, model: Path, case_count: int, mount: bool = True, **env: str
) -> Iterator[Site]:
    """Run `stack` with a study and a model run that scores every new consensus."""
    with ExitStack() as exit_stack:
        if stack == "serve":
            exit_stack.enter_context(faults.mount_tmpfs(directory / "data", mount=mount))
            site = exit_stack.enter_context(Site(directory, quiet=True))
        else:
            site = exit_stack.enter_context(ComposeSite(directory, quiet=True))
            exit_stack.enter_context(site.run_postgres())
        site.env |= {"PERTINENT_WEB_PROCESSES": "2"} | env
        study_setup.create_study_with_cases(site, study_setup.write_synthetic_cases(directory, case_count))
        if stack == "compose":
            assert isinstance(site, ComposeSite)
            for name in ("redis", "web", *WORKER_SERVICES):
                site.start_service(name)
        else:
            site.env["REDIS_URL"] = ""
            site.start_server()
        # With a live worker, `run_model` delegates the case to it, so the worker loads the model.
        site.wait_until(lambda: site.count_rows("annotation_worker WHERE queue = 'inference'"), "a worker")
        site.run_pertinent("run_model", STUDY_SLUG, "--model", model, "--self-reports", 0, "--limit", 1)
        site.wait_for_server()
        yield site


def inject_fault(load: LoadGenerator, fault: Fault) -> FaultResult:
    site, initial_write_count, initial_error_count = load.site, load.write_count, load.error_count
    initial_result_count = study_setup.count_model_results(site)
    load.violations.clear()
    with load.generate_load():
        load.wait_until(lambda: study_setup.count_model_results(site) > initial_result_count, "a new model result")
        load.meter.samples.clear()
        mechanism = fault(load)
        reverted_at = time.monotonic()
        load.wait_for_writes()
    site.wait_until(lambda: not site.count_rows("annotation_job"), "the jobs to finish")
    catch_up_seconds = time.monotonic() - reverted_at
    violations = [
        *invariants.list_invariant_violations(site, load.all_physicians),
        *invariants.check_model_run_complete(site),
    ]
    result: FaultResult = {
        "writes": load.write_count - initial_write_count,
        "failed_requests": load.error_count - initial_error_count,
        "p95_ms": round(load.meter.compute_percentile(95)),
        "longest_wait_s": round(max(load.meter.get_samples()) / 1000, 1),
        "caught_up_s": round(catch_up_seconds, 1),
        "cases_scored": study_setup.count_model_results(site) - initial_result_count,
        "broken": violations + load.violations,
    }
    if mechanism:
        result["by"] = mechanism
    return result
