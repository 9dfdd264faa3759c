import pytest
from django.conf import settings

from tests.support.chromium import LAPTOP, chromium, get_reading_phase, new_page  # noqa: F401


@pytest.fixture
def study(chromium, transactional_db):  # noqa: F811
    from annotation.services.studies.lifecycle import create_study

    return create_study(slug="pilot")


@pytest.fixture
def reading_page(live_server, new_page, client):  # noqa: F811
    """Return a function that opens the reading page, signed in as `reader`."""

    def open_page(reader, device=LAPTOP, **options):
        client.force_login(reader.user)
        name = settings.SESSION_COOKIE_NAME
        page = new_page(device, **options)
        page.context.add_cookies([{"name": name, "value": client.cookies.pop(name).value, "url": live_server.url}])
        page.goto(f"{live_server.url}/studies/{reader.study.slug}/read/")
        get_reading_phase(page)
        return page

    return open_page
