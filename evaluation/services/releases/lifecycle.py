"""Creating, building and deleting releases: named, immutable exports that the site stores."""

import itertools
import logging
import re
import shutil
from dataclasses import asdict, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import transaction
from django.db.models import ProtectedError, QuerySet, RestrictedError

from annotation import jobs
from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from annotation.services import audit
from evaluation.datasets.checksums import write_sha256sums_file
from evaluation.models import Release
from evaluation.services.releases import redaction, validation
from evaluation.services.releases.export_options import ExportOptions, select_exportable_cases
from evaluation.services.reports.report_cache import can_build_report_in_request
lazy from evaluation.services.releases import writer

log = logging.getLogger(__name__)

# Valid both as a Git tag and as part of a file name on every platform.
_RELEASE_NAME_PATTERN = re.compile(r"(?=.{1,64}$)[A-Za-z0-9]+([._-][A-Za-z0-9]+)*(?<!\.lock)")
_RESERVED_BRANCH_NAMES = ("main", "head")


def _get_release_options(release: Release) -> ExportOptions:
    return ExportOptions(**{field.name: getattr(release, field.name) for field in fields(ExportOptions)})


def build_default_export_options(study: Study, **overrides: Any) -> ExportOptions:
    """Apply `overrides` to the defaults: the last release's licence, and the report if the study is small."""
    last_release = study.releases.order_by("pk").last()
    options = replace(ExportOptions(licence=last_release.licence if last_release else ""), **overrides)

    return replace(
        options, with_report=overrides.get("with_report", options.is_whole_study and can_build_report_in_request(study))
    )


def generate_release_name(study: Study) -> str:
    """Return the next `vN`. A deleted release's number is not reused, since copies of it may exist."""
    used_names = {name.lower() for name in study.releases.values_list("name", flat=True)}
    created_count = study.audit_events.filter(action="release.created").count()
    return next(name for number in itertools.count(created_count + 1) if (name := f"v{number}") not in used_names)


def _validate_release_name(study: Study, name: str) -> None:
    if not _RELEASE_NAME_PATTERN.fullmatch(name) or name.lower() in _RESERVED_BRANCH_NAMES:
        raise InvalidInputError(
            "A release's name is up to 64 letters and digits, with single dots, hyphens or underscores "
            "between them, such as v1.2. It cannot be `main` or `HEAD`, or end in `.lock`."
        )
    if study.releases.filter(name__iexact=name).exists():
        raise InvalidInputError(f"There is already a release {name}, and a release never changes. Choose another name.")


def create_release(*, study: Study, name: str | None = None, for_publishing: bool, **overrides: Any) -> Release:
    """Create a release and enqueue its build. `overrides` are the other fields of `ExportOptions`."""
    options = build_default_export_options(study, for_publishing=for_publishing, **overrides)
    select_exportable_cases(study, options, use_cache=True)
    with transaction.atomic():
        lock_rows(Study.objects.filter(pk=study.pk))
        name = name or generate_release_name(study)
        _validate_release_name(study, name)
        if for_publishing and redaction.load_name_redactor(study).contains_name(name):
            raise InvalidInputError(
                f"The name {name} would publish the name of one of the study's people. Choose another."
            )
        release = study.releases.create(name=name, **asdict(options))
        jobs.enqueue_job("build_release", study, release_id=release.pk)
        audit.record_audit_event(study, "release.created", release=release.pk, for_publishing=for_publishing)
    return release


@transaction.atomic
def retry_release(*, release: Release) -> None:
    if Release.objects.filter(pk=release.pk, state=Release.State.FAILED).update(state=Release.State.BUILDING, error=""):
        _delete_stopped_build_jobs(release)
        jobs.enqueue_job("build_release", release.study, release_id=release.pk)
        audit.record_audit_event(release.study, "release.retried", release=release.pk)


@transaction.atomic
def delete_release(*, release: Release) -> None:
    directory = release.directory
    _delete_stopped_build_jobs(release)
    audit.record_audit_event(release.study, "release.deleted", release=release.pk)
    try:
        release.delete()
    except ProtectedError, RestrictedError:
        raise InvalidInputError(f"{release.name} has been sent for publishing, so it is kept.") from None
    transaction.on_commit(lambda: shutil.rmtree(directory, ignore_errors=True))


def _delete_stopped_build_jobs(release: Release) -> None:
    release.study.jobs.filter(task="build_release", arguments__release_id=release.pk, due_at=None).delete()


