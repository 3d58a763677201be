"""`locate` and `eval`."""

import io
import sys
from collections.abc import Iterator
from typing import Annotated
lazy import json

import typer

from planyard.cli.options import AsJson, Ref, Repo, Simulate, connect, dollars, given
from planyard.cli.output import note, show
from planyard.cli.repos import registered_name
from planyard.cli.spending import cancelled_if_left, spending
from planyard.errors import Invalid, PlanyardError
lazy from planyard.cli.progress import follow_batch

commands = typer.Typer()

_SCORES = "variant runs plans recall precision cost_usd turns seconds consulted first_consulted_turn"


@commands.command()
def locate(
    repo: Repo,
    request: Annotated[str | None, typer.Argument(help='Or JSON lines on stdin: {"request": TEXT}.')] = None,
    ref: Ref = None,
    limit: Annotated[int, typer.Option(help="How many files.")] = 20,
    simulate: Simulate = None,
    as_json: Annotated[bool, typer.Option("--json", help='Print a line {"files": [...]} per request.')] = False,
) -> None:
    """List the files that a request is likeliest to touch, best first. Needs no key and costs nothing."""
    if request is None and sys.stdin.isatty():
        raise Invalid('Give a request, or pipe in JSON lines such as {"request": "Add rate limiting"}.')
    with connect(simulate) as api:
        name = registered_name(api, repo)
        for position, (where, text) in enumerate(_piped_requests() if request is None else [("", request)]):
            body = given(request=text, ref=ref, limit=limit, fetch=position == 0)
            try:
                found = api.call("POST", "/v1/repos", name, "locate", body=body)
            except PlanyardError as error:
                raise Invalid(f"{where}{error}") from None
            if not found["files"]:
                note(f"{where}No file shares any words with the request.")
            listing = "\n" * bool(position) + "".join(f"{path}\n" for path in found["files"])
            print(json.dumps({"files": found["files"]}) + "\n" if as_json else listing, end="", flush=True)


def _piped_requests() -> Iterator[tuple[str, str]]:
    # Bad bytes are let through, so that the error can name their line.
    for number, line in enumerate(io.TextIOWrapper(sys.stdin.buffer, "utf-8", "surrogateescape"), 1):
        if line.strip():
            try:
                request = json.loads(line.encode())["request"]
            except ValueError, KeyError, TypeError, RecursionError:
                raise Invalid(f'Line {number} is not UTF-8 JSON of the form {{"request": TEXT}}.') from None
            yield f"Line {number}: ", request


@commands.command("eval")
def evaluate(
    repo: Repo,
    profiles: Annotated[str, typer.Option(help="Profiles to compare, separated by commas.")] = "advised,solo",
    efforts: Annotated[str, typer.Option(help="Try each profile at each of these efforts.")] = "",
    commits: Annotated[int, typer.Option(help="How many recent commits to plan.")] = 10,
    ref: Ref = None,
    budget: Annotated[str, typer.Option(metavar="USD", help="For all the runs together.")] = "10",
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Compare profiles on this repository: plan its recent commits from their messages, and score the files."""
    body = given(commits=commits, ref=ref, budget_usd=dollars(budget))
    body.update(profiles=profiles.replace(",", " ").split(), efforts=efforts.replace(",", " ").split())
    with spending(simulate, follow_up=False) as (api, interrupts):
        body["repo"] = registered_name(api, repo)
        with cancelled_if_left(
            api, interrupts, "/v1/batches", lambda: api.call("POST", "/v1/evaluations", body=body)
        ) as started:
            follow_batch(api, started["id"])
        result = api.call("GET", "/v1/evaluations", started["id"])
    show(result, _SCORES, as_json)
    label = " These figures are simulated, and say nothing about real models." * result["batch"]["simulated"]
    note(f"Compared {result['compared']} of {result['commits']} commits, for ${result['batch']['cost_usd']}.{label}")
    raise typer.Exit(result["compared"] == 0)
