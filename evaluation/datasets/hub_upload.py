"""Uploading a directory to a dataset repository on the Hub, as one tagged commit.

The upload is idempotent: each attempt starts from the repository's current state, so any failure can be retried.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import RepositoryNotFoundError

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_file, hash_text
from annotation.domain.release_schema import CARD_PATH
from annotation.parsers import hub_client
from evaluation.datasets.checksums import (
    SHA256SUMS_PATH,
    append_readme_checksum,
    format_sha256sums,
    split_readme_checksum,
)

_REPOSITORY_TYPE = "dataset"
# The list of uploaded files is stored in the repository, so that it survives a restore or a move of the site.
MANIFEST_PATH = ".pertinent-files.json"


@dataclass(frozen=True)
class UploadRequest:
    repository: str
    public: bool
    study: str
    tag: str
    directory: Path
    # Each file's SHA-256, by its path in `directory`.
    files: Mapping[str, str]
    overwrite: bool = False
    # Other values of `study` under which earlier releases of the same study may have been published.
    study_aliases: tuple[str, ...] = ()
    # By path, the content to upload instead of the file in `directory`.
    replacements: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def manifest(self) -> str:
        return json.dumps(
            {"study": self.study, "release": self.tag, "files": dict(self.files)}, indent=1, sort_keys=True
        )

    @property
    def signature(self) -> str:
        """The line of the commit message that identifies this release's commit."""
        return f"Pertinent-Release: {hash_text(self.manifest)}"


@dataclass(frozen=True)
class UploadResult:
    commit: str
    url: str


def upload_release(upload: UploadRequest, token: str) -> UploadResult:
    upload = _add_repository_to_card(upload)
    return hub_client.call_hf_with_retries(lambda api: _HubRepository(api, upload).publish_release(), token=token)


def _add_repository_to_card(upload: UploadRequest) -> UploadRequest:
    """Make the card's examples load the repository instead of the current directory, and update its checksums."""
    stored_body, slug = split_readme_checksum((upload.directory / CARD_PATH).read_text("utf-8"))
    address = f"hf://datasets/{upload.repository}@{upload.tag}"
    body = stored_body.replace(
        '\nrelease = pertinent.load_release(".")', f'\nrelease = pertinent.load_release("{address}")'
    ).replace(
        "\nimport os\nfrom datasets import load_dataset\n\ndataset = os.getcwd()",
        f'\nfrom datasets import load_dataset\n\ndataset = "{upload.repository}"',
    )
    if body == stored_body:
        return upload
    card = append_readme_checksum(body, slug)
    checksums = {**upload.files, CARD_PATH: hash_text(card)}
    texts = {CARD_PATH: card, SHA256SUMS_PATH: format_sha256sums(checksums)}
    return replace(
        upload,
        files=checksums | {path: hash_text(text) for path, text in texts.items()},
        replacements={path: text.encode() for path, text in texts.items()},
    )


