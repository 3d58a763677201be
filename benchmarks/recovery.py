"""How long each kind of recovery takes, under default settings. Takes about five minutes.

uv run python -m benchmarks.recovery
"""

import signal
import threading
import time
from contextlib import contextmanager

import redis

from benchmarks.fleet import Fleet, report
from tests.harness import read, wait_for


def seconds_until(condition):
    began = time.monotonic()
    wait_for(condition, 120)
    return f"{time.monotonic() - began:.2f} s"


@contextmanager
def turn_in_flight(fleet):
    """Yields a run whose first turn is held open, its gate, and a function that lists its requests so far."""
    gate, before = threading.Event(), len(fleet.simulator.exchanges)
    fleet.simulator.script.append(read(gate=gate))
    run_id = fleet.submit()
    wait_for(lambda: len(fleet.simulator.exchanges) > before)
    try:
        yield run_id, gate, lambda: fleet.simulator.exchanges[before:]
    finally:
        gate.set()
        fleet.await_idle(60)


def first_turns(exchanges):
    return sum(len(exchange.request.messages) == 1 for exchange in exchanges)


def measure(fleet):
    (worker,) = fleet.workers
    with turn_in_flight(fleet) as (_, _, sent):
        worker.restart()
        yield "only worker killed and restarted: turn sent again after", seconds_until(lambda: len(sent()) > 1)

    with turn_in_flight(fleet) as (run_id, _, sent):
        fleet.call("POST", f"/v1/runs/{run_id}/cancel")
        yield "cancel: stream closed after", seconds_until(sent()[0].ended.is_set)

    fleet.redis.stop()
    began, run_id = time.monotonic(), fleet.submit()
    yield "Redis down: submission accepted in", f"{time.monotonic() - began:.3f} s"
    time.sleep(10)
    fleet.redis.start()
    yield "Redis back after 10 s: run finished after", seconds_until(lambda: fleet.status(run_id) == "succeeded")

    with turn_in_flight(fleet) as (run_id, gate, _), redis.Redis.from_url(fleet.redis_url) as client:
        client.flushall()
        gate.set()
        yield "Redis emptied: run finished after", seconds_until(lambda: fleet.status(run_id) == "succeeded")

    with turn_in_flight(fleet) as (run_id, gate, sent):
        second = fleet.add_worker("second")
        worker.handle.terminate()
        time.sleep(15)
        gate.set()
        assert worker.handle.wait() == 0
    yield "SIGTERM 15 s before a turn ends: times sent", first_turns(sent())

    with turn_in_flight(fleet) as (_, _, sent):
        worker.start()
        time.sleep(120)
    yield "two minutes of pings, two workers: times sent", first_turns(sent())

    with turn_in_flight(fleet) as (run_id, gate, sent):
        fleet.postgres.stop(signal.SIGQUIT)
        gate.set()
        time.sleep(60)
        fleet.postgres.start()
        yield "Postgres back after 60 s: run finished after", seconds_until(lambda: fleet.status(run_id) == "succeeded")
    yield "Postgres back after 60 s: times sent", first_turns(sent())

    worker.stop()
    with turn_in_flight(fleet) as (_, _, sent):
        worker.start()
        time.sleep(15)
        second.stop()
        yield "one of two workers killed: turn sent again after", seconds_until(lambda: len(sent()) > 1)


if __name__ == "__main__":
    with Fleet() as fleet:
        report(dict(measure(fleet)))
