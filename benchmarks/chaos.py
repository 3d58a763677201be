"""Take runs through kills, restarts, flushes and provider faults, then audit the books against the simulator.

uv run python -m benchmarks.chaos [--runs 1000] [--seed 1]
"""

import argparse
import random
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import redis

from benchmarks.fleet import ACTIVE, Fleet, report
from planyard.simulator import Fault
from planyard.simulator.planner import plan_like_a_model

FAULT_RATE = 0.1
FAULTS = [Fault(429, retry_after=0.2), Fault(500), Fault(529), "drop", "error", "silence"]
BLOWS = ["kill a worker", "kill the API", "restart Redis", "kill a worker", "flush Redis", "restart Postgres"]

ATTEMPTS = """
    SELECT runs.title, turn, outcome, request_id, bound_usd, error,
           (SELECT sum(cost_usd) FROM ledger WHERE attempt_id = a.id)
    FROM attempts a JOIN runs ON runs.id = run_id
"""
RESENT = """
    SELECT count(*) FROM attempts done JOIN attempts again USING (run_id, turn)
    WHERE done.outcome = 'useful' AND again.id <> done.id
      AND (again.outcome = 'useful' OR again.sent_at > done.settled_at)
"""
TOTALS = """
    SELECT sum(cost_usd), sum(unknown_usd), sum(held_usd) FROM runs UNION
    SELECT sum(cost_usd), sum(unknown_usd), sum(held_usd) FROM team_months UNION
    SELECT (SELECT sum(cost_usd) FROM ledger), sum(unknown_usd), 0 FROM attempts
"""


def turn_of(request):
    title = re.search(r"<request>\n(.*)\n", request.messages[0]["content"][1]["text"])[1]
    return title, 1 + sum(message["role"] == "assistant" for message in request.messages)


def unreliable(seed):
    """Whether a try fails depends on the seed, the turn and the try, and not on timing."""
    tries = Counter()

    def behaviour(request):
        turn, reply = turn_of(request), plan_like_a_model(request)
        tries[turn] += 1
        dice = random.Random(f"{seed} {turn} {tries[turn]}")
        fault = dice.choice(FAULTS) if dice.random() < FAULT_RATE else None
        if isinstance(fault, Fault):
            return replace(fault)
        # Slow enough for kills to land on turns in flight.
        threading.Timer(dice.uniform(0.1, 1), (gate := threading.Event()).set).start()
        return replace(reply, breaks=fault, gate=gate)

    return behaviour


def strike(fleet, blow, dice):
    match blow:
        case "kill a worker":
            dice.choice(fleet.workers).restart()
        case "kill the API":
            fleet.api.restart()
        case "restart Redis":
            fleet.redis.restart(after=dice.uniform(0, 2))
        case "flush Redis":
            with redis.Redis.from_url(fleet.redis_url) as client:
                client.flushall()
        case "restart Postgres":
            # SIGQUIT stops it dead, so it comes back through crash recovery.
            fleet.postgres.restart(signal.SIGQUIT, after=dice.uniform(0, 2))


def run_chaos(runs, seed, seconds_between_blows=5, **settings):
    dice, blows, began = random.Random(seed), Counter(), time.monotonic()
    with Fleet(workers=2, **settings) as fleet, ThreadPoolExecutor(1) as client:
        fleet.forbid_overspending()
        fleet.simulator.behaviour = unreliable(seed)

        def submit_all():
            # Spread out, so that submissions meet the blows too.
            return [time.sleep(0.15) or fleet.submit(f"Change the api, number {n}") for n in range(runs)]

        accepted = client.submit(submit_all)
        while not accepted.done() or fleet.sql(f"SELECT 1 FROM runs WHERE {ACTIVE} AND started_at IS NULL LIMIT 1"):
            for blow in dice.sample(BLOWS, len(BLOWS)):
                time.sleep(seconds_between_blows * dice.uniform(0.5, 1.5))
                strike(fleet, blow, dice)
                blows[blow] += 1
        fleet.await_idle(300)
        figures = {"runs accepted": len(set(accepted.result())), **blows, "seconds": round(time.monotonic() - began)}
        return audit(fleet, figures)


def audit(fleet, figures):
    """The figures, and the counts that must all be zero."""
    exchanges, attempts = fleet.simulator.exchanges, fleet.sql(ATTEMPTS)
    booked = {request_id: cost for _, _, _, request_id, _, _, cost in attempts if cost is not None}
    bounds, unreported = defaultdict(list), defaultdict(list)
    for title, turn, outcome, _, bound, _, _ in attempts:
        if outcome == "unknown":
            bounds[title, turn].append(bound)
    for exchange in exchanges:
        if exchange.cost and exchange.request_id not in booked:
            unreported[turn_of(exchange.request)].append(exchange)

    # What the simulator billed without the worker ever hearing of it, not even as a broken stream.
    heard_of = {request_id for _, _, _, request_id, _, _, _ in attempts}
    lost_to_kills = sum(exchange.cost for exchange in exchanges if exchange.request_id not in heard_of)
    lost_to_kills += sum(cost for _, _, outcome, _, _, _, cost in attempts if outcome == "wasted")
    reported_bill = sum(exchange.cost for exchange in exchanges if exchange.request_id in booked)
    latest_turn, went_back = Counter(), 0
    for title, turn in (turn_of(exchange.request) for exchange in exchanges):
        went_back += turn < latest_turn[title]
        latest_turn[title] = max(turn, latest_turn[title])
    statuses = dict(fleet.sql("SELECT status, count(*) FROM runs GROUP BY 1"))
    figures |= {
        "statuses": statuses,
        "requests": len(exchanges),
        "attempts": dict(Counter(outcome for _, _, outcome, *_ in attempts)),
        "ledger, USD": sum(booked.values()),
        "simulator's bill for what reported, USD": reported_bill,
        "simulator's bill for the rest, USD": fleet.simulator.bill - reported_bill,
        "held against the rest as unknown, USD": sum(map(sum, bounds.values())),
        "wasted per worker kill, USD": round(Decimal(lost_to_kills) / figures["kill a worker"], 4),
    }
    faults = {
        "runs lost, doubled or stuck": abs(figures["runs accepted"] - sum(statuses.values()))
        + sum(count for status, count in statuses.items() if status != "succeeded"),
        "committed turns sent again": fleet.sql(RESENT)[0][0] + went_back,
        "billed requests with no attempt": sum(max(0, len(unreported[t]) - len(bounds[t])) for t in unreported),
        "requests over their bound": sum(e.cost > min(bounds[t], default=0) for t in unreported for e in unreported[t]),
        "attempts whose money differs": sum(booked.get(e.request_id, e.cost) != e.cost for e in exchanges)
        + (sum(booked.values()) != reported_bill),
        "totals that differ from their parts": len(fleet.sql(TOTALS)) - 1,
    }
    return figures, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    figures, faults = run_chaos(options.runs, options.seed)
    report(figures | faults)
    sys.exit(any(faults.values()))
