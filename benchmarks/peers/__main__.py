"""uv run --group peers python -m benchmarks.peers [MEASURE ...] [--rounds 3] [--size 1]

Name no measure for all of them. `--size` scales the amount of work, for a quick trial.
"""

import argparse
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import psycopg

from benchmarks.fleet import PLANYARD, clean_environment, peak_memory, report
from benchmarks.peers.bench import Bench, await_count, cpu_seconds
from benchmarks.peers.conversation import TURNS
from benchmarks.peers.load import with_open_streams
from planyard.home import Home
from tests.harness import PROJECT, free_port, make_repo, remove_home

SLOTS = 32


def sized(count):
    return max(2, round(count * options.size))


def spread(values, digits=0):
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def turns(**pace):
    """Turns per worker CPU-second. Each round gives every contender the same number of runs at once."""
    with Bench() as bench:
        server = bench.new_server(**pace)
        ours = bench.planyard(server, SLOTS)
        contenders = {
            "Planyard": ours,
            "Planyard, as one batch": replace(ours, submit=bench.post_batch),
            "textbook Celery": bench.celery(server, SLOTS),
            "textbook DBOS": bench.dbos(server, SLOTS, "textbook"),
            "tuned DBOS": bench.dbos(server, SLOTS, "tuned"),
        }

        def cpu_per_turn(contender, runs):
            processes = contender.worker, bench.postgres
            finished, answered, before = contender.count_finished(), server.answered, list(map(cpu_seconds, processes))
            contender.submit(bench.numbers(runs))
            await_count(lambda: server.answered, answered + runs * TURNS)
            await_count(contender.count_finished, finished + runs)
            assert server.answered == answered + runs * TURNS
            return [(cpu_seconds(one) - was) / (runs * TURNS) for one, was in zip(processes, before, strict=True)]

        for contender in contenders.values():
            cpu_per_turn(contender, sized(8))
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for name, contender in contenders.items():
                rounds[name].append(cpu_per_turn(contender, sized(SLOTS)))
    yield "largest request", f"{server.largest // 1000} KB"
    own = median(worker for worker, _ in rounds["Planyard"])
    for name, figures in rounds.items():
        worker, postgres = zip(*figures, strict=True)
        yield (
            f"turns per worker CPU-second: {name}",
            f"{spread([1 / seconds for seconds in worker])}; {1000 * median(worker):.1f} ms a turn, "
            f"and {1000 * median(postgres):.1f} ms in Postgres; Planyard does {median(worker) / own:.2f}x",
        )


def paced():
    """The same, with a response's deltas arriving one by one over three seconds, as a model writes them."""
    return ((f"paced: {name}", figure) for name, figure in turns(seconds=3, paced=True))


def in_flight(bench, runs=500):
    """Every run is held just before the end of its last and largest turn."""
    runs, server, others = sized(runs), bench.new_server(hold_last=True), bench.connections()
    with bench.working(server, runs) as (worker,):
        await_count(lambda: server.held, runs)
        return {
            f"{runs} turns in flight: worker's peak memory, MB": peak_memory(worker) / 1e6,
            f"{runs} turns in flight: worker's Postgres connections": bench.connections() - others,
        }


def gaps(bench):
    """Ten runs at a time, whose responses take half a second: about 20 turns a second."""
    server = bench.new_server(seconds=0.5)
    with bench.working(server, 10):
        await_count(lambda: len(server.gaps), 50 + sized(300))
    milliseconds = [1000 * gap for gap in server.gaps[50:]]
    return {
        "response's end to next request: median, ms": median(milliseconds),
        "response's end to next request: p99, ms": quantiles(milliseconds, n=100, method="inclusive")[-1],
    }


def flat_out(bench):
    server, rates = bench.new_server(), []
    with bench.working(server, SLOTS) as (worker,):
        await_count(lambda: server.answered, sized(SLOTS) * TURNS)
        for _ in range(options.rounds):
            answered, before = server.answered, cpu_seconds(worker)
            await_count(lambda: server.answered, answered + sized(SLOTS) * TURNS)
            rates.append((server.answered - answered) / (cpu_seconds(worker) - before))
    return {"turns per worker CPU-second, from a queue": median(rates)}


def posts(bench):
    bench.post(bench.numbers(100))
    rates = [sized(600) / bench.post(bench.numbers(sized(600))) for _ in range(options.rounds)]
    return {"POST /v1/runs a second": median(rates)}


def on_a_small_database(measure):
    with Bench() as bench:
        bench.post(bench.numbers(sized(500) + 100))
        return measure(bench)


def flight():
    return [(name, f"{value:.0f}") for name, value in on_a_small_database(in_flight).items()]


def gap():
    return [(name, f"{value:.1f}") for name, value in on_a_small_database(gaps).items()]


def submit():
    """Sixteen connections, one API process and no worker."""
    with Bench() as bench:
        port, api, _ = bench.celery_api(bench.new_server())
        contenders = {"Planyard": (bench.port, bench.api), "textbook FastAPI": (port, api)}
        rates, costs, count = defaultdict(list), defaultdict(list), sized(1000)
        for port, _ in contenders.values():
            bench.post(bench.numbers(100), port)
        for _ in range(options.rounds):
            for name, (port, api) in contenders.items():
                before = cpu_seconds(api)
                rates[name].append(count / bench.post(bench.numbers(count), port))
                costs[name].append(1000 * (cpu_seconds(api) - before) / count)
    for name in contenders:
        yield (
            f"POST /v1/runs a second: {name}",
            f"{spread(rates[name])}; {median(costs[name]):.2f} ms of API CPU each; "
            f"Planyard does {median(rates['Planyard']) / median(rates[name]):.2f}x",
        )


