"""What commands create, reject and leave behind in the data directory."""

import shutil
import signal
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from harness.sites import REPOSITORY_ROOT, Site

VERSION_1_BACKUP = Path(__file__).with_name("fixtures") / "0.1.0.zip"
# Runs `pertinent backup site.zip`, and executes ACTION after the rows are copied and before any release is.
BACKUP_WITH_ACTION = """
import os, signal, sys
from pertinent.operations.backup import archive
from pertinent.management.commands.backup import Command
from evaluation.services.releases.lifecycle import delete_release
from evaluation.models import Release
add_directory = archive.add_directory_to_zip
def run_action_and_add_directory(*arguments):
    archive.add_directory_to_zip = add_directory
    ACTION
    return add_directory(*arguments)
archive.add_directory_to_zip = run_action_and_add_directory
Command().run_from_argv(["pertinent", "backup", "site.zip"])
"""


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("template"))
    site.run_pertinent("restore", VERSION_1_BACKUP)
    return site.directory / "data"


@pytest.fixture
def site(template_directory, tmp_path):
    shutil.copytree(template_directory, tmp_path / "data")
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def new_site(tmp_path):
    (tmp_path / "new").mkdir()
    return Site(tmp_path / "new")


def run_backup_with_action(site, action):
    return site.run_command("pertinent", "shell", "-c", BACKUP_WITH_ACTION.replace("ACTION", action))


def find_files_containing(directory, content):
    """Search the raw bytes of each file, and of each member of a zip file."""
    names = []
    for path in filter(Path.is_file, directory.rglob("*")):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                names += [f"{path.name}/{name}" for name in archive.namelist() if content in archive.read(name)]
        elif content in path.read_bytes():
            names.append(path.name)
    return names


@pytest.mark.parametrize(
    ("command", "directory_exists"),
    [("backup site.zip", False), ("backup site.zip", True), ("report demo", False), ("doctor", True)],
)
def test_reading_command_creates_no_site(tmp_path, command, directory_exists):
    shutil.copy(VERSION_1_BACKUP, tmp_path / "site.zip")
    (tmp_path / "torch.py").write_text("raise ImportError")
    if directory_exists:
        (tmp_path / "data").mkdir()
    expected_paths = set(tmp_path.rglob("*"))
    result = Site(tmp_path).run_command("pertinent", *command.split(), env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 1 and "PERTINENT_DATA_DIR" in result.stdout + result.stderr
    assert {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts} == expected_paths
    assert (tmp_path / "site.zip").read_bytes() == VERSION_1_BACKUP.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected_return_code"),
    [
        (["check"], 0),
        (["makemigrations", "--check", "--dry-run"], 0),
        (["shell", "-c", "Study.objects.count()"], 1),
        (["showmigrations"], 1),
    ],
)
def test_django_command_without_data_directory_succeeds_or_reports_no_site(tmp_path, arguments, expected_return_code):
    result = Site(tmp_path).run_command("pertinent", *arguments)
    assert result.returncode == expected_return_code and "Traceback" not in result.stderr, result.stderr
    assert ("No site found" in result.stderr) == bool(expected_return_code)
    assert not list(tmp_path.iterdir())


def test_migrate_creates_missing_data_directory(new_site):
    new_site.run_pertinent("migrate")
    assert new_site.count_rows("annotation_study") == 0


def test_backup_of_empty_or_other_site_does_not_replace_backup(new_site):
    target = Path(shutil.copy(VERSION_1_BACKUP, new_site.directory / "site.zip"))
    assert new_site.run_command("pertinent", "restore", "absent.zip").returncode
    assert "Nothing to back up" in new_site.run_command("pertinent", "backup", target).stderr
    new_site.run_pertinent("create_study", "other")
    assert "different secret key" in new_site.run_command("pertinent", "backup", target).stderr
    assert target.read_bytes() == VERSION_1_BACKUP.read_bytes()


