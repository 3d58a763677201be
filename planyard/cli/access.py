"""`teams` and `keys`."""

from typing import Annotated, Any

import typer
lazy from pydantic import ValidationError

from planyard.cli.options import AsJson, Simulate, connect, dollars, given, group
from planyard.cli.output import print_json, show
from planyard.errors import Invalid, describe_faults
lazy from models.admin import NewKey
lazy from planyard.access.keys import issue_key
lazy from planyard.cli.client import settings_for
lazy from planyard.cli.service import migrated_database

team_commands = group("Manage teams and their monthly budgets.")
key_commands = group("Manage API keys.")

MonthlyBudget = Annotated[str | None, typer.Option(metavar="USD", help="Per UTC month; 'none' for no cap.")]

CostCentre = Annotated[str | None, typer.Option(help="For runs submitted from now on; '' for none.")]
Markup = Annotated[str | None, typer.Option(metavar="PERCENT", help="Added to the team's statements.")]

_ROLES = "viewer, member, finance or admin."
_TEAM_COLUMNS = (
    "name monthly_budget_usd cost_centre markup_percent this_month.cost_usd this_month.unknown_usd this_month.held_usd"
)
_KEY_COLUMNS = "id name team role prefix created_at"


def _team_fields(budget: str | None, cost_centre: str | None, markup: str | None) -> dict[str, Any]:
    fields = given(
        monthly_budget_usd=dollars(budget), cost_centre=cost_centre, markup_percent=markup and markup.rstrip("% ")
    )
    return {name: None if value.lower() in ("", "none") else value for name, value in fields.items()}


@team_commands.command("add")
def add_team(
    name: str,
    monthly_budget: MonthlyBudget = None,
    cost_centre: CostCentre = None,
    markup: Markup = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Add a team."""
    with connect(simulate) as api:
        show(
            api.call("POST", "/v1/teams", body={"name": name, **_team_fields(monthly_budget, cost_centre, markup)}),
            _TEAM_COLUMNS,
            as_json,
        )


@team_commands.command("list")
def list_teams(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List teams, with this month's spend."""
    with connect(simulate) as api:
        show(api.pages("/v1/teams"), _TEAM_COLUMNS, as_json)


@team_commands.command("change")
def change_team(
    name: str,
    rename: str | None = None,
    monthly_budget: MonthlyBudget = None,
    cost_centre: CostCentre = None,
    markup: Markup = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change a team. Runs that its budget had paused resume."""
    with connect(simulate) as api:
        body = {**given(name=rename), **_team_fields(monthly_budget, cost_centre, markup)}
        show(api.call("PATCH", "/v1/teams", name, body=body), _TEAM_COLUMNS, as_json)


@team_commands.command("remove")
def remove_team(name: str, simulate: Simulate = None) -> None:
    """Remove a team and its keys. Its runs and their cost stay on record."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/teams", name)


@key_commands.command("create")
def create_key(
    team: Annotated[str, typer.Option(help="Created if it is new.")],
    role: Annotated[str, typer.Option(help=_ROLES)] = "member",
    name: Annotated[str | None, typer.Option(help="Who or what holds it; recorded on each run.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, once. Without PLANYARD_URL this goes straight to the database."""
    try:
        new = NewKey.model_validate({"team": team, "role": role, "name": name})
    except ValidationError as error:
        raise Invalid(describe_faults(error.errors())) from None
    settings = settings_for(simulate)
    if settings.url:
        with connect(settings.simulate) as api:
            created = api.call("POST", "/v1/keys", body=new.model_dump())
    else:
        with migrated_database(settings) as session:
            created = issue_key(session, new).model_dump(mode="json")
    if as_json:
        print_json(created)
    else:
        print(created["key"])


@key_commands.command("list")
def list_keys(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List keys."""
    with connect(simulate) as api:
        show(api.pages("/v1/keys"), _KEY_COLUMNS, as_json)


@key_commands.command("change")
def change_key(
    key_id: str,
    name: str | None = None,
    team: str | None = None,
    role: Annotated[str | None, typer.Option(help=_ROLES)] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change a key's name, team or role."""
    with connect(simulate) as api:
        show(api.call("PATCH", "/v1/keys", key_id, body=given(name=name, team=team, role=role)), _KEY_COLUMNS, as_json)


@key_commands.command("remove")
def remove_key(key_id: str, simulate: Simulate = None) -> None:
    """Revoke a key, with immediate effect."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/keys", key_id)
