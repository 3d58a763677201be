"""Backlogs at full size: both lanes end to end, accepting and exporting, and what a batch costs a single run.

uv run python -m benchmarks.backlog [lanes] [accept] [fairness]
"""

import csv
import io
import sys
import threading
import time
from dataclasses import replace
from decimal import Decimal

from benchmarks.fleet import Fleet, peak_memory, report
from planyard.simulator.planner import plan_like_a_model
from tests.harness import PROJECT, make_repo, wait_for


def export_of(tickets, repos=1, first=0):
    text = io.StringIO()
    rows = (
        [f"P{n % repos}-{n}", f"Change api handler {n}", "Some detail. " * 60] for n in range(first, first + tickets)
    )
    csv.writer(text).writerows([["Issue key", "Summary", "Description"], *rows])
    return text.getvalue().encode()


def upload(fleet, data, **options):
    return fleet.http.post("/v1/batches/import", content=data, params=options, timeout=300).raise_for_status().json()


def lanes(tickets=2000, repos=50):
    for lane in ("live", "economy"):
        with Fleet(workers=2) as fleet:
            fleet.simulator.batches.delay = 2
            sources = [make_repo(fleet.folder / f"r{n}", {**PROJECT, "README.md": f"Shop {n}"}) for n in range(repos)]
            fleet.http.post(
                "/v1/repos/import", content="\n".join(f"file://{path}" for path in sources)
            ).raise_for_status()
            began = time.monotonic()
            batch = upload(
                fleet, export_of(tickets, repos), lane=lane, map=[f"project:P{n}=r{n}" for n in range(repos)]
            )
            fleet.await_idle(1800)
            summary = fleet.call("GET", f"/v1/batches/{batch['id']}/summary")
            assert Decimal(summary["cost_usd"]) == fleet.simulator.bill
            yield f"{lane}: runs", f"{summary['counts']} in {time.monotonic() - began:.0f} s"
            yield f"{lane}: ledger, equal to the simulator's bill", f"${summary['cost_usd']}"
            if summary["saving"]:
                yield f"{lane}: saving", summary["saving"]


def accept():
    for tickets in (5000, 10_000, 50_000):
        with Fleet(workers=0) as fleet:
            upload(fleet, export_of(10, first=10**6), repo="shop")
            data, idle, began = export_of(tickets), peak_memory(fleet.api), time.monotonic()
            upload(fleet, data, repo="shop")
            seconds, peak = time.monotonic() - began, peak_memory(fleet.api)
            yield (
                f"accept {tickets:,} tickets ({len(data) >> 20} MB)",
                f"{seconds:.2f} s, {(peak - idle) >> 20} MB over idle",
            )


def fairness():
    """The first request of a single run, while a batch of 10,000 takes 30 s a turn."""
    with Fleet() as fleet:

        def slow_for_the_batch(request):
            reply = plan_like_a_model(request)
            if "A single run" in str(request.messages[0]):
                return reply
            timer = threading.Timer(30, (gate := threading.Event()).set)
            timer.daemon = True
            timer.start()
            return replace(reply, gate=gate)

        fleet.simulator.behaviour = slow_for_the_batch
        upload(fleet, export_of(10_000), repo="shop")
        waits, wholes = [], []
        for number in range(20):
            time.sleep(3.3)
            began, title = time.monotonic(), f"A single run on the api, number {number}."
            run_id = fleet.submit(title)
            wait_for(lambda run_id=run_id: fleet.status(run_id) == "succeeded", 120)
            wholes.append(time.monotonic() - began)
            waits.append(
                min(e.received_at for e in fleet.simulator.exchanges if title in str(e.request.messages[:1])) - began
            )
        yield "single run beside the batch: first request after, at worst", f"{max(waits):.2f} s"
        yield "single run beside the batch: all four turns after, at worst", f"{max(wholes):.2f} s"


if __name__ == "__main__":
    for part in (lanes, accept, fairness):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            report(dict(part()))
