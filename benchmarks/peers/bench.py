"""A fleet with the benchmark's repository, and the contenders that run on its Postgres and Redis."""

import itertools
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import psycopg

from benchmarks.fleet import ACTIVE, Fleet, Process
from benchmarks.peers.conversation import TICKET, project, request_for
from benchmarks.peers.load import post_runs
from benchmarks.peers.server import CannedServer
from planyard.embedded.sharing import Program
from tests.harness import free_port, make_repo, wait_for


def cpu_seconds(process):
    """Its own and all its children's, living or not."""
    parent, seconds = psutil.Process(process.handle.pid), 0
    for member in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds


def await_count(count, wanted):
    """Polls slowly, to leave the cores to what is measured."""
    deadline = time.monotonic() + 300
    while count() < wanted:
        assert time.monotonic() < deadline, f"only {count()} of {wanted}"
        time.sleep(0.05)


@dataclass(frozen=True)
class Contender:
    worker: Process
    submit: Callable[[list[int]], object]
    count_finished: Callable[[], int]


class Bench(Fleet):
    def __init__(self):
        super().__init__(workers=0)
        self._checkout = make_repo(self.folder / "orders", project())
        # The cap is never reached, but having one turns on admission and the checks of a shared budget.
        self.call("PATCH", "/v1/teams/t", monthly_budget_usd="100000000")
        self.call("POST", "/v1/repos", name="orders", source=f"file://{self._checkout}")
        self.port, self.authorization = self.http.base_url.port, self.http.headers["authorization"]
        self._numbers = itertools.count()

    def numbers(self, count):
        return list(itertools.islice(self._numbers, count))

    def post(self, numbers, port=None):
        return post_runs(port or self.port, self.authorization, numbers)

    def post_batch(self, numbers):
        items = [{"repo": "orders", "request": request_for(number)} for number in numbers]
        self.call("POST", "/v1/batches", items=items, budget_usd="1000000")

    def new_server(self, **options):
        return self.enter_context(closing(CannedServer(**options)))

    @contextmanager
    def working(self, server, slots, homes=1):
        """Workers that take from the queue. The runs that they leave under way are dropped."""
        with ExitStack() as stack:
            workers = [self._worker(server, slots, home) for home in range(homes)]
            for worker in workers:
                stack.callback(worker.stop)
            yield workers
        self.drop_runs("started_at IS NOT NULL")
        self.sql("DELETE FROM workers")

    def drop_runs(self, which="true"):
        ended = "status = 'cancelled', due_at = NULL, lease = NULL, leased_at = NULL, finished_at = now()"
        self.sql(f"UPDATE runs SET {ended} WHERE {ACTIVE} AND {which}")

    def fill(self, stored, queued):
        """Copies of one run's row, a second apart. They have no transcripts, events or ledger rows."""
        template = self.submit(request_for(next(self._numbers)), repo="orders")
        columns = [name for (name,) in self.sql(_RUN_COLUMNS)]
        own = {
            "id": "gen_random_uuid()",
            "request": f"regexp_replace(request, '{TICKET}\\d+', '{TICKET}' || (1000000000 + n))",
            "created_at": "now() - n * interval '1 s'",
        }
        ended = {"status": "'succeeded'", "due_at": "NULL", "cost_usd": "0.5"}
        ended |= dict.fromkeys(("started_at", "finished_at"), own["created_at"])
        # Building the indexes afterwards is several times as fast.
        indexes = self.sql(_RUN_INDEXES)
        self.sql("; ".join(f"DROP INDEX {name}" for name, _ in indexes))
        for count, changes in ((stored, own | ended), (queued, own | {"due_at": own["created_at"]})):
            values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
            copies = f"SELECT {values} FROM runs, generate_series(1, {count}) n WHERE id = '{template}'"
            self.sql(f"SET session_replication_role = replica; INSERT INTO runs {copies}")
        self.sql("; ".join(definition for _, definition in indexes))
        self.sql("VACUUM ANALYZE runs")
        self.sql("CHECKPOINT")

    def connections(self):
        """To Postgres, from all of Planyard's processes."""
        return self.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'planyard'")[0][0]

    def count_finished(self):
        return self.sql("SELECT count(*) FROM runs WHERE status = 'succeeded'")[0][0]

    def planyard(self, server, slots):
        return Contender(self._worker(server, slots, 0), self.post, self.count_finished)

    def celery(self, server, slots):
        port, _, env = self.celery_api(server)
        worker = self._peer("with_celery", "worker", slots, env=env)
        finished = "SELECT count(*) FROM runs WHERE status = 'succeeded'"
        return Contender(worker, lambda numbers: self.post(numbers, port), lambda: _count(env, finished))

    def celery_api(self, server):
        port, env = free_port(), self._peer_env("celery", server)
        api = self._peer("with_celery", "api", port, env=env)
        wait_for(lambda: "Uvicorn running" in api.log.read_text(), 60)
        return port, api, env

    def dbos(self, server, slots, style):
        from dbos import DBOSClient  # only this measure needs the `peers` group

        env = self._peer_env(f"dbos_{style}", server)
        worker = self._peer("with_dbos", style, slots, env=env)
        wait_for(lambda: "\nready" in worker.log.read_text(), 60)
        client = DBOSClient(system_database_url=env["PEER_DATABASE_URL"])
        self.callback(client.destroy)

        def submit(numbers):
            for number in numbers:
                client.enqueue({"queue_name": "runs", "workflow_name": "plan"}, request_for(number))

        finished = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"
        return Contender(worker, submit, lambda: _count(env, finished))

    def _worker(self, server, slots, home):
        own = {"PLANYARD_HOME": str(self.folder / f"home-{home}"), "PLANYARD_SLOTS": str(slots)}
        return self.add_worker(home, ANTHROPIC_BASE_URL=server.url, **own)

    def _peer_env(self, name, server):
        self.sql(f"CREATE DATABASE {name}")
        return {
            **self.env,
            "ANTHROPIC_BASE_URL": server.url,
            "PEER_DATABASE_URL": self.database_url.replace("/planyard?", f"/{name}?").replace(":", "+psycopg:", 1),
            "PEER_BROKER_URL": self.redis_url.replace("unix://", "redis+socket://"),
            "PEER_CHECKOUT": str(self._checkout),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

    def _peer(self, module, part, number, env):
        argv = [sys.executable, "-m", f"benchmarks.peers.{module}", part, str(number)]
        return self._run(f"{module}-{part}", Program(argv, env=env))


def _count(env, query):
    with psycopg.connect(env["PEER_DATABASE_URL"].replace("+psycopg", "")) as connection:
        return connection.execute(query).fetchone()[0]


_RUN_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = 'runs'::regclass AND attnum > 0 ORDER BY attnum"
_RUN_INDEXES = "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'runs' AND indexname <> 'runs_pkey'"
