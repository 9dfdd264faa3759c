import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError

from annotation.models import Case, Read, Tag
from annotation.parsers.import_results import ImportValidationError
from annotation.services.imports import uploads
from annotation.services.imports.reads import import_reads
from annotation.services.imports.tags import import_tags
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case

HEADER = "case_id,reader,tag,note\n"
ROWS = "c1,R1,Missing context,No age\nc2,,ambiguous-wording; TRUE MEDICAL UNCERTAINTY,\nc2,,none,\n"


def load_stored_tags():
    return set(Tag.objects.values_list("case__external_id", "reader__external_id", "kind", "note"))


@pytest.fixture(autouse=True)
def cases(study, write_file):
    add_case(study), add_case(study)
    import_reads(study, write_file("case_id,reader,answer\nc2,r1,A\n"), allow_unlabelled=True)


def test_import_tags_supports_dry_run_and_is_idempotent(run_command, write_file):
    path = write_file(HEADER + ROWS)
    assert "would import 3 tags" in run_command("import_tags", "pilot", path, "--dry-run")
    assert not load_stored_tags()
    run_command("import_tags", "pilot", path)
    assert "no tag, and adds nothing (row 4)" in run_command.errors.getvalue()
    assert run_command("import_tags", "pilot", path) == "Imported 0 tags. Already there: 3.\n"
    assert load_stored_tags() == {
        ("c1", "r1", "missing_context", "No age"),
        ("c2", None, "ambiguous_wording", ""),
        ("c2", None, "medical_uncertainty", ""),
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c9,,missing_context,", "the study has no case 'c9'"),
        ("c1,,too long,", "the tag 'too long' is not one of missing_context"),
        ("c1,r2,missing_context,", "the study has no imported reader 'r2'"),
        ("c1,r1,ambiguous_wording|missing_context,Other", "row 2 already has this tag of case 'c1'"),
        ("c1,,missing_context," + "x" * 2001, "the note is longer than 2,000 characters"),
    ],
)
def test_invalid_row_rejects_file_unless_skipped(study, write_file, row, cause):
    path = write_file(HEADER + ROWS + row)
    with pytest.raises(ImportValidationError) as error:
        import_tags(study, path)
    (problem,) = error.value.summary.problems
    assert problem.row == 5 and problem.cause.startswith(cause) and not load_stored_tags()
    assert import_tags(study, path, skip_invalid=True).added == len(load_stored_tags()) == 3


def test_missing_tag_column_error_suggests_mapping(run_command, write_file):
    path = write_file("case_id,why\nc1,missing_context\n")
    with pytest.raises(CommandError, match="--map tag=COLUMN"):
        run_command("import_tags", "pilot", path)
    assert "Imported 1 tag" in run_command("import_tags", "pilot", path, "--map", "tag=why")


def test_tag_upload_is_previewed_before_import(study):
    upload = uploads.stage_upload(study=study, kind="tags", file=SimpleUploadedFile("t.csv", (HEADER + ROWS).encode()))
    assert ["Note", "No age"] in upload.lines.get(row=2).shown["facts"] and not load_stored_tags()
    uploads.confirm_upload(upload=upload, version=upload.version, skip_invalid=False)
    assert len(load_stored_tags()) == 3


def test_withdrawal_without_reads_deletes_imported_reader_tags(study, write_file):
    import_tags(study, write_file(HEADER + ROWS))
    withdraw_from_study(reader=study.readers.get(), keep_reads=False)
    assert {reader for _, reader, _, _ in load_stored_tags()} == {None}
    assert Case.objects.get(external_id="c1").revision == 1


def test_healthbench_records_provide_cases_reads_and_tag_ids(run_command, write_file):
    create_study(slug="health", protocol="rubric")
    name = {"completion_id": "c0", "category": "cluster:hedging"}
    record = name | {
        "prompt": [{"role": "user", "content": "Is it serious?"}],
        "completion": "**No.**",
        "rubric": "The reply hedges.",
        "binary_labels": [True, False],
        "anonymized_physician_ids": ["p1", "p2"],
    }
    for importer in ("import_cases", "import_reads"):
        run_command(importer, "health", write_file([record], "jsonl"))
    run_command("import_tags", "health", write_file([name | {"tags": ["missing_context"], "reader": "p2"}], "jsonl"))
    assert load_stored_tags() == {("c0/cluster:hedging", "p2", "missing_context", "")}
    assert Read.objects.filter(case__study__slug="health", counted=True).count() == 2
