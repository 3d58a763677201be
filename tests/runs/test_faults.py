import time
from decimal import Decimal

import pytest

from planyard.agent import prompts
from planyard.runs import submit as submit_module
from planyard.runs import sweep
from planyard.simulator import Fault
from tests.harness import read, submit, wait_for

SOLO = {"profile": "solo"}


def attempts(service, run_id):
    return [(a["turn"], a["attempt"], a["outcome"]) for a in service.show(run_id, "/attempts")["items"]]


def seconds_until_due(service):
    return service.sql("SELECT extract(epoch FROM due_at - now()) FROM runs")[0][0]


@pytest.mark.parametrize(
    "fault",
    [
        *[Fault(status) for status in (408, 409, 500, 502, 504, 529)],
        Fault(429, retry_after=0),
        Fault(429, code="ramp_limit_exceeded"),
        Fault(500, "odd \0 \ud800 text"),
    ],
)
def test_a_rejection_costs_nothing_and_the_same_request_is_sent_again(service, fault):
    run = service.run(read(), fault, submit(), **SOLO)
    assert (run["status"], run["unknown_usd"]) == ("succeeded", "0")
    assert attempts(service, run["id"]) == [(1, 1, "useful"), (2, 1, "rejected"), (2, 2, "useful")]
    assert service.requests[1] == service.requests[2]


@pytest.mark.parametrize("how", ["drop", "error", "silence"])
def test_a_broken_stream_is_unknown_apart_from_exact_money_and_is_retried(service, how):
    run = service.run(read(breaks=how), read(), submit(), **SOLO)
    broken = service.simulator.exchanges[0]
    unknown = service.show(run["id"], "/usage")["items"][0]
    assert (run["status"], unknown["outcome"], unknown["cost_usd"]) == ("succeeded", "unknown", None)
    assert Decimal(run["cost_usd"]) == service.simulator.bill - broken.cost
    assert broken.cost * Decimal("0.8") < Decimal(unknown["estimate_usd"]) < broken.cost * Decimal("1.2")
    assert broken.cost < Decimal(unknown["bound_usd"]) == Decimal(run["unknown_usd"])


def test_backoff_holds_no_slot_and_obeys_retry_after(start_service):
    service = start_service(retry_seconds=10)
    service.simulator.script.extend([Fault(529), Fault(529, retry_after=300)])
    run_id = service.submit()
    service.driver.take_turn()
    assert (service.show(run_id)["status"], service.driver.take_turn()) == ("waiting", False)
    assert 9 < seconds_until_due(service) <= 20
    service.sql("UPDATE runs SET due_at = now()")
    service.driver.take_turn()
    assert 295 < seconds_until_due(service) <= 300


def test_attempts_are_bounded_and_retry_goes_on_from_the_last_committed_turn(start_service):
    service = start_service(max_attempts=3)
    run = service.run(read(), *[Fault(529, "Overloaded")] * 3, **SOLO)
    assert run["status"] == "failed"
    assert "Overloaded" in run["reason"]
    service.simulator.script.append(submit())
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"
    assert service.requests[-1] == service.requests[1]


def test_a_connection_that_never_opened_costs_nothing(start_service, closed_port):
    run = start_service(anthropic_base_url=f"http://127.0.0.1:{closed_port}", max_attempts=2).run()
    assert (run["status"], run["reason_code"], run["unknown_usd"]) == ("failed", "unreachable", "0")


def test_a_rate_limit_stops_that_model_for_every_worker_and_no_other(service):
    service.simulator.script.append(Fault(429, retry_after=600))
    limited = [service.submit() for _ in range(3)]
    service.driver.take_turn()
    assert not service.new_driver().take_turn()
    assert {service.show(run_id)["reason_code"] for run_id in limited} == {"rate_limit"}
    assert service.run(profile="thrifty")["status"] == "succeeded"
    service.sql("UPDATE provider_holds SET until = now()")
    assert {service.finish(run_id)["status"] for run_id in limited} == {"succeeded"}


def test_rate_limits_use_up_no_attempts(start_service):
    assert start_service(max_attempts=2).run(*[Fault(429, retry_after=0)] * 6)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fault(401), "provider_key"),
        (Fault(403), "provider_key"),
        (Fault(402), "provider_billing"),
        (Fault(400, "Your credit balance is too low to access the Anthropic API."), "provider_billing"),
        (Fault(400, "You have reached your specified API usage limits."), "provider_billing"),
        (Fault(429, code="enforced_spend_limit_reached"), "provider_billing"),
        (Fault(429, code="contract_spend_limit_reached"), "provider_billing"),
    ],
)
def test_an_account_fault_holds_the_queue_and_work_resumes_when_it_is_mended(start_service, fault, code):
    service = start_service(retry_seconds=100, max_attempts=1)
    working, service.simulator.behaviour = service.simulator.behaviour, lambda request: fault
    ids = [service.submit(profile=profile) for profile in ("solo", "thrifty", "deep")]
    for probes in (1, 2):
        while service.driver.take_turn():
            pass
        assert len(service.requests) == probes
        runs = service.call("GET", "/v1/runs")["items"]
        assert {(run["status"], run["reason_code"]) for run in runs} == {("waiting", code)}
        assert service.api.get("/readyz").status_code == 503
        service.sql("UPDATE provider_holds SET until = now()")
    service.simulator.behaviour = working
    assert {service.finish(run_id)["status"] for run_id in ids} == {"succeeded"}
    assert service.sql("TABLE provider_holds") == []


