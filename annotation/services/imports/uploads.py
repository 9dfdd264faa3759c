"""The life cycle of an `Upload`: staged in storage, checked, previewed, and imported after confirmation."""

import errno
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from annotation import jobs
from annotation.database import insert_rows_in_bulk, write_in_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Job, Study, Upload, UploadLine
from annotation.parsers.import_results import ImportSummary, ImportValidationError, ParseResult
from annotation.parsers.tables import MAX_FILE_BYTES, ParseTrace
from annotation.parsers.text_decoding import EncodingError
from annotation.services import audit
from annotation.services.imports import history, importer_registry, upload_preview
from annotation.synced_writes import copy_and_sync

_State = Upload.State

_UPLOAD_LIFETIME = timedelta(hours=24)
MAX_PENDING_UPLOAD_COUNT = 5
# A request waits this long for an upload's job, so that the page of a small file has the result at once.
WAIT_SECONDS = 2.0
_PROGRESS_INTERVAL_SECONDS = 0.5
FILE_TOO_LARGE_MESSAGE = f"A file has at most {MAX_FILE_BYTES // 10**6} MB. Upload it in parts."


def _build_expired_upload_filter() -> Q:
    """Match expired uploads, except confirmed ones, whose import may wait for a restart or a restore."""
    return Q(expires_at__lte=timezone.now()) & ~Q(state=_State.SAVING)


def filter_unexpired_uploads(study: Study) -> QuerySet[Upload]:
    return study.uploads.exclude(_build_expired_upload_filter())


def delete_uploads(uploads: QuerySet[Upload]) -> int:
    """Delete `uploads` and, after the commit, their files. Return how many were deleted."""
    # Checked first, because a transaction takes SQLite's write lock.
    if not uploads.exists():
        return 0
    with transaction.atomic():
        file_names = dict(uploads.select_for_update().values_list("pk", "file"))
        Upload.objects.filter(pk__in=file_names).delete()
        Job.objects.filter(queue=jobs.UPLOAD_QUEUE, arguments__upload_id__in=list(file_names)).delete()
        for name in filter(None, file_names.values()):
            transaction.on_commit(partial(default_storage.delete, name), robust=True)
    return len(file_names)


def delete_expired_uploads() -> None:
    """Delete expired uploads, and old files without an `Upload` row, which a killed process can leave."""
    delete_uploads(Upload.objects.filter(_build_expired_upload_filter()))
    cutoff = timezone.now() - _UPLOAD_LIFETIME
    with suppress(FileNotFoundError):
        for name in default_storage.listdir("")[1]:
            if default_storage.get_modified_time(name) < cutoff and not Upload.objects.filter(file=name).exists():
                default_storage.delete(name)


def stage_upload(*, study: Study, kind: str, file: File, **choices: Any) -> Upload:
    """Store `file` and schedule its check. `choices` are keyword arguments for the parser of `kind`."""
    unsaved_uploads = filter_unexpired_uploads(study).exclude(state=_State.SAVED).order_by("-pk")
    refused_ids = [upload.pk for upload in unsaved_uploads if upload.is_refused]
    if len(unsaved_uploads) - len(refused_ids) >= MAX_PENDING_UPLOAD_COUNT:
        raise InvalidInputError(f"{MAX_PENDING_UPLOAD_COUNT} uploads are waiting. Import or discard one first.")
    # The latest refused uploads are kept, because another column mapping may fix them.
    delete_uploads(study.uploads.filter(pk__in=refused_ids[MAX_PENDING_UPLOAD_COUNT - 1 :], state=_State.CHECKED))
    upload = store_upload(study=study, kind=kind, file=file, state=_State.CHECKED)
    upload.save()
    return schedule_upload_check(upload=upload, **choices)


def store_upload(*, file: File, **fields: Any) -> Upload:
    """Store `file`, and return its unsaved `Upload`."""
    if file.size > MAX_FILE_BYTES:
        raise InvalidInputError(FILE_TOO_LARGE_MESSAGE)
    # A file system limits the bytes of a name.
    name = "".join(filter(str.isprintable, Path(file.name or "").name)).encode()[-200:].decode(errors="ignore")
    return Upload(
        name=name[-100:].strip(". ") or "upload",
        size=file.size,
        file=_store_uploaded_file(file),
        expires_at=timezone.now() + _UPLOAD_LIFETIME,
        **fields,
    )


