from collections import deque

import pytest
from standardwebhooks import Webhook

from tests.harness import wait_for
from tests.trackers.conftest import deliver


class Receiver:
    def __init__(self):
        self.answers, self.got, self.secret = deque(), [], None

    def answer(self, request, body):
        message = Webhook(self.secret).verify(body, dict(request.headers))
        self.got.append({**message, "id": request.headers["webhook-id"], "path": request.path})
        return *(self.answers.popleft() if self.answers else (204, {})), b""


@pytest.fixture
def register(service, serve):
    def register(**fields):
        receiver = serve(Receiver())
        receiver.secret = service.call("POST", "/v1/callbacks", {"url": f"{receiver.url}/in/s3cret", **fields})[
            "secret"
        ]
        return receiver

    return register


def test_each_ending_is_told_as_it_was_to_the_endpoints_that_want_it(service, courier, register):
    service.key("member", "web")
    everything, other_team, batches = register(), register(team="web"), register(events=["batch"])
    run_id = service.submit(tags={"epic": "E-1"})
    service.call("POST", f"/v1/runs/{run_id}/cancel")
    service.call("POST", f"/v1/runs/{run_id}/retry")
    run = service.finish(run_id)
    deliver(courier)
    told = [(got["type"], got["data"]["id"], got["data"]["status"], got["data"]["tags"]) for got in everything.got]
    assert told == [(f"run.{status}", run_id, status, {"epic": "E-1"}) for status in ("cancelled", "succeeded")]
    assert everything.got[1]["data"]["cost_usd"] == run["cost_usd"]
    assert "plan" not in everything.got[1]["data"]
    assert other_team.got == batches.got == []
    stored = str([service.sql("TABLE endpoints"), service.call("GET", "/v1/callbacks")])
    assert ("s3cret" in stored, everything.secret in stored) == (False, False)


def test_a_batch_is_told_once_each_time_that_its_last_run_ends(service, courier, register):
    receiver = register(events=["batch"])
    batch_id = service.call("POST", "/v1/batches", {"items": [{"repo": "shop", "request": "Limit it"}] * 3})["id"]
    service.call("POST", f"/v1/runs/{service.call('GET', '/v1/runs')['items'][0]['id']}/cancel")
    service.call("POST", f"/v1/batches/{batch_id}/pause")
    deliver(courier)
    assert receiver.got == []
    for action in ("cancel", "retry"):
        service.call("POST", f"/v1/batches/{batch_id}/{action}")
        service.drain()
        deliver(courier)
    told = [(got["type"], got["data"]["counts"]) for got in receiver.got]
    assert told == [("batch.finished", {"cancelled": 3}), ("batch.finished", {"succeeded": 3})]


def test_a_callback_is_retried_under_one_id_and_no_redirect_is_followed(service, courier, register):
    receiver = register()
    receiver.answers += [(307, {"Location": f"{receiver.url}/moved"}), (404, {}), (429, {"Retry-After": "0"})]
    service.run()
    wait_for(lambda: deliver(courier) or service.call("GET", "/v1/deliveries", status="sent")["items"])
    assert receiver.got == [{**receiver.got[0], "path": "/in/s3cret"}] * 4


def test_a_dead_endpoint_is_given_up_and_its_callbacks_can_be_replayed(service, courier, register, closed_port):
    receiver = register(name="ci")
    service.call("PATCH", "/v1/callbacks/ci", {"url": f"http://127.0.0.1:{closed_port}"})
    service.run()
    while service.sql("UPDATE deliveries SET due_at = now() WHERE status = 'pending' RETURNING 1"):
        deliver(courier)
    [failed] = service.call("GET", "/v1/deliveries", status="failed")["items"]
    assert (failed["attempts"], failed["destination"], "Cannot reach" in failed["reason"]) == (12, "ci", True)

    service.call("PATCH", "/v1/callbacks/ci", {"url": receiver.url})
    receiver.answers += [(410, {})]
    assert service.call("POST", "/v1/deliveries/replay") == {"replayed": 1}
    deliver(courier)
    service.run()
    deliver(courier)
    assert (len(receiver.got), service.call("GET", "/v1/callbacks")["items"][0]["enabled"]) == (1, False)


@pytest.mark.parametrize(
    "url", ["http://hooks.example/in", "ftp://hooks.example", "https://me:pw@hooks.example", "://"]
)
def test_an_unsafe_url_is_refused(service, url):
    assert service.api.post("/v1/callbacks", json={"url": url}).status_code == 422
