from types import SimpleNamespace

import pytest
from django.test import Client

from pertinent import rate_limits
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient


@pytest.fixture
def clock(settings, monkeypatch):
    """Freeze the limiter's time 4.5 s into a window, and allow 3 requests per 6 s in every scope."""
    settings.REQUEST_RATES = dict.fromkeys(settings.REQUEST_RATES, (3, 6))
    clock = SimpleNamespace(now=604.5, time=lambda: clock.now)
    for module in ("limits.storage.memory", "limits.strategies", rate_limits.__name__):
        monkeypatch.setattr(f"{module}.time", clock)
    rate_limits.storage.reset()
    return clock


def get_status_codes(client, path, request_count, **options):
    return [client.get(path, **options).status_code for _ in range(request_count)]


def test_rate_limit_returns_429_with_retry_after(client, db, clock, django_assert_num_queries):
    assert get_status_codes(client, "/accounts/login/", 3) == [200] * 3
    with django_assert_num_queries(0):
        response = client.post("/accounts/login/")
    assert (response.status_code, response["Retry-After"]) == (429, "2")
    assert "try again" in response.text
    assert get_status_codes(client, "/accounts/login/", 1, REMOTE_ADDR="127.0.0.2") == [200]
    assert get_status_codes(client, "/ready/", 1) == [200]
    clock.now += 2
    assert get_status_codes(client, "/accounts/login/", 2) == [200, 429]
    clock.now += 3600
    assert get_status_codes(client, "/accounts/login/", 4) == [200, 200, 200, 429]


def test_api_rate_limit_counts_invalid_tokens_and_does_not_block_login(db, clock):
    client = Client(headers={"Authorization": "Bearer guess"})
    assert get_status_codes(client, "/api/v1/studies/", 4) == [401, 401, 401, 429]
    assert "Try again in 2 s" in client.get("/api/v1/studies/").json()["detail"]
    assert get_status_codes(client, "/accounts/login/", 1) == [200]


def test_reading_rate_limit_is_independent_of_other_pages_and_users(study, clock):
    add_case(study)
    first, second = PhysicianTestClient(add_reader(study)), PhysicianTestClient(add_reader(study))
    assert get_status_codes(first.client, "/studies/pilot/start/", 4)[-1] == 429
    assert first.complete().status_code == 200
    assert first.get().status_code == 429
    assert second.complete().status_code == 200


def test_storage_sums_the_tables_of_all_processes_and_evicts_on_collision(monkeypatch):
    monkeypatch.setattr(rate_limits, "MAX_COUNTER_COUNT", 1)
    tables = [rate_limits.create_shared_table() for _ in range(2)]
    first, second = rate_limits.SharedMemoryStorage(), rate_limits.SharedMemoryStorage()
    first.attach_tables(tables, 0)
    second.attach_tables(tables, 1)
    assert [storage.incr("a", expiry=6) for storage in (first, second, first)] == [1, 2, 3]
    assert second.incr("b", expiry=6) == 1
    assert (first.get("a"), first.decr("a"), first.get("b")) == (2, 1, 1)
