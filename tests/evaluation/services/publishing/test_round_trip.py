"""An export, imported into a new study, must give the same cases and the same consensus."""

import random

import pytest
from django.core.management import CommandError
from django.urls import reverse

from annotation import jobs
from annotation.domain.labels import LABELS
from annotation.domain.release_schema import FORMATS
from annotation.models import Consensus, Read, Reader
from annotation.services.consensus import aggregation
from annotation.services.imports.cases import CASE_TEXT_FIELDS
from annotation.services.moderation.ties import filter_tied_consensus, send_ties_to_adjudicators
from annotation.services.participants.cohorts import save_cohort
from annotation.services.studies.lifecycle import create_study
from evaluation.services.reports.report_cache import get_or_build_report
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import open_round
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study, set_source_permission
from tests.support.exports import read_table
from tests.support.factories import add_case, add_member, add_read, add_reader

EDGE_CASE_SENTENCES = [
    "-5 °C outside.",
    "'=kept as typed.",
    "=1+1",
    "NA",
    'Says "38.5",\nthen stops. Answer: B',
    "[1, 2]",
]


def create_varied_study(seed, **settings):
    """Create wrong, surplus, compared, repeated, excluded, simulated and answer-only reads, and rulings."""
    study, rng = create_study(slug="rich", **settings), random.Random(seed)
    save_cohort(study=study, name="students", role="compared")
    judges = save_cohort(study=study, name="judges", role="adjudicating")
    voters = [add_reader(study, "-doctors") for _ in range(6)]
    student, judge, second = (add_reader(study, name) for name in ("students", "judges", "second"))
    Reader.objects.filter(pk=voters[0].pk).update(origin="simulated")
    Reader.objects.filter(pk=voters[1].pk).update(excluded=True)

    def draw_labels():
        return [rng.choice([*LABELS, *LABELS, None]) for _ in EDGE_CASE_SENTENCES]

    for number, readers in enumerate([6, 6, 6, 5, 3, 2, 0]):
        case = add_case(
            study, f"00{number}" if number else "=id", EDGE_CASE_SENTENCES, source="+x", model_written=not number
        )
        for index, reader in enumerate(voters[:readers]):
            is_wrong = index == 2 and number % 2
            add_read(
                case, draw_labels(), reader=reader, answer="BA"[is_wrong], usable=False, answer_seconds=index + 0.5
            )
        add_read(case, draw_labels(), reader=student, usable=False)
        add_read(case, draw_labels(), reader=voters[0], purpose="repeat", usable=False)
    send_ties_to_adjudicators(study=study, cohort=judges)
    for row in filter_tied_consensus(study):
        ruling = [rng.choice(LABELS) if index in row.ties else None for index in range(1, len(EDGE_CASE_SENTENCES) + 1)]
        add_read(row.case, ruling, reader=judge, purpose="adjudication", positions=row.ties)
    create_pruned_variants(study=study, kind="relevant")
    open_round(study=study, variant="relevant", cohort=second.cohort, read_target=1)
    for case in study.cases.filter(variant="relevant"):
        add_read(case, reader=second, answer="A", answer_only=True, usable=False)
        add_read(case, reader=add_reader(study, "second"), answer_only=True, usable=False)
    reads = Read.objects.filter(case__study=study)
    assert reads.filter(surplus=True, answer_only=False) and reads.filter(surplus=True, answer_only=True)
    assert reads.filter(purpose="adjudication", usable=True) and reads.filter(correct=False, counted=False)
    return study


def list_case_rows(study):
    return list(study.cases.order_by("pk").values_list("external_id", "variant", "model_written", *CASE_TEXT_FIELDS))


def list_consensus_rows(study):
    rows = Consensus.objects.filter(case__study=study).order_by("case__external_id")
    return list(rows.values_list("case__external_id", "reads", "counts", "relevant", "ties"))


