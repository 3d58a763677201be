"""`plan` and `runs`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from planyard.cli.interrupts import Interrupts
from planyard.cli.options import AsJson, Ref, Repo, Simulate, connect, dollars, given, group, read_text
from planyard.cli.output import note, print_json, show
from planyard.cli.repos import registered_name
from planyard.cli.spending import cancelled_if_left, spending, stop_if_account_is_at_fault
lazy from planyard.cli.client import Api
lazy from planyard.cli.progress import follow, print_cost, print_run

commands = group("List, follow and steer runs.")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Version = Annotated[int | None, typer.Option(help="The latest by default.")]
Watch = Annotated[bool, typer.Option("--watch", help="Follow the run. Implied when no worker is up.")]

_RUN_COLUMNS = "id status cost_usd repo requested_by created_at title"


def plan(
    repo: Repo,
    request: Annotated[str, typer.Argument(help="The change to plan, or - to read it from standard input.")],
    ref: Ref = None,
    profile: Annotated[str | None, typer.Option(help="advised, thrifty, solo, deep, or one of yours.")] = None,
    model: Annotated[str | None, typer.Option(help="Replaces the profile's executor.")] = None,
    effort: Annotated[str | None, typer.Option(help="low, medium, high, xhigh or max.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most to spend; 5 by default.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Plan a request against a repository. Exits 0 only with a plan; Ctrl-C cancels the run."""
    text = read_text() if request == "-" else request
    body = given(request=text, ref=ref, profile=profile, model=model, effort=effort, budget_usd=dollars(budget))
    with spending(simulate, follow_up=False) as (api, interrupts):
        body["repo"] = registered_name(api, repo)
        _see_through(api, interrupts, lambda: api.call("POST", "/v1/runs", body=body), as_json)


def _see_through(api: Api, interrupts: Interrupts, submit: Callable[[], Any], as_json: bool) -> None:
    with cancelled_if_left(api, interrupts, "/v1/runs", submit) as run:
        for event in follow(api, run, from_now=True):
            stop_if_account_is_at_fault(event)
    _exit_with(print_run(api, run["id"], as_json))


def _exit_with(run: dict[str, Any]) -> None:
    raise typer.Exit(0 if run["status"] == "succeeded" else 1)


@commands.command("list")
def list_runs(
    search: Annotated[str | None, typer.Option(help="Words of the title or the ticket's key.")] = None,
    status: str | None = None,
    repo: str | None = None,
    team: str | None = None,
    batch: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with connect(simulate) as api:
        page = api.pages("/v1/runs", limit, **given(q=search, status=status, repo=repo, team=team, batch_id=batch))
    if any(run["simulated"] for run in page["items"]):
        note("These runs are simulated.")
    show(page, _RUN_COLUMNS, as_json)


@commands.command("show")
def show_run(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a run's plan, cost and status."""
    with connect(simulate) as api:
        print_run(api, run_id, as_json)


@commands.command()
def usage(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a run's ledger, a row per iteration."""
    tokens = "input_tokens cache_creation_input_tokens cache_read_input_tokens output_tokens"
    with connect(simulate) as api:
        ledger = api.call("GET", "/v1/runs", run_id, "usage")
    show(ledger, f"turn attempt type model outcome {tokens} cost_usd", as_json)
    if not as_json:
        print_cost({**ledger, "by_model": []})


@commands.command()
def watch(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Follow a run to its end. Ctrl-C stops watching, and does not cancel."""
    with connect(simulate, worker=True) as api:
        _watch(api, api.call("GET", "/v1/runs", run_id), as_json)


@commands.command()
def cancel(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Stop a run. What it has committed is kept."""
    with connect(simulate) as api:
        show(api.call("POST", "/v1/runs", run_id, "cancel"), _RUN_COLUMNS, as_json)


@commands.command()
def retry(run_id: RunId, watch: Watch = False, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Go on from the last committed turn of a failed, paused or cancelled run."""
    with connect(simulate) as api:
        _go_on(api, api.call("POST", "/v1/runs", run_id, "retry"), watch, as_json)


@commands.command()
def budget(run_id: RunId, usd: str, watch: Watch = False, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Change a run's budget. A run that it had paused resumes."""
    with connect(simulate) as api:
        _go_on(api, api.call("PATCH", "/v1/runs", run_id, body={"budget_usd": dollars(usd)}), watch, as_json)


@commands.command()
def revise(
    run_id: RunId,
    feedback: Annotated[str, typer.Argument(help="An answer or a correction, or - to read it from standard input.")],
    budget: Annotated[str | None, typer.Option(metavar="USD", help="A new budget, for all versions together.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Give feedback on a plan, and print its next version. Ctrl-C cancels that, and keeps the earlier ones."""
    body = given(feedback=read_text() if feedback == "-" else feedback, budget_usd=dollars(budget))
    with spending(simulate) as (api, interrupts):
        _see_through(api, interrupts, lambda: api.call("POST", "/v1/runs", run_id, "revise", body=body), as_json)


@commands.command()
def export(
    run_id: RunId,
    format: Annotated[str, typer.Option(help="markdown, json, or prompt for a coding agent.")] = "markdown",
    version: Version = None,
    simulate: Simulate = None,
) -> None:
    """Print a plan, and nothing else."""
    with connect(simulate) as api:
        exported = api.call("GET", "/v1/runs", run_id, "plan", **given(format=format, version=version))
    if format == "json":
        print_json(exported)
    else:
        print(exported, end="")


@commands.command()
def stale(
    run_id: RunId, version: Version = None, ref: Ref = None, simulate: Simulate = None, as_json: AsJson = False
) -> None:
    """Say which of a plan's files and cited lines have changed since. Exits 1 if any has."""
    with connect(simulate) as api:
        found = api.call("GET", "/v1/runs", run_id, "staleness", **given(version=version, ref=ref))
    if as_json:
        print_json(found)
    else:
        cited = [
            {**item, "path": f"{item['path']}:{item['start_line']}-{item['end_line']}"} for item in found["evidence"]
        ]
        show(
            {"items": [*({**item, "now_at_line": None} for item in found["files"]), *cited]},
            "state path now_at_line",
            False,
        )
        note(f"The plan is {'stale' if found['stale'] else 'current'} at {found['current_commit'][:12]}.")
    raise typer.Exit(found["stale"])


def _go_on(api: Api, run: dict[str, Any], watch: bool, as_json: bool) -> None:
    # With no worker up, the run would otherwise wait and spend at some later command.
    stranded = api.stack is not None and api.stack.lacks_worker and run["status"] in ("queued", "waiting")
    if not (watch or stranded):
        show(run, _RUN_COLUMNS, as_json)
        return
    if api.stack:
        api.stack.start_worker()
    _watch(api, run, as_json, from_now=True)


def _watch(api: Api, run: dict[str, Any], as_json: bool, from_now: bool = False) -> None:
    Interrupts()
    for _ in follow(api, run, from_now):
        pass
    _exit_with(print_run(api, run["id"], as_json))
