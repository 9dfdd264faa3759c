import csv
import hashlib
import json

import pyarrow.parquet
import pytest
from django.db import connection
from django.utils import timezone

from annotation.domain import release_schema
from annotation.models import Consensus, Flag, Read, Reader
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.datasets.text_hashes import hash_normalized_text
from evaluation.models import ModelResult, ModelRun
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from tests.support.exports import load_table, read_table
from tests.support.factories import OPTIONS, add_case, add_read, add_reader

every_format = pytest.mark.parametrize("file_format", release_schema.FORMATS)


def select_columns(directory, table, *columns):
    return [tuple(row[column] for column in columns) for row in read_table(directory, table)]


def test_sentences_have_consensus_only_after_min_reads(populated_study, export):
    columns = ("case_id", "position", "text", "label", "relevant", "tied", "votes_high", "votes_low")
    assert select_columns(export(), "sentences", *columns, "votes_irrelevant") == [
        ("007", 1, "NA", "high", True, False, 2, 1, 0),
        ("007", 2, "None", "low", False, True, 1, 1, 1),
        ("007", 3, 'Says "38.5 °C",\nthen stops.', "irrelevant", False, False, 0, 0, 2),
        ("08", 1, "1.50", None, None, None, 1, 0, 0),
        ("08", 2, "True", None, None, None, 1, 0, 0),
    ]


def test_cases_is_default_config(populated_study, export):
    first, second = load_table(export())
    assert first["options"] == OPTIONS
    assert (first["case_id"], first["variant"], first["source"], first["answer"]) == ("007", "", "null", "B")
    assert [(case["reads"], case["has_consensus"]) for case in (first, second)] == [(3, True), (1, False)]


def test_incorrect_read_exports_answer_without_labels(populated_study, export):
    directory = export()
    answers = select_columns(directory, "answers", "case_id", "read", "reader", "answer", "correct", "counted")
    assert sorted(row[3:] for row in answers) == [("A", False, False)] + [("B", True, True)] * 4
    labels = select_columns(directory, "labels", "case_id", "read", "reader")
    assert len(labels) == 10
    assert set(labels) == {row[:3] for row in answers if row[-1]}


def test_unparsed_reply_has_null_correct(populated_study, export):
    assert select_columns(export(), "model_answers", "case_id", "model", "answer", "correct", "status", "reply") == [
        ("007", "tiny", "A", False, "ok", "A"),
        ("08", "tiny", None, None, "unparsed", "NaN"),
    ]


def test_model_scores_preserve_precision_and_zero(populated_study, export):
    assert select_columns(
        export(), "model_sentences", "position", "context_score", "context_score_se", "self_report"
    ) == [
        (1, 0.1 + 0.2, 0.05, "high"),
        (2, -1.5e-7, 0.0, None),
        (3, 0.0, 0.01, "low"),
    ]


@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
def test_formats_load_to_equal_rows(populated_study, tmp_path, file_format):
    export_to_directory(populated_study, tmp_path / "reference", ExportOptions(format="parquet"))
    export_to_directory(populated_study, tmp_path / file_format, ExportOptions(format=file_format))
    for table in release_schema.TABLES[:6]:
        rows = load_table(tmp_path / file_format, table.name)
        if file_format == "csv":
            list_names = [column.name for column in table.columns if not isinstance(column.dtype, str)]
            rows = [row | {name: json.loads(row[name]) for name in list_names} for row in rows]
        expected = pyarrow.parquet.read_table(tmp_path / "reference" / table.get_path("parquet")).to_pylist()
        assert json.dumps(rows) == json.dumps(expected)


@every_format
def test_study_without_reads_exports_every_file(study, export, file_format):
    add_case(study, "1", 1, options=[], answer="")
    directory = export(file_format)
    (case,), (sentence,) = load_table(directory), load_table(directory, "sentences")
    assert (case["case_id"], case["answer"], case["reads"]) == ("1", None, 0)
    assert (sentence["label"], sentence["share_high"], sentence["votes_high"]) == (None, None, 0)
    assert all((directory / table.get_path(file_format)).exists() for table in release_schema.TABLES)
    assert "config_name: labels" not in (directory / "README.md").read_text()


