import json

import pytest
from django.db.models import Count

from annotation.models import Consensus, Read
from annotation.services.imports.cases import parse_case_file
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult


def build_map_arguments(*pairs):
    return [f"--map={pair}" for pair in pairs]


def parse_drafts(study, path):
    return [draft for _, draft in parse_case_file(study, path).valid]


@pytest.mark.parametrize(
    ("original", "reshaped", "count"),
    [
        ("mmlu_professional_medicine_test.csv", "mmlu_hub_layout.jsonl", 20),
        ("medmcqa_original_dev.json", "medmcqa_hub_layout.jsonl", 5),
    ],
)
def test_benchmark_layouts_give_same_cases_and_keys(study, shared, original, reshaped, count):
    first, second = (
        {(draft.external_id, draft.text, draft.question, draft.answer) for draft in parse_drafts(study, path)}
        for path in (shared / "data/formats" / original, shared / "data/formats" / reshaped)
    )
    assert len(second) == count and second <= first


def test_medqa_import_keeps_every_case_and_key(study, shared):
    path = shared / "data/formats/medqa_us_5options.jsonl"
    keys = [json.loads(line)["answer_idx"] for line in path.read_text("utf-8").splitlines()]
    assert [draft.answer for draft in parse_drafts(study, path)] == keys
    assert all(draft.question.rstrip('"').endswith("?") for draft in parse_drafts(study, path))


def test_medpair_import_matches_expected_counts(study, shared, run_command):
    data, expected = (shared / "data/medpair", json.loads((shared / "expected/medpair-majority.json").read_text()))
    columns = build_map_arguments("id=Origin", "text=step1_excerpts", "question=question_options", "answer=answer_df3")
    run_command("import_cases", "pilot", data / "cases.csv", *columns)
    columns = build_map_arguments("case_id=Origin", "reader=User ID", "seconds=Duration", "answer=q1", "labels=q2:q22")
    run_command("import_reads", "pilot", data / "reads.csv", "--skip-invalid", *columns)
    assert study.cases.count() == expected["cases"]
    assert sum(len(case.sentences) for case in study.cases.all()) == expected["sentences"]
    assert Read.objects.count() == expected["reads"]["total"]
    assert Read.objects.filter(correct=True, counted=True).count() == expected["reads"]["correct"]
    assert Consensus.objects.count() == expected["consensus"]["cases"]
    assert (
        sum(sum(consensus.relevant) for consensus in Consensus.objects.all())
        == expected["consensus"]["relevant_sentences"]
    )


def test_medperturb_imports_without_flags(db, shared, run_command):
    study = create_study(slug="triage", protocol="triage")
    for name, file in [("cases", "cases"), ("reads", "reads"), ("model_results", "model_answers")]:
        run_command(f"import_{name}", "triage", shared / f"data/medperturb/{file}.csv")
    assert study.cases.filter(variant="").count() == 50
    # A variant with findings has no offer until it is reviewed.
    assert study.offers.filter(state="done").count() + study.cases.filter(review="flagged").count() == 250
    assert list(ModelResult.objects.values_list("status").annotate(Count("pk"))) == [("ok", 3000)]


def test_rubric_file_provides_cases_and_reads(db, shared, run_command):
    study = create_study(slug="rubric", protocol="rubric")
    for name in ("import_cases", "import_reads"):
        run_command(name, "rubric", shared / "data/rubric/simulated.jsonl")
    assert (study.cases.count(), Read.objects.count()) == (2000, 4185)
    case = study.cases.get(external_id="c0/cluster:simulated_4")
    assert (case.reply, case.question) == ("Simulated reply 0.", "Simulated criterion 4.")
    assert (case.turns, case.metadata) == ([{"role": "user", "content": case.text}], {"prompt_id": "p0"})
    grades = {read.reader.external_id: read.answers["met"] for read in case.reads.all()}
    assert grades == {"r39": "yes", "r3": "no"}
