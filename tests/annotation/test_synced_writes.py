import os
from io import BytesIO

import pytest
from django.core.files.storage import default_storage
from django.core.files.uploadhandler import load_handler

from annotation import synced_writes
from annotation.services.imports.uploads import store_upload

MEBIBYTE = 2**20


@pytest.fixture
def synced_sizes(monkeypatch):
    """Return a list that gets the size of a file each time it is synced."""
    sizes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    return sizes


def test_copy_is_synced_as_it_grows_and_at_its_end(tmp_path, synced_sizes):
    content = os.urandom(4 * MEBIBYTE + 1)
    with (tmp_path / "copy").open("wb") as target:
        synced_writes.copy_and_sync(BytesIO(content), target)
    assert synced_sizes == [2 * MEBIBYTE, 4 * MEBIBYTE, len(content)]
    assert (tmp_path / "copy").read_bytes() == content


def test_truncation_syncs_each_step_and_accepts_a_missing_file(tmp_path, synced_sizes):
    (tmp_path / "copy").write_bytes(bytes(17 * MEBIBYTE))
    for name in ("copy", "missing"):
        synced_writes.truncate_in_steps(tmp_path / name)
    assert synced_sizes == [16 * MEBIBYTE, 8 * MEBIBYTE, 0]


def test_large_upload_is_synced_while_it_is_received_and_stored(study, settings, synced_sizes):
    handler, chunks = load_handler(settings.FILE_UPLOAD_HANDLERS[-1]), [os.urandom(MEBIBYTE) for _ in range(5)]
    handler.new_file("file", "cases.csv", "text/csv", 5 * MEBIBYTE)
    for index, chunk in enumerate(chunks):
        handler.receive_data_chunk(chunk, index * MEBIBYTE)
    with handler.file_complete(5 * MEBIBYTE) as file:
        upload = store_upload(study=study, kind="cases", file=file)
    assert [size // MEBIBYTE for size in synced_sizes] == [2, 4, 2, 4, 5]
    with default_storage.open(upload.file.name) as stored_file:
        assert stored_file.read() == b"".join(chunks)
