import re
from html import unescape

import pytest
from fastapi.testclient import TestClient


class Visitor(TestClient):
    """Keeps cookies and follows redirects, as a browser without scripts does."""

    def read(self, path, status=200, /, **params):
        response = self.get(path, params=params or None)
        assert response.status_code == status, words(response.text)
        return words(response.text)

    def send_form(self, path, files=None, **fields):
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/status").text)[1]
        return self.post(path, data={"csrf": csrf, **fields}, files=files)


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", html)).split())


def visitor(service, key=None, **options):
    client = Visitor(service.app, headers={"Accept": "text/html"}, **options)
    if key:
        client.post("/login", data={"key": key}).raise_for_status()
    return client


@pytest.fixture
def sign_in(service):
    return lambda role="admin", team="platform": visitor(service, service.key(role, team))
