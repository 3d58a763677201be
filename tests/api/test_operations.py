import re
from decimal import Decimal
from pathlib import Path

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from planyard.simulator import Fault, Reply
from tests.harness import advised_submit, read


def doctor(service, **options):
    return {check["name"]: check for check in service.call("POST", "/v1/doctor", options)["items"]}


def failed(checks):
    return {name: check["detail"] for name, check in checks.items() if check["status"] != "ok"}


def test_the_doctor_passes_a_healthy_installation_without_spending(service):
    checks = doctor(service)
    assert {"postgres", "redis", "key", "repository shop", "profile deep"} <= checks.keys()
    assert (failed(checks), service.requests) == ({}, [])


def test_the_doctor_names_each_fault(start_service, tmp_path):
    profiles = {"old": {"executor": "claude-opus-4-5"}, "typo": {"executor": "claude-sonet-5"}}
    service = start_service(anthropic_api_key="wrong", redis_url=f"unix://{tmp_path}/none", profiles=profiles)
    service.add_repo("gone", f"file://{tmp_path}/gone")
    faults = failed(doctor(service))
    assert faults.keys() == {"redis", "key", "repository gone", "profile old", "profile typo"}
    assert "deprecated" in faults["profile old"]
    assert "no price" in faults["profile typo"]
    assert "ANTHROPIC_API_KEY" in faults["key"]


def test_the_doctors_calls_prove_each_profile_and_are_in_the_ledger(service):
    retention = Fault(400, "This model requires data retention to be enabled")
    service.simulator.script.extend([service.simulator.behaviour] * 3 + [retention])
    faults = failed(doctor(service, call=True))
    assert faults.keys() == {"call deep"}
    assert "30-day data retention" in faults["call deep"]
    assert service.requests[0]["tools"][-1]["model"] == "claude-opus-5-5"
    month = service.call("GET", "/v1/teams")["items"][0]["this_month"]
    assert (Decimal(month["cost_usd"]), month["unknown_usd"], month["held_usd"]) == (service.simulator.bill, "0", "0")
    assert 0 < service.simulator.bill < Decimal("0.02")


def test_readiness_reflects_progress(service):
    run_id = service.submit()
    assert service.api.get("/readyz").status_code == 200
    service.sql("UPDATE runs SET due_at = now() - interval '5 minutes'")
    stalled = service.api.get("/readyz")
    assert stalled.status_code == 503
    assert "no worker is taking them" in stalled.text
    service.finish(run_id)
    assert service.api.get("/readyz").status_code == 200


def test_without_postgres_the_api_is_alive_and_says_to_try_again(service, servers):
    database = service.runtime.engine.url.database
    servers.sql(f"DROP DATABASE {database} WITH (FORCE)")
    statuses = [service.api.get(path).status_code for path in ("/healthz", "/readyz", "/v1/runs")]
    assert statuses == [200, 503, 503]


def test_with_redis_down_runs_are_accepted_and_lose_nothing(start_service, closed_port):
    assert start_service(redis_url=f"redis://127.0.0.1:{closed_port}").run()["status"] == "succeeded"


def samples(service):
    families = text_string_to_metric_families(service.api.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_metrics_count_what_happened(service):
    run = service.run(Fault(529), read(), Reply(advised_submit().blocks, advisor_error="overloaded"))
    service.run(Reply([], "refusal", category="cyber"))
    service.submit()
    values = samples(service)
    assert values["planyard_retries_total", "provider_error"] == values["planyard_refusals_total", "cyber"] == 1
    assert values["planyard_advisor_errors_total", "overloaded"] == values[("planyard_runs_due",)] == 1
    assert values[("planyard_turn_seconds_count",)] == 4
    assert values["planyard_tokens_total", "cache_read_input"] > 0
    assert values["planyard_spend_usd_total", "claude-sonnet-5-5"] == pytest.approx(float(run["cost_usd"]))
    assert service.client("member", "web").get("/metrics").status_code == 403


def test_the_example_alerts_use_only_metrics_that_exist(service):
    rules = (Path(__file__).parents[2] / "docs" / "alerts.yml").read_text()
    exposed = service.api.get("/metrics").text
    used = {name.removesuffix("_bucket") for name in re.findall(r"planyard_\w+", rules)}
    assert used
    assert not [name for name in used if f"# TYPE {name} " not in exposed]


def test_no_request_that_the_schema_suggests_gets_a_server_error(service, project):
    run_id = service.run()["id"]
    service.call("POST", "/v1/credentials", {"name": "shop", "secret": "s"})
    service.call("POST", "/v1/teams", {"name": "shop"})
    schema = schemathesis.openapi.from_dict(service.app.openapi())
    client = service.serve()
    operations = [found.ok() for found in schema.get_all_operations()]
    # Readiness goes first: with no worker here, it would rightly answer 503 once runs had queued.
    for operation in sorted(operations, key=lambda found: (found.path != "/readyz", found.method == "delete")):
        modes = (schemathesis.GenerationMode.POSITIVE, schemathesis.GenerationMode.NEGATIVE)

        @settings(max_examples=10, phases=[Phase.generate])
        @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes), st.booleans())
        def check(case, use_real_names):
            # Some routes fetch, and must not be led to a made-up address.
            if isinstance(case.body, dict) and isinstance(case.body.get("source"), str):
                case.body["source"] = f"{project}/{case.body['source']}".replace("..", "")
            if use_real_names:
                real = {"run_id": run_id, "name": "shop", "repo": "shop"}
                case.path_parameters = {key: real.get(key, value) for key, value in case.path_parameters.items()}
                if isinstance(case.body, dict) and "repo" in case.body:
                    case.body["repo"] = "shop"
            headers = {"Authorization": client.headers["Authorization"]}
            response = case.call(base_url=str(client.base_url), headers=headers)
            assert response.status_code < 500, response.text

        check()
