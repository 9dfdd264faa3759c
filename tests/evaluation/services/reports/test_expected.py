"""Reports of the public studies, built through the commands, against statistics computed with other tools."""

import io
import json
import shlex

import pytest
from django.core.management import call_command

import pertinent

_CASE_FLAGS = (
    "--map id=Origin --map text=step1_excerpts --map question=question_options "
    "--map answer=answer_df3 --map source=data_source_df3"
)
_READ_FLAGS = (
    '--skip-invalid --map case_id=Origin --map "reader=User ID" --map seconds=Duration '
    "--map answer=q1 --map labels=q2:q22"
)
_FIRST_ROUND_COMMANDS = [
    f"import_cases s cases.csv {_CASE_FLAGS}",
    f"import_reads s reads.csv {_READ_FLAGS}",
    "import_model_results s model_sentences.csv",
]
COMMANDS_BY_STUDY = {
    "medpair-majority": ["create_study s", *_FIRST_ROUND_COMMANDS],
    "medpair-mean": [
        "create_study s --rule mean --min-reads 1",
        *_FIRST_ROUND_COMMANDS,
        "make_variants s relevant",
        "import_model_results s model_answers.csv --skip-invalid",
    ],
    "rubric": ["create_study s --protocol rubric", "import_cases s simulated.jsonl", "import_reads s simulated.jsonl"],
    "medperturb": [
        "create_study s --protocol triage",
        "import_cases s cases.csv",
        "import_reads s reads.csv",
        "import_model_results s model_answers.csv",
    ],
}


def run_command_line(command):
    output = io.StringIO()
    call_command(*shlex.split(command), stdout=output, stderr=io.StringIO())
    return output.getvalue()


def iter_leaf_values(block, path=()):
    for key, value in block.items():
        if isinstance(value, dict):
            yield from iter_leaf_values(value, (*path, key))
        else:
            yield (*path, key), value


@pytest.mark.parametrize("name", COMMANDS_BY_STUDY)
def test_reports_of_study_and_team_export_match_expected_statistics(db, shared, monkeypatch, tmp_path, name):
    monkeypatch.chdir(shared / "data" / name.split("-")[0])
    for command in [*COMMANDS_BY_STUDY[name], f"export s {tmp_path}"]:
        run_command_line(command)
    reports = (
        json.loads(run_command_line("report s --json")),
        pertinent.compute_report(pertinent.load_release(tmp_path)).to_dict(),
    )
    expected = dict(iter_leaf_values(json.loads((shared / "expected" / f"{name}.json").read_text())))
    for actual in map(dict, map(iter_leaf_values, reports)):
        assert {path: actual.get(path) for path in expected} == {
            path: pytest.approx(value, abs=1e-3 if "variance_share" in path else 1e-4)
            for path, value in expected.items()
        }
    summary_lines = run_command_line("report s").splitlines()
    assert any(f"{expected['reads', 'total']:,}" in line for line in summary_lines)
    assert len(summary_lines) <= 40 and any(line.startswith("4. ") for line in summary_lines)
