"""`plan`, `runs` and `batch`."""

import hashlib
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planyard.cli.interrupts import Interrupts
from planyard.cli.options import AsJson, Simulate, connect, dollars, given, group, read_text
from planyard.cli.output import note, show
from planyard.cli.repos import local_source
from planyard.errors import Conflict, Invalid, NotFound, PlanyardError

if TYPE_CHECKING:
    from planyard.cli.client import Api
    from planyard.settings import Settings

commands = group("List, follow and steer runs.")
batch_commands = group("Runs submitted together under one budget.")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Watch = Annotated[bool, typer.Option("--watch", help="Follow the run. Implied when no worker is up.")]

_TRY_THE_SIMULATOR = "To try Planyard without a key, add --simulate."
_RUN_COLUMNS = "id status cost_usd repo requested_by created_at title"
_BATCH_COLUMNS = "id budget_usd cost_usd unknown_usd held_usd counts"


def plan(
    repo: Annotated[str, typer.Argument(help="A registered name, or a path or git URL.")],
    request: Annotated[str, typer.Argument(help="The change to plan, or - to read it from standard input.")],
    ref: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
    profile: Annotated[str | None, typer.Option(help="advised, thrifty, solo, deep, or one of yours.")] = None,
    model: Annotated[str | None, typer.Option(help="Replaces the profile's executor.")] = None,
    effort: Annotated[str | None, typer.Option(help="low, medium, high, xhigh or max.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="The most to spend; 5 by default.")] = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Use the simulator: no key, no cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Plan a request against a repository. Exits 0 only with a plan; Ctrl-C cancels the run."""
    from planyard.cli.progress import follow, print_run
    from planyard.settings import load_settings

    text = read_text() if request == "-" else request
    body = given(request=text, ref=ref, profile=profile, model=model, effort=effort, budget_usd=dollars(budget))
    settings = load_settings()
    simulate = simulate or settings.simulate
    interrupts = Interrupts()
    if not simulate and not settings.url:
        _check_key(settings)
    with connect(simulate, worker=True) as api:
        body["repo"], run = _registered_name(api, repo), None
        try:
            # Once it is submitted we must learn its id, or it could not be cancelled.
            with interrupts.deferred():
                run = api.call("POST", "/v1/runs", body=body)
            for event in follow(api, run):
                if event.get("reason_code") in ("provider_key", "provider_billing"):
                    raise PlanyardError(f"{event['reason']}\n{_TRY_THE_SIMULATOR}")
        except BaseException:
            # Otherwise it would resume, and spend, when a worker next starts.
            if run:
                with interrupts.deferred(), suppress(PlanyardError, OSError):
                    api.call("POST", "/v1/runs", run["id"], "cancel")
                    note(f"Cancelled. `planyard runs retry {run['id']}` goes on from here.")
            raise
        _exit_with(print_run(api, run["id"], as_json))


def _check_key(settings: "Settings") -> None:
    from planyard.provider.keys import key_problem

    if problem := key_problem(settings):
        raise PlanyardError(f"{problem}\n{_TRY_THE_SIMULATOR}")
    from planyard.provider.send import Provider

    with closing(Provider(settings)) as provider:
        failure = provider.check_key()
    if failure and failure.remedy == "hold_all":
        raise PlanyardError(f"{failure.message}\n{_TRY_THE_SIMULATOR}")


def _registered_name(api: "Api", repo: str) -> str:
    """For the home's owner, a path or URL is registered on first use."""
    from models.fields import NAME_PATTERN
    from planyard.repos.sources import is_url

    if re.fullmatch(NAME_PATTERN, repo) and len(repo) <= 100:
        with suppress(NotFound):
            return str(api.call("GET", "/v1/repos", repo)["name"])
    source = local_source(repo)
    if not api.stack:
        raise NotFound(
            f"There is no repository named '{repo}' for your team. A deployment takes registered names only."
        )
    if not is_url(source) and not Path(source).is_dir():
        raise NotFound(f"'{repo}' is not a registered repository, a folder or a git URL.")
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", re.split("[/:]", source.rstrip("/"))[-1].removesuffix(".git"))
    stem = stem.strip("._-")[:60] or "repo"
    for name in (stem, f"{stem}-{hashlib.sha256(source.encode(errors='replace')).hexdigest()[:8]}", None):
        # The oldest that shows the most: a registration's credential and exclusions still apply.
        if known := api.pages("/v1/repos", source=source)["items"]:
            return str(min(reversed(known), key=lambda found: bool(found["paths"]))["name"])
        with suppress(Conflict):
            if name:
                return str(api.call("POST", "/v1/repos", body={"name": name, "source": source})["name"])
    raise Invalid(f"The name '{stem}' is taken. Register this repository with `planyard repos add`.")


def _exit_with(run: dict[str, Any]) -> None:
    raise typer.Exit(0 if run["status"] == "succeeded" else 1)


@commands.command("list")
def list_runs(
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
        page = api.pages("/v1/runs", limit, **given(status=status, repo=repo, team=team, batch_id=batch))
    if any(run["simulated"] for run in page["items"]):
        note("These runs are simulated.")
    show(page, _RUN_COLUMNS, as_json)


@commands.command("show")
def show_run(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a run's plan, cost and status."""
    from planyard.cli.progress import print_run

    with connect(simulate) as api:
        print_run(api, run_id, as_json)


@commands.command()
def usage(run_id: RunId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a run's ledger, a row per iteration."""
    from planyard.cli.progress import print_cost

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


def _go_on(api: "Api", run: dict[str, Any], watch: bool, as_json: bool) -> None:
    # With no worker up, the run would otherwise wait and spend at some later command.
    stranded = api.stack is not None and api.stack.lacks_worker and run["status"] in ("queued", "waiting")
    if not (watch or stranded):
        show(run, _RUN_COLUMNS, as_json)
        return
    if api.stack:
        api.stack.start_worker()
    _watch(api, run, as_json)


def _watch(api: "Api", run: dict[str, Any], as_json: bool) -> None:
    from planyard.cli.progress import follow, print_run

    Interrupts()
    for _ in follow(api, run):
        pass
    _exit_with(print_run(api, run["id"], as_json))


@batch_commands.command("show")
def show_batch(batch_id: str, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a batch's spend, and how many of its runs have each status."""
    with connect(simulate) as api:
        show(api.call("GET", "/v1/batches", batch_id), _BATCH_COLUMNS, as_json)


@batch_commands.command("budget")
def set_batch_budget(batch_id: str, usd: str, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Change a batch's budget. Runs that it had paused resume."""
    with connect(simulate) as api:
        show(api.call("PATCH", "/v1/batches", batch_id, body={"budget_usd": dollars(usd)}), _BATCH_COLUMNS, as_json)
