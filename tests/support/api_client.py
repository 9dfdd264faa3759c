from django.test import Client

from annotation.services.accounts.tokens import create_token

STUDY_API_PATH = "/api/v1/studies/pilot/"


class ApiClient:
    """An API client with a token of `user`. Relative paths resolve against `STUDY_API_PATH`."""

    def __init__(self, user):
        self.user, self.token = user, create_token(user=user, name="tests")
        self.client = Client(headers={"Authorization": f"Bearer {self.token}"})

    def get(self, path="", **query):
        return self.client.get(path if path.startswith(("/", "http")) else STUDY_API_PATH + path, query)

    def send(self, method, path, **body):
        url = path if path.startswith("/") else STUDY_API_PATH + path
        return getattr(self.client, method)(url, body, "application/json")

    def post(self, path, **body):
        return self.send("post", path, **body)

    def list_rows(self, path, **query):
        page = self.get(path, **query).json()
        return page["results"] + (self.list_rows(page["next"]) if page["next"] else [])
