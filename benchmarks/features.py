"""Every feature's time through the API and the CLI, for a small backlog and for ones of 1,000 and 10,000 tickets.

The repository is a toy for the small one, and the installed source of two libraries for the others.

uv run python -m benchmarks.features [TICKETS ...]
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import celery
import sqlalchemy

from benchmarks.backlog import export_of, upload
from benchmarks.fleet import PLANYARD, Fleet
from tests.harness import PROJECT, make_repo, wait_for
from tests.stubs import http_stub
from tests.trackers.boards import JiraCloud
from tests.trackers.standin import TOKEN

REQUEST = "Let the api retry a connection that the pool has lost"
# Every run of the batch gets a copy of the one real plan.
FINISH = """
    UPDATE runs SET status = 'succeeded', due_at = NULL, finished_at = now(), plan_version = 1, commit = real.commit
    FROM (SELECT commit FROM runs WHERE id = '{run}') real WHERE batch_id = '{batch}';
    INSERT INTO plans (run_id, version, document, faults, excerpts, is_first_success, lane, anchors)
    SELECT runs.id, 1, document, faults, excerpts, false, lane, anchors FROM runs, plans
    WHERE batch_id = '{batch}' AND run_id = '{run}' AND version = 1;
    ANALYZE
"""


def timed(work, times=3):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def source_for(fleet, tickets):
    folder = fleet.folder / "code"
    for package in (celery, sqlalchemy) if tickets > 100 else ():
        unwanted = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__, ignore=unwanted)
    return f"file://{make_repo(folder, PROJECT)}"


def measure(tickets):
    """Yields each feature's name, and its seconds through the API and through the CLI."""
    tracker = JiraCloud()
    with Fleet(secret_key="for a benchmark") as fleet, http_stub(tracker.answer) as tracker.url:
        key = fleet.http.headers["Authorization"].split()[1]
        env = {**fleet.env, "PLANYARD_URL": str(fleet.http.base_url), "PLANYARD_API_KEY": key}

        def api(method, path, **options):
            return lambda: fleet.http.request(method, path, timeout=600, **options).raise_for_status()

        def cli(*arguments, stdin=b""):
            def command():
                with tempfile.TemporaryDirectory() as folder:
                    argv = [PLANYARD, *arguments]
                    subprocess.run(argv, env=env, input=stdin, cwd=folder, check=True, capture_output=True)

            return command

        def planned(run_id):
            wait_for(lambda: fleet.status(run_id) == "succeeded", 120)
            return run_id

        fleet.call("POST", "/v1/repos", name="code", source=source_for(fleet, tickets))
        run = planned(fleet.submit(REQUEST, repo="code"))
        yield "plan", timed(lambda: planned(fleet.submit(REQUEST, repo="code"))), timed(cli("plan", "code", REQUEST))
        revise = api("POST", f"/v1/runs/{run}/revise", json={"feedback": "Log it too"})
        yield "revise", timed(lambda: revise() and planned(run), 1), timed(cli("runs", "revise", run, "And count"), 1)
        planned(run)
        fleet.workers[0].stop()

        data, dry = export_of(tickets), {"repo": "code", "dry_run": True}
        preview = cli("batch", "submit", "-", "--repo", "code", "--dry-run", stdin=data)
        yield "preview a file", timed(api("POST", "/v1/batches/import", content=data, params=dry)), timed(preview)
        batch = upload(fleet, data, repo="code")["id"]
        for first, second in (("pause", "resume"), ("cancel", "retry")):
            by_api = [timed(api("POST", f"/v1/batches/{batch}/{action}"), 1) for action in (first, second)]
            by_cli = [timed(cli("batch", action, batch), 1) for action in (first, second)]
            yield f"{first} or {second} the batch", max(by_api), max(by_cli)
        fleet.sql(FINISH.format(run=run, batch=batch))
        fleet.call("POST", "/v1/connections", kind="jira", api_url=tracker.url, token=TOKEN, **tracker.options)
        post = timed(api("POST", f"/v1/batches/{batch}/post"), 1)
        fleet.sql("DELETE FROM ticket_comments")
        yield "post the batch", post, timed(cli("batch", "post", batch), 1)

        locate = api("POST", "/v1/repos/code/locate", json={"request": REQUEST})
        yield "locate", timed(locate), timed(cli("locate", "code", REQUEST))
        export = f"/v1/batches/{batch}/export?format="
        for name, path, *command in (
            ("show a run", f"/v1/runs/{run}", "runs", "show", run),
            ("export a plan", f"/v1/runs/{run}/plan?format=prompt", "runs", "export", run),
            ("staleness", f"/v1/runs/{run}/staleness", "runs", "stale", run),
            ("list runs", "/v1/runs", "runs", "list"),
            ("list deliveries", "/v1/deliveries", "deliveries", "list"),
            ("summarise the batch", f"/v1/batches/{batch}/summary", "batch", "show", batch),
            ("export it as Markdown", f"{export}markdown", "batch", "export", batch, "plans"),
            ("export it as CSV", f"{export}csv", "batch", "export", batch, "plans.csv"),
            ("export it as xlsx", f"{export}xlsx", "batch", "export", batch, "plans.xlsx"),
            ("report by repository", "/v1/reports/usage?by=repo", "report", "--by", "repo"),
            ("budgets", "/v1/reports/budgets", "finance", "budgets"),
        ):
            times = 1 if "export it" in name else 3
            yield name, timed(api("GET", path), times), timed(cli(*command), times)


if __name__ == "__main__":
    sizes = [int(argument) for argument in sys.argv[1:]] or [10, 1000, 10_000]
    print("| Seconds, by API / by CLI |", " | ".join(f"{size:,} tickets" for size in sizes), "|")
    for row in zip(*[list(measure(size)) for size in sizes], strict=True):
        print(f"| {row[0][0]} |", " | ".join(f"{by_api:.2f} / {by_cli:.2f}" for _, by_api, by_cli in row), "|")
