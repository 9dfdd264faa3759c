"""Inject faults into real processes under load. docs/operations.md lists the guarantees that this checks.

python benchmarks/fault_injection.py [--physicians 50] [--only STACK/FAULT]...

It needs Linux, the `models` extra, PostgreSQL and Redis. It starts its own servers on free ports of 127.0.0.1.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from harness import study_setup
from harness.compose import describe_missing_programs
from harness.fault_injection import FAULTS_BY_STACK, FaultResult, inject_fault, run_site_with_model
from harness.load_generator import LoadGenerator


def run_selected_faults(directory: Path, options: argparse.Namespace) -> Iterator[tuple[str, FaultResult]]:
    model = study_setup.save_random_model(directory, "tiny")
    for stack, stack_faults in FAULTS_BY_STACK.items():
        faults_by_name = {f"{stack}/{fault.__name__}": fault for fault in stack_faults}
        if not (selected_names := [name for name in faults_by_name if name in (options.only or faults_by_name)]):
            continue
        (directory / stack).mkdir()
        with run_site_with_model(
            stack, directory / stack, model=model, case_count=options.cases, mount=options.mount
        ) as site:
            load = LoadGenerator(
                site, options.physicians, mean_delay_seconds=options.pause, fault_seconds=options.fault_seconds
            )
            for name in selected_names:
                yield name, inject_fault(load, faults_by_name[name])


def main() -> None:
    names = [f"{stack}/{fault.__name__}" for stack, stack_faults in FAULTS_BY_STACK.items() for fault in stack_faults]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--physicians", type=int, default=50)
    add("--cases", type=int, default=2000)
    add("--pause", type=float, default=1, help="a physician's mean seconds between requests")
    add("--fault-seconds", type=float, default=10, help="the duration of each fault")
    add("--only", action="append", choices=names, metavar="STACK/FAULT", help="\n".join(names))
    add("--no-mount", dest="mount", action="store_false", help="simulate a full disk with RLIMIT_FSIZE")
    options = parser.parse_args()
    if options.physicians < study_setup.READ_TARGET:
        parser.error(f"--physicians must be at least {study_setup.READ_TARGET}, the read target")
    if message := describe_missing_programs():
        sys.exit(f"{message}.")
    if not find_spec("transformers"):
        sys.exit("The `models` extra is not installed.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind the stack, which stops the servers.
    started_at, results = time.monotonic(), {}
    columns = "writes | failed requests | p95 ms | longest wait s | caught up s | cases scored | invariants"
    print(f"| fault | {columns} |\n" + "|---" * 8 + "|", flush=True)
    with tempfile.TemporaryDirectory(prefix="pertinent-faults-") as directory:
        for name, result in run_selected_faults(Path(directory), options):
            results[name] = result
            metrics = [value for key, value in result.items() if key not in ("broken", "by")]
            label = f"{name} ({result['by']})" if "by" in result else name
            print(
                "|", " | ".join(map(str, [label, *metrics, "; ".join(result["broken"][:3]) or "hold"])), "|", flush=True
            )
    print(f"{time.monotonic() - started_at:.0f} s of wall time, {sum(os.times()[:4]):.0f} s of CPU")
    failed_names = [name for name, result in results.items() if result["broken"]]
    print(json.dumps({"physicians": options.physicians, "failed": failed_names, "drills": results}))
    sys.exit(1 if failed_names else 0)


if __name__ == "__main__":
    main()
