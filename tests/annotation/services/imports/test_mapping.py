from datetime import datetime

import pytest
from django.core.management import CommandError

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Tag
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from tests.annotation.services.imports.records import QUESTION, SENTENCES, VIGNETTE, build_case_record
from tests.support.factories import add_case

READS_HEADER = "case_id,reader,answer,label_1,label_2,label_3\n"


def build_map_flags(*pairs):
    return [f"--map={pair}" for pair in pairs]


@pytest.fixture
def triage(db):
    return create_study(slug="triage", protocol="triage")


def test_eight_bit_file_needs_encoding(study, write_file, run_command):
    path = write_file("id,text,A,B,answer\nc1,Platelets are ≤20. What next?,Transfuse,Wait,A".encode("mac-roman"))
    with pytest.raises(CommandError, match="line 2 .*--encoding"):
        run_command("import_cases", "pilot", path)
    run_command("import_cases", "pilot", path, "--encoding", "mac-roman")
    assert study.cases.get().text == "Platelets are ≤20."


def test_json_keyed_by_id_imports_with_constant_options(study, write_file, run_command):
    records = {
        key: {"QUESTION": "Does it help?", "CONTEXTS": [f"It had {key} adults."], "decision": "no"} for key in "78"
    }
    flags = [*build_map_flags("text=CONTEXTS", "answer=decision"), "--set", 'options=["yes", "no"]']
    run_command("import_cases", "pilot", write_file(records, "json"), *flags)
    assert sorted(study.cases.values_list("external_id", "answer")) == [("7", "B"), ("8", "B")]


def test_dotted_paths_reach_objects_and_lists(study, write_file, run_command):
    answers = [{"aid": 1, "atext": "Rest"}, {"aid": 2, "atext": "Cefazolin"}]
    path = write_file(
        [
            {
                "exam": "m",
                "qid": 1,
                "data": {"qtext": f"{VIGNETTE} {QUESTION}", "ra": 2, "year": 2020},
                "answers": answers,
            }
        ],
        "json",
    )
    with pytest.raises(CommandError, match="'data.qtext'.*'answers.atext'"):
        run_command("import_cases", "pilot", path)
    flags = build_map_flags("id=exam,qid", "question=data.qtext", "answer=data.ra", "options=answers.atext")
    run_command("import_cases", "pilot", path, *flags)
    case = study.cases.get()
    assert (case.external_id, case.sentences, case.option_texts[case.answer]) == ("m/1", SENTENCES, "Cefazolin")
    assert case.metadata["data.year"] == 2020 and "'data.year'" in run_command.errors.getvalue()


def test_id_turned_into_date_gives_warning(study, write_file):
    records = [build_case_record(), build_case_record(id=datetime(2026, 3, 1), text="He has a cough.")]
    warnings = import_cases(study, write_file(records, "xlsx")).rows_by_warning
    assert [list(rows) for warning, rows in warnings.items() if "spreadsheet" in warning] == [[3]]


def test_variants_without_any_original_are_refused_until_recoded(triage, write_file, run_command):
    path = write_file(
        "id,variant,text,gold_visit,gold_manage\n1,baseline,My knee hurts.,YES,\n1,summary,Knee pain.,1,0\n"
    )
    with pytest.raises(CommandError, match="--recode variant:baseline=original"):
        run_command("import_cases", "triage", path)
    run_command("import_cases", "triage", path, "--recode=variant:baseline=original", "--map=reference=gold_{question}")
    assert dict(triage.cases.values_list("variant", "reference")) == {
        "": {"visit": "yes"},
        "summary": {"visit": "yes", "manage": "no"},
    }
    assert import_cases(triage, write_file("id,variant,text\n1,short,Knee.\n")).added == 1


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"reference": {"Visit": True}}, {"visit": "yes"}),
        ({"reference_manage": "no"}, {"manage": "no"}),
        ({"reference": "A textbook"}, {}),
    ],
)
def test_reference_is_read_without_mapping(triage, write_file, fields, expected):
    import_cases(triage, write_file([{"id": "1", "text": "My knee hurts."} | fields], "jsonl"))
    assert triage.cases.get().reference == expected


def test_sentence_limit_applies_only_where_sentences_are_labelled(study, triage, write_file):
    path = write_file([build_case_record(text="It hurts. " * 201)])
    assert import_cases(triage, path).added == 1
    with pytest.raises(InvalidInputError, match="200 sentences"):
        import_cases(study, path)


@pytest.mark.parametrize("import_id_row", ["", ",".join(['"{""ImportId"":""x""}"'] * 8) + "\n"])
def test_qualtrics_header_rows_are_skipped(study, write_file, import_id_row):
    add_case(study, "c1")
    path = write_file(
        "StartDate,Duration (in seconds),case_id,reader,Q1,Q2_1,Q2_2,Q2_3\n"
        "Start Date,Duration (in seconds),case_id,reader,Pick one,Sentence 1,Sentence 2,Sentence 3\n"
        f"{import_id_row}2026-01-05,61,c1,r1,Option b,High relevance,Low relevance,Not relevant\n"
    )
    summary = import_reads(study, path, mapping={"answer": "Q1", "labels": "Q2_1:Q2_3"})
    assert Read.objects.values_list("labels", "answer_seconds").get() == (["high", "low", "irrelevant"], 61)
    assert "'StartDate'" in summary.warnings[0]


