"""Signing in to the console. A sign-in stands for one or more keys, and ends when they are removed."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from sqlalchemy import ColumnElement, and_, delete, func, insert, select, update
from sqlalchemy.orm import Session

from models.admin import LoginLink
from models.tables import ApiKey, SignIn, Team
from planyard.access.actors import Actor
from planyard.errors import NotFound, Unauthenticated
from planyard.settings import Settings

_LINK_LIFE = timedelta(hours=1)


@dataclass(frozen=True)
class Membership:
    actor: Actor
    team: str


def begin(session: Session, settings: Settings, key_ids: Sequence[UUID]) -> str:
    """The token for the browser's cookie. The first key is the one in use."""
    return _issue(session, key_ids, timedelta(hours=settings.sign_in_hours), is_link=False)


def issue_link(session: Session, settings: Settings, actor: Actor) -> LoginLink:
    path = f"/login?token={_issue(session, [actor.key_id], _LINK_LIFE, is_link=True)}"
    return LoginLink(path=path, url=settings.console_url + path)


def redeem_link(session: Session, settings: Settings, token: str) -> str:
    key_id = session.scalar(delete(SignIn).where(_valid(token, is_link=True)).returning(SignIn.key_id))
    if key_id is None:
        raise Unauthenticated("This link was already used, or is over an hour old. `planyard login` prints a new one.")
    return begin(session, settings, [key_id])


def memberships(session: Session, token: str) -> list[Membership]:
    """The one in use comes first. Empty unless the token is a live sign-in."""
    rows = session.execute(
        select(ApiKey.id, ApiKey.name, ApiKey.team_id, ApiKey.role, Team.name)
        .join(SignIn, SignIn.key_id == ApiKey.id)
        .join(Team, Team.id == ApiKey.team_id)
        .where(_valid(token), ApiKey.removed_at.is_(None))
        .order_by(SignIn.in_use.desc(), Team.name, ApiKey.role)
    )
    return [Membership(Actor(key_id, name, team_id, role), team) for key_id, name, team_id, role, team in rows]


def switch(session: Session, token: str, key_id: UUID) -> None:
    chosen = update(SignIn).where(_valid(token)).values(in_use=SignIn.key_id == key_id).returning(SignIn.in_use)
    if not any(session.scalars(chosen).all()):
        raise NotFound("You are not in that team.")


def end(session: Session, token: str) -> None:
    session.execute(delete(SignIn).where(_valid(token)))


def _issue(session: Session, key_ids: Sequence[UUID], life: timedelta, is_link: bool) -> str:
    session.execute(delete(SignIn).where(SignIn.expires_at < func.now()))
    token = secrets.token_urlsafe(32)
    shared = {"sha256": _digest(token), "is_link": is_link, "expires_at": func.now() + life}
    session.execute(insert(SignIn).values([{**shared, "key_id": id, "in_use": id == key_ids[0]} for id in key_ids]))
    return token


def _valid(token: str, is_link: bool = False) -> ColumnElement[bool]:
    return and_(SignIn.sha256 == _digest(token), SignIn.is_link == is_link, SignIn.expires_at > func.now())


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
