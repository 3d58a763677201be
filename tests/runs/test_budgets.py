import re
import time
from decimal import Decimal

import pytest

from planyard.simulator import Reply
from planyard.simulator.script import call, consult, text
from tests.harness import PROJECT, make_repo, read, submit

ITEM = {"repo": "shop", "request": "Add rate limiting to the API"}


@pytest.fixture
def service(service):
    """The database itself rejects any commit that passes a cap."""
    for table in ("runs", "batches", "team_months"):
        service.sql(f"ALTER TABLE {table} ADD CHECK (cost_usd + unknown_usd + held_usd <= budget_usd)")
    return service


def minimum(service, **fields):
    refusal = service.api.post("/v1/runs", json={**ITEM, **fields, "budget_usd": "0.001"})
    return re.search(r"minimum .* is \$([\d.]+\d)", refusal.json()["detail"])[1]


def drain(service, threads=4):
    def work():
        while service.sql("SELECT 1 FROM runs WHERE status IN ('queued', 'running', 'waiting') LIMIT 1"):
            if not service.driver.take_turn():
                time.sleep(0.05)

    for done in [service.in_background(work) for _ in range(threads)]:
        done.result()
    service.check_books()


def test_the_default_budget_is_five_dollars(service):
    assert service.show(service.submit())["budget_usd"] == "5"


def test_fifty_cents_buys_an_advised_plan_on_a_small_repository(service):
    run = service.run(budget_usd="0.50")
    assert (run["status"], run["reason"], run["advisor_calls"]) == ("succeeded", None, 1)
    assert 4096 <= service.requests[0]["max_tokens"] < 16_000


@pytest.mark.parametrize("profile", ["advised", "thrifty", "solo", "deep"])
def test_the_minimum_that_a_refusal_names_does_buy_a_plan(service, profile):
    assert service.run(profile=profile, budget_usd=minimum(service, profile=profile))["status"] == "succeeded"


def test_the_hold_covers_a_turn_that_uses_all_that_it_may(service):
    full = text("x" * 57_000)
    run = service.run(Reply([full, consult(), full]))
    (bound, cost), *_ = service.sql(
        "SELECT bound_usd, sum(cost_usd) FROM attempts a JOIN ledger ON attempt_id = a.id GROUP BY a.id ORDER BY turn"
    )
    assert run["status"] == "succeeded"
    assert bound * Decimal("0.8") < cost <= bound


def test_a_run_that_keeps_reading_is_wrapped_up_within_its_budget(service, tmp_path):
    big = "".join(f"value_{n} = compute({n}, 'some long argument to fill the line')\n" for n in range(500))
    service.add_repo("big", make_repo(tmp_path / "big", {**PROJECT, "big.py": big}))
    planner = service.simulator.behaviour

    def read_until_told(request):
        told = request.messages[-1]["role"] == "system"
        return planner(request) if told else Reply([call("read_file", path="big.py") for _ in range(5)])

    service.simulator.behaviour = read_until_told
    run = service.run(repo="big", profile="solo", budget_usd="0.30")
    assert run["status"] == "succeeded"
    assert run["turns"] < 10


def test_a_run_out_of_money_pauses_and_a_larger_budget_resumes_it(service):
    run = service.run(read(), read(breaks="drop"), budget_usd=minimum(service))
    assert (run["status"], run["reason_code"], run["held_usd"]) == ("paused", "run_budget", "0")
    assert f"planyard runs budget {run['id']}" in run["reason"]
    assert service.api.patch(f"/v1/runs/{run['id']}", json={"budget_usd": "0.01"}).status_code == 409
    service.call("PATCH", f"/v1/runs/{run['id']}", {"budget_usd": "2"})
    assert service.finish(run["id"])["status"] == "succeeded"


def test_a_sound_plan_that_went_back_for_advice_is_kept_when_the_money_ends(service):
    run = service.run(read(), submit(), read(breaks="drop"), budget_usd="0.40")
    assert (run["status"], run["reason_code"]) == ("succeeded", "not_advised")


def test_money_that_others_hold_means_wait(service, gate):
    service.simulator.script.append(read(gate=gate))
    batch = service.call("POST", "/v1/batches", {"items": [ITEM] * 2, "budget_usd": "0.9"})
    service.turn_in_flight()
    assert not service.driver.take_turn()
    second, _ = service.call("GET", "/v1/runs")["items"]
    assert (second["status"], second["reason_code"]) == ("waiting", "budget_held")
    assert Decimal(service.call("GET", f"/v1/batches/{batch['id']}")["held_usd"]) > 0
    gate.set()
    drain(service)
    assert service.call("GET", f"/v1/batches/{batch['id']}")["counts"] == {"succeeded": 2}


def test_a_batchs_budget_goes_into_finished_plans_and_raising_it_resumes_the_rest(service):
    path = f"/v1/batches/{service.call('POST', '/v1/batches', {'items': [ITEM] * 24, 'budget_usd': '1.5'})['id']}"
    drain(service)
    batch = service.call("GET", path)
    assert batch["counts"].keys() == {"succeeded", "paused"}
    assert Decimal(batch["cost_usd"]) > Decimal("1.05")
    assert service.sql("SELECT sum(cost_usd) FROM runs WHERE status = 'paused'") == [(0,)]
    service.call("PATCH", path, {"budget_usd": "20"})
    drain(service)
    assert service.call("GET", path)["counts"] == {"succeeded": 24}


def test_a_teams_monthly_budget_counts_what_it_spent_before_the_cap_was_set(service):
    spent = Decimal(service.run()["cost_usd"])
    cap = Decimal(minimum(service)) + spent / 2
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": str(cap)})
    run = service.run()
    assert (run["status"], run["reason_code"], run["cost_usd"]) == ("paused", "team_budget", "0")
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": None})
    assert service.finish(run["id"])["status"] == "succeeded"


def test_a_new_month_starts_from_nothing_under_the_same_cap(service):
    service.call("PATCH", "/v1/teams/platform", {"monthly_budget_usd": "1"})
    service.sql("UPDATE team_months SET month = month - interval '1 month', cost_usd = 1")
    run = service.finish(service.submit())
    month = service.call("GET", "/v1/teams")["items"][0]["this_month"]
    assert (run["status"], month["budget_usd"], month["cost_usd"]) == ("succeeded", "1", run["cost_usd"])
