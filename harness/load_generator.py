"""Simulated physicians who keep reading while a fault is injected."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from harness import study_setup
from harness.clients import PhysicianClient
from harness.sites import Site


class LoadGenerator:
    def __init__(self, site: Site, physician_count: int, *, mean_delay_seconds: float, fault_seconds: float) -> None:
        """Register `physician_count` physicians, and one more who signs in during faults."""
        self.site, self.mean_delay_seconds, self.fault_seconds = site, mean_delay_seconds, fault_seconds
        self.all_physicians = study_setup.register_physicians(site, physician_count + 1)
        self.sign_in_physician, *self.physicians = self.all_physicians
        self.meter = self.sign_in_physician.meter
        self.futures: list[Future[None]] = []
        self.violations: list[str] = []

    @property
    def error_count(self) -> int:
        return sum(physician.error_count for physician in self.all_physicians)

    @property
    def write_count(self) -> int:
        return sum(physician.write_count for physician in self.all_physicians)

    @contextmanager
    def generate_load(self) -> Iterator[None]:
        """Send requests from one thread per physician. On exit, each stops once its request is acknowledged."""
        stop_event = threading.Event()

        def send_requests(physician: PhysicianClient) -> None:
            while not stop_event.wait(physician.rng.uniform(0, 2 * self.mean_delay_seconds)):
                physician.send_next_request()

        with ThreadPoolExecutor(len(self.physicians)) as pool:
            self.futures = [pool.submit(send_requests, physician) for physician in self.physicians]
            try:
                yield
            finally:
                stop_event.set()
        self.raise_failures()

    def raise_failures(self) -> None:
        for future in self.futures:
            if future.done():
                future.result()

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        def check_condition() -> object:
            self.raise_failures()
            return condition()

        self.site.wait_until(check_condition, description)

    def wait_for_writes(self, write_count: int = 3) -> None:
        targets = {physician: physician.write_count + write_count for physician in self.physicians}
        self.wait_until(
            lambda: all(physician.write_count >= target for physician, target in targets.items()), "every physician"
        )

    @contextmanager
    def expect_outage(self) -> Iterator[None]:
        """Wrap a fault that causes an outage. On exit, wait until requests have failed, then for `fault_seconds`."""
        initial_error_count = self.error_count
        yield
        self.wait_until(lambda: self.error_count >= initial_error_count + len(self.physicians), "requests to fail")
        time.sleep(self.fault_seconds)

    @contextmanager
    def expect_no_errors(self) -> Iterator[None]:
        """Wrap a fault that must fail no request. On exit, every physician writes and one signs in."""
        initial_error_count = self.error_count
        yield
        self.sign_in_physician.sign_in_with_new_session()
        self.sign_in_physician.read_case()
        self.wait_for_writes()
        time.sleep(self.fault_seconds)
        if self.error_count > initial_error_count:
            self.violations.append(
                f"unexpected errors: {self.error_count - initial_error_count} of the physicians' requests failed"
            )