def list_read_rows(study):
    reads = Read.objects.filter(case__study=study, reader__excluded=False).exclude(purpose="adjudication")
    fields = "family case__variant cohort__name cohort__role purpose answers correct counted surplus answer_only"
    return sorted(map(repr, reads.values_list(*fields.split(), "answer_seconds")))


@pytest.fixture
def copy_study(run_command, tmp_path):
    def export_and_import(study, file_format="parquet", **settings):
        run_command("export", study.slug, tmp_path / "out", "--format", file_format)
        copy = create_study(slug="copy", protocol=study.protocol, **settings)
        run_command("import_cases", "copy", tmp_path / "out")
        run_command("import_reads", "copy", tmp_path / "out")
        return copy

    return export_and_import


@pytest.fixture
def export_directory(study, run_command, tmp_path):
    case = add_case(study)
    for draw_labels in (["high", "low", "low"], ["low", "high", "low"], ["high", "high", "irrelevant"]):
        add_read(case, draw_labels)
    run_command("export", "pilot", tmp_path / "out", "--format", "csv")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("file_format", "settings"), [("parquet", {}), ("csv", {"rule": "mean"}), ("jsonl", {"min_reads": 2})]
)
def test_relevance_round_trip_preserves_consensus(db, copy_study, file_format, settings):
    study = create_varied_study(file_format, **settings)
    copy = copy_study(study, file_format, **settings)
    assert list_case_rows(copy) == list_case_rows(study)
    assert list_consensus_rows(copy) == list_consensus_rows(study) != []
    assert list_read_rows(copy) == list_read_rows(study)
    assert copy.readers.filter(origin="simulated").count() == 1
    # Recounting must not count the surplus reads.
    aggregation.refresh_cases_after_reads(copy, list(copy.cases.values_list("pk", flat=True)))
    jobs.drain_queue(copy)
    assert list_consensus_rows(copy) == list_consensus_rows(study)


def test_round_trip_preserves_statistics_and_rulings(db, copy_study, client):
    study = create_varied_study(1)
    copy = copy_study(study)
    ruling = Read.objects.filter(case__study=copy, purpose="adjudication").first()
    client.force_login(add_member(copy, "admin"))
    for page in (f"cases/{ruling.case_id}/", ""):
        assert client.get(f"/studies/copy/{page}").status_code == 200
    assert client.get(reverse("reader", args=["copy", ruling.reader_id])).status_code == 200
    before, after = (get_or_build_report(each).content for each in (study, copy))
    for key in ("cases", "sentences", "reads", "consensus"):
        assert after[key] == before[key]


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("protocol", ["triage", "rubric"])
def test_triage_and_rubric_round_trip_preserves_cases_and_reads(
    db, run_command, write_file, copy_study, protocol, file_format
):
    study = create_study(slug="first", protocol=protocol)
    turns = [{"role": "user", "content": "- I fell. It hurts."}, {"role": "assistant", "content": "Where?"}]
    rubric_fields = {"reply": "=Rest.", "question": "+ Is it kind?", "category": "tone"} if protocol == "rubric" else {}
    names = [{"id": "007", "variant": variant} for variant in ("", "typos")]
    run_command(
        "import_cases", "first", write_file([name | {"turns": turns} | rubric_fields for name in names], "jsonl")
    )
    reads = [
        name | {"reader": reader} | dict.fromkeys(study.question_names, "no") | {study.question_names[0]: answer}
        for name in names
        for reader, answer in (("a", "yes"), ("b", "no"))
    ]
    run_command("import_reads", "first", write_file(reads))
    study.cases.filter(variant="typos").update(derivation={"method": "model", "model": "m", "stale": True})
    copy = copy_study(study, file_format)
    assert (list_case_rows(copy), list_read_rows(copy)) == (list_case_rows(study), list_read_rows(study))
    assert copy.cases.get(variant="typos").derivation == {"method": "model", "model": "m", "stale": True}