def test_lost_secret_key_is_not_replaced(site):
    key_path = site.directory / "data/secret_key"
    key = key_path.read_text()
    key_path.unlink()
    result = site.run_command("pertinent", "create_study", "second")
    assert result.returncode == 1 and str(key_path) in result.stderr and not key_path.exists()
    assert site.run_command("pertinent", "create_study", "second", env={"PERTINENT_SECRET_KEY": key}).returncode == 0
    assert not key_path.exists()


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_interrupted_backup_leaves_no_database_copy(site, signal_number):
    def list_temporary_files():
        return [*site.directory.glob(".*"), *site.directory.glob("data/.*")]

    result = run_backup_with_action(site, f"os.kill(os.getpid(), {signal_number.value})")
    assert result.returncode == (130 if signal_number == signal.SIGTERM else -signal.SIGKILL), result.stderr
    assert not (site.directory / "site.zip").exists()
    if signal_number == signal.SIGKILL:
        assert len(list_temporary_files()) == 2
        site.run_pertinent("backup", "site.zip")
    assert not list_temporary_files()


def test_release_deleted_during_backup_is_not_restored(site, new_site):
    assert site.fetch_rows("SELECT state FROM evaluation_release") == [("ready",)]
    assert run_backup_with_action(site, "delete_release(release=Release.objects.get())").returncode == 0
    result = new_site.run_command("pertinent", "restore", site.directory / "site.zip")
    assert result.returncode == 0 and "v1" in result.stderr
    assert new_site.fetch_rows("SELECT state FROM evaluation_release") == []
    assert (new_site.directory / "data/releases").stat().st_mode & 0o077 == 0


CONFIRM_UPLOAD = """
from django.core.files.base import ContentFile
from django.utils import timezone
from annotation.services.imports import uploads
from annotation.services.studies.lifecycle import create_study
study = create_study(slug="uploaded")
file = ContentFile(b"id,text,A,B,answer\\nc1,He has a cough. What next?,Wait,X-ray,A\\n", name="cases.csv")
confirmed, unconfirmed = (uploads.stage_upload(study=study, kind="cases", file=file) for _ in range(2))
uploads.jobs.wait_for_job = lambda *arguments: None
uploads.confirm_upload(upload=confirmed, version=confirmed.version, skip_invalid=False)
study.uploads.filter(pk=confirmed.pk).update(expires_at=timezone.now())
"""


def test_confirmed_upload_is_imported_after_restore_even_if_expired(site, new_site):
    site.run_pertinent("shell", "-c", CONFIRM_UPLOAD)
    site.run_pertinent("backup", "site.zip")
    new_site.run_pertinent("restore", site.directory / "site.zip")
    assert new_site.fetch_rows("SELECT state FROM annotation_upload") == [("saving",)]
    with new_site:
        new_site.start_server()
        new_site.wait_until(lambda: not new_site.fetch_rows("SELECT id FROM annotation_job"), "the import job")
    assert new_site.fetch_rows("SELECT id FROM annotation_case WHERE text LIKE 'He has a cough.%'")


BACK_UP_DURING_IMPORT = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from annotation import jobs
from annotation.models import Study
from pertinent.operations.backup import create
list_confirmed_files = create.list_pending_import_files
def list_files_and_import():
    names = list_confirmed_files()
    ThreadPoolExecutor().submit(jobs.drain_queue, Study.objects.get(slug="uploaded")).result()
    return names
