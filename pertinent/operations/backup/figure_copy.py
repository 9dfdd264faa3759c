"""Copy the files of figures between their storage, which may be remote, and a backup's directory."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from django.core.files import File

from annotation.domain.text import format_count
from annotation.models import Case
from annotation.services import figure_files


def list_used_file_names() -> set[str]:
    """Omit the files of hidden cases, which an import has yet to store, or an undo may have deleted."""
    hashes = figure_files.list_used_figure_hashes(Case.objects.all())
    return {name for sha256 in hashes for name in figure_files.list_figure_file_names(sha256)}


def list_stored_file_names() -> list[str]:
    """Return every file in the storage, for a database whose schema the models cannot query."""
    try:
        return figure_files.get_figure_storage().listdir("")[1]
    except FileNotFoundError:
        return []


def back_up_figure_files(names: Iterable[str], directory: Path) -> set[str]:
    """Copy the files `names` to `directory`, and return the names that the storage lacks."""
    directory.mkdir(mode=0o700, exist_ok=True)
    missing_names = set()
    for name in names:
        try:
            with figure_files.get_figure_storage().open(name) as source, (directory / name).open("wb") as target:
                shutil.copyfileobj(source, target)
        except FileNotFoundError:
            missing_names.add(name)
    return missing_names


def restore_figure_files(directory: Path) -> list[str]:
    """Store the files in `directory` that the restored cases use, and return a warning if any is missing."""
    names = list_used_file_names()
    for path in directory.glob("*"):
        if path.name in names:
            names.remove(path.name)
            with path.open("rb") as file:
                figure_files.store_figure_file(path.name, File(file))
    return (
        [f"The backup lacks {format_count(len(names), 'file')} of figures, which its site had lost."] if names else []
    )
