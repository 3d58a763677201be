"""`connections`."""

from pathlib import Path
from typing import Annotated, Any
lazy from urllib.parse import quote

import typer

from planyard.cli.options import AsJson, Simulate, connect, dollars, given, group, read_secret, read_text
from planyard.cli.output import note, print_json, print_table, show

commands = group("Connect GitHub, GitLab, Jira or Linear, so that a labelled ticket gets a plan.")

TokenFile = Annotated[Path | None, typer.Option("--file", help="Holds the token, or a GitHub App's private key.")]
SecretFile = Annotated[Path | None, typer.Option(help="Holds the webhook's secret, where the tracker chooses it.")]
ApiUrl = Annotated[str | None, typer.Option(help="For Jira, and for self-hosted GitHub and GitLab.")]
Username = Annotated[str | None, typer.Option(help="Jira Cloud: the email address that the token belongs to.")]
Team = Annotated[str | None, typer.Option(help="Who pays, and whose repositories can be planned.")]
Fallback = Annotated[str | None, typer.Option(help="For tickets that match no rule: a name, a glob or tag:NAME.")]
Rules = Annotated[
    list[str] | None,
    typer.Option("--map", help="'project:KEY=REPO [team=NAME] [profile=NAME]'; or component, label or repo."),
]
Budget = Annotated[str | None, typer.Option(metavar="USD", help="For each run.")]
Label = Annotated[str | None, typer.Option(help="The label that asks for a plan; 'plan' at first.")]
Projects = Annotated[list[str] | None, typer.Option("--project", help="Serve only these projects.")]
Allow = Annotated[list[str] | None, typer.Option(help="An account that may ask for plans without write access.")]
Writers = Annotated[bool | None, typer.Option("--writers/--no-writers", help="Whether write access is enough to ask.")]
Public = Annotated[list[str] | None, typer.Option("--public-repo", help="Outsiders may read its plans.")]
RunsPerTicket = Annotated[int | None, typer.Option(help="Revisions and retries count; 10 at first.")]
Poll = Annotated[int | None, typer.Option(help="60 at first; 0 turns polling off.")]

_COLUMNS = "name kind account team repo map label polled_at poll_error"
_EVENT_COLUMNS = "id created_at source ticket person status reason"
_NOT_FIELDS = {"current_name", "file", "secret_file", "budget", "simulate", "as_json"}


def _body(options: dict[str, Any]) -> dict[str, Any]:
    """From a command's parameters, which have the API's names. '' clears one."""
    fields = given(**{name: value for name, value in options.items() if name not in _NOT_FIELDS})
    fields |= given(budget_usd=dollars(options["budget"]))
    if options["secret_file"]:
        fields["secret"] = read_text(options["secret_file"])
    return {
        name: list(filter(None, value)) if isinstance(value, list) else None if value == "" else value
        for name, value in fields.items()
    }