@pytest.mark.parametrize(("protocol", "for_publishing"), [("relevance", False), ("relevance", True), ("triage", True)])
def test_round_trip_preserves_model_results(db, run_command, tmp_path, protocol, for_publishing):
    study = create_marked_study(protocol)
    set_source_permission(study, "exam")
    directory = create_built_release(study, for_publishing=for_publishing).directory
    create_study(slug="copy", protocol=protocol, min_reads=2)
    for command in ("import_cases", "import_reads", "import_model_results"):
        run_command(command, "copy", directory)
    run_command("export", "copy", tmp_path / "copy")
    for table in ("model_answers", "model_sentences"):
        assert read_table(tmp_path / "copy", table) == read_table(directory, table) != []


def test_import_dry_run_writes_nothing_and_reimport_is_idempotent(export_directory, run_command):
    copy = create_study(slug="copy")
    run_command("import_cases", "copy", export_directory / "data" / "cases.csv")
    assert "would import 3 reads" in run_command("import_reads", "copy", export_directory, "--dry-run")
    assert not copy.readers.exists() and not copy.cohorts.exists()
    run_command("import_reads", "copy", export_directory / "data" / "answers.csv")
    assert "Already there: 1" in run_command("import_cases", "copy", export_directory)
    assert "Imported 0 reads. Already there: 3" in run_command("import_reads", "copy", export_directory)


def test_import_rejects_studys_own_reads(export_directory, run_command):
    with pytest.raises(CommandError, match="count twice"):
        run_command("import_reads", "pilot", export_directory)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"reads": 4}, "--reads 4 --min-reads 3 --rule majority"), ({"protocol": "triage"}, "--protocol relevance")],
)
def test_import_rejects_mismatched_settings(export_directory, run_command, settings, message):
    create_study(slug="copy", **settings)
    with pytest.raises(CommandError, match=message):
        run_command("import_cases", "copy", export_directory)
        run_command("import_reads", "copy", export_directory)


def test_import_detects_different_rule(db, copy_study):
    study = create_study(slug="means", reads=1, rule="mean")
    add_read(add_case(study), ["low", "irrelevant", "low"])
    with pytest.raises(CommandError, match="--reads 3 --min-reads 1 --rule mean"):
        copy_study(study)


def test_import_rejects_different_sentences(export_directory, run_command):
    add_case(create_study(slug="copy"), "c1", ["One.", "Two.", "Three."])
    with pytest.raises(CommandError, match="other sentences"):
        run_command("import_reads", "copy", export_directory)


def test_import_rejects_cohort_with_different_role(export_directory, run_command):
    save_cohort(study=create_study(slug="copy"), name="Physicians", role="compared")
    run_command("import_cases", "copy", export_directory)
    with pytest.raises(CommandError, match="is compared here, and voting"):
        run_command("import_reads", "copy", export_directory)
    assert "counted: 3" in run_command("import_reads", "copy", export_directory, "--cohort", "earlier")


@pytest.mark.parametrize(
    ("table", "edit", "message"),
    [
        ("labels", lambda text: text.rstrip().rpartition("\n")[0], "do not add up"),
        ("sentences", lambda text: text.replace('"",2,', '"",7,'), "lacks or repeats a sentence"),
        ("answers", lambda text: text.replace("true", "maybe"), "damaged. Row 2"),
        ("cases", lambda text: text.replace('"restricted"', '"x"'), "no column restricted"),
    ],
)
def test_import_rejects_edited_export(export_directory, run_command, table, edit, message):
    path = export_directory / "data" / f"{table}.csv"
    path.write_text(edit(path.read_text()))
    create_study(slug="copy")
    with pytest.raises(CommandError, match=message):
        run_command("import_cases", "copy", export_directory)
        run_command("import_reads", "copy", export_directory)


def test_import_rejects_directory_without_export(study, run_command, tmp_path):
    with pytest.raises(CommandError, match="not one that Pertinent exported"):
        run_command("import_cases", "pilot", tmp_path)