def mark_release_failed(study: Study, cause: str, *, release_id: int) -> None:
    study.releases.filter(pk=release_id, state=Release.State.BUILDING).update(state=Release.State.FAILED, error=cause)


def build_queued_release(study: Study, release_id: int) -> None:
    if release := study.releases.filter(pk=release_id).exclude(state=Release.State.READY).first():
        try:
            build_release(release)
        except (InvalidInputError, Release.DoesNotExist) as error:
            # `Release.error` records the failure, and a user decides whether to retry.
            log.info("Release %s was not built: %s", release_id, error)


def build_release(release: Release) -> None:
    """Build `release` synchronously unless it is ready. On failure, store the error and raise `InvalidInputError`."""
    release.refresh_from_db()
    if release.state != Release.State.READY:
        try:
            _write_release_files(release)
        except Exception as error:
            is_expected = isinstance(error, InvalidInputError | OSError)
            level = logging.INFO if is_expected else logging.ERROR
            log.log(level, "Building release %s failed", release.pk, exc_info=not is_expected)
            message = error.strerror if isinstance(error, OSError) else None
            _filter_unbuilt_release(release).update(
                state=Release.State.FAILED, error=message or str(error) or type(error).__name__
            )
        release.refresh_from_db()
    if release.state != Release.State.READY:
        raise InvalidInputError(f"Release {release.name} could not be built: {release.error}")
    for stale_directory in release.directory.parent.glob(f".{release.pk}-*"):
        shutil.rmtree(stale_directory, ignore_errors=True)


def _filter_unbuilt_release(release: Release) -> QuerySet[Release]:
    return Release.objects.filter(pk=release.pk).exclude(state=Release.State.READY)


def _write_release_files(release: Release) -> None:
    """Write to a staging directory, since a worker and a command may build concurrently. The first to commit wins."""
    parent = release.directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    # Backups skip a directory whose name starts with a dot.
    with TemporaryDirectory(dir=parent, prefix=f".{release.pk}-", ignore_cleanup_errors=True) as temporary_directory:
        staging_directory = Path(temporary_directory, "new")
        export = writer.write_dataset(release.study, staging_directory, _get_release_options(release), release.name)
        checksums = export.checksums | write_sha256sums_file(staging_directory, export.checksums)
        size = sum((staging_directory / path).stat().st_size for path in checksums)
        row_counts = {file.table.name: file.row_count for file in export.files}
        with transaction.atomic():
            values = {"checksums": checksums, "rows": row_counts, "size": size, "terms": export.terms}
            if _filter_unbuilt_release(release).update(state=Release.State.READY, error="", **values):
                shutil.rmtree(release.directory, ignore_errors=True)
                staging_directory.replace(release.directory)


def get_or_build_current_release(study: Study, file_format: str, *, with_free_text: bool = False) -> Release:
    """Reuse the last release if the study is unchanged, so that retrying a failed command creates no new one."""
    jobs.drain_queue(study)
    last_release = study.releases.filter(for_publishing=True).order_by("pk").last()
    options = build_default_export_options(
        study, for_publishing=True, format=file_format, with_free_text=with_free_text
    )
    if last_release and _is_release_current(last_release, options):
        return last_release
    release = create_release(study=study, for_publishing=True, format=file_format, with_free_text=with_free_text)
    jobs.drain_queue(study)
    build_release(release)
    return release


def _is_release_current(release: Release, options: ExportOptions) -> bool:
    if _get_release_options(release) != options or validation.find_publishing_error(release):
        return False
    with TemporaryDirectory(dir=release.directory.parent, prefix=".compared-") as directory:
        export = writer.write_dataset(release.study, Path(directory, "new"), options, release.name)
    return export.checksums.items() <= release.checksums.items()


def remove_incomplete_releases(**_: Any) -> list[str]:
    """Delete ready releases whose files are missing, and return a warning for each.

    A backup copies rows before files, so it holds only the row of a release deleted in between.
    """
    warnings = []
    for release in Release.objects.filter(state=Release.State.READY).select_related("study"):
        directory, release_id = release.directory, release.pk
        if all((directory / name).is_file() for name in release.checksums):
            continue
        try:
            release.delete()
        except RestrictedError:
            outcome = "It is still listed, because it was published."
        else:
            outcome = "It was not restored."
            audit.record_audit_event(release.study, "release.deleted", release=release_id)
            shutil.rmtree(directory, ignore_errors=True)
        warnings.append(f"The backup lacks files of release {release.name} of {release.study.slug}. {outcome}")
    return warnings