def _print_setup(connection: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(connection)
    note(f"'{connection['name']}' comments as {connection['account']}.")
    print(f"Webhook URL: {connection['webhook_url']}")
    if connection["secret"]:
        print(f"Secret:      {connection['secret']}")
        note("Paste both into the tracker's webhook settings. The secret is not shown again.")
    if connection["kind"] == "linear" and connection["secret"]:
        note(f"If Linear makes its own, store it: planyard connections change {connection['name']} --secret-file FILE")
    if not connection["webhook_url"].startswith("https:"):
        note("Set PLANYARD_PUBLIC_URL to an address that the tracker can reach. Until then, polling serves.")
    return None


@commands.command()
def add(
    kind: Annotated[str, typer.Argument(help="github, gitlab, jira or linear.")],
    name: Annotated[str | None, typer.Option(help="The kind, by default.")] = None,
    file: TokenFile = None,
    api_url: ApiUrl = None,
    username: Username = None,
    app_id: str | None = None,
    installation_id: str | None = None,
    secret_file: SecretFile = None,
    team: Team = None,
    repo: Fallback = None,
    map: Rules = None,
    profile: str | None = None,
    budget: Budget = None,
    label: Label = None,
    projects: Projects = None,
    allow: Allow = None,
    allow_writers: Writers = None,
    public_repos: Public = None,
    runs_per_ticket: RunsPerTicket = None,
    poll_seconds: Poll = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Check a tracker's credentials, store them, and print the webhook's URL and secret. Asks for the token."""
    body = {**_body(locals()), "kind": kind.lower(), "token": read_secret(file)}
    with connect(simulate) as api:
        _print_setup(api.call("POST", "/v1/connections", body=body), as_json)


@commands.command()
def change(
    current_name: Annotated[str, typer.Argument(metavar="NAME")],
    name: Annotated[str | None, typer.Option("--rename")] = None,
    file: TokenFile = None,
    api_url: ApiUrl = None,
    username: Username = None,
    app_id: str | None = None,
    installation_id: str | None = None,
    secret_file: SecretFile = None,
    new_secret: Annotated[bool | None, typer.Option("--new-secret", help="Make and print a webhook secret.")] = None,
    team: Team = None,
    repo: Fallback = None,
    map: Rules = None,
    profile: str | None = None,
    budget: Budget = None,
    label: Label = None,
    projects: Projects = None,
    allow: Allow = None,
    allow_writers: Writers = None,
    public_repos: Public = None,
    runs_per_ticket: RunsPerTicket = None,
    poll_seconds: Poll = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change a connection. A list replaces the old one, and '' clears an option. With none, replace its token."""
    body = _body(locals())
    if file or not body:
        body["token"] = read_secret(file)
    with connect(simulate) as api:
        changed = api.call("PATCH", "/v1/connections", current_name, body=body)
    if new_secret:
        _print_setup(changed, as_json)
    else:
        show(changed, _COLUMNS, as_json)


@commands.command("list")
def list_connections(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List connections."""
    with connect(simulate) as api:
        show(api.pages("/v1/connections"), _COLUMNS, as_json)


@commands.command("show")
def show_connection(name: str, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Print a connection's settings and its webhook's URL."""
    with connect(simulate) as api:
        connection = api.call("GET", "/v1/connections", name)
    if as_json:
        print_json(connection)
    else:
        print_table(("SETTING", "VALUE"), connection.items())


@commands.command()
def remove(name: str, simulate: Simulate = None) -> None:
    """Remove a connection, with its log and unsent comments. Its runs stay."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/connections", name)


@commands.command("test")
def try_connection(
    name: str,
    ticket: Annotated[str, typer.Argument(help="Its URL, or a key such as SHOP-12 or acme/shop#12.")],
    comment: Annotated[bool, typer.Option("--comment", help="Also have a worker post a comment there.")] = False,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Read a ticket, and say what labelling it would do. Spends nothing."""
    with connect(simulate) as api:
        result = api.call("POST", "/v1/connections", name, "test", body={"ticket": ticket, "comment": comment})
    if as_json:
        print_json(result)
    else:
        note(f"{result['ticket']}: {result['title']} ({len(result['request']):,} characters with its discussion)")
        if result["runs"]:
            show({"items": result["runs"]}, "repo team profile posts", False)
        if comment:
            note("The comment is queued. `planyard deliveries list` shows how it went.")
    if result["reason"]:
        note(result["reason"])
        raise typer.Exit(1)


@commands.command()
def log(
    name: str,
    status: Annotated[str | None, typer.Option(help="pending, acted, ignored, refused or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """List the events that came in, newest first, with what was done or why nothing was."""
    with connect(simulate) as api:
        path = f"/v1/connections/{quote(name, safe='')}/events"
        show(api.pages(path, limit, **given(status=status)), _EVENT_COLUMNS, as_json)


@commands.command()
def replay(name: str, event_id: str, simulate: Simulate = None, as_json: AsJson = False) -> None:
    """Take up a failed or ignored event again."""
    with connect(simulate) as api:
        show(api.call("POST", "/v1/connections", name, "events", event_id, "replay"), _EVENT_COLUMNS, as_json)
