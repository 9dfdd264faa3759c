"""Downloading the files of an hf://datasets/OWNER/NAME[@REVISION][/PATH] URI, for commands only.

Views must not call this: it uses the machine's Hub token, which may grant access to private repositories.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

lazy from huggingface_hub import HfApi, HfUri, RepoFile, errors, parse_hf_uri

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import CARD_PATH, FIGURES_TABLE, FORMATS, IMPORTED_TABLES, STUDY_PATH, Table
from annotation.domain.text import format_quoted
from annotation.parsers import release_reader
from annotation.parsers.tables import MAX_FILE_BYTES
lazy from annotation.parsers import hub_client

# A release's figures table is read as a stream.
_MAX_FIGURE_TABLE_BYTES = 50 * 10**9
_INVALID_URI_MESSAGE = (
    "An address on the Hub looks like hf://datasets/OWNER/NAME/FILE, with @REVISION after NAME if need be."
)


@contextmanager
def download_if_hf_uri(location: str, tables: Collection[Table] = IMPORTED_TABLES) -> Iterator[Path]:
    """Yield `location` as a path, or a temporary download of it. For a release, download `tables` and the card."""
    if not location.startswith("hf://"):
        yield Path(location)
        return
    try:
        uri = parse_hf_uri(location)
    except ValueError:
        raise InvalidInputError(_INVALID_URI_MESSAGE) from None
    if uri.type != "dataset" or ".." in PurePosixPath(uri.path_in_repo).parts:
        raise InvalidInputError(_INVALID_URI_MESSAGE)
    with TemporaryDirectory(prefix="pertinent-") as directory:
        hub_client.call_hf_with_retries(lambda api: _download_hf_dataset_files(api, uri, tables, directory), token=None)
        yield Path(directory, uri.path_in_repo)


def get_release_file_size_limit(path: str) -> int:
    return _MAX_FIGURE_TABLE_BYTES if PurePosixPath(path).stem == FIGURES_TABLE.name else MAX_FILE_BYTES


def _download_hf_dataset_files(api: HfApi, uri: HfUri, tables: Collection[Table], directory: str) -> None:
    try:
        # Pin one commit, so that a concurrent push cannot change the files after their sizes are checked.
        commit = api.dataset_info(uri.id, revision=uri.revision).sha
        for path in _select_hf_files_to_download(api, uri, commit, tables):
            api.hf_hub_download(uri.id, path, repo_type="dataset", revision=commit, local_dir=directory)
    except errors.GatedRepoError:
        raise InvalidInputError(f"{uri.id} is gated. Accept its terms on the Hub, and run `hf auth login`.") from None
    except errors.RepositoryNotFoundError:
        raise InvalidInputError(f"The Hub has no dataset {uri.id}, or it is private: run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise InvalidInputError(f"{uri.id} has no branch, tag or commit {format_quoted(uri.revision)}.") from None


def _select_hf_files_to_download(api: HfApi, uri: HfUri, commit: str | None, tables: Collection[Table]) -> list[str]:
    target = PurePosixPath(uri.path_in_repo)
    root = target.parent.parent if release_reader.is_cases_or_answers_file(target) else target
    table_paths = [table.get_path(file_format) for table in tables for file_format in FORMATS]
    candidate_paths = [str(root / path) for path in (CARD_PATH, STUDY_PATH, *table_paths)]
    candidate_paths += [str(target)] if target.name else []
    entries = api.get_paths_info(uri.id, candidate_paths, repo_type="dataset", revision=commit)
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    if release_reader.detect_release_format(lambda path: str(root / path) in sizes):
        selected_paths = list(sizes)
    elif str(target) in sizes:
        selected_paths = [str(target)]
    elif not target.name or str(target) in [entry.path for entry in entries]:
        raise InvalidInputError(f"That is a directory of {uri.id}, and Pertinent did not export it. Name a file in it.")
    else:
        raise InvalidInputError(f"{uri.id} has no file {format_quoted(target)}.")
    for path in selected_paths:
        if sizes[path] > (limit := MAX_FILE_BYTES if path == str(target) else get_release_file_size_limit(path)):
            raise InvalidInputError(
                f"{path} has {sizes[path] / 10**6:,.0f} MB, and the limit is {limit // 10**6:,} MB. "
                "Nothing was downloaded."
            )
    return selected_paths
