"""`report` and `finance`."""

import sys
from pathlib import Path
from typing import Annotated, Any
lazy import json
lazy from decimal import Decimal

import typer

from planyard.cli.options import AsJson, Simulate, connect, dollars, given, group, read_upload
from planyard.cli.output import note, print_json, print_table, show
from planyard.errors import Invalid
lazy from planyard.settings import load_settings

commands = group("Budgets, prices, adjustments, closing a month, and reconciling with Anthropic.")

From = Annotated[str | None, typer.Option("--from", help="2026-12-05, 2026-12, Q4 2026, 'last month' and the like.")]
To = Annotated[str | None, typer.Option("--to", help="The last day or month to include.")]
Period = Annotated[str | None, typer.Option(help="Both --from and --to.")]
Only = Annotated[list[str] | None, typer.Option(help="Only these. Repeatable.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Save to this file, whose ending gives the format.")
]
Reason = Annotated[str, typer.Option(help="Kept with your key's name.")]
Month = Annotated[str, typer.Argument(help="2026-12, or 'last month'.")]

_FORMATS = ("csv", "xlsx", "json", "jsonl")
_STATEMENTS = "number team cost_usd adjustments_usd markup_usd total_usd"
_RULES = "effective_from model discount_percent rates reason author"
_ADJUSTMENTS = "id booked_at team run_id amount_usd reason author"


def _dates(start: str | None, end: str | None, period: str | None) -> dict[str, Any]:
    return given(**{"from": start, "to": end, "period": period})


def _format_of(output: Path) -> str:
    if (suffix := output.suffix.lower()[1:]) not in _FORMATS:
        raise Invalid(f"{output.name} should end in .{', .'.join(_FORMATS)}.")
    return suffix


