"""Finding teams. Managing them involves budgets and runs, and is in `planyard.teams`."""

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.tables import Team
from planyard.errors import NotFound

live_teams = select(Team).where(Team.removed_at.is_(None))


def find_team(session: Session, name: str) -> Team:
    if team := session.scalar(live_teams.where(Team.name == name)):
        return team
    raise NotFound(f"There is no team named '{name}'. Add it with `planyard teams add`.")


def ensure_team(session: Session, name: str) -> Team:
    session.execute(insert(Team).values(name=name).on_conflict_do_nothing())
    return find_team(session, name)
