"""A test client that sends a physician's requests as the reading page does."""

from django.test import Client
from django.urls import reverse


class PhysicianTestClient:
    def __init__(self, reader):
        self.reader = reader
        self.client = Client()
        self.client.force_login(reader.user)
        self.responses = []
        self.token = None

    def get(self, name="read"):
        return self.record_response(self.client.get(reverse(name, args=[self.reader.study.slug])))

    def post(self, name, token=None, **fields):
        url = reverse(name, args=[self.reader.study.slug, token or self.token])
        return self.record_response(self.client.post(url, fields, headers={"HX-Request": "true"}))

    def record_response(self, response):
        self.responses.append(response)
        if response.context and "cases_read" in response.context:
            self.token = response.context.get("token")
        return response

    def complete(self, **labels):
        """Claim a case, answer it correctly and submit its labels."""
        self.get()
        self.post("answer", answer="B")
        return self.post("submit", **{"s1": "high", "s2": "low", "s3": "irrelevant"} | labels)

    @property
    def read(self):
        return self.reader.reads.get(token=self.token)