def report(
    by: Annotated[
        str,
        typer.Option(
            help="Any of day, week, month, team, repo, batch, run, ticket, tag:NAME, cost_centre, profile, model, "
            "role, lane, outcome, entry."
        ),
    ] = "",
    start: From = None,
    end: To = None,
    period: Period = None,
    tz: Annotated[str | None, typer.Option(help="Such as Europe/Berlin; UTC by default.")] = None,
    format: Annotated[str | None, typer.Option(help="table, csv, xlsx, json, jsonl or focus.")] = None,
    output: Output = None,
    team: Only = None,
    repo: Only = None,
    batch: Only = None,
    run: Only = None,
    ticket: Only = None,
    tag: Annotated[list[str] | None, typer.Option(help="NAME=VALUE, or NAME= for untagged spend.")] = None,
    cost_centre: Only = None,
    profile: Only = None,
    model: Only = None,
    role: Only = None,
    lane: Only = None,
    outcome: Only = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Report spend, tokens and cost per plan. With no dates, over all time."""
    format = (format or (_format_of(output) if output else "json" if as_json else "table")).lower()
    if format == "xlsx" and not output and sys.stdout.isatty():
        raise Invalid("Give a file for the workbook, with --output.")
    query = given(by=by or None, tz=tz, team=team, repo=repo, batch=batch, run=run, ticket=ticket, tag=tag)
    query |= given(cost_centre=cost_centre, profile=profile, model=model, role=role, lane=lane, outcome=outcome)
    query |= _dates(start, end, period)
    with connect(simulate) as api:
        if format == "table":
            _print_report(api.call("GET", "/v1/reports/usage", **query))
        else:
            api.save(output, "/v1/reports/usage", format=format, **query)


def _print_report(report: dict[str, Any]) -> None:
    total = report["total"]
    keys = [key for key in (report["items"] or [{}])[0] if key not in total and key != "simulated"]

    def figures(line: dict[str, Any]) -> list[str | None]:
        written = line["cache_write_5m_tokens"] + line["cache_write_1h_tokens"]
        counts = (line["input_tokens"], written, line["cache_read_input_tokens"], line["output_tokens"], line["plans"])
        per_plan = line["cost_per_plan_usd"] and f"{Decimal(line['cost_per_plan_usd']):,.3f}"
        unknown = f"{Decimal(line['unknown_usd']):,.2f}" if Decimal(line["unknown_usd"]) else None
        return [f"{Decimal(line['rounded_usd']):,.2f}", unknown, *(f"{count:,}" for count in counts), per_plan]

    header = ("COST $", "UNKNOWN $", "INPUT", "CACHE WRITE", "CACHE READ", "OUTPUT", "PLANS", "PER PLAN $")
    rows = [
        [*(line[key] or "(untagged)" * key.startswith("tag:") for key in keys), *figures(line)]
        for line in report["items"]
        if keys
    ]
    print_table(
        [*(key.upper() for key in keys or [""]), *header], [*rows, ["total", *[""] * (len(keys) - 1), *figures(total)]]
    )
    cache, economy = (f"${Decimal(total[name]):,.2f}" for name in ("cache_saved_usd", "economy_saved_usd"))
    share = total["advisor_share"] or 0
    print(f"\nCaching saved {cache} and the economy lane {economy}. The advisor is {share:.0%} of the cost.")
    if total["unpriced_iterations"] > 0:
        note(f"{total['unpriced_iterations']} iterations have no price, and are not in the cost.")
    if report["simulated"]:
        note("These figures are simulated.")


@commands.command()
def budgets(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """This month so far against each team's budget, with a projection."""
    with connect(simulate) as api:
        show(
            api.call("GET", "/v1/reports/budgets"),
            "team budget_usd cost_usd unknown_usd held_usd projected_usd projected_share",
            as_json,
        )


@commands.command()
def price(
    effective: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first UTC day that it covers.")],
    reason: Reason,
    model: Annotated[str | None, typer.Option(help="A discount with none is for every model.")] = None,
    discount: Annotated[str | None, typer.Option(metavar="PERCENT", help="Off the list rates.")] = None,
    input: Annotated[str | None, typer.Option(metavar="USD", help="Or list rates, per million tokens.")] = None,
    output: str | None = None,
    cache_read: str | None = None,
    cache_write_5m: str | None = None,
    cache_write_1h: str | None = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Add a discount or a model's rates. For what was already sent, follow it with `reprice`."""
    rates = given(
        input=input, output=output, cache_read=cache_read, cache_write_5m=cache_write_5m, cache_write_1h=cache_write_1h
    )
    body = given(
        effective_from=effective, reason=reason, model=model, discount_percent=discount and discount.rstrip("% ")
    )
    body |= given(rates={name: dollars(rate) for name, rate in rates.items()} or None)
    with connect(simulate) as api:
        show(api.call("POST", "/v1/prices", body=body), _RULES, as_json)


@commands.command()
def prices(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List discounts and rates, the latest first."""
    with connect(simulate) as api:
        show(api.call("GET", "/v1/prices"), _RULES, as_json)


@commands.command()
def reprice(
    reason: Reason,
    start: From = None,
    end: To = None,
    period: Period = None,
    model: str | None = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would come to.")] = False,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Append adjustments that bring past iterations to the prices now set for their day."""
    body = given(reason=reason, model=model, dry_run=dry_run) | _dates(start, end, period)
    with connect(simulate) as api:
        show(api.call("POST", "/v1/reprice", body=body), "adjustments amount_usd dry_run", as_json)


@commands.command()
def adjust(
    amount: Annotated[str, typer.Option(metavar="USD", help="Negative for a credit.")],
    reason: Reason,
    team: str | None = None,
    run: str | None = None,
    month: Annotated[str | None, typer.Option(help="The month that it corrects.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Append a correction for a team or a run. If its month is closed, it lands in the open one."""
    body = given(amount_usd=amount.replace("$", ""), reason=reason, team=team, run_id=run, month=month)
    with connect(simulate) as api:
        show(api.call("POST", "/v1/adjustments", body=body), _ADJUSTMENTS, as_json)


@commands.command()
def adjustments(
    limit: Annotated[int, typer.Option(min=1)] = 50, simulate: Simulate = None, as_json: AsJson = False
) -> None:
    """List adjustments, newest first."""
    with connect(simulate) as api:
        show(api.pages("/v1/adjustments", limit), _ADJUSTMENTS, as_json)


def _print_month(view: dict[str, Any]) -> None:
    show({"items": view["statements"]}, _STATEMENTS, False)
    state = f"closed by {view['closed_by']}" if view["closed_by"] else "open"
    note(
        f"{view['month']} is {state}{' (simulated)' * view['simulated']}. Not charged: "
        f"{view['in_flight_attempts']} attempts in flight, {view['unknown_attempts']} unknown "
        f"(up to ${view['unknown_usd']}), {view['unpriced_iterations']} unpriced."
    )


@commands.command()
def statements(month: Month, output: Output = None, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print or save a month's statements: drafts, until it is closed."""
    with connect(simulate) as api:
        if output:
            api.save(output, "/v1/months", month, "statements", format=_format_of(output))
        else:
            (print_json if as_json else _print_month)(api.call("GET", "/v1/months", month))


@commands.command()
def close(
    month: Month,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    accept_unknown: Annotated[
        bool, typer.Option("--accept-unknown", help="Even if some spend is not yet known.")
    ] = False,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Show what is still unknown or in flight, then freeze a numbered statement per team. It cannot be undone."""
    with connect(simulate) as api:
        if not yes:
            _print_month(draft := api.call("GET", "/v1/months", month))
            typer.confirm(f"Close {draft['month']} for good?", abort=True, err=True)
        closed = api.call("POST", "/v1/months", month, "close", body={"accept_unknown": accept_unknown})
    (print_json if as_json else _print_month)(closed)


@commands.command()
def reconcile(
    saved: Annotated[
        list[Path] | None, typer.Argument(help="Saved replies; else ANTHROPIC_ADMIN_KEY fetches them.")
    ] = None,
    start: From = None,
    end: To = None,
    period: Period = None,
    workspace: Annotated[str | None, typer.Option(help="This service's workspace id, or 'default'.")] = None,
    api_key_id: Annotated[str | None, typer.Option(help="Or its API key's id, which compares tokens only.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Compare the ledger with Anthropic's usage and cost reports, by day and model."""
    key = None if saved else load_settings().anthropic_admin_key
    body = given(workspace=workspace, api_key_id=api_key_id, admin_key=key and key.get_secret_value())
    body |= _dates(start, end, period) | {"pages": [page for file in saved or () for page in _pages_in(file)]}
    with connect(simulate) as api:
        result = api.call("POST", "/v1/reports/reconcile", body=body)
    show(result, "day model our_tokens their_tokens our_usd their_usd gap_usd unknown_attempts token_gaps", as_json)
    if result["gap_usd"] is not None:
        note(
            f"Anthropic's cost less the ledger's is ${result['gap_usd']}. Unknown attempts explain from "
            f"${result['explained_at_least_usd']} to ${result['explained_at_most_usd']}, "
            f"leaving ${result['unexplained_usd']}."
        )
    for remark in result["notes"]:
        note(remark)


def _pages_in(file: Path) -> list[Any]:
    try:
        saved = json.loads(read_upload(file))
    except (ValueError, RecursionError) as error:
        raise Invalid(
            f"{file} is not JSON: {error}. Save each reply to a file of its own, or all in one list."
        ) from None
    return saved if isinstance(saved, list) else [saved]
