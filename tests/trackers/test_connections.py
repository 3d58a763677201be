import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.trackers.boards import JiraCloud
from tests.trackers.conftest import deliver, every_tracker
from tests.trackers.forges import GitHub
from tests.trackers.standin import TOKEN


@every_tracker
def test_credentials_are_checked_and_secrets_never_come_back(connect, service, kind, capsys):
    wire = connect(kind, token=f"\ufeff{TOKEN}\r\n")
    assert wire.connection["webhook_url"].startswith("https://plans.example/hooks/")
    refused = service.api.patch(wire.path, json={"token": "a-wrong-token"})
    assert (refused.status_code, "401" in refused.text) == (422, True)

    issue = wire.tracker.add()
    trial = service.call("POST", f"{wire.path}/test", {"ticket": wire.tracker.page_of(issue), "comment": True})
    assert trial["runs"] == [{"repo": "shop", "team": "platform", "profile": "advised", "posts": "plan"}]
    deliver(wire.courier)
    assert ("This is a test" in issue.ours[0].body, wire.runs) == (True, [])

    seen = [service.sql("TABLE connections"), service.call("GET", "/v1/connections"), wire.change(), refused.text]
    seen = str([*seen, capsys.readouterr()])
    assert not [secret for secret in (TOKEN, "a-wrong-token", wire.connection["secret"]) if secret in seen]


def test_a_github_app_acts_for_its_own_installation_only(connect, serve):
    tracker = serve(GitHub())
    tracker.app_key = rsa.generate_private_key(65537, 2048)
    pem = tracker.app_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    wire = connect(tracker, app_id="77", token=pem.decode().replace("\n", "\r\n"))
    assert (wire.connection["account"], wire.connection["installation_id"]) == ("planyard[bot]", "5")
    headers, payload = tracker.label(issue := tracker.add())
    assert "another installation" in wire.receive((headers, {**payload, "installation": {"id": 6}}))
    tracker.write_faults += ["lose"]
    wire.plan((headers, payload))
    assert ["## Steps" in note.body for note in issue.ours] == [True]
    assert tracker.requests.count(("POST", "/app/installations/5/access_tokens")) == 1


def test_a_new_secret_replaces_the_old_and_a_removed_connection_keeps_its_runs(connect, service):
    wire = connect()
    wire.send(wire.tracker.label(wire.tracker.add()))
    secret = wire.change(new_secret=True)["secret"]
    statuses = [
        wire.post(b"{}", wire.tracker.signed(key, b"{}")).status_code for key in (wire.connection["secret"], secret)
    ]
    assert statuses == [401, 200]
    assert connect().connection["name"] == "github-2"
    service.call("DELETE", wire.path)
    assert wire.post(b"{}", wire.tracker.signed(secret, b"{}")).status_code == 404
    wire.plan()
    assert [run["status"] for run in wire.runs] == ["succeeded"]


def test_a_bad_change_names_its_cause_and_changes_nothing(connect, service, closed_port):
    wire = connect(JiraCloud)
    before = wire.change()
    for change, cause in [
        ({"repo": "nothing"}, "No repository of your team matches 'nothing'"),
        ({"map": ["SHOP=shop"]}, "KIND:VALUE=REPO"),
        ({"map": ["project:SHOP=shop team=nobody"]}, "no team named 'nobody'"),
        ({"map": ["project:SHOP=shop profile=odd"]}, "odd"),
        ({"public_repos": ["nothing"]}, "no repository named"),
        ({"label": "needs plan"}, "no spaces"),
        ({"api_url": "http://jira.example", "token": TOKEN}, "https"),
        ({"api_url": "https://me:hunter2@jira.example", "token": TOKEN}, "passwords out"),
        ({"api_url": f"http://127.0.0.1:{closed_port}"}, "not sent to another address"),
        ({"api_url": f"http://127.0.0.1:{closed_port}", "token": TOKEN}, "Cannot reach Jira"),
        ({"token": "two\nlines"}, "one line"),
        ({"token": "“quoted”"}, "Copy it again"),
        ({"name": "my jira"}, "name: use ASCII letters"),
        ({"app_id": "7"}, "GitHub App"),
    ]:
        response = service.api.patch(wire.path, json=change)
        assert (response.status_code in (404, 422), cause in response.json()["detail"]) == (True, True), change
    assert wire.change() == before


def test_an_address_that_is_not_the_trackers_api_is_named_as_the_cause(service, serve):
    class Website:
        def answer(self, request, body):
            return 200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"

    response = service.api.post(
        "/v1/connections", json={"kind": "gitlab", "token": TOKEN, "api_url": serve(Website()).url}
    )
    assert (response.status_code, "api_url" in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize("role", ["member", "finance"])
def test_only_admins_reach_connections_callbacks_and_deliveries(connect, service, role):
    wire, client, some_id = connect(), service.client(role, "platform"), "0" * 32
    attempts = [
        *(client.get(path) for path in ("/v1/connections", wire.path, f"{wire.path}/events")),
        *(client.get(path) for path in ("/v1/callbacks", "/v1/deliveries")),
        *(client.post(path) for path in ("/v1/deliveries/replay", f"/v1/deliveries/{some_id}/replay")),
        *(
            client.request(method, path, json={})
            for method in ("PATCH", "DELETE")
            for path in (wire.path, "/v1/callbacks/c")
        ),
        client.post("/v1/connections", json={"kind": "github", "token": TOKEN, "api_url": wire.tracker.url}),
        client.post(f"{wire.path}/test", json={"ticket": "acme/shop#1"}),
        client.post(f"{wire.path}/events/{some_id}/replay"),
        client.post("/v1/callbacks", json={"url": wire.tracker.url}),
    ]
    assert {response.status_code for response in attempts} == {403}
