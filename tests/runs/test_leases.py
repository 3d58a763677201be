import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy.exc import OperationalError

from planyard.runs import sweep
from planyard.simulator import Fault
from tests.harness import read, submit, wait_for
from workers.duties import Duties

SOLO = {"profile": "solo"}


def expire(service):
    """What the sweeper does a lease after the last heartbeat."""
    service.sql("UPDATE runs SET leased_at = leased_at - interval '1 hour'")
    expired = 0
    while True:
        with service.runtime.transaction() as session:
            if not sweep.expire_lease(session, service.settings.lease_seconds):
                return expired
        expired += 1


@contextmanager
def postgres_away(servers, database):
    servers.sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    servers.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database}'")
    try:
        yield
    finally:
        servers.sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")


def outcomes(service, run_id):
    return [attempt["outcome"] for attempt in service.show(run_id, "/attempts")["items"]]


def test_the_attempt_is_on_record_and_no_connection_is_held_while_it_is_sent(service, gate):
    service.simulator.script.append(read(gate=gate))
    run_id = service.submit()
    service.turn_in_flight()
    assert service.runtime.engine.pool.checkedout() == 0
    assert outcomes(service, run_id) == ["open"]
    service.check_books()


def test_doubled_messages_make_no_model_call(service, gate):
    service.simulator.script.append(read(gate=gate))
    service.submit()
    drivers = [service.driver, service.new_driver()]
    turns = [service.in_background(drivers[n % 2].take_turn) for n in range(12)]
    wait_for(lambda: sum(turn.done() for turn in turns) == 11 and service.requests)
    assert len(service.requests) == 1


def test_a_slow_turn_with_a_heartbeat_is_never_taken_away(service, gate):
    service.simulator.script.append(read(gate=gate))
    service.submit()
    service.turn_in_flight()
    service.driver.leases.beat()
    assert expire(service) == 0
    service.sql("UPDATE workers SET heartbeat_at = now() - interval '11 seconds'")
    assert expire(service) == 1


def test_a_late_response_is_accepted_while_its_turn_is_open(service, gate):
    service.simulator.script.extend([read(gate=gate), submit()])
    run_id = service.submit(**SOLO)
    late = service.turn_in_flight()
    expire(service)
    assert outcomes(service, run_id) == ["unknown"]
    gate.set()
    late.result()
    run = service.finish(run_id)
    assert (run["status"], run["unknown_usd"], outcomes(service, run_id)) == ("succeeded", "0", ["useful", "useful"])
    service.check_books()


@pytest.mark.parametrize("late_one_wins", [False, True])
def test_two_responses_to_one_turn_are_both_billed_and_cannot_fork_it(service, gate, late_one_wins):
    second_gate = threading.Event()
    service.simulator.script.extend([read(gate=gate), read(gate=second_gate), submit()])
    run_id = service.submit(**SOLO)
    late = service.turn_in_flight()
    expire(service)
    current = service.turn_in_flight(service.new_driver())
    order = [(gate, late), (second_gate, current)]
    for release, turn in order if late_one_wins else order[::-1]:
        release.set()
        turn.result()
    run = service.finish(run_id)
    assert outcomes(service, run_id)[:2] == (["useful", "wasted"] if late_one_wins else ["wasted", "useful"])
    assert (run["status"], run["turns"], run["unknown_usd"]) == ("succeeded", 2, "0")
    winner = service.simulator.exchanges[0 if late_one_wins else 1].message["content"]
    assert [m["content"] for m in service.requests[-1]["messages"] if m["role"] == "assistant"] == [winner]
    service.check_books()


def test_a_late_failure_does_not_disturb_the_run(service, gate):
    service.simulator.script.append(lambda request: gate.wait() and Fault(400))
    run_id = service.submit()
    late = service.in_background(service.driver.take_turn)
    wait_for(lambda: service.requests)
    expire(service)
    service.finish(run_id)
    gate.set()
    late.result()
    run = service.show(run_id)
    assert (run["status"], run["unknown_usd"], outcomes(service, run_id)[0]) == ("succeeded", "0", "rejected")


def test_nothing_expires_until_the_sweeper_has_had_a_whole_lease_of_contact(start_service, servers):
    service = start_service(lease_seconds=1)
    leases, database = service.driver.leases, service.runtime.engine.url.database

    def may_expire():
        leases.beat()
        return leases.may_expire_others(datetime.now(UTC))

    assert not may_expire()
    wait_for(may_expire)
    assert not leases.may_expire_others(datetime.now(UTC) + timedelta(seconds=1))
    with postgres_away(servers, database), pytest.raises(OperationalError):
        leases.beat()
    assert not may_expire()