def _store_uploaded_file(file: File) -> str:
    """Save `file` under a random name, which is returned. It is synced, so that a power loss cannot truncate it."""
    name = uuid4().hex
    file.seek(0)
    try:
        default_storage.save(name, ContentFile(b""))
        with default_storage.open(name, "r+b") as stored_file:
            copy_and_sync(file, stored_file)
    except OSError as error:
        # A partial file would keep the disk full, and readers' writes failing, for `_UPLOAD_LIFETIME`.
        default_storage.delete(name)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InvalidInputError("The site's disk has no space for this file. Ask the operator to free some.") from error
    return name


def schedule_upload_check(*, upload: Upload, **choices: Any) -> Upload:
    with _update_upload_and_enqueue(upload, "check_upload"):
        upload.choices, upload.state, upload.rows_checked, upload.rows = choices, _State.CHECKING, 0, 0
    return upload


def confirm_upload(*, upload: Upload, version: int, skip_invalid: bool, actor_id: int | None = None) -> Upload:
    """Schedule the import of `upload`. `version` is the `Upload.version` whose preview the admin saw."""
    with _update_upload_and_enqueue(upload, "import_upload", skip_invalid=skip_invalid, actor_id=actor_id):
        if version != upload.version or upload.state != _State.CHECKED or upload.refusal:
            raise InvalidInputError("The preview has changed. Look at it again before you import.")
        if upload.findings["invalid"] and not skip_invalid:
            raise InvalidInputError("Some rows have errors. Correct the file, or agree to leave them out.")
        upload.state, upload.rows_checked, upload.rows = _State.SAVING, 0, 0
    return upload


def discard_upload(*, upload: Upload) -> None:
    with transaction.atomic():
        is_stopped = bool(filter_upload_jobs(upload).filter(due_at=None).select_for_update())
        row = Upload.objects.filter(pk=upload.pk)
        if not delete_uploads(row if is_stopped else row.exclude(state=_State.SAVING)):
            raise InvalidInputError("This file is being imported.")


def filter_upload_jobs(upload: Upload) -> QuerySet[Job]:
    return Job.objects.filter(study=upload.study_id, queue=jobs.UPLOAD_QUEUE, arguments__upload_id=upload.pk)


@contextmanager
def _update_upload_and_enqueue(upload: Upload, task_name: str, **arguments: Any) -> Iterator[None]:
    """Lock `upload` for the block, then save it as a new version and enqueue `task_name` for that version."""
    with transaction.atomic():
        upload.refresh_from_db(from_queryset=Upload.objects.select_for_update(no_key=True))
        if upload.state in (_State.SAVING, _State.SAVED):
            raise InvalidInputError("This file has been confirmed already.")
        yield
        upload.version += 1
        upload.expires_at = timezone.now() + _UPLOAD_LIFETIME
        upload.save()
        job = jobs.enqueue_job(task_name, upload.study, upload_id=upload.pk, version=upload.version, **arguments)
    jobs.wait_for_job(job, WAIT_SECONDS)


@contextmanager
def open_upload_copy(upload: Upload) -> Iterator[Path]:
    """Yield a copy of the file under its original name, which format detection and error messages use."""
    with TemporaryDirectory(prefix="pertinent-upload-") as directory:
        path = Path(directory, upload.name)
        try:
            with Path(upload.file.path).open("rb") as source, path.open("wb") as target:
                copy_and_sync(source, target)
        except FileNotFoundError:
            raise InvalidInputError(f"{upload.name} is not in the site's data directory. Upload it again.") from None
        yield path


def _parse_upload(study: Study, upload: Upload, trace: ParseTrace) -> ParseResult[Any]:
    with open_upload_copy(upload) as path:
        return importer_registry.IMPORTERS[upload.kind].parse(study, path, trace=trace, **upload.choices)


