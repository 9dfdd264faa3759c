"""Time each request of the reading loop in this process.

benchmarks/reading.py times many readers at once, over HTTP.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import httpx2
from django.core.wsgi import get_wsgi_application
from django.db import transaction
from django.test import Client

from annotation import jobs
from annotation.models import Read, Reader
from annotation.services.consensus import aggregation
from annotation.services.studies.lifecycle import find_study, get_or_create_cohort
from benchmarks.scale.measurements import Measurement, Measurements, StageConfig, measure_cpu_time
from benchmarks.scale.study_data import create_reader_account
from harness import synthetic_data
from harness.clients import STUDY_PATH, STUDY_SLUG, PhysicianClient, RequestMeter

ROUND_COUNT = 9


def create_session_cookies(reader: Reader) -> dict[str, str]:
    client = Client()
    assert reader.user
    client.force_login(reader.user)
    return {name: cookie.value for name, cookie in client.cookies.items()}


def get_busiest_reader(slug: str) -> Reader:
    return find_study(slug).readers.get(external_id=synthetic_data.BUSIEST_READER_ID)


@contextmanager
def delete_new_reads_on_exit(reader: Reader) -> Iterator[None]:
    last_read = Read.objects.order_by("pk").last()
    yield
    with transaction.atomic():
        new_reads = reader.reads.filter(pk__gt=last_read.pk if last_read else 0)
        case_ids = list(new_reads.values_list("case_id", flat=True))
        new_reads.delete()
        aggregation.refresh_cases_after_reads(reader.study, case_ids)
    jobs.drain_queue(reader.study)


def open_reading_pages(physician: PhysicianClient, study_path: str = STUDY_PATH) -> None:
    physician.send_request("instructions and progress", "GET", f"{study_path}/start/")
    physician.page_html = physician.send_request("reading page", "GET", f"{study_path}/read/").text


def run_relevance_round(physician: PhysicianClient) -> None:
    open_reading_pages(physician)
    physician.read_case(each_label=True)
    physician.submit_answer(is_correct=False)
    physician.post_read_action("flag", "flag", reason="other", note="Two options fit.")
    physician.skip_case()


def run_triage_round(physician: PhysicianClient) -> None:
    open_reading_pages(physician, "/studies/triage")
    answers = {"manage": "yes", "visit": "no", "resource": "no"}
    path = f"/studies/triage/read/{physician.token}/answer/"
    physician.post_form("answer, next case", path, answers, **{"HX-Request": "true"})


def measure_reader_requests(
    config: StageConfig, reader: Reader, run_round: Callable[[PhysicianClient], None], title: str
) -> Measurements:
    samples: dict[str, list[Measurement]] = defaultdict(list)

    @contextmanager
    def measure_request(kind: str) -> Iterator[None]:
        with measure_cpu_time(config) as measurement:
            yield
        samples[kind].append(measurement)

    physician = PhysicianClient(
        "http://localhost",
        cast(RequestMeter, measure_request),
        email=reader.pseudonym,
        keys=synthetic_data.AnswerKeyLookup(),
    )
    transport = httpx2.WSGITransport(get_wsgi_application())
    physician.http = httpx2.Client(
        base_url="http://localhost", cookies=create_session_cookies(reader), transport=transport
    )
    with delete_new_reads_on_exit(reader):
        for _ in range(ROUND_COUNT):
            run_round(physician)
    return {
        f"{title}: {kind}": {"cpu_ms": statistics.median(row["cpu_ms"] for row in rows)}
        for kind, rows in samples.items()
    }


def measure_relevance_readers(config: StageConfig) -> Measurements:
    study = find_study(STUDY_SLUG)
    create_reader_account(new_reader := study.readers.create(cohort=get_or_create_cohort(study, "trainees")))
    return measure_reader_requests(config, new_reader, run_relevance_round, "New reader") | measure_reader_requests(
        config, get_busiest_reader(STUDY_SLUG), run_relevance_round, "Busiest reader"
    )


def measure_triage_reader(config: StageConfig) -> Measurements:
    return measure_reader_requests(config, get_busiest_reader("triage"), run_triage_round, "Triage")
