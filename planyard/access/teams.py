"""Finding teams, and what belongs to them. Managing them involves budgets and runs, and is in `planyard.teams`."""

from uuid import UUID

from sqlalchemy import ColumnElement, select, true
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.tables import Batch, Run, Team
from planyard.access.actors import Actor
from planyard.errors import NotFound

live_teams = select(Team).where(Team.removed_at.is_(None))


def find_team(session: Session, name: str) -> Team:
    if team := session.scalar(live_teams.where(Team.name == name)):
        return team
    raise NotFound(f"There is no team named '{name}'. Add it with `planyard teams add`.")


def ensure_team(session: Session, name: str) -> Team:
    session.execute(insert(Team).values(name=name).on_conflict_do_nothing())
    return find_team(session, name)


def find_visible[Owned: (Run, Batch)](
    session: Session, actor: Actor, table: type[Owned], id: UUID, lock: bool = False
) -> Owned:
    """Another team's looks the same as none."""
    row = session.get(table, id, with_for_update={"key_share": True} if lock else None)
    if row is None or not actor.sees_team(row.team_id):
        raise NotFound(f"There is no {table.__name__.lower()} with the id {id}.")
    return row


def is_visible[Owned: (Run, Batch)](actor: Actor, table: type[Owned]) -> ColumnElement[bool]:
    return true() if actor.can("see_all_teams") else table.team_id == actor.team_id


def team_names(session: Session, actor: Actor) -> list[str]:
    return [team.name for team in session.scalars(live_teams.order_by(Team.name)) if actor.sees_team(team.id)]
