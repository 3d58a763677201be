import json

import pytest

RUN = {"repo": "shop", "request": "Add a cart"}


def test_a_run_is_accepted_with_who_asked_and_what_they_gave(service):
    ticket = {"system": "jira", "key": "SHOP-1", "url": "https://tracker.example/SHOP-1"}
    response = service.api.post("/v1/runs", json={**RUN, "ticket": ticket, "tags": {"epic": "q1"}, "budget_usd": 1.1})
    run = response.json()
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/runs/{run['id']}")
    assert (run["status"], run["requested_by"], run["team"]) == ("queued", "platform-admin", "platform")
    assert (run["ticket"], run["tags"], run["budget_usd"], run["cost_usd"]) == (ticket, {"epic": "q1"}, "1.1", "0")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"repo": "nope"}, "no repository named 'nope'"),
        ({"repo": "/etc"}, "repo: "),
        ({"profile": "nope"}, "no profile named 'nope'"),
        ({"model": "claude-nope"}, "Unknown model 'claude-nope'"),
        ({"model": "claude-fable-5-1"}, "not a valid advisor"),
        ({"model": "claude-haiku-4-5", "effort": "high"}, "does not support the effort"),
        ({"model": "claude-sonnet-5", "profile": "deep"}, "cannot change effort"),
        ({"effort": "extreme"}, "effort: "),
        ({"request": ""}, "request: it is empty"),
        ({"request": " \n\t"}, "request: it is empty"),
        ({"request": None}, "request: "),
        ({"request": "\u00e9" * 131_073}, "256 KB"),
        ({"request": "x" * 3_000_000}, "256 KB"),
        ({"budget": "1"}, "budget: unknown field"),
        ({"budget_usd": "-1"}, "budget_usd: "),
        ({"budget_usd": "NaN"}, "budget_usd: "),
        ({"budget_usd": "0.01"}, "the minimum"),
    ],
)
def test_bad_input_gets_a_problem_that_names_the_cause(service, changes, cause):
    response = service.api.post("/v1/runs", json={**RUN, **changes})
    assert 400 <= response.status_code == response.json()["status"] < 500
    assert response.headers["content-type"] == "application/problem+json"
    assert cause in response.json()["detail"]
    assert service.sql("TABLE runs") == []


@pytest.mark.parametrize("body", [b'{"repo": ', b"\xff\xfe\xfd", b"[" * 100_000])
def test_malformed_json_is_named_as_such(service, body):
    response = service.api.post("/v1/runs", content=body)
    assert response.status_code == 400
    assert "not valid JSON" in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("runs", '{"repo": "shop", "request": %s}'),
        ("runs", '{"repo": "shop", "request": "A", "tags": {"epic": %s}}'),
        ("batches", '{"items": [{"request": %s}]}'),
        ("reports/reconcile", '{"period": "last month", "pages": [{"data": %s}]}'),
    ],
)
def test_deeply_nested_json_is_refused(service, path, body):
    assert service.api.post(f"/v1/{path}", content=body % ("[" * 5000 + "]" * 5000)).status_code == 422


def test_a_body_sent_in_chunks_is_limited_too(service):
    assert service.serve().post("/v1/runs", content=(b" " * 2**20 for _ in range(3))).status_code == 413


def test_json_as_curl_and_windows_send_it_is_accepted(service):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert service.api.post("/v1/runs", content=json.dumps(RUN).encode("utf-8-sig"), headers=form).status_code == 202


def test_a_request_of_exactly_the_limit_is_planned(service):
    assert service.run(request="word " * 52_428 + "1234")["status"] == "succeeded"


def test_nul_and_lone_surrogates_in_a_ticket_are_replaced_and_planned(service):
    odd = "api a\0b\ud800c"
    body = json.dumps({**RUN, "request": odd, "tags": {odd: odd}, "ticket": {"key": odd}})
    run = service.finish(service.api.post("/v1/runs", content=body).json()["id"])
    assert (run["status"], run["request"]) == ("succeeded", "api a\ufffdb\ufffdc")


def test_a_pair_that_is_not_documented_is_left_to_the_api(service):
    assert service.run(model="claude-sonnet-5-6")["status"] == "succeeded"


def test_an_idempotency_key_gives_one_run_even_in_a_race(service):
    def post(body=RUN, client=service.api):
        return client.post("/v1/runs", json=body, headers={"Idempotency-Key": "once"})

    responses = [future.result() for future in [service.in_background(post) for _ in range(8)]]
    assert {(r.status_code, r.json()["id"]) for r in responses} == {
        (202, str(service.sql("SELECT id FROM runs")[0][0]))
    }
    assert post({**RUN, "request": "Another"}).status_code == 409
    assert post(client=service.client("admin", "other")).json()["id"] != responses[0].json()["id"]


def test_a_refused_submission_does_not_use_up_its_key(service):
    headers = {"Idempotency-Key": "once"}
    assert service.api.post("/v1/runs", json={**RUN, "repo": "nope"}, headers=headers).status_code == 404
    assert service.api.post("/v1/runs", json=RUN, headers=headers).status_code == 202


def test_lists_page_by_cursor_newest_first(service):
    ids = [service.submit() for _ in range(5)]
    service.call("POST", f"/v1/runs/{ids[1]}/cancel")
    seen, cursor = [], ""
    while cursor is not None:
        page = service.call("GET", "/v1/runs", limit=2, cursor=cursor)
        seen, cursor = seen + [run["id"] for run in page["items"]], page["next_cursor"]
    assert seen == ids[::-1]
    assert [run["id"] for run in service.call("GET", "/v1/runs", status="cancelled", repo="shop")["items"]] == [ids[1]]
    assert service.api.get("/v1/runs", params={"cursor": "junk"}).status_code == 422


def test_a_batch_with_bad_items_names_them_and_queues_nothing(service):
    response = service.api.post("/v1/batches", json={"items": [RUN, {**RUN, "repo": "x"}, {**RUN, "profile": "y"}]})
    assert response.status_code == 422
    assert [f"Item {n}:" in response.json()["detail"] for n in (1, 2, 3)] == [False, True, True]
    assert service.sql("TABLE runs") == []


def test_each_attempt_records_how_it_was_sent(service):
    attempts = service.show(service.run()["id"], "/attempts")["items"]
    assert [a["request_id"] for a in attempts] == [exchange.request_id for exchange in service.simulator.exchanges]
    sdk_version = service.simulator.exchanges[0].headers["x-stainless-package-version"]
    assert {(a["sdk_version"], len(a["input_transformations"])) for a in attempts} == {(sdk_version, 0)}


@pytest.mark.parametrize("signed", [False, True])
def test_claude_platform_on_aws(start_service, simulator, monkeypatch, signed):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    service = start_service(
        provider="aws",
        aws_region="us-east-1",
        anthropic_aws_base_url=simulator.url,
        anthropic_aws_workspace_id="wrkspc_1",
        anthropic_aws_api_key=None if signed else simulator.api_key,
    )
    assert service.run()["status"] == "succeeded"
    headers = simulator.exchanges[0].headers
    assert headers["anthropic-workspace-id"] == "wrkspc_1"
    assert headers.get("authorization", "").startswith("AWS4-HMAC-SHA256") == signed


def test_runs_are_found_by_the_words_of_their_titles(service):
    wanted, _ = service.submit("Limiting exports"), service.submit("Add a login page")
    assert [run["id"] for run in service.call("GET", "/v1/runs", q="export limit")["items"]] == [wanted]