@pytest.mark.parametrize("key", [None, "wrong", "cl\u00e9"])
def test_a_key_put_into_the_env_file_is_taken_up_without_a_restart(start_service, key):
    service = start_service(anthropic_api_key=key)
    run_id = service.submit()
    service.driver.take_turn()
    assert str(service.settings.home.env_file) in service.show(run_id)["reason"]
    service.settings.home.env_file.write_text(f"ANTHROPIC_API_KEY={service.simulator.api_key}\n")
    assert service.finish(run_id)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault(400, "Something new is wrong"), "Something new is wrong"),
        (Fault(400, "This model requires data retention"), "30-day data retention"),
        (Fault(404, "model: claude-sonnet-5-5"), "Check that the model exists"),
        (Fault(403, "You may not use this model"), "may use it"),
    ],
)
def test_another_rejection_fails_only_its_run_with_the_cause(service, fault, cause):
    run = service.run(fault)
    assert (run["status"], len(service.requests)) == ("failed", 1)
    assert cause in run["reason"]
    assert service.run()["status"] == "succeeded"


def test_a_thinking_binding_error_recovers_with_drop_block_and_keeps_it(service):
    service.simulator.script.extend([read(), read(), submit()])
    run_id = service.submit(**SOLO)
    service.driver.take_turn()
    service.sql("UPDATE transcript_entries SET message = replace(message::text, 'rate', 'RATE')::json WHERE seq = 1")
    assert service.finish(run_id)["status"] == "succeeded"
    assert ["block_binding" in request["thinking"] for request in service.requests] == [False, False, True, True]
    last = service.show(run_id, "/attempts")["items"][-1]
    assert last["input_transformations"][0]["type"] == "thinking_dropped"


def test_a_binding_error_that_persists_fails_the_run(service):
    fault = Fault(400, "Invalid `signature` in `thinking` block")
    assert service.run(fault, fault)["status"] == "failed"


def test_a_run_keeps_its_prompt_tools_and_profile_through_an_upgrade(service, monkeypatch):
    run_id = service.submit()
    service.driver.take_turn()
    service.driver.take_turn()
    monkeypatch.setattr(prompts, "SYSTEM", "A new prompt.")
    monkeypatch.setattr("planyard.repos.tools.READ_TOOLS", {})
    monkeypatch.setattr(submit_module, "_freeze", submit_module._freeze.__wrapped__)
    service.driver = service.new_driver(profiles={"advised": {"executor": "claude-haiku-5-5"}})
    assert service.finish(run_id)["status"] == "succeeded"
    first, *_, last = service.requests
    assert {**last, "messages": last["messages"][:1]} == first
    assert not any(exchange.fault for exchange in service.simulator.exchanges)


def test_a_fault_of_our_own_fails_the_run_and_can_be_retried(service, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("planyard.runs.prepare.steer", lambda *_: 1 / 0)
        run = service.run()
    assert (run["status"], run["reason_code"]) == ("failed", "internal_error")
    service.call("POST", f"/v1/runs/{run['id']}/retry")
    assert service.finish(run["id"])["status"] == "succeeded"


def test_cancel_closes_the_stream_and_records_what_is_known(service, gate):
    service.simulator.script.extend([read(), read(gate=gate)])
    run_id = service.submit(**SOLO)
    service.driver.take_turn()
    turn = service.turn_in_flight()
    wait_for(lambda: time.monotonic() - service.simulator.exchanges[-1].received_at > 0.3)
    assert service.call("POST", f"/v1/runs/{run_id}/cancel")["status"] == "cancelled"
    service.driver.leases.beat()
    turn.result(10)
    assert service.simulator.exchanges[-1].ended.wait(10)
    cut = service.show(run_id, "/usage")["items"][-1]
    assert (cut["outcome"], service.show(run_id)["held_usd"], service.driver.take_turn()) == ("unknown", "0", False)
    assert Decimal(cut["estimate_usd"]) > 0

    service.call("POST", f"/v1/runs/{run_id}/retry")
    assert service.finish(run_id)["status"] == "succeeded"
    assert service.requests[2] == service.requests[1]
    service.check_books()


def test_cancel_also_stops_a_request_that_has_had_no_answer_yet(service, gate):
    service.simulator.script.append(lambda request: gate.wait() and read())
    run_id = service.submit()
    turn = service.in_background(service.driver.take_turn)
    wait_for(lambda: service.requests)
    service.call("POST", f"/v1/runs/{run_id}/cancel")
    service.driver.leases.beat()
    turn.result(10)
    assert attempts(service, run_id) == [(1, 1, "unknown")]


def test_a_response_that_beats_the_cancel_is_kept_for_retry(service, gate):
    service.simulator.script.append(read(gate=gate))
    run_id = service.submit()
    turn = service.turn_in_flight()
    service.call("POST", f"/v1/runs/{run_id}/cancel")
    gate.set()
    turn.result()
    assert (service.show(run_id)["status"], attempts(service, run_id)) == ("cancelled", [(1, 1, "useful")])


def test_transcripts_expire_and_plans_and_the_ledger_stay(service):
    old, recent, cut_short = service.run(), service.run(), service.run(read(), Fault(400))
    usage = service.show(old["id"], "/usage")
    service.sql("UPDATE runs SET finished_at = finished_at - interval '31 days' WHERE id <> :id", id=recent["id"])
    with service.runtime.transaction() as session:
        assert sweep.expire_transcripts(session, days=30) == 2
    assert service.sql("SELECT DISTINCT run_id::text FROM transcript_entries") == [(recent["id"],)]
    assert (service.show(old["id"])["plan"], service.show(old["id"], "/usage")) == (old["plan"], usage)
    service.call("POST", f"/v1/runs/{cut_short['id']}/retry")
    assert service.finish(cut_short["id"])["status"] == "succeeded"
