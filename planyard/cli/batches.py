"""`batch`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any
lazy import tempfile
lazy import zipfile
lazy from decimal import Decimal

import typer

from planyard.cli.interrupts import Interrupts
from planyard.cli.options import (
    AsJson,
    Columns,
    Encoding,
    Ref,
    Sheet,
    Simulate,
    connect,
    dollars,
    given,
    group,
    read_upload,
)
from planyard.cli.output import note, print_json, print_table, show
from planyard.cli.repos import registered_name
from planyard.cli.spending import cancelled_if_left, spending
from planyard.errors import Invalid
from planyard.text import count
lazy from planyard.cli.client import Api
lazy from planyard.cli.deadlines import parse_deadline
lazy from planyard.cli.progress import follow_batch

commands = group("Plan a whole backlog, or one request across many repositories, under one budget.")

BatchId = Annotated[str, typer.Argument(metavar="BATCH", help="The batch's id.")]
Watch = Annotated[bool, typer.Option("--watch", help="Follow it to its end. Implied when no worker is up.")]

_COLUMNS = "id lane budget_usd cost_usd unknown_usd held_usd created_at counts"
_SHOWN = 20


@commands.command()
def submit(
    file: Annotated[Path | None, typer.Argument(help="CSV, TSV, xlsx, JSON or JSON Lines; - for stdin.")] = None,
    request: Annotated[str | None, typer.Option(help="Instead of a file: plan this in each --repo.")] = None,
    repo: Annotated[
        list[str] | None, typer.Option(help="A name, a glob or tag:NAME, for tickets that name none.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Short for --repo tag:NAME.")] = None,
    rules: Annotated[
        list[str] | None, typer.Option("--map", help="project:KEY=REPO; or component, label or repo.")
    ] = None,
    column: Columns = None,
    where: Annotated[list[str] | None, typer.Option(help="COLUMN=VALUE or COLUMN!=VALUE.")] = None,
    limit: Annotated[int | None, typer.Option(help="Only the first so many tickets.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Include closed, archived, epic and repeated rows.")
    ] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Go on without the rows that have faults.")] = False,
    replan: Annotated[str | None, typer.Option(help="stale or all: plan unchanged tickets again.")] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    profile: str | None = None,
    ref: Ref = None,
    lane: Annotated[str | None, typer.Option(help="live, or economy: half the token rates, in hours.")] = None,
    deadline: Annotated[
        str | None, typer.Option(help="Move economy stragglers to live: 8h, 07:00 or a date and time.")
    ] = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="For all the runs together.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what was understood and its likely cost.")] = False,
    watch: Watch = False,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Queue a file of tickets, or one request for many repositories. List options can be repeated."""
    if (file is None) == (request is None):
        raise Invalid("Give a file of tickets, or --request with --repo or --tag.")
    data = read_upload(file) if file else None
    options = given(profile=profile, ref=ref, lane=lane, budget_usd=dollars(budget), replan=replan, dry_run=dry_run)
    options |= given(deadline=deadline and parse_deadline(deadline).isoformat())

    def send(api: Api) -> Any:
        repos = [*(_selector(api, name) for name in repo or ()), *(f"tag:{name}" for name in tag or ())]
        if data is None:
            return api.call("POST", "/v1/batches", body={**options, "request": request, "repos": repos})
        reading = given(map=rules, column=column, where=where, limit=limit, sheet=sheet, encoding=encoding)
        return api.call(
            "POST", "/v1/batches/import", body=data, repo=repos, all=everything, skip_bad=skip_bad, **reading, **options
        )

    if dry_run:
        with connect(simulate) as api:
            preview = send(api)
        (print_json if as_json else _print_preview)(preview)
        return
    with spending(simulate, worker=False) as (api, interrupts):
        if watch or (api.stack and api.stack.lacks_worker):
            # With no worker up, this command is what runs it, so stopping this command must stop it.
            leaving = (
                cancelled_if_left(api, interrupts, "/v1/batches", lambda: send(api))
                if api.stack and api.stack.lacks_worker
                else nullcontext(send(api))
            )
            with leaving as batch:
                _note_accepted(batch)
                batch = _follow(api, batch)
            _finish(api, batch, as_json)
        else:
            _note_accepted(batch := send(api))
            show(batch, _COLUMNS, as_json)


def _selector(api: Api, name: str) -> str:
    """The home's owner may also give a path or a URL."""
    return (
        registered_name(api, name)
        if api.stack and ("/" in name or name in (".", "..")) and not name.startswith("tag:")
        else name
    )


def describe_skipped(counts: dict[str, int]) -> str:
    return f" Skipped: {', '.join(f'{number} {why}' for why, number in counts.items())}." if counts else ""


def _note_accepted(batch: dict[str, Any]) -> None:
    label = " (simulated)" * batch["simulated"]
    runs = count(sum(batch["counts"].values()), "run")
    note(f"Batch {batch['id']}{label}: {runs}.{describe_skipped(batch['skipped'])}")