def test_coded_labels_are_refused_until_mapped_and_recoded(study, write_file, run_command):
    add_case(study, "c1")
    command = [
        "import_reads",
        "pilot",
        write_file("record_id,case_id,reader,answer,rel_1,rel_2,rel_3\n1,c1,r1,B,1,2,1\n"),
    ]
    recodes = ["--recode=labels:1=high", "--recode=labels:2=low"]
    for flags, advice in [
        ([], "--map labels=.*--allow-unlabelled.*'rel_1'"),
        (["--map=labels=rel_1:rel_3"], "--recode labels:1="),
        (["--map=labels=rel_1", *recodes], "1 label for the 3 sentences.*'rel_2'"),
    ]:
        with pytest.raises(CommandError, match=advice):
            run_command(*command, *flags)
    run_command(*command, "--map=labels=rel_1:rel_3", *recodes)
    assert Read.objects.get().labels == ["high", "low", "high"]


def test_unlabelled_file_needs_flag_only_for_originals(study, write_file, run_command):
    add_case(study, "c1")
    add_case(study, "c1", variant="relevant")
    path = write_file("case_id,reader,answer\nc1,r1,B\n")
    with pytest.raises(CommandError, match="--allow-unlabelled"):
        run_command("import_reads", "pilot", path)
    run_command("import_reads", "pilot", path, "--allow-unlabelled")
    run_command("import_reads", "pilot", path, "--set=variant=relevant", "--set=reader=r2")
    assert Read.objects.filter(counted=True).count() == 2


@pytest.mark.parametrize(("role", "read_count"), [("voting", 2), ("compared", 1)])
def test_second_cohort_needs_role(study, write_file, run_command, role, read_count):
    add_case(study, "c1")
    run_command("import_reads", "pilot", write_file(f"{READS_HEADER}c1,r1,B,high,low,low\n"))
    command = ["import_reads", "pilot", write_file(f"{READS_HEADER}c1,r2,B,low,low,low\n")]
    with pytest.raises(CommandError, match="--cohort-role"):
        run_command(*command, "--cohort=students")
    with pytest.raises(CommandError, match="--cohort NAME"):
        run_command(*command, "--cohort-role=compared")
    run_command(*command, "--cohort=students", "--cohort-role", role)
    assert study.cohorts.get(name="students").role == role
    assert Read.objects.filter(counted=True).count() == read_count


def test_wide_model_results_merge_answers_and_scores(study, write_file, run_command):
    add_case(study, "c1")
    path = write_file("case_id,gpt-4o_reply,gpt-4o_s1,gpt-4o_s2,gpt-4o_s4,m_2_reply,m_3_reply\nc1,B,0.5,0.25,,A,NA\n")
    flags = build_map_flags("answer={model}_reply", "context_score={model}_s{position}")
    run_command("import_model_results", "pilot", path, *flags)
    assert list(ModelResult.objects.order_by("run__name").values_list("run__name", "answer", "context_scores")) == [
        ("gpt-4o", "B", [0.5, 0.25, None]),
        ("m_2", "A", []),
    ]


def test_wide_file_without_mapping_is_refused_with_working_pattern(triage, write_file, run_command):
    add_case(triage, "c1", options=[], answer="")
    command = ["import_model_results", "triage", write_file("case_id,a_seed0_visit,b-4o_seed1_manage\nc1,YES,NO\n")]
    with pytest.raises(CommandError, match="{model}_seed{repeat}_{question}"):
        run_command(*command)
    run_command(*command, "--map=answer={model}_seed{repeat}_{question}")
    assert set(ModelResult.objects.values_list("run__name", "question")) == {("a", "visit"), ("b-4o", "manage")}


def test_wide_coded_tags_import(study, write_file, run_command):
    add_case(study, "c1")
    flags = [
        "--map=tag=tag_{n}",
        "--recode=tag:1=missing context",
        "--recode=tag:2=ambiguous wording",
        "--set=note=Pilot",
    ]
    run_command("import_tags", "pilot", write_file("case_id,tag_1,tag_2,tag_3\nc1,1,2,\n"), *flags)
    assert list(Tag.objects.values_list("note", flat=True)) == ["Pilot"] * 2


def test_medperturb_wide_files_import(triage, shared, run_command):
    for command, name, *pairs in [
        ("import_cases", "data", "id=context_id", "text=clinical_context", "reference=gold_standard_{question}"),
        (
            "import_reads",
            "clinician_responses",
            "case_id=context_id",
            "reader=clinician_{n}_user_id",
            "answer=clinician_{n}_{question}",
        ),
        ("import_model_results", "model_responses", "case_id=context_id", "answer={model}_seed{repeat}_{question}"),
    ]:
        path = shared / f"data/medperturb_wide/{name}.csv"
        run_command(command, "triage", path, "--recode=variant:baseline=original", *build_map_flags(*pairs))
    assert [len(reference) for reference in triage.cases.values_list("reference", flat=True)] == [3] * 72
    assert (triage.cases.filter(variant="").count(), Read.objects.count()) == (12, 215)
    assert set(triage.model_runs.values_list("name", flat=True)) == {"gpt-4o", "medgemma", "deepseek", "qwen", "llama"}