create.list_pending_import_files = list_files_and_import
create.create_backup(Path("site.zip"), lambda row_count: None)
"""


def test_backup_keeps_upload_whose_import_commits_after_snapshot_begins(site, new_site):
    site.run_pertinent("shell", "-c", CONFIRM_UPLOAD)
    site.run_pertinent("shell", "-c", BACK_UP_DURING_IMPORT)
    new_site.run_pertinent("restore", site.directory / "site.zip")
    assert new_site.fetch_rows("SELECT id FROM annotation_case WHERE text LIKE 'He has a cough.%'")
    assert new_site.fetch_rows("SELECT state FROM annotation_upload") == []


def test_backup_finishes_if_confirmed_upload_has_no_file(site):
    site.run_pertinent("shell", "-c", CONFIRM_UPLOAD)
    [(name,)] = site.fetch_rows("SELECT file FROM annotation_upload WHERE state = 'saving'")
    (site.directory / "data/uploads" / name).unlink()
    assert "Wrote site.zip" in site.run_pertinent("backup", "site.zip")


WITHDRAW_READERS = """
from annotation.models import Reader, Study
from annotation.services.participants.withdrawal import withdraw_from_study
from tests.support.factories import add_reader
late_reader = add_reader(Study.objects.get(pk=1))
late_reader.user.email = "invited@example.org"
late_reader.user.save()
for reader in Reader.objects.exclude(user=None):
    withdraw_from_study(reader=reader, keep_reads=True)
"""
VERSION_1_ROWS = """
PRAGMA secure_delete = OFF;
PRAGMA journal_mode = WAL;
INSERT INTO django_session VALUES ('live-session-key', '', '2100-01-01');
INSERT INTO mfa_authenticator (type, data, created_at, user_id) VALUES ('totp', '{}', '2027-01-01', 1);
INSERT INTO annotation_invitation (token_hash, salt, study_id, email, role, expires_at, mail, mail_error)
    VALUES ('a', '', 1, 'invited@example.org', 'physician', '2100-01-01', '', ''),
           ('b', '', 1, 'deleted@example.org', 'physician', '2100-01-01', '', '');
DELETE FROM annotation_invitation WHERE token_hash = 'b';
"""


def test_upgraded_site_is_private_and_keeps_no_withdrawn_address(tmp_path, new_site):
    directory = tmp_path / "data"
    with zipfile.ZipFile(VERSION_1_BACKUP) as archive:
        archive.extractall(directory)
    (directory / "site.sqlite3").rename(directory / "pertinent.sqlite3")
    (directory / "manifest.json").unlink()
    (directory / "secret_key").write_text("key-of-the-old-site")
    with Site(tmp_path) as site, closing(site.connect_database()) as open_connection:
        # The open connection keeps the WAL and SHM files on disk, as a crash would.
        open_connection.executescript(VERSION_1_ROWS)
        for path in (directory, *directory.iterdir()):
            path.chmod(0o755 if path.is_dir() else 0o644)

        # Closing any descriptor of the database would release this process's locks on it, so search a copy.
        def find_files(content):
            shutil.rmtree(tmp_path / "copy", ignore_errors=True)
            assert site.run_command("cp", "-r", directory, "copy").returncode == 0
            return find_files_containing(tmp_path / "copy", content)

        assert find_files(b"deleted@example.org")
        site.start_server()
        [backup] = directory.glob("backups/*")
        readable_names = {path.name for path in directory.iterdir() if path.stat().st_mode & 0o077}
        assert readable_names <= {"last_address"} and (directory / "pertinent.sqlite3-wal").exists()
        assert backup.stat().st_mode & 0o077 == 0
        assert not find_files(b"deleted@example.org")
        assert find_files(b"live-session-key") == ["pertinent.sqlite3"]
        assert f"{backup.name}/site.sqlite3" in find_files(b"physician@demo.invalid")

        result = site.run_command(
            "pertinent", "shell", "-c", WITHDRAW_READERS, env={"PYTHONPATH": str(REPOSITORY_ROOT)}
        )
        assert result.returncode == 0, result.stderr
        site.wait_until(lambda: not site.fetch_rows("SELECT id FROM annotation_job"), "the erasure jobs")
        assert not find_files(b"physician@demo.invalid") + find_files(b"invited@example.org")

    new_site.run_pertinent("restore", backup)
    assert new_site.fetch_rows("SELECT id FROM annotation_user ORDER BY id") == [(2,), (3,)]
    read_count_query = "SELECT COUNT(*) FROM annotation_read WHERE state = 'finished'"
    assert new_site.fetch_rows(read_count_query) == site.fetch_rows(read_count_query)