def test_empty_table_keeps_schema(study, export):
    add_case(study)
    schema = pyarrow.parquet.read_schema(export() / "data/model_sentences.parquet")
    assert str(schema.field("context_score").type) == "double"


def test_export_recomputes_consensus_from_reads(populated_study, export):
    Consensus.objects.all().delete()
    assert select_columns(export(), "sentences", "label")[0] == ("high",)


def test_mean_rule_determines_relevant(study, export):
    study.rule = "mean"
    study.save()
    case = add_case(study, sentences=2)
    for labels in (["high", "low"], ["low", "low"], ["low", "low"]):
        add_read(case, labels)
    assert select_columns(export(), "sentences", "label", "relevant") == [("low", True), ("low", False)]


def test_surplus_and_unfinished_reads_do_not_vote(study, export):
    case = add_case(study, sentences=1)
    case.offers.update(target=1)
    add_read(case, ["low"])
    add_read(case, ["high"], surplus=True)
    in_progress, abandoned = (add_read(case, ["high"], surplus=True) for _ in range(2))
    for read, held_until in ((in_progress, timezone.now()), (abandoned, None)):
        Read.objects.filter(pk=read.pk).update(state=Read.State.LABELLING, surplus=False, held_until=held_until)
    directory = export()
    assert select_columns(directory, "labels", "label") == [("low",)]
    assert sorted(select_columns(directory, "answers", "counted", "surplus")) == [
        (False, False),
        (False, True),
        (True, False),
    ]


def test_adjudication_overrides_tie_and_is_marked(populated_study, export):
    adjudicator = add_reader(populated_study, "adjudicators")
    add_read(
        populated_study.cases.get(external_id="007"), [None, "high", None], reader=adjudicator, purpose="adjudication"
    )
    rows = select_columns(export(), "sentences", "label", "relevant", "tied", "adjudicated", "votes_high")
    assert rows[:2] == [("high", True, False, False, 2), ("high", True, True, True, 1)]


def test_export_omits_practice_cases_retired_cases_and_excluded_readers(populated_study, export):
    populated_study.cases.filter(external_id="007").update(retired=True)
    add_case(populated_study, "warm-up", purpose="practice")
    excluded = add_reader(populated_study)
    Reader.objects.filter(pk=excluded.pk).update(excluded=True)
    add_read(populated_study.cases.get(external_id="08"), ["low", "low"], reader=excluded)
    directory = export()
    assert select_columns(directory, "cases", "case_id", "reads") == [("08", 1)]
    assert (
        select_columns(directory, "answers", "case_id")
        == select_columns(directory, "model_answers", "case_id")
        == [("08",)]
    )
    assert "Results: 1." in (directory / "README.md").read_text()


def test_variant_exports_stale_flag_and_no_consensus(study, export):
    add_case(study, "c")
    variant = add_case(study, "c", variant="relevant", derivation={"stale": True})
    for answer in "ABB":
        add_read(variant, answer=answer, answer_only=True)
    assert select_columns(export(), "cases", "variant", "stale", "reads", "has_consensus") == [
        ("", False, 0, False),
        ("relevant", True, 3, False),
    ]


def test_model_answers_omit_pending_and_unanswered_results(populated_study, export):
    run = ModelRun.objects.create(study=populated_study, name="other", model="other")
    complete_case, incomplete_case = populated_study.cases.order_by("pk")
    ModelResult.objects.create(run=run, case=complete_case, question="answer", context_scores=[1, 1, 1])
    ModelResult.objects.create(
        run=run, case=incomplete_case, question="answer", status="unanswered", context_scores=[1, 0]
    )
    directory = export()
    assert set(select_columns(directory, "model_answers", "model")) == {("tiny",)}
    scores = select_columns(directory, "model_sentences", "model", "case_id", "context_score")
    assert [row[1:] for row in scores if row[0] == "other"] == [("08", 1.0), ("08", 0.0)]
    assert "Results: 1. Still pending, and left out: 1." in (directory / "README.md").read_text()


