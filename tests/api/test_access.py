import re

import pytest
from fastapi.testclient import TestClient

RUN = {"repo": "shop", "request": "CONFIDENTIAL api request"}


def routes(service, run_id):
    for path, methods in service.app.openapi()["paths"].items():
        for method in methods:
            yield method.upper(), re.sub(r"\{\w+\}", run_id, path.replace("{action}", "cancel"))


def test_every_route_but_the_probes_needs_a_key(service):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic abc"}):
        stranger = TestClient(service.app, headers=headers)
        open_routes = [
            path for method, path in routes(service, "x") if stranger.request(method, path).status_code != 401
        ]
        assert open_routes == ["/healthz", "/readyz"]


def test_keys_are_stored_hashed_and_stop_working_when_removed(service):
    created = service.call("POST", "/v1/keys", {"team": "web", "role": "viewer", "name": "dashboard"})
    assert created["key"] not in str([service.sql("TABLE api_keys"), service.call("GET", "/v1/keys")])
    holder = TestClient(service.app, headers={"Authorization": f"Bearer {created['key']}"})
    assert holder.get("/v1/keys").status_code == 403
    assert service.call("PATCH", f"/v1/keys/{created['id']}", {"role": "admin"})["role"] == "admin"
    assert holder.get("/v1/keys").status_code == 200
    assert holder.delete(f"/v1/keys/{created['id']}").status_code == 409
    service.call("DELETE", f"/v1/keys/{created['id']}")
    assert holder.get("/v1/keys").status_code == 401


def test_a_member_finds_no_trace_of_another_teams_runs_or_repositories(service):
    run_id = service.run(**RUN)["id"]
    batch_id = service.call("POST", "/v1/batches", {"items": [RUN]})["id"]
    outsider = service.client("member", "web")
    for some_id in (run_id, batch_id):
        for method, path in routes(service, some_id):
            if some_id in path and path.startswith(("/v1/runs/", "/v1/batches/", "/v1/evaluations/")):
                body = {"revise": {"feedback": "More"}, "post": {}}.get(path.rpartition("/")[2], {"budget_usd": 9})
                assert outsider.request(method, path, json=body).status_code == 404, path
    assert outsider.get("/v1/runs", params={"team": "platform"}).json()["items"] == []
    assert outsider.get("/v1/repos").json()["items"] == []
    assert [team["name"] for team in outsider.get("/v1/teams").json()["items"]] == ["web"]
    assert outsider.post("/v1/runs", json=RUN).status_code == outsider.get("/v1/repos/shop").status_code == 404

    service.call("PATCH", "/v1/repos/shop", {"teams": ["platform", "web"]})
    assert outsider.post("/v1/runs", json=RUN).json()["team"] == "web"
    assert outsider.get(f"/v1/runs/{run_id}").status_code == 404


def test_a_viewer_reads_and_cannot_act(service):
    run_id = service.run(**RUN)["id"]
    viewer = service.client("viewer", "platform")
    assert viewer.get(f"/v1/runs/{run_id}").json()["plan"]
    assert viewer.get(f"/v1/runs/{run_id}/events").status_code == 200
    attempts = [
        viewer.post("/v1/runs", json=RUN),
        viewer.post("/v1/batches", json={"items": [RUN]}),
        viewer.post(f"/v1/runs/{run_id}/cancel"),
        viewer.post(f"/v1/runs/{run_id}/retry"),
        viewer.post(f"/v1/runs/{run_id}/revise", json={"feedback": "More"}),
        viewer.post("/v1/evaluations", json={"repo": "shop", "profiles": ["solo"]}),
        viewer.patch(f"/v1/runs/{run_id}", json={"budget_usd": 9}),
    ]
    assert {response.status_code for response in attempts} == {403}


