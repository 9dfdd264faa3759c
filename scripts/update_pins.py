"""Pin every package to its latest release: uv run --no-project scripts/update_pins.py

The pins are `constraint-dependencies` in pyproject.toml, since uv.lock names registry hosts. An upper bound
that excludes the latest release is raised. Run .ci/run afterwards.
"""

import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINS = re.compile(r"^constraint-dependencies = \[(\]|.*?^\])", re.MULTILINE | re.DOTALL)
BOUNDED_REQUIREMENT = re.compile(
    r'^(?P<prefix> +"(?P<name>[\w-]+)(\[.*\])?)>=(?P<lower>[\d.]+),<(?P<upper>[\d.]+)"', re.MULTILINE
)


def replace_pins(pyproject: str, pins: list[str]) -> str:
    lines = "".join(f"    {json.dumps(pin)},\n" for pin in pins)
    return PINS.sub(lambda _: f"constraint-dependencies = [\n{lines}]", pyproject)


def resolve_latest(pyproject: str) -> list[str]:
    """Return `name==version` for every package, resolved without the current pins and upper bounds."""
    unbounded = BOUNDED_REQUIREMENT.sub(r'\g<prefix>>=\g<lower>"', replace_pins(pyproject, []))
    command = [os.environ.get("UV", "uv"), "export", "--quiet", "--all-extras", "--all-groups"]
    command += ["--no-hashes", "--no-annotate", "--no-header", "--no-emit-project"]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pyproject.toml").write_text(unbounded)
        output = subprocess.check_output(command, cwd=directory, text=True)
    return remove_unneeded_markers(output.splitlines())


def remove_unneeded_markers(requirements: list[str]) -> list[str]:
    """Keep an environment marker only where a package resolves to different versions by platform."""
    counts = Counter(line.partition("==")[0] for line in requirements)
    return [line if counts[line.partition("==")[0]] > 1 else line.partition(" ;")[0] for line in requirements]


def parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def raise_upper_bounds(pyproject: str, pins: list[str]) -> str:
    """Move each range that excludes its pin to the pin's series, major or minor as the old upper bound."""
    versions = dict(pin.partition(" ;")[0].split("==") for pin in pins)

    def update_range(match: re.Match[str]) -> str:
        version, upper = parse_version(versions[match["name"]]), parse_version(match["upper"])
        if version < upper:
            return match[0]
        upper = [*version[: len(upper) - 1], version[len(upper) - 1] + 1]
        return f'{match["prefix"]}>={".".join(map(str, version[:2]))},<{".".join(map(str, upper))}"'

    return BOUNDED_REQUIREMENT.sub(update_range, pyproject)


def main() -> None:
    path = ROOT / "pyproject.toml"
    pyproject = path.read_text()
    pins = resolve_latest(pyproject)
    path.write_text(replace_pins(raise_upper_bounds(pyproject, pins), pins))
    print(f"Pinned {len(pins)} packages; {sum(json.dumps(pin) not in pyproject for pin in pins)} changed.")


if __name__ == "__main__":
    main()