class _HubRepository:
    """The repository's state at the start of one attempt. The constructor creates it if it does not exist."""

    def __init__(self, api: HfApi, upload: UploadRequest) -> None:
        self.api, self.upload, self.name = api, upload, upload.repository
        try:
            self.head = self._fetch_validated_head()
        except RepositoryNotFoundError:
            api.create_repo(self.name, repo_type=_REPOSITORY_TYPE, private=not upload.public, exist_ok=True)
            # If it was created concurrently, the Hub ignored `private`, so check again.
            self.head = self._fetch_validated_head()
        tree = api.list_repo_tree(self.name, repo_type=_REPOSITORY_TYPE, revision=self.head, recursive=True)
        self.files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}

    def _fetch_validated_head(self) -> str | None:
        """Return the head commit, after validating the visibility against `upload.public`."""
        info = self.api.dataset_info(self.name)
        if self.upload.public and info.private:
            raise InvalidInputError(
                f"{self.name} is private, and you asked for public. Nothing was published. "
                "Publish it as private, or first make it public on the Hub, which also shows its history."
            )
        if not self.upload.public and not info.private:
            raise InvalidInputError(
                f"{self.name} is public, and you asked for private. Nothing was published. "
                "Make it private on the Hub, choose another name, or publish it as public."
            )
        return info.sha

    def publish_release(self) -> UploadResult:
        tag = self.upload.tag
        history = self.api.list_repo_commits(self.name, repo_type=_REPOSITORY_TYPE, revision=self.head)
        matching_commits = [commit.commit_id for commit in history if self.upload.signature in commit.message]
        if tag in [ref.name for ref in self.api.list_repo_refs(self.name, repo_type=_REPOSITORY_TYPE).tags]:
            commit = self.api.dataset_info(self.name, revision=tag).sha or ""
            if commit not in matching_commits:
                raise InvalidInputError(
                    f"{self.name} already has a tag {tag}, on other files, and a tag is never moved. "
                    "Make a release with another name."
                )
        else:
            commit = matching_commits[0] if matching_commits and MANIFEST_PATH in self.files else self._create_commit()
            self.api.create_tag(self.name, repo_type=_REPOSITORY_TYPE, tag=tag, revision=commit)
        return UploadResult(commit, f"{self.api.endpoint}/datasets/{self.name}/tree/{tag}")

    def _create_commit(self) -> str:
        upload = self.upload
        owned_paths = self._list_owned_files()
        self._validate_overwrites(owned_paths)
        additions = [
            CommitOperationAdd(path, upload.replacements.get(path, upload.directory / path)) for path in upload.files
        ]
        additions.append(CommitOperationAdd(MANIFEST_PATH, upload.manifest.encode()))
        # The repository's own .gitignore could silently drop tables from the commit.
        self.api.preupload_lfs_files(
            self.name, additions, repo_type=_REPOSITORY_TYPE, gitignore_content="\n", free_memory=False
        )
        # The visibility may have changed during the upload, and the commit is what exposes the files.
        self._fetch_validated_head()
        return self.api.create_commit(
            self.name,
            [*additions, *map(CommitOperationDelete, sorted(owned_paths - upload.files.keys()))],
            repo_type=_REPOSITORY_TYPE,
            commit_message=f"Release {upload.tag} of {upload.study}",
            commit_description=upload.signature,
            parent_commit=self.head,
        ).oid

    def _list_owned_files(self) -> set[str]:
        """Return the paths that an earlier release of the study uploaded and that are unmodified."""
        if MANIFEST_PATH not in self.files:
            return set()
        try:
            with TemporaryDirectory() as directory:
                manifest = json.loads(self._download_file(MANIFEST_PATH, directory).read_bytes())
            study, checksums = manifest["study"], dict(manifest["files"])
        except json.JSONDecodeError, UnicodeError, KeyError, TypeError:
            return set()
        if study not in (self.upload.study, *self.upload.study_aliases) and not self.upload.overwrite:
            return set()
        return {path for path in checksums.keys() & self.files.keys() if self._fetch_checksum(path) == checksums[path]}

    def _validate_overwrites(self, owned_paths: set[str]) -> None:
        foreign_paths = sorted(self.files.keys() & self.upload.files.keys() - owned_paths)
        conflicts = [path for path in foreign_paths if self._fetch_checksum(path) != self.upload.files[path]]
        if conflicts and not self.upload.overwrite:
            suffix = f" and {len(conflicts) - 1} more" if conflicts[1:] else ""
            raise InvalidInputError(
                f"{self.name} holds {conflicts[0]}{suffix}, which someone edited or this study did not publish. "
                "Nothing was published. Choose another repository, or allow it with --overwrite."
            )

    def _fetch_checksum(self, path: str) -> str:
        """Return the SHA-256 of `path`, which the Hub lists only for LFS files."""
        if lfs_info := self.files[path].lfs:
            return lfs_info.sha256
        with TemporaryDirectory() as directory:
            return hash_file(self._download_file(path, directory))

    def _download_file(self, path: str, directory: str) -> Path:
        return Path(
            self.api.hf_hub_download(
                self.name, path, repo_type=_REPOSITORY_TYPE, revision=self.head, local_dir=directory
            )
        )
