"""The files of figures. Each is named by its SHA-256, so that cases and variants share it."""

from collections.abc import Collection, Iterable
from functools import partial

from django.core.files.base import ContentFile, File
from django.core.files.storage import Storage, storages
from django.db import connection, transaction
from django.db.models import Max, QuerySet

from annotation.database import fetch_sql_rows, write_in_batches
from annotation.domain.units import Figure
from annotation.models import AuditEvent, Case, PendingChange
from annotation.parsers.images import EncodedImage

# Its `values` are the fields of each case's new figures.
ATTACH_OPERATION = "attach_imported_figures"
_PREVIEW_SUFFIX = ".preview"
_ADVISORY_LOCK_KEY = 0x666967


def get_figure_storage() -> Storage:
    return storages["figures"]


def list_figure_file_names(sha256: str) -> tuple[str, str]:
    """Return the names of the full image and of its preview."""
    return sha256, sha256 + _PREVIEW_SUFFIX


def open_figure_file(figure: Figure, *, preview: bool = False) -> File:
    """Open the image, of type `figure.media_type`, or its preview, of type `images.PREVIEW_MEDIA_TYPE`."""
    return get_figure_storage().open(list_figure_file_names(figure.sha256)[preview])


def load_figure_content(figure: Figure) -> bytes:
    with open_figure_file(figure) as file:
        return file.read()


def store_figure_image(image: EncodedImage) -> Figure:
    """Store the files of `image`. Call it in the transaction that adds the returned figure to a case."""
    for name, content in zip(list_figure_file_names(image.figure.sha256), (image.content, image.preview), strict=True):
        store_figure_file(name, ContentFile(content))
    return image.figure


def store_figure_file(name: str, content: File) -> None:
    _lock_figure_files(shared=True)
    storage = get_figure_storage()
    # A file of another size is what a killed process left, or a preview that another encoder version made.
    if not storage.exists(name) or storage.size(name) != content.size:
        storage.save(name, content)


def list_figure_hashes(cases: QuerySet[Case]) -> set[str]:
    rows = cases.exclude(figures=[]).values_list("figures", flat=True)
    return {figure["sha256"] for figures in rows.iterator() for figure in figures}


def list_used_figure_hashes(cases: QuerySet[Case]) -> set[str]:
    """Return the hashes of the figures that `cases` have, or that a pending change will attach to any case."""
    rows = PendingChange.objects.filter(operation=ATTACH_OPERATION).values_list("arguments__values", flat=True)
    pending_hashes = {figure["sha256"] for values in rows for figures in values.values() for figure in figures}
    return pending_hashes | list_figure_hashes(cases)


def delete_figure_files_on_commit(hashes: Collection[str]) -> None:
    """Delete the files of those `hashes` that no case uses once the transaction commits."""
    if hashes:
        transaction.on_commit(partial(_delete_unused_files, hashes), robust=True)


def delete_figure_files_of_hidden_cases(cases: QuerySet[Case]) -> None:
    """Delete the files that only `cases` use. Call it before deleting their rows, so that a crash leaves no file."""
    if hashes := list_figure_hashes(cases):
        _delete_unused_files(hashes, ignored_case_ids=cases.values_list("pk", flat=True))


def _delete_unused_files(hashes: Iterable[str], ignored_case_ids: Iterable[int] = ()) -> None:
    """Scan the cases before taking the lock, and again only if a figure may have been added since."""
    cases = Case.including_hidden.exclude(pk__in=ignored_case_ids)
    state, used_hashes = _get_figure_addition_state(), list_used_figure_hashes(cases)

    def delete_files(batch: list[str]) -> None:
        nonlocal state, used_hashes
        _lock_figure_files(shared=False)
        if (current_state := _get_figure_addition_state()) != state:
            state, used_hashes = current_state, list_used_figure_hashes(cases)
        for sha256 in set(batch) - used_hashes:
            for name in list_figure_file_names(sha256):
                get_figure_storage().delete(name)

    write_in_batches(set(hashes) - used_hashes, delete_files)


def _get_figure_addition_state() -> object:
    """Return a value that changes whenever a case is added, or gets a figure, or is due to get one."""
    return (
        Case.including_hidden.count(),
        Case.including_hidden.aggregate(Max("pk")),
        AuditEvent.objects.filter(action="figure.attached").count(),
        PendingChange.objects.filter(operation=ATTACH_OPERATION).aggregate(Max("pk")),
    )


def _lock_figure_files(*, shared: bool) -> None:
    """Make a deletion wait for the transactions that store files. A SQLite transaction already locks the database."""
    if connection.vendor == "postgresql":
        fetch_sql_rows(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(%s)", [_ADVISORY_LOCK_KEY])
