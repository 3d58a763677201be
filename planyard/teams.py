"""Managing teams and their monthly budgets."""

from datetime import UTC, datetime
from decimal import Decimal

from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session

from models.admin import NewTeam, Spend, TeamChange, TeamView
from models.fields import Page
from models.runs import UNFINISHED
from models.tables import ApiKey, Run, Team, TeamMonth
from planyard.access.actors import Actor
from planyard.access.teams import find_team, live_teams
from planyard.billing.budgets import lock_month, month_of, spend_of
from planyard.db import newest_first, unique_name
from planyard.errors import Conflict
from planyard.runs.control import resume_paused

# What finance may change about a team.
_CHARGEBACK = {"cost_centre", "markup_percent"}


def add_team(session: Session, actor: Actor, new: NewTeam) -> TeamView:
    actor.require("administer")
    team = Team(**new.model_dump(exclude_none=True))
    with unique_name(session, "team", new.name):
        session.add(team)
    return _view(session, team)


def list_teams(session: Session, actor: Actor, cursor: str | None, limit: int) -> Page[TeamView]:
    query = live_teams if actor.can("see_all_teams") else live_teams.where(Team.id == actor.team_id)
    teams, cursor = newest_first(session, query, Team, cursor, limit)
    return Page(items=[_view(session, team) for team in teams], next_cursor=cursor)


def change_team(session: Session, actor: Actor, name: str, change: TeamChange) -> TeamView:
    actor.require("keep_books" if change.model_fields_set and change.model_fields_set <= _CHARGEBACK else "administer")
    team = find_team(session, name)
    if "cost_centre" in change.model_fields_set:
        team.cost_centre = change.cost_centre
    if "markup_percent" in change.model_fields_set:
        team.markup_percent = change.markup_percent or Decimal(0)
    if "monthly_budget_usd" in change.model_fields_set:
        # It may go below what is spent: that is how an admin stops a team's spending.
        month = lock_month(session, team.id, datetime.now(UTC))
        team.monthly_budget_usd = month.budget_usd = change.monthly_budget_usd
        resume_paused(session, "team_budget", Run.team_id == team.id)
    with unique_name(session, "team", change.name or name):
        team.name = change.name or name
    return _view(session, team)


def remove_team(session: Session, actor: Actor, name: str) -> None:
    """Its keys stop working. Its runs and their cost stay on record."""
    actor.require("administer")
    team = find_team(session, name)
    if team.id == actor.team_id:
        raise Conflict("That would lock you out. Remove this team with an admin key from another team.")
    if session.scalar(select(exists().where(Run.team_id == team.id, Run.status.in_(UNFINISHED)))):
        raise Conflict(f"The team '{name}' has unfinished runs. Cancel them, or let them finish.")
    team.removed_at = func.now()
    session.execute(
        update(ApiKey).where(ApiKey.team_id == team.id, ApiKey.removed_at.is_(None)).values(removed_at=func.now())
    )


def _view(session: Session, team: Team) -> TeamView:
    month = session.get(TeamMonth, (team.id, month_of(datetime.now(UTC)))) or TeamMonth(
        budget_usd=team.monthly_budget_usd, cost_usd=Decimal(0), unknown_usd=Decimal(0), held_usd=Decimal(0)
    )
    return TeamView(
        name=team.name,
        monthly_budget_usd=team.monthly_budget_usd,
        cost_centre=team.cost_centre,
        markup_percent=team.markup_percent,
        this_month=Spend(**spend_of(month)),
        created_at=team.created_at,
    )