def scale():
    """The measures on a small database and then at once on one with a million runs stored and 100,000 queued."""
    with Bench() as small, Bench() as large:
        small.post(small.numbers(sized(300) + 100))
        large.fill(sized(1_000_000), sized(100_000))
        for measure in (gaps, flat_out, partial(in_flight, runs=100), posts):
            before, after = measure(small), measure(large)
            for name, was in before.items():
                yield f"at scale: {name}", f"{was:.1f} -> {after[name]:.1f} ({after[name] / was - 1:+.0%})"


def streams():
    count, seconds = sized(1000), 6
    with Bench() as bench:
        bench.post(bench.numbers(count))

        def measure():
            before = cpu_seconds(bench.api)
            time.sleep(seconds)
            return bench.connections(), (cpu_seconds(bench.api) - before) / seconds

        run_ids = [run_id for (run_id,) in bench.sql("SELECT id FROM runs")]
        connections, load = with_open_streams(bench.port, bench.authorization, run_ids, measure)
        yield f"{count} open event streams: Postgres connections", connections
        yield f"{count} open event streams: API", f"{load:.0%} of a core, {peak_memory(bench.api) / 1e6:.0f} MB"


def start():
    """Warm means that the home exists and nothing of it is running."""
    with tempfile.TemporaryDirectory() as folder:
        home, repo = Home(Path(folder, "home")), make_repo(Path(folder, "shop"), PROJECT)
        env = {**clean_environment(), "PLANYARD_HOME": str(home.path)}

        def seconds(*arguments):
            began = time.monotonic()
            subprocess.run([PLANYARD, *arguments], env=env, check=True, capture_output=True)
            return time.monotonic() - began

        def seconds_until_up():
            began, argv = time.monotonic(), [PLANYARD, "up", "--simulate", "--port", str(free_port())]
            with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as up:
                assert any("is up at" in line for line in up.stderr)
                taken = time.monotonic() - began
                up.terminate()
                up.stderr.read()
            return taken

        plan = ("plan", str(repo), "Add rate limiting to the API", "--simulate")
        try:
            yield "planyard --help, s", spread([seconds("--help") for _ in range(3 * options.rounds)], 2)
            yield "planyard plan --simulate in a new home, s", f"{seconds(*plan):.2f}"
            yield (
                "warm start, until planyard up is ready, s",
                spread([seconds_until_up() for _ in range(options.rounds)], 2),
            )
            for name, arguments in {"runs list": ("runs", "list", "--simulate"), "plan": plan}.items():
                yield f"warm start, {name} and stop, s", spread([seconds(*arguments) for _ in range(options.rounds)], 2)
        finally:
            remove_home(home)


def fleet():
    """Two workers with separate homes share one batch, below saturation, and Postgres's load is taken."""
    runs = sized(100)
    with Bench() as bench, psycopg.connect(bench.database_url, autocommit=True) as probe:
        server = bench.new_server(seconds=0.5)

        def totals():
            written = probe.execute("SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())")
            return cpu_seconds(bench.postgres), *map(int, written.fetchone())

        with bench.working(server, 10, homes=2) as workers:
            await_count(lambda: bench.call("GET", "/readyz")["workers"], 2)
            bench.post_batch(bench.numbers(runs))
            await_count(lambda: server.answered, runs * TURNS // 2)
            # The team's month is the one row that all its turns lock. This samples how long they keep it.
            began, answered, locked = time.monotonic(), server.answered, []
            while server.answered < runs * TURNS * 0.8:
                locked.append(not probe.execute("SELECT FROM team_months FOR NO KEY UPDATE SKIP LOCKED").rowcount)
                time.sleep(0.005)
            held = sum(locked) / len(locked) * (time.monotonic() - began) / (server.answered - answered)
            await_count(bench.count_finished, runs)

            before, answered = totals(), server.answered
            bench.post_batch(bench.numbers(runs // 2))
            await_count(lambda: server.answered, answered + runs // 2 * TURNS)
            await_count(bench.count_finished, runs + runs // 2)
            cpu, log, stored = ((now - was) / (runs // 2 * TURNS) for now, was in zip(totals(), before, strict=True))
            shares = [worker.log.read_text().count("turn.settled") for worker in workers]
        yield "two homes: turns taken by each", shares
        yield "two homes: turns sent twice", sum(count > 1 for count in server.requests.values())
        yield (
            "Postgres per turn",
            f"{1000 * cpu:.1f} ms of CPU, {log / 1000:.0f} KB of WAL, {stored / 1000:.0f} KB stored",
        )
        yield "team's month locked per turn", f"{1000 * held:.1f} ms"


MEASURES = {measure.__name__: measure for measure in (turns, paced, flight, gap, submit, scale, streams, start, fleet)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(MEASURES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=float, default=1)
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no measure is named {unknown.pop()}: choose from {', '.join(MEASURES)}")
    for name in options.measures or MEASURES:
        report(dict(MEASURES[name]()))
        print(flush=True)
