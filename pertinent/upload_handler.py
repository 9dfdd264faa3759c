"""Receiving a large upload without delaying readers' commits."""

from django.core.files.uploadhandler import TemporaryFileUploadHandler

from annotation.synced_writes import write_and_sync


class SyncingUploadHandler(TemporaryFileUploadHandler):
    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        write_and_sync(self.file, raw_data)