def test_triage_read_exports_one_row_per_question(db, output_directory):
    study = create_study(slug="triage", protocol="triage", reads=1)
    read = add_read(add_case(study, options=[], answer=""), counted=False)
    answers = {"manage": "no", "visit": "yes", "resource": "no"}
    Read.objects.filter(pk=read.pk).update(answers=answers, correct=None, counted=True)
    export_to_directory(study, output_directory, ExportOptions(format="parquet"))
    rows = select_columns(output_directory, "answers", "question", "answer", "correct")
    assert rows == [(*pair, None) for pair in answers.items()]
    assert set(select_columns(output_directory, "sentences", "relevant")) == {(None,)}


def test_csv_escapes_formulas_but_not_negative_numbers(populated_study, export):
    add_case(populated_study, "=1+1", ["@SUM(A1)", "-2 reflexes"])
    directory = export("csv")
    with (directory / "data/sentences.csv").open(newline="", encoding="utf-8") as file:
        rows = [(row["case_id"], row["text"]) for row in csv.DictReader(file)]
    assert rows[-2:] == [("'=1+1", "'@SUM(A1)"), ("'=1+1", "'-2 reflexes")]
    assert load_table(directory, "model_sentences")[1]["context_score"] == -1.5e-7


def test_export_omits_reader_identity_dates_and_other_studies(populated_study, export):
    cohort = get_or_create_cohort(populated_study, None)
    imported = Reader.objects.create(study=populated_study, cohort=cohort, origin="imported", external_id="secret-name")
    case = add_case(populated_study, metadata={"written by": "secret-column"})
    read = add_read(case, ["low"] * 3, reader=imported, imported=True)
    Flag.objects.create(read=read, reason="other", note="secret-note")
    ModelResult.objects.update(error="secret-error")
    ModelRun.objects.update(model="/home/secret/tiny", provenance={"model": "/home/secret/tiny"})
    add_read(add_case(create_study(slug="other"), "secret-case"), ["low"] * 3)

    exported_text = "".join(path.read_text() for path in export("jsonl").rglob("*.*"))
    assert imported.pseudonym in exported_text
    for private in ("secret", "@example.org", str(read.claimed_at.date()), str(read.token)):
        assert private not in exported_text


def test_card_reports_simulated_reads_model_written_cases_and_runs(populated_study, export):
    simulated_reader = Reader.objects.create(
        study=populated_study, cohort=get_or_create_cohort(populated_study, "a|b <i>"), origin="simulated"
    )
    add_read(add_case(populated_study, model_written=True), ["low"] * 3, reader=simulated_reader)
    directory = export()
    card = (directory / "README.md").read_text()
    assert "1 of the reads came from simulated readers" in card
    assert "1 of the cases and variants is model-written" in card
    assert r"| a\|b \<i\> | 0 | 1 | 1 | 1 |" in card
    assert '"masks": 32' in card and '"revision": "abc123"' in card
    assert [row for row in select_columns(directory, "answers", "reader", "simulated") if row[1]] == [
        (simulated_reader.pseudonym, True)
    ]


def test_jsonl_escapes_json_like_text(study, export):
    sentences = ['},{"case_id":"x"', "a,{", "b\\", "c\u2028d"]
    add_case(study, sentences=sentences)
    assert select_columns(export("jsonl"), "sentences", "text") == [(sentence,) for sentence in sentences]


def test_jsonl_writes_floats_in_python_notation(populated_study, export):
    # PostgreSQL's jsonb returns 1e16 as an integer.
    scores = [1e-05, -1.5e-07, 1e16 if connection.vendor == "sqlite" else 0.5]
    ModelResult.objects.filter(status="ok").update(context_scores=scores)
    text = (export("jsonl") / "data/model_sentences.jsonl").read_text()
    assert all(f'"context_score":{score!r},' in text for score in scores)


