"""Checksums by which an export recognizes its own files, so that it never replaces others."""

import json
from pathlib import Path
from typing import Any

from annotation.domain.hashing import hash_file, hash_text

SHA256SUMS_PATH = "SHA256SUMS"


def write_and_hash_text_file(directory: Path, name: str, text: str) -> dict[str, str]:
    """Write `text` with the same bytes on every platform, and return `{name: checksum}`."""
    (directory / name).write_text(text, encoding="utf-8", newline="\n")
    return {name: hash_file(directory / name)}


def write_and_hash_json_file(directory: Path, name: str, document: dict[str, Any]) -> dict[str, str]:
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    return write_and_hash_text_file(directory, name, f"{text}\n")


def format_sha256sums(checksums: dict[str, str]) -> str:
    return "".join(f"{checksum}  {path}\n" for path, checksum in sorted(checksums.items()) if path != SHA256SUMS_PATH)


def write_sha256sums_file(directory: Path, checksums: dict[str, str]) -> dict[str, str]:
    """Write the file that `sha256sum -c` reads, and return its own checksum by its name."""
    return write_and_hash_text_file(directory, SHA256SUMS_PATH, format_sha256sums(checksums))


def append_readme_checksum(card: str, slug: str) -> str:
    return f"{card}<!-- pertinent export {slug} {hash_text(card)} -->\n"


def split_readme_checksum(card: str) -> tuple[str, str]:
    """Return the arguments from which `append_readme_checksum` made `card`."""
    body, _, footer = card.rpartition("<!-- pertinent export ")
    return body, footer.partition(" ")[0]


def has_valid_readme_checksum(card: str, *slugs: str) -> bool:
    """Return whether `card` was written for one of `slugs` and is unedited."""
    body, _ = split_readme_checksum(card)
    return any(card == append_readme_checksum(body, slug) for slug in slugs)
