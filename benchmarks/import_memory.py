"""Measure the peak memory of the web process and of a job's process while the API imports a large file. Linux only.

python -m benchmarks.import_memory [--only long.csv]... [--scale 1.0]
"""

import argparse
import csv
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import psutil
import pyarrow
import pyarrow.parquet

from benchmarks.large_files import LARGE_FILE_WRITERS
from harness.sites import Site

_SET_UP_SCRIPT = """
from annotation.models import Membership, Study, User
from annotation.services.accounts.tokens import create_token
user = User.objects.create(email="admin@example.org")
Membership.objects.create(study=Study.objects.get(), user=user, role="admin")
print(create_token(user=user, name="benchmark"))
"""
_READ_CASES_NAME = "cases.csv"
_SENTENCE = (
    "The patient, who was seen again in the clinic this morning, has had a fever and a dry cough for three days. "
)


def write_invalid_rows(path: Path, scale: float) -> None:
    """Write 1.9 million rows that compress to almost nothing, and that all lack options."""
    columns = {name: pyarrow.repeat("a", int(1_900_000 * scale)) for name in ("id", "text", "answer")}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def write_cases(path: Path, case_count: int, sentence_count: int) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "A", "B", "answer"])
        writer.writerows(
            [f"c{index}", f"Visit {index} began. {_SENTENCE * sentence_count}What next?", "Wait", "X-ray", "A"]
            for index in range(case_count)
        )


def write_reads(path: Path, scale: float) -> None:
    """Write 1.9 million valid reads, and beside them the file of their 100,000 cases."""
    write_cases(path.with_name(_READ_CASES_NAME), case_count := int(100_000 * scale), 2)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["case_id", "reader", "answer", "labels"])
        writer.writerows(
            [f"c{index}", f"r{reader}", "A", "low,high,high"] for reader in range(19) for index in range(case_count)
        )


FILE_WRITERS: dict[str, Callable[[Path, float], None]] = {
    "invalid.parquet": write_invalid_rows,
    "long.csv": lambda path, scale: write_cases(path, int(100_000 * scale), 10),
    "reads.csv": write_reads,
}


def read_peak_megabytes(process: psutil.Process) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kibibytes) * 1024 // 10**6


def measure_import(directory: Path, name: str, scale: float) -> None:
    path = directory / name
    if name in LARGE_FILE_WRITERS:
        LARGE_FILE_WRITERS[name](path)
    else:
        FILE_WRITERS[name](path, scale)
    with Site(directory, quiet=True) as site:
        site.env["PERTINENT_BACKUP_COUNT"] = "0"
        site.run_pertinent("create_study", "pilot")
        if (kind := "reads" if name == "reads.csv" else "cases") == "reads":
            site.run_pertinent("import_cases", "pilot", str(directory / _READ_CASES_NAME))
        headers = {"Authorization": f"Bearer {site.run_pertinent('shell', '-v', '0', '-c', _SET_UP_SCRIPT).strip()}"}
        site.start_server()
        web = psutil.Process(site.processes["web"].pid)
        idle_megabytes = read_peak_megabytes(web)
        with path.open("rb") as file:
            url = f"{site.url}/api/v1/studies/pilot/imports/{kind}/"
            response = httpx2.post(url, files={"file": file}, headers=headers, timeout=None, trust_env=False)
        job = max(web.children(recursive=True), key=read_peak_megabytes)
        print(
            f"{name}, {path.stat().st_size / 10**6:.2f} MB: {response.status_code} {response.text[:70]}\n"
            f"  job: {read_peak_megabytes(job)} MB, {sum(job.cpu_times()[:2]):.0f} CPU seconds; "
            f"web: {idle_megabytes} MB before, {read_peak_megabytes(web)} MB at its peak",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=(names := [*FILE_WRITERS, *LARGE_FILE_WRITERS]), action="append")
    parser.add_argument(
        "--scale", type=float, default=1.0, help=f"multiplies the number of rows of {', '.join(FILE_WRITERS)}"
    )
    options = parser.parse_args()
    for name in options.only or names:
        with TemporaryDirectory() as directory:
            measure_import(Path(directory), name, options.scale)


if __name__ == "__main__":
    main()