def _print_preview(preview: dict[str, Any]) -> None:
    items = preview["items"]
    if preview["columns"]:
        note("Columns: " + ", ".join(f"{name} from '{header}'" for name, header in preview["columns"].items()))
    rows = (
        (item["row"], item["repo"], (item["ticket"] or {}).get("key"), item["title"][:80]) for item in items[:_SHOWN]
    )
    print_table(("ROW", "REPO", "TICKET", "TITLE"), rows)
    repos = count(len({item["repo"] for item in items}), "repository", "repositories")
    print(f"\n{count(len(items), 'run')} in {repos}.{describe_skipped(preview['skipped'])}")
    for row in preview["skipped_rows"]:
        if row["detail"]:
            note(f"Row {row['row']}: {row['detail']}")
    if thin := list(dict.fromkeys(str(item["row"]) for item in items if item["title_only"])):
        listed = ", ".join(thin[:_SHOWN]) + ", ..." * (len(thin) > _SHOWN)
        print(f"{count(len(thin), 'ticket has', 'tickets have')} only a title: row{'s' * (len(thin) > 1)} {listed}")
    for cost in preview["estimate"]:
        print(
            f"On the {cost['lane']} lane: ${Decimal(cost['low_usd']):,.2f} to ${Decimal(cost['high_usd']):,.2f}, "
            f"from {cost['basis']}."
        )


def _follow(api: Api, batch: dict[str, Any]) -> dict[str, Any]:
    if api.stack:
        api.stack.start_worker()
    return follow_batch(api, batch["id"])


def _finish(api: Api, batch: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(batch)
    else:
        _print_summary(api.call("GET", "/v1/batches", batch["id"], "summary"))
    if unfinished := batch["counts"].keys() - {"succeeded"}:
        note(f"`planyard runs list --batch {batch['id']} --status {min(unfinished)}` lists those runs.")
    raise typer.Exit(bool(unfinished))


def _print_summary(summary: dict[str, Any]) -> None:
    show(summary, _COLUMNS, False)
    if summary["simulated"]:
        note("This batch is simulated.")
    print()
    show({"items": summary["repos"]}, "repo runs plans sizes cost_usd", False)
    asked = [(item["name"][:40], question) for item in summary["questions"] for question in item["questions"]]
    shared = [
        (item["repo"], item["path"], len(item["runs"]), [run["name"][:30] for run in item["runs"][:5]])
        for item in summary["overlaps"]
    ]
    for header, rows in ((("PLAN", "OPEN QUESTION"), asked), (("REPO", "SHARED FILE", "PLANS", "AMONG THEM"), shared)):
        if rows:
            print()
            print_table(header, rows[:_SHOWN])
        if len(rows) > _SHOWN:
            print(f"... and {len(rows) - _SHOWN} more, which --json and the export have.")
    if saving := summary["saving"]:
        print(
            f"\nThe economy lane cost ${saving['economy_cost_usd']} against about ${saving['live_cost_usd']} live, "
            f"with {saving['cache_hit_rate']:.0%} of cached input read."
        )


@commands.command("list")
def list_batches(
    limit: Annotated[int, typer.Option(min=1)] = 20, simulate: Simulate = None, as_json: AsJson = False
) -> None:
    """List batches, newest first."""
    with connect(simulate) as api:
        show(api.pages("/v1/batches", limit), _COLUMNS, as_json)


@commands.command("show")
def show_batch(batch_id: BatchId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print size and cost by repository, open questions, and the files that several plans change."""
    with connect(simulate) as api:
        (print_json if as_json else _print_summary)(api.call("GET", "/v1/batches", batch_id, "summary"))


@commands.command("watch")
def watch_batch(batch_id: BatchId, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Follow a batch to its end. Ctrl-C stops watching, and does not cancel."""
    Interrupts()
    with connect(simulate) as api:
        _finish(api, _follow(api, api.call("GET", "/v1/batches", batch_id)), as_json)


def _steer(method: str, *path: str, body: object = None, watch: bool, simulate: bool | None, as_json: bool) -> None:
    Interrupts()
    with connect(simulate) as api:
        batch = api.call(method, "/v1/batches", *path, body=body)
        if watch or (api.stack and api.stack.lacks_worker and "queued" in batch["counts"]):
            _finish(api, _follow(api, batch), as_json)
        show(batch, _COLUMNS, as_json)


def _add_action(action: str, help: str) -> None:
    @commands.command(action, help=help)
    def act(batch_id: BatchId, watch: Watch = False, simulate: Simulate = None, as_json: AsJson = False) -> None:
        _steer("POST", batch_id, action, watch=watch, simulate=simulate, as_json=as_json)


_add_action("pause", "Start no more turns. Those in flight are kept.")
_add_action("resume", "Go on after a pause.")
_add_action("cancel", "Stop every unfinished run.")
_add_action("retry", "Go on with the failed and cancelled runs.")


@commands.command()
def budget(
    batch_id: BatchId, usd: str, watch: Watch = False, simulate: Simulate = None, as_json: AsJson = False
) -> None:
    """Change a batch's budget. Runs that it had paused resume."""
    _steer("PATCH", batch_id, body={"budget_usd": dollars(usd)}, watch=watch, simulate=simulate, as_json=as_json)


@commands.command()
def export(
    batch_id: BatchId,
    destination: Annotated[Path, typer.Argument(help="A .csv, .xlsx, .json or .jsonl file, or a folder for Markdown.")],
    simulate: Simulate = None,
) -> None:
    """Save a batch's plans. A folder must be new or empty."""
    suffix = destination.suffix.lower()[1:]
    with connect(simulate) as api:
        if suffix in ("csv", "xlsx", "json", "jsonl"):
            api.save(destination, "/v1/batches", batch_id, "export", format=suffix)
        elif destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise Invalid(f"{destination} is not empty, and plans there may have been edited. Name a new folder.")
        else:
            with tempfile.TemporaryDirectory() as scratch:
                api.save(Path(scratch, "plans.zip"), "/v1/batches", batch_id, "export")
                with zipfile.ZipFile(Path(scratch, "plans.zip")) as archive:
                    archive.extractall(destination)
    note(f"Saved to {destination}.")
