import threading
import time

import pytest
from django.db import IntegrityError, connection, transaction

from annotation.models import Worker

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "sqlite", reason="Tests the SQLite backend."),
]


def create_worker(name):
    Worker.objects.create(name=name, queue="default", seen_at="2026-01-01T00:00Z")


def start_thread(function, *arguments):
    def run():
        try:
            function(*arguments)
        finally:
            connection.close()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


@pytest.mark.parametrize("write", [create_worker, transaction.atomic(create_worker)], ids=["autocommit", "atomic"])
def test_waiting_writer_precedes_the_next_transaction_of_a_loop(write):
    with transaction.atomic():
        thread = start_thread(write, "waiting")
        time.sleep(0.5)
    with transaction.atomic():
        assert Worker.objects.filter(name="waiting").exists()
    thread.join()


def test_failed_writes_release_the_lock():
    create_worker("duplicate")
    for index, write in enumerate([create_worker, transaction.atomic(create_worker)]):
        with pytest.raises(IntegrityError):
            write("duplicate")
        start_thread(create_worker, f"other-{index}").join(timeout=10)
    assert Worker.objects.count() == 3
