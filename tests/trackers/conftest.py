import json
from concurrent.futures import wait
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient

from planyard.trackers.courier import Courier
from tests.harness import wait_for
from tests.stubs import http_stub
from tests.trackers.boards import JiraCloud, JiraDataCenter, Linear
from tests.trackers.forges import GitHub, GitLab
from tests.trackers.standin import TOKEN

STAND_INS = (GitHub, GitLab, JiraCloud, JiraDataCenter, Linear)
every_tracker = pytest.mark.parametrize("kind", STAND_INS)


def deliver(courier):
    """Do the courier's work until none is due."""
    wait_for(lambda: not wait(courier.dispatch()).done)


class Wire:
    """A connection between a service and a stand-in tracker."""

    def __init__(self, service, courier, tracker, options):
        self.service, self.courier, self.tracker = service, courier, tracker
        fields = {"kind": tracker.kind, "api_url": tracker.url, "token": TOKEN, "repo": "shop", "poll_seconds": 0}
        self.connection = service.call("POST", "/v1/connections", {**fields, **tracker.options, **options})
        self.path, self._stranger = f"/v1/connections/{self.connection['name']}", TestClient(service.app)

    def post(self, body, headers):
        return self._stranger.post(urlsplit(self.connection["webhook_url"]).path, content=body, headers=headers)

    def receive(self, event):
        headers, payload = event
        body = json.dumps(payload).encode()
        response = self.post(body, {**headers, **self.tracker.signed(self.connection["secret"], body)})
        assert response.status_code == 200, response.text
        return response.json()["detail"]

    def send(self, *events):
        for event in events:
            self.receive(event)
        deliver(self.courier)

    def plan(self, *events):
        """Take these events all the way to their comments."""
        self.send(*events)
        self.service.drain()
        deliver(self.courier)

    def poll(self):
        self.service.sql("UPDATE connections SET poll_due_at = now(), poll_seconds = 60")
        deliver(self.courier)
        return self.service.call("GET", self.path)

    def change(self, **fields):
        return self.service.call("PATCH", self.path, fields)

    @property
    def runs(self):
        return self.service.call("GET", "/v1/runs")["items"][::-1]

    @property
    def log(self):
        return self.service.call("GET", f"{self.path}/events")["items"]

    def deliveries(self, **filters):
        return self.service.call("GET", "/v1/deliveries", **filters)["items"]


@pytest.fixture
def service(start_service):
    return start_service(public_url="https://plans.example")


@pytest.fixture
def courier(service):
    with closing(Courier(service.runtime)) as courier:
        yield courier


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(tracker):
            tracker.url = stack.enter_context(http_stub(tracker.answer))
            return tracker

        yield serve


@pytest.fixture
def connect(service, courier, serve):
    """Takes a stand-in's class, or one that is served already."""

    def connect(kind=GitHub, **options):
        return Wire(service, courier, serve(kind()) if isinstance(kind, type) else kind, options)

    return connect
