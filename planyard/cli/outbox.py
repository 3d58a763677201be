"""`callbacks`, `deliveries` and `batch post`."""

from typing import Annotated, Any

import typer

from planyard.cli.batches import BatchId, describe_skipped
from planyard.cli.options import AsJson, Simulate, connect, given, group
from planyard.cli.output import note, print_json, show

callback_commands = group("Register endpoints that get a signed callback when a run or a batch ends.")
delivery_commands = group("List and replay outgoing comments and callbacks.")

Team = Annotated[str | None, typer.Option(help="Only this team's runs and batches; '' for every team's.")]
Events = Annotated[list[str] | None, typer.Option("--event", help="run or batch; both at first.")]

_ENDPOINT_COLUMNS = "name origin team events enabled"
_DELIVERY_COLUMNS = "id created_at kind destination subject status attempts reason"


def _save(method: str, *name: str, simulate: bool | None, as_json: bool, **fields: Any) -> None:
    body = {field: None if value == "" else value for field, value in given(**fields).items()}
    with connect(simulate) as api:
        endpoint = api.call(method, "/v1/callbacks", *name, body=body)
    show(endpoint, _ENDPOINT_COLUMNS + " secret" * bool(endpoint["secret"]), as_json)
    if endpoint["secret"]:
        note("Verify each callback with this secret. It is not shown again.")


@callback_commands.command("add")
def add_endpoint(
    url: str,
    name: str | None = None,
    team: Team = None,
    events: Events = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Register an endpoint, and print its signing secret."""
    _save("POST", simulate=simulate, as_json=as_json, url=url, name=name, team=team, events=events)


@callback_commands.command("change")
def change_endpoint(
    name: str,
    rename: str | None = None,
    url: str | None = None,
    team: Team = None,
    events: Events = None,
    enabled: Annotated[bool | None, typer.Option("--enable/--disable")] = None,
    new_secret: Annotated[bool, typer.Option("--new-secret", help="Make and print a signing secret.")] = False,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change an endpoint."""
    fields = {"name": rename, "url": url, "team": team, "events": events, "enabled": enabled, "new_secret": new_secret}
    _save("PATCH", name, simulate=simulate, as_json=as_json, **fields)


@callback_commands.command("list")
def list_endpoints(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List endpoints."""
    with connect(simulate) as api:
        show(api.pages("/v1/callbacks"), _ENDPOINT_COLUMNS, as_json)


@callback_commands.command("remove")
def remove_endpoint(name: str, simulate: Simulate = None) -> None:
    """Remove an endpoint, with its unsent callbacks."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/callbacks", name)


@delivery_commands.command("list")
def list_deliveries(
    status: Annotated[str | None, typer.Option(help="pending, sent or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """List deliveries, newest first."""
    with connect(simulate) as api:
        show(api.pages("/v1/deliveries", limit, **given(status=status)), _DELIVERY_COLUMNS, as_json)


@delivery_commands.command("replay")
def replay(
    delivery_id: Annotated[str | None, typer.Argument(help="Every failed one, by default.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Send a delivery again."""
    with connect(simulate) as api:
        result = api.call("POST", "/v1/deliveries", *filter(None, [delivery_id]), "replay")
    show(result, _DELIVERY_COLUMNS if delivery_id else "replayed", as_json)


def post(
    batch_id: BatchId,
    connection: Annotated[str | None, typer.Option(help="Needed if several could be meant.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Send a batch's plans to their tickets, at a pace that the tracker allows."""
    with connect(simulate) as api:
        posted = api.call("POST", "/v1/batches", batch_id, "post", body=given(connection=connection))
        is_unserved = api.stack and api.stack.lacks_worker
    if as_json:
        print_json(posted)
    else:
        print(f"Queued {posted['queued']} comments.{describe_skipped(posted['skipped'])}")
    if posted["queued"] and is_unserved:
        note("No worker is up. They are sent while `planyard up` runs.")