def test_finance_sees_every_teams_money_and_no_text_or_source(service, project):
    run = service.run(**RUN)
    finance = service.client("finance", "accounts")
    assert finance.get(f"/v1/runs/{run['id']}/usage").json()["cost_usd"] == run["cost_usd"]
    assert finance.get("/v1/runs").json()["items"][0]["cost_usd"] == run["cost_usd"]
    assert finance.post("/v1/runs", json=RUN).status_code == 403
    assert finance.post("/v1/repos/shop/locate", json={"request": "api"}).status_code == 403
    for method, path in routes(service, run["id"]):
        seen = finance.request(method, path).text
        assert not [leak for leak in ("CONFIDENTIAL", "app.py", "handler_", str(project)) if leak in seen], path


@pytest.mark.parametrize("role", ["viewer", "member", "finance"])
def test_only_admins_administer(service, role):
    client, key_id = service.client(role, "platform"), service.call("GET", "/v1/keys")["items"][0]["id"]
    attempts = [
        client.post("/v1/repos", json={"name": "etc", "source": "/etc"}),
        client.post("/v1/teams", json={"name": "t"}),
        client.post("/v1/keys", json={"team": "t", "role": "admin"}),
        client.post("/v1/credentials", json={"name": "c", "secret": "s"}),
        client.post("/v1/doctor", json={}),
        client.get("/v1/keys"),
        client.get("/v1/credentials"),
    ]
    for path in ("/v1/repos/shop", "/v1/teams/platform", f"/v1/keys/{key_id}", "/v1/credentials/c"):
        attempts += [client.patch(path, json={}), client.delete(path)]
    assert {response.status_code for response in attempts} == {403}


def test_a_removed_repository_keeps_its_runs_and_frees_its_name(service, project):
    run_id = service.submit()
    assert service.api.delete("/v1/repos/shop").status_code == 409
    service.call("POST", f"/v1/runs/{run_id}/cancel")
    service.call("DELETE", "/v1/repos/shop")
    assert service.api.post("/v1/runs", json=RUN).status_code == 404
    assert service.api.post(f"/v1/runs/{run_id}/retry").status_code == 409
    assert service.show(run_id)["repo"] == "shop"
    service.add_repo("shop", project)
    assert service.api.post("/v1/repos", json={"name": "shop", "source": "/x"}).status_code == 409


def test_teams_can_be_renamed_and_removing_one_revokes_its_keys(service):
    member = service.client("member", "web")
    assert service.api.patch("/v1/teams/web", json={"name": "platform"}).status_code == 409
    service.call("PATCH", "/v1/teams/web", {"name": "site"})
    assert member.get("/v1/teams").json()["items"][0]["name"] == "site"
    service.call("DELETE", "/v1/teams/site")
    assert member.get("/v1/teams").status_code == 401
    assert service.api.delete("/v1/teams/platform").status_code == 409


def test_a_credential_in_use_cannot_be_removed(service):
    service.call("POST", "/v1/credentials", {"name": "bot", "secret": "s"})
    service.add_repo("private", "https://git.example/a.git", credential="bot")
    assert "private" in service.api.delete("/v1/credentials/bot").json()["detail"]
    assert service.call("PATCH", "/v1/repos/private", {"credential": None})["credential"] is None
    service.call("DELETE", "/v1/credentials/bot")
    assert service.call("GET", "/v1/credentials")["items"] == []


@pytest.mark.parametrize(
    "fields",
    [
        {"source": "https://user:hunter2@git.example/a.git"},
        {"source": "https://hunter2@git.example/a.git"},
        {"source": "https://git.example/a.git?token=hunter2"},
        {"source": "ext::sh -c hunter2"},
        {"source": "--upload-pack=hunter2"},
        {"source": "ssh://-oProxyCommand=hunter2/a"},
        {"source": "relative/hunter2"},
        {"source": "http://git.example/a.git", "credential": "bot"},
    ],
)
def test_an_unsafe_source_is_refused_without_being_quoted(service, fields):
    service.call("POST", "/v1/credentials", {"name": "bot", "secret": "s"})
    response = service.api.post("/v1/repos", json={"name": "r", **fields})
    assert response.status_code == 422
    assert "hunter2" not in response.text
