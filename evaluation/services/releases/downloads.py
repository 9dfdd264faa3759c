import io
import zipfile
from collections.abc import Iterator
from typing import Any

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from annotation.domain.exceptions import InvalidInputError
from annotation.services import audit
from evaluation.models import Release
from evaluation.services.releases.redaction import get_public_slug
from evaluation.services.releases.validation import find_checksum_error, get_release_outdated_reason

_CHUNK_SIZE_BYTES = 2**20


class _ZipStreamBuffer(io.RawIOBase):
    """A write-only buffer between `zipfile` and the response."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, chunk: Any) -> int:
        self.chunks.append(bytes(chunk))
        return len(chunk)

    def drain(self) -> bytes:
        chunks, self.chunks = self.chunks, []
        return b"".join(chunks)


def _stream_release_zip(release: Release, root_name: str) -> Iterator[bytes]:
    buffer = _ZipStreamBuffer()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted(release.checksums):
            with (
                (release.directory / path).open("rb") as file,
                archive.open(f"{root_name}/{path}", "w", force_zip64=release.size > zipfile.ZIP64_LIMIT // 2) as entry,
            ):
                while chunk := file.read(_CHUNK_SIZE_BYTES):
                    entry.write(chunk)
                    yield buffer.drain()
    yield buffer.drain()


def build_release_zip_response(release: Release) -> StreamingHttpResponse:
    """Return a zip file whose one top-level directory is named `SLUG-RELEASE`."""
    if release.state != Release.State.READY:
        raise InvalidInputError(f"{release.name} has not been built.")
    # A release for publishing is downloaded for redistribution, so it must not be outdated.
    if reason := release.for_publishing and get_release_outdated_reason(release) or find_checksum_error(release):
        raise InvalidInputError(reason)
    audit.record_audit_event(release.study, "release.downloaded", release=release.pk)
    slug = get_public_slug(release.study) if release.for_publishing else release.study.slug
    root_name = f"{slug}-{release.name}"
    headers = {"Content-Disposition": content_disposition_header(True, f"{root_name}.zip") or ""}
    return StreamingHttpResponse(
        _stream_release_zip(release, root_name), content_type="application/zip", headers=headers
    )
