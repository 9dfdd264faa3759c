import socketserver
import threading

import pytest
from bs4 import BeautifulSoup
from django.test import Client
from django.urls import reverse

from tests.support.factories import add_member
from tests.support.fake_smtp import FakeSmtpHandler


class AdminTestClient:
    def __init__(self, study):
        self.study, self.user, self.client = study, add_member(study, "admin"), Client()
        self.client.force_login(self.user)

    def get(self, name, *ids, **query):
        return self.client.get(reverse(name, args=[self.study.slug, *ids]), query)

    def post(self, name, /, *ids, **fields):
        return self.client.post(reverse(name, args=[self.study.slug, *ids]), fields, follow=True)

    def invite(self, addresses, to):
        """Preview `addresses`, and submit the preview with its default selection."""
        preview = BeautifulSoup(self.post("invitations", addresses=addresses, to=to).text, "html.parser")
        chosen = [checkbox["value"] for checkbox in preview.select("#preview [name=chosen][checked]")]
        return self.post("send_invitations", chosen=chosen, to=to)


@pytest.fixture
def admin(study):
    return AdminTestClient(study)


@pytest.fixture
def smtp_server(settings):
    with socketserver.TCPServer(("127.0.0.1", 0), FakeSmtpHandler) as server:
        server.messages = []
        settings.MAIL_ENABLED, settings.DEFAULT_FROM_EMAIL = True, "study@example.org"
        settings.MAILERS = {"default": {"OPTIONS": {"host": "127.0.0.1", "port": server.server_address[1]}}}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