def test_a_response_outlasts_a_database_outage_and_is_not_sent_twice(start_service, servers, gate):
    service = start_service(lease_seconds=1)
    service.simulator.script.extend([read(gate=gate), submit()])
    run_id = service.submit(**SOLO)
    all_duties = [Duties(driver) for driver in (service.driver, service.new_driver())]
    for duties in all_duties:
        duties.start()
    turn = service.turn_in_flight()
    with postgres_away(servers, service.runtime.engine.url.database):
        gate.set()
        with pytest.raises(TimeoutError):
            turn.result(2.5)
    turn.result(10)
    assert service.finish(run_id)["status"] == "succeeded"
    assert outcomes(service, run_id) == ["useful", "useful"]
    for duties in all_duties:
        duties.stop()


def test_a_commit_whose_reply_was_lost_is_not_applied_twice(service, monkeypatch):
    persist = service.runtime.persist
    monkeypatch.setattr(service.runtime, "persist", lambda work: (persist(work), persist(work))[1])
    run = service.run(Fault(500), read(breaks="drop"))
    assert (run["status"], run["turns"]) == ("succeeded", 4)
    assert outcomes(service, run["id"]) == ["rejected", "unknown", *["useful"] * 4]


def test_a_run_that_keeps_killing_its_worker_is_parked_and_its_neighbours_are_not(service, gate):
    planner = service.simulator.behaviour
    service.simulator.behaviour = lambda request: read(gate=gate)
    poison, *neighbours = [service.submit(request, **SOLO) for request in ("Poison", "One api", "Two api")]
    while service.show(poison)["status"] != "paused":
        # A new worker takes all that it may. It dies if it has the poison, and otherwise finishes its turns.
        worker, sent = service.new_driver(), len(service.requests)
        for _ in range(3):
            turn = service.in_background(worker.take_turn)
            wait_for(lambda turn=turn, sent=sent: turn.done() or len(service.requests) > sent)
            sent = len(service.requests)
        in_flight = {run_id for (run_id,) in service.sql("SELECT id::text FROM runs WHERE lease IS NOT NULL")}
        if poison in in_flight:
            expire(service)
        else:
            for run_id in in_flight:
                service.call("POST", f"/v1/runs/{run_id}/cancel")
            worker.leases.beat()
            wait_for(lambda worker=worker: not worker.leases.busy)
    assert service.show(poison)["reason_code"] == "worker_crashes"
    assert outcomes(service, poison) == ["unknown"] * sweep.PARKING_CRASHES
    service.simulator.behaviour = planner
    for run_id in neighbours:
        if service.show(run_id)["status"] == "cancelled":
            service.call("POST", f"/v1/runs/{run_id}/retry")
        assert service.finish(run_id)["status"] == "succeeded"
        assert outcomes(service, run_id).count("unknown") <= 3


def test_started_runs_go_first_then_teams_take_turns_with_single_runs_before_batches(service):
    service.call(
        "PATCH", "/v1/repos/shop", {"teams": ["platform", service.call("POST", "/v1/teams", {"name": "web"})["name"]]}
    )
    items = [{"repo": "shop", "request": f"batch {n}"} for n in range(3)]
    service.call("POST", "/v1/batches", {"items": items})
    service.driver.take_turn()
    service.submit("single")
    service.client("member", "web").post("/v1/runs", json={"repo": "shop", "request": "web"})
    service.drain()
    order = [request["messages"][0]["content"][1]["text"].split("\n")[1] for request in service.requests]
    assert order == [title for title in ("batch 0", "web", "single", "batch 1", "batch 2") for _ in range(4)]


def test_a_batch_leaves_some_slots_for_single_runs(start_service, gate):
    service = start_service(slots=10)
    service.simulator.behaviour = lambda request: read(gate=gate)
    service.call("POST", "/v1/batches", {"items": [{"repo": "shop", "request": "batch"}] * 12})
    for _ in range(9):
        service.turn_in_flight()
        wait_for(lambda: service.sql("SELECT 1 FROM prefixes WHERE is_cached"))
    assert not service.driver.take_turn()
    single = service.submit()
    service.turn_in_flight()
    assert service.show(single)["status"] == "running"
