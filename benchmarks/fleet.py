"""Planyard as separate processes that a benchmark owns and may kill: Postgres, Redis, the API and workers."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import httpx2
import psycopg

from planyard.embedded.servers import Postgres, Redis
from planyard.embedded.sharing import Program
from planyard.home import Home
from planyard.simulator import API_KEY, Simulator
from tests.harness import PROJECT, free_port, make_repo, remove_home, wait_for

PLANYARD = str(Path(sys.executable).with_name("planyard"))
ACTIVE = "status IN ('queued', 'running', 'waiting')"


class Process:
    def __init__(self, program, log, is_ready=lambda: True):
        self._program, self.log, self._is_ready = program, log, is_ready
        self.start()

    def start(self):
        user, group = self._program.account or (None, None)
        with self.log.open("ab") as log:
            self.handle = subprocess.Popen(
                self._program.argv, env=self._program.env, user=user, group=group, cwd="/", stdout=log, stderr=log
            )
        wait_for(self._is_ready, 60)

    def stop(self, how=signal.SIGKILL):
        self.handle.send_signal(how)
        return self.handle.wait()

    def restart(self, how=signal.SIGKILL, after=0):
        self.stop(how)
        time.sleep(after)
        self.start()


class Fleet(ExitStack):
    """Settings are the defaults, but for those given. The repository `shop` is registered."""

    def __init__(self, workers=1, **settings):
        super().__init__()
        try:
            self._start(workers, settings)
        except BaseException:
            self.close()
            raise

    def _start(self, workers, settings):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        home = Home(self.folder / "home")
        self.callback(remove_home, home)
        self.simulator = Simulator()
        self.callback(self.simulator.close)
        postgres, redis, port = Postgres(home), Redis(home), free_port()
        self.database_url, self.redis_url = postgres.url, redis.url
        self.postgres = self._run("postgres", postgres.program(), postgres.is_ready, signal.SIGQUIT)
        self.redis = self._run("redis", redis.program(), redis.is_ready)
        variables = {"home": home.path, "database_url": postgres.url, "redis_url": redis.url, "port": port, **settings}
        self.env = {
            **clean_environment(),
            **{f"PLANYARD_{name.upper()}": str(value) for name, value in variables.items()},
            "ANTHROPIC_BASE_URL": self.simulator.url,
            "ANTHROPIC_API_KEY": API_KEY,
        }
        key = subprocess.check_output([PLANYARD, "keys", "create", "--team", "t", "--role", "admin"], env=self.env)
        headers = {"Authorization": f"Bearer {key.decode().strip()}"}
        self.http = self.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60))
        self.api = self._run("api", Program([PLANYARD, "serve"], env=self.env))
        self.workers = [self.add_worker(number) for number in range(workers)]
        self.call("POST", "/v1/repos", name="shop", source=f"file://{make_repo(self.folder / 'shop', PROJECT)}")
        wait_for(lambda: self.call("GET", "/readyz")["workers"] == workers, 60)

    def add_worker(self, name, **variables):
        return self._run(f"worker-{name}", Program([PLANYARD, "worker"], env={**self.env, **variables}))

    def _run(self, name, program, is_ready=lambda: True, stop_with=signal.SIGKILL):
        process = Process(program, self.folder / f"{name}.log", is_ready)
        self.callback(process.stop, stop_with)
        return process

    def call(self, method, path, **body):
        """Tries until the API answers, under one idempotency key, as a careful client would."""
        headers = {"Idempotency-Key": uuid4().hex}

        def answered():
            with suppress(httpx2.TransportError):
                response = self.http.request(method, path, json=body or None, headers=headers)
                return response.status_code != 503 and [response.raise_for_status().json()]

        return wait_for(answered, 120)[0]

    def submit(self, request="Add rate limiting to the API", **fields):
        return self.call("POST", "/v1/runs", **{"repo": "shop", "request": request, **fields})["id"]

    def status(self, run_id):
        return self.call("GET", f"/v1/runs/{run_id}")["status"]

    def sql(self, statement):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def await_idle(self, seconds):
        deadline = time.monotonic() + seconds
        while (
            self.sql(f"SELECT 1 FROM runs WHERE {ACTIVE} OR lease IS NOT NULL LIMIT 1") and time.monotonic() < deadline
        ):
            time.sleep(0.25)

    def forbid_overspending(self):
        """Have Postgres reject any commit that passes a cap, which would show as a failed run."""
        for table in ("runs", "batches", "team_months"):
            self.sql(f"ALTER TABLE {table} ADD CHECK (cost_usd + unknown_usd + held_usd <= budget_usd)")


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(("PLANYARD_", "ANTHROPIC_"))}


def report(figures):
    width = max(map(len, figures))
    for name, value in figures.items():
        print(f"{name:<{width}}  {value}")


def peak_memory(process):
    """In bytes, since it started. Linux only."""
    status = Path(f"/proc/{process.handle.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
