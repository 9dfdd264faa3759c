"""The publishing panel and API. Their uploads run on a thread, which needs committed rows."""

import threading
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from annotation.models import Role, User
from tests.evaluation.services.publishing.releases import build_test_release, dump_stored_data, wait_for_uploads
from tests.support.api_client import ApiClient
from tests.support.factories import add_member
from tests.support.fake_hub import OTHER_TOKEN, WRITE_TOKEN

FORM = {"repository": "lab/pilot", "visibility": "private"}


@pytest.fixture
def release(transactional_db, hub, study):
    yield build_test_release(study)
    wait_for_uploads()


@pytest.fixture
def url(release):
    return reverse("publish_release", args=["pilot", release.pk])


def test_server_token_requires_operator_and_explicit_request(hub, study, url, client, monkeypatch, settings):
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    form_data = FORM | {"use_server_login": "on"}
    client.force_login(add_member(study, Role.RESEARCHER))
    assert client.post(url, FORM | {"token": WRITE_TOKEN}).status_code == 403
    client.force_login(admin := add_member(study, Role.ADMIN))
    assert "Give a Hugging Face token" in client.post(url, form_data).text
    api_response = ApiClient(admin).post(
        f"releases/{study.releases.get().pk}/publications/", repository="lab/pilot", use_server_login=True
    )
    assert "operator" in api_response.json()["detail"]
    client.force_login(User.objects.create(email="operator@example.org", is_operator=True))
    assert "Give a Hugging Face token" in client.post(url, FORM).text
    assert hub.requests == []
    client.post(url, form_data)
    wait_for_uploads()
    assert list(hub.repos["lab/pilot"].tags) == ["v1"]


def test_submitted_token_is_not_echoed_or_stored(hub, study, url, client, monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", OTHER_TOKEN)
    client.force_login(admin := add_member(study, Role.ADMIN))
    pages = [client.post(url, FORM | {"repository": "no slash", "token": WRITE_TOKEN}).text]
    reached, resume = threading.Event(), threading.Event()
    hub.before["commit"] = [lambda: (reached.set(), resume.wait(30))]
    pages.append(client.post(url, FORM | {"token": WRITE_TOKEN}, follow=True).text)
    assert reached.wait(30)
    data_during_upload = dump_stored_data(hub)
    assert "being published already" in client.post(url, FORM | {"token": WRITE_TOKEN}).text
    resume.set()
    wait_for_uploads()
    pages.append(client.get(url).text)
    assert "OWNER/NAME" in pages[0] and "Sending to lab/pilot" in pages[1] and "Published as" in pages[2]
    assert hub.tokens - {""} == {WRITE_TOKEN}
    assert WRITE_TOKEN not in f"{pages}{client.cookies}{caplog.text}{data_during_upload}{dump_stored_data(hub)}"
    assert study.audit_events.get(action="publication.started").actor_id == admin.pk


def test_interrupted_upload_can_be_retried(study, release, url, client):
    release.publications.create(repository="lab/pilot", public=False)
    release.publications.update(seen_at=timezone.now() - timedelta(minutes=5))
    client.force_login(add_member(study, Role.ADMIN))
    assert "was cut off" in client.get(url).text
    assert client.post(url, FORM | {"token": WRITE_TOKEN}).status_code == 302
    wait_for_uploads()
    assert release.publications.last().state == "published"


def test_api_starts_publication_and_reports_state(hub, study, release):
    admin, path = ApiClient(add_member(study, Role.ADMIN)), f"releases/{release.pk}/publications/"
    started = admin.post(path, repository="lab/pilot", token=WRITE_TOKEN)
    assert (started.status_code, started.json()["public"]) == (202, False)
    wait_for_uploads()
    detail = admin.get(f"{path}{started.json()['id']}/")
    assert (detail.json()["state"], detail.json()["commit"]) == ("published", hub.repos["lab/pilot"].tags["v1"])
    assert WRITE_TOKEN not in started.text + detail.text + dump_stored_data(hub)
    team_release = build_test_release(study, for_publishing=False)
    rejection = admin.post(f"releases/{team_release.pk}/publications/", repository="lab/pilot", token=WRITE_TOKEN)
    assert (rejection.status_code, team_release.publications.count()) == (400, 0)
