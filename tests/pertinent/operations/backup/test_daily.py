import json
import zipfile
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.models import User
from harness.sites import Site
from pertinent.operations import diagnostics, health
from pertinent.operations.backup import create, daily, schedule
from pertinent.operations.backup.daily_status import DailyBackupStatus, read_backup_status, update_backup_status
from tests.support.fake_s3 import run_fake_s3

VERSION_1_BACKUP = Path(__file__).with_name("fixtures") / "0.1.0.zip"


@pytest.fixture
def directory(study, settings, tmp_path, monkeypatch):
    """Return the backup directory of a site whose backups are copies of a fixture."""
    (tmp_path / "backups").mkdir()
    directory = tmp_path / "other"
    settings.DATA_DIR, settings.BACKUP_LOCATION, settings.BACKUP_COUNT = tmp_path, str(directory), 3
    storage = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": directory}}
    settings.STORAGES = settings.STORAGES | {"backups": storage}
    monkeypatch.setattr(create, "create_backup", lambda target, _: VERSION_1_BACKUP.copy(target))
    return directory


@pytest.fixture
def back_up_at(monkeypatch):
    start = timezone.now().replace(hour=1)

    def back_up(**offset):
        with monkeypatch.context() as patch:
            patch.setattr(timezone, "now", lambda: start + timedelta(**offset))
            return daily.create_daily_backup(print)

    return back_up


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def test_rotation_keeps_last_backup_of_each_latest_day_and_other_files(directory, back_up_at):
    directory.mkdir()
    other_names = {"pertinent-00000000-2001-01-01-000000.zip", "before-upgrade-20010101-000000.zip"}
    for name in other_names:
        (directory / name).touch()
    names = [back_up_at(days=day) for day in (-9, -2, -1)] + [back_up_at(hours=hour) for hour in range(4)]
    assert list_names(directory) == {*other_names, names[1], names[2], names[-1]}


@pytest.mark.parametrize("fault", ["corrupt_zip", "full_disk"])
def test_failed_backup_keeps_earlier_ones_and_is_shown(directory, back_up_at, monkeypatch, client, fault):
    names = {back_up_at(days=day) for day in (-3, -2, -1)}
    with monkeypatch.context() as patch:
        if fault == "full_disk":
            patch.setattr(health, "get_free_disk_bytes", lambda: health.MIN_FREE_BYTES + 1000)
        else:
            content = VERSION_1_BACKUP.read_bytes()
            patch.setattr(create, "create_backup", lambda path, _: path.write_bytes(content[:99] + content[100:]))
        with pytest.raises(InvalidInputError):
            back_up_at()
    assert list_names(directory) == names and read_backup_status().name == max(names)
    assert diagnostics.check_daily_backups().severity == diagnostics.FAULT
    client.force_login(User.objects.create(email="operator@example.org", is_operator=True))
    assert "#backups" in client.get("/").text and max(names) in client.get("/admin/").text
    back_up_at()
    assert "#backups" not in client.get("/").text


def test_check_reports_shared_disk_missing_file_and_old_backup(directory, back_up_at):
    back_up_at(days=-4)
    assert diagnostics.check_daily_backups().severity == diagnostics.FAULT
    name = back_up_at()
    assert daily.is_on_data_disk() and diagnostics.check_daily_backups().severity == diagnostics.NOTE
    (directory / name).unlink()
    assert diagnostics.check_daily_backups().severity == diagnostics.FAULT


@pytest.mark.parametrize(
    ("made_hours_ago", "attempted_hours_ago", "expected"),
    [(None, None, True), (23, 23, False), (25, 25, True), (25, 0.5, False), (None, 2, True), (-999, -999, True)],
)
def test_is_due(made_hours_ago, attempted_hours_ago, expected):
    made_at, attempted_at = (
        hours and timezone.now() - timedelta(hours=hours) for hours in (made_hours_ago, attempted_hours_ago)
    )
    assert DailyBackupStatus("", made_at=made_at, attempted_at=attempted_at).is_due() == expected


def test_new_location_is_due_at_once(directory, settings):
    update_backup_status(made_at=timezone.now())
    settings.BACKUP_LOCATION = "s3://bucket"
    assert read_backup_status().is_due()


def test_killed_backup_is_reported_and_not_repeated_at_once(directory, monkeypatch):
    monkeypatch.setattr(schedule, "_COMMAND", ("sh", "-c", "kill -9 $$"))
    schedule.run_backup_if_due()
    assert "-9" in read_backup_status().error and not read_backup_status().is_due()


def test_serve_backs_up_to_s3_and_deletes_old_backup(tmp_path):
    with run_fake_s3() as (objects, environment), Site(tmp_path) as site:
        site.run_pertinent("restore", VERSION_1_BACKUP)
        site.env |= environment | {"PERTINENT_BACKUP_STORAGE": "s3://bucket/site", "PERTINENT_BACKUP_COUNT": "1"}
        first_name = site.run_pertinent("backup").split()[1].removesuffix(".").removeprefix("s3:/")
        objects[first_name.replace(f"-{timezone.now().year}-", "-2001-")] = objects.pop(first_name)
        status_path = tmp_path / "data/backups/status.json"
        status_path.unlink()
        site.start_server()
        site.wait_until(lambda: len(objects) == 1 and "-2001-" not in min(objects), "the daily backup")
        name = json.loads(status_path.read_text())["name"]
    (tmp_path / name).write_bytes(objects[f"/bucket/site/{name}"])
    assert "site.sqlite3" in zipfile.ZipFile(tmp_path / name).namelist()
    assert not list((tmp_path / "data/backups").glob("*.zip"))
