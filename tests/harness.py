"""A whole Planyard in the test's process: real Postgres, Redis, git and SDK, and a simulated API."""

import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import httpx2
import uvicorn
from fastapi.testclient import TestClient
from sqlalchemy import text

from api.app import create_app
from models.admin import NewKey
from planyard.access.keys import issue_key
from planyard.home import Home
from planyard.runs.economy import pass_deadlines
from planyard.runs.turn import TurnDriver
from planyard.runtime import Runtime
from planyard.settings import Settings
from planyard.simulator import API_KEY, Reply
from planyard.simulator.script import call, consult, thinking

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

APP = "".join(f"def handler_{n}(request):\n    return 'api response {n}'\n\n" for n in range(20))
PROJECT = {
    "README.md": "# Shop\nA small shop with an API.\n",
    "pyproject.toml": '[project]\nname = "shop"\ndependencies = ["flask"]\n',
    "shop/app.py": APP,
    "shop/db.py": "def connect():\n    return None\n",
    "tests/test_app.py": "def test_api():\n    assert True\n",
    ".env": "DATABASE_PASSWORD=hunter2hunter2\n",
}


def git(folder, *arguments):
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    done = subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        path = folder / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def commit(folder, files):
    git(write_files(folder, files), "add", "--all", "--force")
    git(folder, "commit", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def make_repo(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--initial-branch=main")
    commit(folder, files)
    return folder


def remove_home(home):
    """Also removes what the home keeps outside itself."""
    for record in ("sockets", "postgres"):
        if (file := home.path / "state" / record).exists():
            shutil.rmtree(file.read_text(), ignore_errors=True)
    shutil.rmtree(home.path, ignore_errors=True)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def plan(**changes):
    """A plan that passes its check once `read()` has run."""
    return {
        "summary": "Limit the handlers.",
        "size": "S",
        "files": [{"path": "shop/app.py", "action": "modify", "why": "It has the handlers."}],
        "steps": [{"title": "Wrap them", "detail": "Add a decorator.", "files": ["shop/app.py"]}],
        "evidence": [{"path": "shop/app.py", "start_line": 1, "end_line": 2, "note": "A handler."}],
        **{notes: [] for notes in ("decisions", "risks", "tests", "questions")},
        **changes,
    }


def read(*more, **options):
    return Reply([thinking("Reading."), call("read_file", path="shop/app.py", end_line=10), *more], **options)


def submit(*before, **changes):
    return Reply([thinking(), *before, call("submit_plan", **plan(**changes))])


def advised_submit(**changes):
    return submit(consult(), **changes)


class Service:
    def __init__(self, stack, servers, simulator, home, **settings):
        self._stack, self.simulator = stack, simulator
        defaults = {
            "home": Home(home),
            "database_url": settings.get("database_url") or servers.new_database(),
            "redis_url": servers.redis_url,
            "anthropic_base_url": simulator.url,
            "anthropic_api_key": API_KEY,
            "secret_key": "a secret for tests",
            "retry_seconds": 0.005,
        }
        self.settings = Settings(**{**defaults, **settings})
        self.runtime = Runtime(self.settings)
        stack.callback(self.runtime.close)
        self.driver = self.new_driver()
        self.app = create_app(self.runtime)
        self.api = self.client("admin", "platform")
        self._threads = ThreadPoolExecutor(32)
        stack.callback(self._threads.shutdown, wait=False)

    def new_driver(self, **settings):
        runtime = self.runtime
        if settings:
            runtime = Runtime(self.settings.model_copy(update=settings))
            self._stack.callback(runtime.close)
        driver = TurnDriver(runtime)
        self._stack.callback(driver.provider.close)
        self._stack.callback(driver.leases.close)
        return driver

    def key(self, role, team):
        with self.runtime.transaction() as session:
            return issue_key(session, NewKey(team=team, role=role)).key

    def client(self, role, team):
        return TestClient(self.app, headers={"Authorization": f"Bearer {self.key(role, team)}"})

    def serve(self):
        """A client of the API on a real port, for what streams."""
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return self._stack.enter_context(httpx2.Client(base_url=url, headers=self.api.headers, timeout=30))

    def call(self, method, path, body=None, **params):
        response = self.api.request(method, path, json=body, params=params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def add_repo(self, name, source, **fields):
        return self.call("POST", "/v1/repos", {"name": name, "source": str(source), **fields})

    def submit(self, request="Add rate limiting to the API", repo="shop", **fields):
        return self.call("POST", "/v1/runs", {"repo": repo, "request": request, **fields})["id"]

    def show(self, run_id, part=""):
        return self.call("GET", f"/v1/runs/{run_id}{part}")

    def finish(self, run_id):
        """Take turns until the run ends or pauses."""

        def ended():
            while self.driver.take_turn():
                pass
            run = self.show(run_id)
            return run["status"] not in ("queued", "running", "waiting") and run

        return wait_for(ended)

    def drain(self, check=True):
        """Do a worker's duties until nothing is left to do."""

        def idle():
            with self.runtime.transaction() as session:
                pass_deadlines(session)
            while self.driver.take_turn():
                pass
            self.driver.economy.send_due()
            self.driver.economy.check_due()
            return not self.sql("SELECT 1 FROM runs WHERE due_at IS NOT NULL OR lease IS NOT NULL LIMIT 1")

        wait_for(idle, 60)
        if check:
            self.check_books()

    def run(self, *script, **fields):
        """Plan with these responses, and then the simulator's own. Checks the books as well."""
        self.simulator.script.extend(script)
        run = self.finish(self.submit(**fields))
        assert not self.simulator.script, f"the run ended early: {run['reason']}"
        self.check_books()
        return run

    def in_background(self, work):
        return self._threads.submit(work)

    def turn_in_flight(self, driver=None):
        """Start a turn in a thread, and return its future once the simulator has the request."""
        sent = len(self.simulator.exchanges)
        future = self.in_background((driver or self.driver).take_turn)
        wait_for(lambda: len(self.simulator.exchanges) > sent and self.simulator.exchanges[-1].message)
        return future

    def sql(self, statement, **parameters):
        with self.runtime.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    @property
    def requests(self):
        return [exchange.request.body for exchange in self.simulator.exchanges]

    def events(self, run_id, type):
        return [data for (data,) in self.sql(_EVENTS, run=run_id, type=type)]

    def check_books(self):
        """Exact money equals the simulator's bill for all that reported, and every total equals its parts."""
        booked = dict(self.sql(_BOOKED))
        for exchange in self.simulator.exchanges:
            if exchange.request_id in booked:
                assert booked[exchange.request_id] == exchange.cost
        attempts = self.sql("SELECT count(*) FROM attempts")[0][0]
        assert attempts >= len(self.simulator.exchanges)
        parts = self.sql(_PARTS)[0]
        for table in ("runs", "team_months"):
            totals = self.sql(f"SELECT sum(cost_usd), sum(unknown_usd), sum(held_usd) FROM {table}")[0]
            assert [total or Decimal(0) for total in totals] == list(parts), table
        assert parts[0] <= self.simulator.bill <= sum(parts)


_EVENTS = "SELECT data FROM events WHERE run_id = :run AND type = :type ORDER BY seq"
_BOOKED = """
    SELECT request_id, sum(cost_usd) FROM attempts JOIN ledger ON attempt_id = attempts.id
    GROUP BY request_id HAVING count(cost_usd) = count(*)
"""
_PARTS = """
    SELECT (SELECT coalesce(sum(cost_usd), 0) FROM ledger), coalesce(sum(unknown_usd), 0),
           coalesce(sum(bound_usd) FILTER (WHERE outcome = 'open'), 0)
    FROM attempts
"""
