"""Time every page and API endpoint in the URL configuration that an admin or the operator can GET.

Requests go through Django's test client, with all middleware and gzip. The first request of a page, which fills its
caches and imports its libraries, is recorded apart. A case changes before each later one, as while physicians read.
"""

import logging
import re
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.test import Client
from django.urls import get_resolver, reverse

from annotation.models import Membership, Study, User
from annotation.services.accounts.tokens import create_token
from annotation.services.consensus import offers
from annotation.services.studies.lifecycle import find_study
from benchmarks.scale.measurements import Measurement, Measurements, StageConfig, measure_cpu_time
from benchmarks.scale.reading_requests import get_busiest_reader
from harness.clients import PASSWORD, STUDY_SLUG
from pertinent import rate_limits

URLCONF = "pertinent.api.urls"
ADMIN_EMAIL = "admin@example.org"
QUERY_STRINGS = {
    "case_browser": ["", "?q=no+such+words", "?sort=far", "?state=set_aside", "?page=300"],
    "readers": ["", "?sort=agreement"],
    "audit_log": ["", "?page=90"],
    "review_variants": ["?variant=reworded"],
    "queue": ["", "?kind=set_aside&page=5"],
    "workload_estimate": ["", "?cases=5000&statistic=above_physicians&difference=10&reader_count=30"],
    "api:power": ["?statistic=above_physicians&difference=0.1&readers=30"],
    "api:reads-list": ["", "?case_id=c7", "?cohort=trainees&limit=500", "?variant=none", "?state=dont_know"],
    "api:set-aside-list": ["", "?source=source+1&limit=500"],
}
# Whole datasets, which have stages of their own, and URLs of objects that the study lacks.
EXCLUDED_ROUTE_PATTERN = re.compile(
    r"export|download|report_(svg|csv)|(^|:)release(s-detail|_images|$)|publi"
    r"|^(unknown_api_address|metrics|upload)$|mfa_"
)
# These wait for a current report, so they are requested before any case changes.
REPORT_PATH_PATTERN = re.compile(r"/report(\.|/(latex/)?$)")
# Physicians' pages, and POST-only URLs.
IGNORED_STATUS_CODES = (403, 405)


def iter_routes(
    patterns: list[Any], namespace: str = "", outer_parameters: tuple[str, ...] = ()
) -> Iterator[tuple[str, tuple]]:
    """Yield the name and parameter names of each named URL."""
    for entry in patterns:
        parameters = (*outer_parameters, *entry.pattern.regex.groupindex)
        if hasattr(entry, "url_patterns"):
            inner_namespace = f"{namespace}{entry.namespace}:" if entry.namespace else namespace
            yield from iter_routes(entry.url_patterns, inner_namespace, parameters)
        elif entry.name:
            yield namespace + entry.name, parameters


def iter_page_urls(study: Study) -> Iterator[str]:
    """Yield every URL except those with a token or action parameter: sign-in links and form targets."""
    # In a new database, each table's first row has the id 1.
    default_ids = dict.fromkeys(("pk", "case", "cohort", "run", "question"), 1)
    named_arguments = {"study": STUDY_SLUG, "app_label": "annotation", "reader": get_busiest_reader(STUDY_SLUG).pk}
    figure_case = study.cases.with_figures().earliest("pk")
    arguments_by_route: dict[str, dict[str, int]] = {
        "edit_variant": {"pk": study.cases.filter(variant="reworded").latest("pk").pk},
        "correct_case": {"pk": study.cases.filter(variant="").latest("pk").pk},
        "reader": {"pk": get_busiest_reader(STUDY_SLUG).pk},
        "edit_figures": {"pk": figure_case.pk},
        "case_figure": {"pk": figure_case.pk, "position": figure_case.figures[0]["position"]},
    }
    for name, parameters in dict.fromkeys(iter_routes(get_resolver(URLCONF).url_patterns)):
        arguments = default_ids | named_arguments | arguments_by_route.get(name, {})
        if not EXCLUDED_ROUTE_PATTERN.search(name) and arguments.keys() >= set(parameters):
            path = reverse(name, URLCONF, kwargs={parameter: arguments[parameter] for parameter in parameters})
            yield from (path + query for query in QUERY_STRINGS.get(name, [""]))


def create_admin_client(study: Study) -> Client:
    """Sign in with a password, because some pages require recent authentication, and add an API token."""
    admin, _ = User.objects.get_or_create(email=ADMIN_EMAIL, is_operator=True)
    admin.set_password(PASSWORD)
    admin.save()
    Membership.objects.get_or_create(study=study, user=admin, role="admin")
    admin.api_tokens.all().delete()
    token = create_token(user=admin, name="benchmark")
    client = Client(headers={"host": "localhost", "accept-encoding": "gzip", "authorization": f"Bearer {token}"})
    client.post("/accounts/login/", {"login": ADMIN_EMAIL, "password": PASSWORD})
    return client


def time_request(config: StageConfig, client: Client, path: str) -> tuple[int, float]:
    """Return the status code and the CPU milliseconds."""
    rate_limits.storage.reset()
    with measure_cpu_time(config) as measurement:
        response = client.get(path)
        response.getvalue()  # Consumes a streamed body.
    return response.status_code, measurement["cpu_ms"]


def time_page(config: StageConfig, client: Client, path: str) -> Measurement | None:
    status, first_cpu_ms = time_request(config, client, path)
    if status != 200:
        if status >= 400 and status not in IGNORED_STATUS_CODES:
            print(f"Not timed: {path} returned {status}", file=sys.stderr)
        return None
    samples, is_report = [], REPORT_PATH_PATTERN.search(path)
    for _ in range(1 if is_report else config.repeat_count):
        if not is_report:
            with transaction.atomic():
                offers.increment_revisions([1])
        samples.append(time_request(config, client, path)[1])
    return {"cpu_ms": statistics.median(samples), "first_cpu_ms": first_cpu_ms}


def measure_pages(config: StageConfig) -> Measurements:
    logging.disable(logging.WARNING)
    study = find_study(STUDY_SLUG)
    client, pages = create_admin_client(study), Measurements()
    for path in sorted(iter_page_urls(study), key=lambda path: not REPORT_PATH_PATTERN.search(path)):
        if measurement := time_page(config, client, path):
            pages[f"`{path}`"] = measurement
    # The pages enqueue refreshes of their caches, which would be charged to the next command.
    study.jobs.all().delete()
    median = {"cpu_ms": statistics.median(page["cpu_ms"] for page in pages.values()), "requests": len(pages)}
    return {"Median page or endpoint": median} | pages