def test_sentences_have_vote_shares_and_hashes(populated_study, export):
    rows = select_columns(export(), "sentences", "text_hash", "share_high", "share_low", "share_irrelevant")
    assert rows[0] == (hashlib.sha256(b"NA").hexdigest(), 2 / 3, 1 / 3, 0)
    assert rows[2] == (hash_normalized_text('Says  "38.5 °C", then stops. '), 0, 0, 1)
    assert (
        hash_normalized_text("Me\u0301nie\u0300re")
        == hash_normalized_text("Ménière")
        != hash_normalized_text("ménière")
    )


def test_majorities_omit_gated_answers(populated_study, export):
    for name, answers in {"relevant": "ABB", "repeat": "AC"}.items():
        variant = add_case(populated_study, "007", variant=name)
        for answer in answers:
            add_read(variant, answer=answer, answer_only=True)
    columns = ("variant", "votes", "answer", "tied", "share", "share_correct", "share_yes")
    assert select_columns(export(), "majorities", *columns) == [
        ("relevant", 3, "B", False, 2 / 3, 2 / 3, None),
        ("repeat", 2, None, True, 0.5, 0, None),
    ]


def test_repeat_and_compared_reads_are_marked_and_do_not_vote(study, export):
    case = add_case(study, sentences=1)
    first = add_read(case, ["high"])
    add_read(case, ["low"], reader=first.reader, purpose="repeat", usable=False)
    study.cohorts.create(name="seniors", role="compared", read_target=1)
    add_read(case, ["irrelevant"], reader=add_reader(study, "seniors"))
    directory = export()
    assert select_columns(directory, "labels", "label") == [("high",)]
    assert set(select_columns(directory, "uncounted_labels", "label", "reason")) == {
        ("low", "repeat"),
        ("irrelevant", "compared"),
    }
    assert sorted(select_columns(directory, "answers", "repeat", "counted")) == [
        (False, False),
        (False, True),
        (True, False),
    ]
    assert select_columns(directory, "sentences", "share_high") == [(1,)]


def test_variants_export_derivation_method(study, export):
    add_case(study, "c")
    add_case(study, "c", variant="relevant", derivation={"kept": [1]})
    add_case(study, "c", variant="theirs")
    derivation = {"method": "model", "model": "org/writer", "edited": True}
    add_case(study, "c", variant="colorful", derivation=derivation, review="approved", model_written=True)
    directory = export()
    assert select_columns(directory, "cases", "made_by", "writer", "reviewed", "edited") == [
        (None, None, False, False),
        ("pruning", None, False, False),
        ("import", None, False, False),
        ("model", "org/writer", True, True),
    ]
    assert "| colorful | written by a model | org/writer | 1 |" in (directory / "README.md").read_text()


def test_tag_is_exported_only_with_its_readers_read(study, export):
    case = add_case(study)
    read = add_read(case, ["low"] * 3)
    case.tags.create(reader=read.reader, read=read, kind="missing_context")
    case.tags.create(reader=add_reader(study), kind="medical_uncertainty")
    case.tags.create(kind="ambiguous_wording")
    expected = [(None, "ambiguous_wording"), (read.reader.pseudonym, "missing_context")]
    assert select_columns(export(), "tags", "reader", "kind") == expected


def test_filtered_export_computes_consensus_from_selected_reads(populated_study, export):
    add_case(populated_study, "007", variant="theirs", source="elsewhere")
    for _ in range(3):
        add_read(
            populated_study.cases.first(), ["irrelevant", "low", "high"], reader=add_reader(populated_study, "seniors")
        )
    directory = export(cohorts=["seniors"], sources=["null"], model_runs=[])
    assert select_columns(directory, "cases", "case_id", "variant", "reads") == [("007", "", 3), ("007", "theirs", 0)]
    assert select_columns(directory, "sentences", "label")[:3] == [("irrelevant",), ("low",), ("high",)]
    assert set(select_columns(directory, "answers", "cohort")) == {("seniors",)}
    assert read_table(directory, "model_answers") == read_table(directory, "model_sentences") == []
    assert "tiny" not in (directory / "README.md").read_text()
