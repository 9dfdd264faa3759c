import errno
import os
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat
from annotation.models import Case, Offer, Read, Upload, UploadLine
from annotation.services.imports import uploads
from annotation.services.imports.reads import parse_read_file, save_reads
from annotation.services.moderation.case_editing import correct_case
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from tests.support.factories import add_case

UPLOADS_URL = "/studies/pilot/settings/uploads/"
HEADER = "id,text,A,B,answer\n"
FEVER_ROW = "c1,She has a fever. Her neck is stiff. What next?,Wait,Lumbar puncture,B\n"
COUGH_ROW = "c2,He has a cough. What next?,Wait,X-ray,A\n"


@pytest.fixture(autouse=True)
def upload_directory(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "uploads"
    return settings.MEDIA_ROOT


def post_file(client, content, kind="cases"):
    file = SimpleUploadedFile("file.csv", content if isinstance(content, bytes) else content.encode())
    return client.post(UPLOADS_URL, {"kind": kind, "file": file}, follow=True)


def get_latest_upload_url():
    return f"{UPLOADS_URL}{Upload.objects.latest('pk').pk}/"


def post_mapping(client, **columns):
    return client.post(
        get_latest_upload_url(), {name.replace("__", "-"): key for name, key in columns.items()}, follow=True
    )


def post_confirmation(client, version=None, **form):
    version = version or Upload.objects.latest("pk").version
    return client.post(f"{get_latest_upload_url()}confirm/{version}/", form, follow=True)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("content", ["no,known,columns\n1,2,3\n", HEADER + "c1,Why?,Wait,X-ray,Z\n"])
def test_refused_uploads_do_not_count_towards_limit(client, admin, content, upload_directory):
    for _ in range(uploads.MAX_PENDING_UPLOAD_COUNT + 2):
        assert post_file(client, content).redirect_chain
    assert Upload.objects.count() == len(list(upload_directory.iterdir())) == uploads.MAX_PENDING_UPLOAD_COUNT
    accepted = [
        bool(post_file(client, HEADER + FEVER_ROW).redirect_chain) for _ in range(uploads.MAX_PENDING_UPLOAD_COUNT + 1)
    ]
    assert accepted == [True] * uploads.MAX_PENDING_UPLOAD_COUNT + [False]


@pytest.mark.django_db(transaction=True)
def test_upload_writes_cases_only_after_confirmation(client, admin, study, upload_directory):
    page = post_file(client, HEADER + FEVER_ROW)
    assert '<li class="case-text">Her neck is stiff.</li>' in page.text
    assert '<p class="key">B. Lumbar puncture' in page.text
    assert not Case.objects.exists()
    assert "Imported 1 case" in post_confirmation(client).text
    assert "confirmed already" in post_confirmation(client).text
    assert Offer.objects.count() == 1
    assert study.audit_events.get(action="cases.imported").actor_id == admin.pk
    assert not any(upload_directory.iterdir()) and not UploadLine.objects.exists()


def test_medpair_files_import_with_column_mapping(client, admin, study, shared):
    def read_first_lines(name, rows):
        return b"".join((shared / "data/medpair" / name).read_bytes().splitlines(keepends=True)[:rows])

    page = post_file(client, (shared / "data/medpair/cases.csv").read_bytes())
    assert "Choose its column" in page.text and "--map" not in page.text
    post_mapping(
        client,
        first__id="origin",
        first__text="step1excerpts",
        first__question="questionoptions",
        first__answer="answerdf3",
    )
    post_confirmation(client)
    assert study.cases.count() == 718
    post_file(client, read_first_lines("reads.csv", 31), "reads")
    post_mapping(
        client, first__case_id="origin", first__answer="q1", first__labels="q2", last__labels="q22", cohort="trainees"
    )
    post_confirmation(client, skip_invalid="on")
    first = Read.objects.order_by("pk").first()
    assert (first.family, first.cohort.name, first.labels[:3]) == ("ID1999", "trainees", ["low", "high", "low"])


def test_model_results_upload_is_previewed_and_imported(client, admin, study):
    add_case(study, "c1")
    assert "B. Option b" in post_file(client, "model,case_id,answer\nm,c1,Answer: B\n", "results").text
    post_confirmation(client)
    assert ModelResult.objects.get().answer == "B"
    assert study.audit_events.filter(action="model_results.imported").exists()


def test_mapping_can_disable_matched_column(client, admin):
    post_file(client, "dataset," + HEADER + "train," + FEVER_ROW)
    post_mapping(client, first__source="(none)")
    post_confirmation(client)
    assert Case.objects.values_list("source", "metadata").get() == ("", {"dataset": "train"})


def test_answer_base_is_selectable_in_mapping_form(client, admin):
    page = post_file(client, HEADER + FEVER_ROW.replace(",B\n", ",1\n"))
    assert "Say which under “Numbers as keys”" in page.text
    assert '<p class="key">A. Wait' in post_mapping(client, answer_base="1").text


def test_invalid_rows_are_skipped_only_with_skip_invalid(client, admin):
    page = post_file(client, HEADER + FEVER_ROW + COUGH_ROW.replace(",A\n", ",Z\n"))
    assert "Row 3" in page.text and "is not an option" in page.text
    assert "agree to leave them out" in post_confirmation(client).text
    post_confirmation(client, skip_invalid="on")
    assert Case.objects.get().external_id == "c1"


def test_confirm_upload_rejects_outdated_version(client, admin):
    post_file(client, HEADER + FEVER_ROW)
    post_mapping(client, first__id="(none)")
    assert "preview has changed" in post_confirmation(client, version=1).text
    assert not Case.objects.exists()


def test_import_rolls_back_when_new_rows_become_invalid(client, admin, study):
    post_file(client, HEADER + FEVER_ROW + COUGH_ROW + "c3,,,,\n")
    add_case(study, "c2")
    page = post_confirmation(client, skip_invalid="on")
    assert "the study changed after the preview" in page.text and "2 rows have errors" in page.text
    assert study.cases.count() == 1


def test_large_upload_waits_in_private_file_for_worker(client, admin, study, monkeypatch, upload_directory):
    monkeypatch.setattr(uploads, "WAIT_SECONDS", 0)
    heartbeat.record_heartbeat((jobs.UPLOAD_QUEUE,))
    assert "Checking the file" in post_file(client, HEADER + FEVER_ROW + COUGH_ROW).text
    [path] = upload_directory.iterdir()
    assert path.read_text() == HEADER + FEVER_ROW + COUGH_ROW
    assert (path.stat().st_mode | upload_directory.stat().st_mode) & 0o077 == 0
    jobs.drain_queue(study)
    assert Upload.objects.values_list("rows_checked", "rows").get() == (2, 2)
    assert "Importing" in post_confirmation(client).text
    arguments = study.jobs.get().arguments
    jobs.drain_queue(study)
    uploads.import_upload(study, **arguments)
    assert study.cases.count() == 2
    assert study.audit_events.get(action="cases.imported").actor_id == admin.pk
    assert client.get(get_latest_upload_url(), headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_upload_with_missing_file_is_refused_at_import(client, admin):
    post_file(client, HEADER + FEVER_ROW)
    Upload.objects.get().file.delete(save=False)
    assert "Upload it again" in post_confirmation(client).text
    assert Upload.objects.get().is_refused and not Case.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_discard_upload_deletes_file(client, admin, upload_directory):
    post_file(client, HEADER + FEVER_ROW)
    client.post(f"{get_latest_upload_url()}discard/")
    assert not Upload.objects.exists() and not any(upload_directory.iterdir())


def test_delete_expired_uploads_deletes_only_old_orphaned_files(client, admin, upload_directory):
    post_file(client, HEADER + FEVER_ROW)
    (upload_directory / "old-orphan").touch()
    for path in upload_directory.iterdir():
        os.utime(path, (0, 0))
    (upload_directory / "new-orphan").touch()
    uploads.delete_expired_uploads()
    assert {path.name for path in upload_directory.iterdir()} == {Upload.objects.get().file.name, "new-orphan"}


@pytest.mark.django_db(transaction=True)
def test_expired_upload_is_hidden_and_deleted(client, admin, upload_directory):
    post_file(client, HEADER + FEVER_ROW)
    Upload.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert client.get(get_latest_upload_url()).status_code == 404
    uploads.delete_expired_uploads()
    assert not any(upload_directory.iterdir()) and not UploadLine.objects.exists()


def test_stage_upload_rejects_oversized_file(client, admin, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_FILE_BYTES", 10)
    assert "Upload it in parts" in post_file(client, HEADER + FEVER_ROW).context["form"].non_field_errors()[0]
    assert not Upload.objects.exists()


def test_preview_reports_unsupported_format(client, admin):
    assert "file.csv is in another format" in post_file(client, b"%PDF-1.7").text


def test_practice_cases_keep_feedback_and_have_no_offers(client, admin):
    post_file(client, "explanation," + HEADER + "Think of meningitis.," + FEVER_ROW, "practice")
    post_confirmation(client)
    assert Case.objects.values_list("purpose", "feedback").get() == ("practice", "Think of meningitis.")
    assert not Offer.objects.exists()
    assert "its purpose differs" in post_file(client, HEADER + FEVER_ROW).text


def test_identifier_warning_appears_in_preview_and_command(client, admin, tmp_path, capsys):
    content = HEADER + COUGH_ROW + FEVER_ROW.replace("a fever", "MRN 4471920")
    assert "<dd>MRN 4471920</dd>" in post_file(client, content).text
    (path := tmp_path / "cases.csv").write_text(content)
    call_command("import_cases", "pilot", path, "--purpose", "qualifying")
    assert "patient identifier: a record or insurance number (row 3)" in capsys.readouterr().err
    assert set(Case.objects.values_list("purpose", flat=True)) == {"qualifying"}


def test_qualifying_case_requires_answer_key(db, tmp_path):
    create_study(slug="t", protocol="triage")
    (path := tmp_path / "cases.csv").write_text("id,text\n1,My knee hurts.\n")
    with pytest.raises(CommandError, match="needs an answer key"):
        call_command("import_cases", "t", path, "--purpose", "qualifying")


def test_save_reads_rejects_case_corrected_after_parsing(study, tmp_path):
    case = add_case(study, "c1", sentences=["One. Two.", "Three."])
    (path := tmp_path / "reads.csv").write_text("case_id,reader,answer,labels\nc1,r,B,high low\n")
    parsed = parse_read_file(study, path)
    correct_case(case=case, sentences=["One.", "Two. Three."])
    with pytest.raises(InvalidInputError, match="changed meanwhile"):
        save_reads(study, parsed)
    assert not Read.objects.exists()


def test_encoding_is_selectable_after_error(client, admin):
    page = post_file(client, (HEADER + FEVER_ROW.replace("a fever", "≥3 fevers")).encode("mac-roman"))
    assert '<option value="mac-roman">' in page.text and "--encoding" not in page.text
    assert "She has ≥3 fevers." in post_mapping(client, encoding="mac-roman").text


def test_last_column_applies_to_automatic_first_column(client, admin):
    post_file(client, "id,text,A,B,C,answer\nc1,He has a cough. What next?,Wait,X-ray,Checked,A\n")
    assert post_mapping(client, first__options="(none)", last__options="b").context["form"].errors
    post_mapping(client, last__options="b")
    post_confirmation(client)
    assert Case.objects.get().option_texts == {"A": "Wait", "B": "X-ray"}


def test_wide_coded_file_is_mapped_by_offered_choices(client, admin, study):
    add_case(study, "c1")
    page = post_file(client, "case_id,r1_pick,r1_s1,r1_s2,r1_s3,r2_pick,r2_id,r1_id\nc1,B,1,2,1,,ben,ana\n", "reads")
    columns = {"first__reader": "r{n}_id", "first__answer": "r{n}_pick", "first__labels": "r{n}_s{position}"}
    columns |= {"first__seconds": "(constant)", "text__seconds": "60", "cohort": "students", "cohort_role": "compared"}
    page = post_mapping(client, **columns)
    assert "--recode" not in page.text
    page = post_mapping(client, **columns, recode__labels__1="high", recode__labels__2="low")
    assert "1 high, 2 low, 3 high" in page.text
    assert page.context["form"]["recode-labels-2"].value() == "low"
    post_confirmation(client)
    assert Read.objects.values_list("reader__external_id", "answer_seconds", "cohort__role").get() == (
        "ana",
        60,
        "compared",
    )


@pytest.mark.parametrize(("error_number", "expected_error"), [(errno.ENOSPC, InvalidInputError), (errno.EIO, OSError)])
def test_failed_write_leaves_no_partial_file(study, upload_directory, monkeypatch, error_number, expected_error):
    def raise_write_error(descriptor):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", raise_write_error)
    with pytest.raises(expected_error):
        uploads.stage_upload(study=study, kind="cases", file=SimpleUploadedFile("file.csv", HEADER.encode()))
    assert (list(upload_directory.iterdir()), Upload.objects.count()) == ([], 0)
