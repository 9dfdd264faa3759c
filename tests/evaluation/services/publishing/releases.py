"""A release to publish, and a dump of all storage in which to search for a leaked token."""

import threading
from pathlib import Path

from django.apps import apps
from django.conf import settings

from annotation import jobs
from evaluation.services.releases.lifecycle import create_release
from tests.support.factories import add_case, add_read


def build_test_release(study, *, for_publishing=True):
    if not study.cases.exists():
        add_read(add_case(study, sentences=["A planted restricted sentence."]), ["high"])
    release = create_release(study=study, for_publishing=for_publishing, format="jsonl")
    jobs.drain_queue(study)
    release.refresh_from_db()
    return release


def wait_for_uploads():
    for thread in threading.enumerate():
        if thread.name == "publishing":
            thread.join(30)


def dump_stored_data(hub):
    """Return the repr of every database row, and of every file of the site, the client and the Hub."""
    rows = [list(model._base_manager.values_list()) for model in apps.get_models()]
    files = [
        path.read_bytes()
        for root in (Path(settings.DATA_DIR), hub.home)
        for path in root.rglob("*")
        if is_readable_file(path)
    ]
    return repr([rows, files, hub.repos])


def is_readable_file(path):
    # Closing a second handle on an open SQLite file would drop this process's locks on it.
    return path.is_file() and ".sqlite3" not in path.name