def _build_upload_progress_tracker(current_upload: QuerySet[Upload]) -> ParseTrace:
    next_update_time = 0.0

    def store_progress(count: int, total: int) -> None:
        nonlocal next_update_time
        if count == total or time.monotonic() >= next_update_time:
            current_upload.update(rows_checked=count, rows=total)
            next_update_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS

    return ParseTrace(on_progress=store_progress)


def check_upload(study: Study, upload_id: int, version: int) -> None:
    """Store the preview of an upload. Do nothing if `version` is outdated."""
    current_upload = study.uploads.filter(pk=upload_id, version=version, state=_State.CHECKING)
    if upload := current_upload.first():
        _store_upload_preview(study, upload, current_upload)


def _store_upload_preview(
    study: Study, upload: Upload, current_upload: QuerySet[Upload], *, rolled_back: bool = False
) -> None:
    """Store the result of a dry run, if `current_upload` still matches `upload` when it ends."""
    importer, trace = importer_registry.IMPORTERS[upload.kind], _build_upload_progress_tracker(current_upload)
    findings: dict[str, Any] = {}
    lines: Iterable[dict[str, Any]] = ()
    error_message = ""
    try:
        parsed = _parse_upload(study, upload, trace)
        try:
            summary = importer.save(study, parsed, dry_run=True, skip_invalid=True)
        except ImportValidationError as error:
            summary = error.summary
        findings = upload_preview.serialize_import_summary(summary)
        lines = upload_preview.build_upload_preview_lines(parsed, summary, importer.build_preview)
    except InvalidInputError as error:
        error_message = upload_preview.rewrite_cli_hints_for_web(str(error))
        findings["is_text"] = isinstance(error, EncodingError) or bool(upload.choices.get("encoding"))
    findings |= upload_preview.describe_upload_columns(trace) | {"turned_back": rolled_back}
    _replace_upload_lines(upload, current_upload, lines)
    current_upload.update(state=_State.CHECKED, findings=findings, refusal=error_message)


def _replace_upload_lines(upload: Upload, current_upload: QuerySet[Upload], lines: Iterable[dict[str, Any]]) -> None:
    """Write in short transactions, while `current_upload` matches. No page shows the lines of a busy upload."""

    def write_if_current(write: Callable[[list[Any]], object], batch: list[Any]) -> None:
        if current_upload.select_for_update(no_key=True).exists():
            write(batch)

    old_ids = list(upload.lines.values_list("pk", flat=True))
    write_in_batches(old_ids, partial(write_if_current, lambda ids: UploadLine.objects.filter(pk__in=ids).delete()))
    write_in_batches(lines, partial(write_if_current, partial(insert_rows_in_bulk, UploadLine, upload=upload.pk)))


def import_upload(study: Study, upload_id: int, version: int, skip_invalid: bool, actor_id: int | None) -> None:
    """Import a confirmed upload at most once, unless it has more invalid rows than its preview showed."""
    current_upload = study.uploads.filter(pk=upload_id, version=version, state=_State.SAVING)
    if (upload := current_upload.first()) is None:
        return

    def mark_upload_saved(summary: ImportSummary) -> None:
        if summary.invalid_row_count > upload.findings["invalid"]:
            raise ImportValidationError(summary)
        if not current_upload.update(state=_State.SAVED, file="", findings={"outcome": str(summary)}):
            raise InvalidInputError("This file has been imported already.")
        history.set_import_file_name(summary, upload.name)
        transaction.on_commit(partial(default_storage.delete, upload.file.name or ""), robust=True)

    try:
        parsed = _parse_upload(study, upload, _build_upload_progress_tracker(current_upload))
        with history.bind_commit_hook(mark_upload_saved), audit.bind_audit_actor(actor_id):
            importer_registry.IMPORTERS[upload.kind].save(study, parsed, skip_invalid=skip_invalid)
    except InvalidInputError:
        # The study changed after the preview. Nothing is imported, and a new preview shows the cause.
        _store_upload_preview(study, upload, current_upload, rolled_back=True)
    else:
        _replace_upload_lines(upload, study.uploads.filter(pk=upload_id), ())
