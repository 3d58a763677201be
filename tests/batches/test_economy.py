from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from planyard.runs import economy
from planyard.simulator import Fault
from tests.harness import wait_for
from tests.runs.test_leases import expire


def submit(service, runs=3, **options):
    items = [{"repo": "shop", "request": f"Change the api, number {n}"} for n in range(runs)]
    return f"/v1/batches/{service.call('POST', '/v1/batches', {'items': items, 'lane': 'economy', **options})['id']}"


def open_turns(service):
    while service.driver.take_turn():
        pass


def send(service):
    open_turns(service)
    created = len(service.simulator.batches.all)
    wait_for(lambda: service.driver.economy.send_due() or len(service.simulator.batches.all) > created)


def finish(service, path):
    service.drain()
    batch = service.call("GET", path)
    assert Decimal(batch["cost_usd"]) == service.simulator.bill
    assert (batch["unknown_usd"], batch["held_usd"]) == ("0", "0")
    return batch["counts"]


def test_the_same_conversation_goes_through_provider_batches_at_half_the_rates(start_service):
    service = start_service(profiles={"advised": {"fallbacks": "default"}})
    assert finish(service, submit(service)) == {"succeeded": 3}
    assert [len(batch.requests) for batch in service.simulator.batches.all.values()] == [3] * 4
    assert all(exchange.request.in_batch and not exchange.fault for exchange in service.simulator.exchanges)
    run = service.call("GET", "/v1/runs")["items"][0]
    first = service.show(run["id"], "/usage")["items"][0]
    assert (run["advisor_calls"], first["lane"], first["rates"]["output_tokens"]) == (1, "economy", "5")
    assert service.requests[0]["cache_control"]["ttl"] == "1h"


def test_each_provider_batch_has_one_set_of_betas_and_stays_within_its_limits(service, monkeypatch):
    monkeypatch.setattr(economy, "MOST_REQUESTS", 2)
    items = [{"repo": "shop", "request": "api", "profile": name} for name in ("deep", "thrifty", "thrifty", "thrifty")]
    path = f"/v1/batches/{service.call('POST', '/v1/batches', {'items': items, 'lane': 'economy'})['id']}"
    assert finish(service, path) == {"succeeded": 4}
    assert max(len(batch.requests) for batch in service.simulator.batches.all.values()) == 2


def test_errored_and_expired_items_are_retried_and_an_invalid_one_fails_alone(service):
    service.simulator.script.extend([Fault(529), Fault(500, code="expired"), Fault(400)])
    assert finish(service, submit(service)) == {"succeeded": 2, "failed": 1}


@pytest.mark.parametrize(("hit_rate", "saves"), [(1, True), (0, False)])
def test_the_saving_is_what_was_really_made(service, hit_rate, saves):
    service.simulator.batches.hit_rate = hit_rate
    path = submit(service, 4, profile="solo")
    finish(service, path)
    saving, economy_bill = service.call("GET", f"{path}/summary")["saving"], service.simulator.bill
    assert Decimal(saving["economy_cost_usd"]) == economy_bill
    assert (Decimal(saving["saved_usd"]) > 0) == saves
    submit(service, 4, profile="solo", lane="live")
    service.drain()
    assert float(saving["live_cost_usd"]) == pytest.approx(float(service.simulator.bill - economy_bill), rel=0.25)


def test_a_waiting_turn_is_outside_the_leases(service):
    service.simulator.batches.delay = 600
    submit(service)
    send(service)
    assert (expire(service), service.driver.leases.busy) == (0, 0)
    assert {run["reason_code"] for run in service.call("GET", "/v1/runs")["items"]} == {"provider_batch"}


def test_a_batch_whose_id_was_never_recorded_is_found_and_not_paid_for_twice(service):
    batches = service.simulator.batches
    batches.delay = 600
    stranger = {"model": "claude-haiku-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    batches.script.append("lose the reply")
    path = submit(service, 2)
    send(service)
    batches.create({"requests": [{"custom_id": name, "params": stranger} for name in "ab"]}, set())
    # Its ids are hidden while it runs, so nothing may be sent again.
    for _ in range(3):
        wait_for(service.driver.economy.check_due)
        assert not service.driver.economy.send_due()
    batches.delay = 0
    service.drain(check=False)
    ours = [exchange for exchange in service.simulator.exchanges if "tools" in exchange.request.body]
    batch = service.call("GET", path)
    assert (batch["counts"], len(ours)) == ({"succeeded": 2}, 8)
    assert Decimal(batch["cost_usd"]) == sum(exchange.cost for exchange in ours)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after_the_call", [False, True])
def test_a_worker_that_dies_around_the_call_costs_nothing_extra(service, monkeypatch, after_the_call):
    path, doomed = submit(service), service.new_driver().economy
    create = doomed._api.create

    def die(*arguments):
        if after_the_call:
            create(*arguments)
        raise Killed

    monkeypatch.setattr(doomed._api, "create", die)
    open_turns(service)
    with pytest.raises(Killed):
        wait_for(doomed.send_due)
    assert finish(service, path) == {"succeeded": 3}
    assert len(service.simulator.exchanges) == 12


@pytest.mark.parametrize("fault", [Fault(429, retry_after=0.05), Fault(401), Fault(500)])
def test_a_batch_that_is_turned_away_is_sent_again_later(service, fault):
    service.simulator.batches.script.append(fault)
    assert finish(service, submit(service)) == {"succeeded": 3}
    assert service.sql("TABLE provider_holds") == []


def test_at_the_deadline_stragglers_are_cancelled_at_the_api_and_go_live(service):
    service.simulator.batches.delay = 600
    path = submit(service, deadline=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
    service.driver.take_turn()
    wait_for(service.driver.economy.send_due)
    service.driver.take_turn()
    service.sql("UPDATE batches SET deadline = now()")
    assert finish(service, path) == {"succeeded": 3}
    assert [batch.cancelled for batch in service.simulator.batches.all.values()] == [True]
    assert not any(exchange.request.in_batch for exchange in service.simulator.exchanges)


@pytest.mark.parametrize("sent", [False, True])
def test_cancelling_a_batch_takes_its_turns_back(service, sent):
    service.simulator.batches.delay = 600
    path = submit(service)
    (send if sent else open_turns)(service)
    service.call("POST", f"{path}/cancel")
    assert (finish(service, path), service.simulator.bill) == ({"cancelled": 3}, 0)


def test_results_that_have_gone_are_unknown_and_are_tried_again(service):
    service.simulator.batches.delay = 600
    path = submit(service, 1)
    send(service)
    service.simulator.batches.all.clear()
    service.simulator.batches.delay = 0
    service.drain()
    batch = service.call("GET", path)
    assert batch["counts"] == {"succeeded": 1}
    assert Decimal(batch["unknown_usd"]) > 0


def test_conversations_are_not_written_to_a_cache_that_keeps_missing(service):
    service.simulator.batches.hit_rate = 0
    path = submit(service, runs=10, profile="solo")
    send(service)
    wait_for(lambda: service.driver.economy.check_due() and service.sql("SELECT 1 FROM runs WHERE turns = 1"))
    service.simulator.batches.hit_rate = 1
    assert finish(service, path) == {"succeeded": 10}
    assert ["cache_control" in request for request in service.requests] == [True] * 10 + [False] * 10 + [True] * 10
