"""Following a run in the terminal, and printing how it ended."""

import time
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.status import Status
from rich.text import Text

from planyard.cli.client import Api
from planyard.cli.output import note, print_json, print_markdown, print_table
from planyard.cli.spending import stop_if_account_is_at_fault
from planyard.text import printable

Event = dict[str, Any]


def follow(api: Api, run: dict[str, Any], from_now: bool = False) -> Iterator[Event]:
    """Show each event on stderr, and pass it on."""
    label = " (simulated)" if run["simulated"] else ""
    note(f"Run {run['id']}{label}: {run['repo']}, profile {run['profile']}, budget ${run['budget_usd']}")
    if run["status"] == "waiting":
        note(f"waiting: {run['reason']}")
    console, live = Console(stderr=True, highlight=False), ""
    with console.status("") as spinner:
        for event in api.events(run["id"], run["event_count"] if from_now else 0):
            if event["type"] == "live":
                live = "Consulting the advisor" if event["source"] == "advisor" else live + event["text"]
                live = live[-500:]
            elif event["type"] in ("turn", "usage"):
                live = ""
            elif line := _describe(event):
                console.print(Text(printable(line)), soft_wrap=True)
            if event["type"] == "turn":
                again = f", attempt {event['attempt']}" if event["attempt"] > 1 else ""
                console.print(Text(f"turn {event['turn']}{again}", "bold"))
            _show_live(spinner, live, console.width)
            yield event


def follow_batch(api: Api, batch_id: str) -> dict[str, Any]:
    """Show a progress bar until none of its runs can go on by itself."""
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=600) as bar:
        task, pause = bar.add_task(""), 0.1
        while True:
            batch: dict[str, Any] = api.call("GET", "/v1/batches", batch_id)
            counts = batch["counts"]
            active = sum(counts.get(status, 0) for status in ("queued", "running", "waiting"))
            failed = counts.get("failed", 0) + counts.get("refused", 0)
            summary = f"{counts.get('succeeded', 0)} planned, {failed} failed, ${Decimal(batch['cost_usd']):.2f}"
            done = sum(counts.values()) - active - counts.get("paused", 0)
            bar.update(task, total=sum(counts.values()), completed=done, description=summary)
            if not active:
                return batch
            stop_if_account_is_at_fault(batch)
            if api.stack:
                api.stack.check()
            time.sleep(pause := min(pause * 1.2, 2))


def print_run(api: Api, run_id: str, as_json: bool) -> dict[str, Any]:
    run: dict[str, Any] = api.call("GET", "/v1/runs", run_id)
    if as_json:
        print_json(run)
    else:
        if run["plan"]:
            print_markdown(api.call("GET", "/v1/runs", run_id, "plan"))
        print_cost(api.call("GET", "/v1/runs", run_id, "usage"))
    note(f"{run['status']}: {run['reason']}" if run["reason"] else run["status"])
    return run


def print_cost(usage: dict[str, Any]) -> None:
    rows = [
        (
            row["model"],
            f"{row['input_tokens']:,}",
            f"{row['cache_write_5m_tokens'] + row['cache_write_1h_tokens']:,}",
            f"{row['cache_read_input_tokens']:,}",
            f"{row['output_tokens']:,}",
            "unpriced" if row["cost_usd"] is None else f"${row['cost_usd']}",
        )
        for row in usage["by_model"]
    ]
    if rows:
        print_table(("MODEL", "INPUT", "CACHE WRITE", "CACHE READ", "OUTPUT", "COST"), rows)
    parts = [f"Total: ${usage['cost_usd']}" + (" (simulated; nothing was spent)" if usage["simulated"] else "")]
    if Decimal(usage["unknown_usd"]):
        parts.append(f"unknown: up to ${usage['unknown_usd']}")
    if Decimal(usage["held_usd"]):
        parts.append(f"held: ${usage['held_usd']}")
    print(", ".join(parts))


def _show_live(spinner: Status, text: str, width: int) -> None:
    spinner.update(Text(" ".join(printable(text).split())[-max(width - 4, 10) :], "dim", no_wrap=True))


def _describe(event: Event) -> str | None:
    match event:
        case {"type": "pinned", "snapshot": True}:
            return "reading a snapshot of the files on disk"
        case {"type": "pinned"}:
            return f"reading commit {event['commit'][:12]}"
        case {"type": "progress"}:
            return f"  {' '.join(event['text'].split())[:300]}"
        case {"type": "tool"}:
            return f"  > {event['name']} {' '.join(' '.join(event['input'].values()).split())}".rstrip()
        case {"type": "advisor", "error": code}:
            return f"  > the advisor failed: {code}"
        case {"type": "advisor"}:
            return f"  > advice from {event['model']}" + (f" (${event['cost_usd']})" if event["cost_usd"] else "")
        case {"type": "fallback"}:
            return f"  > handed over to {event['model']}"
        case {"type": "status", "status": "waiting"}:
            return f"waiting: {event['reason']}"
    return None
