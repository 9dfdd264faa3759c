"""Running database code in parallel threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


def run_concurrently(function, items):
    barrier = threading.Barrier(len(items))

    def run_item(item):
        try:
            barrier.wait()
            return function(item)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run_item, items))
