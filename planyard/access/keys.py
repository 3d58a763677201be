"""API keys. Each holds 256 random bits, so a plain hash is enough to store it."""

import hashlib
import secrets
from uuid import UUID

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from models.admin import CreatedKey, KeyChange, KeyView, NewKey
from models.fields import Page
from models.tables import ApiKey
from planyard.access.actors import Actor
from planyard.access.teams import ensure_team, find_team
from planyard.db import newest_first
from planyard.db.direct import Query, given
from planyard.errors import Conflict, NotFound, Unauthenticated

_OWNER = NewKey(team="default", role="admin", name="owner")
_live = select(ApiKey).where(ApiKey.removed_at.is_(None))
_HOLDER = Query(
    _live.with_only_columns(ApiKey.id, ApiKey.name, ApiKey.team_id, ApiKey.role).where(ApiKey.sha256 == given("digest"))
)


def authenticate(session: Session, key: str) -> Actor:
    found = _HOLDER.first(session, digest=_hash(key))
    if found is None:
        raise Unauthenticated("This API key is unknown or was removed. Make one with `planyard keys create`.")
    return Actor(*found)


def issue_key(session: Session, new: NewKey, key: str | None = None) -> CreatedKey:
    """Takes no actor: the first key is made by whoever can reach the database."""
    key = key or f"ply_{secrets.token_urlsafe(32)}"
    row = ApiKey(
        name=new.name or f"{new.team}-{new.role}",
        team=ensure_team(session, new.team),
        role=new.role,
        sha256=_hash(key),
        prefix=key[:10],
    )
    session.add(row)
    session.flush()
    return CreatedKey(**_view(row).model_dump(), key=key)


def ensure_owner_key(session: Session, key: str) -> None:
    """The home's owner can reach its database anyway, so their key is restored at every start."""
    team = ensure_team(session, _OWNER.team)
    session.refresh(team, with_for_update={"key_share": True})
    row = session.scalar(select(ApiKey).where(ApiKey.sha256 == _hash(key)))
    if row is None:
        issue_key(session, _OWNER, key)
    elif row.removed_at or row.role != "admin":
        row.team, row.role, row.removed_at = team, "admin", None


def create_key(session: Session, actor: Actor, new: NewKey) -> CreatedKey:
    actor.require("administer")
    return issue_key(session, new)


def list_keys(session: Session, actor: Actor, cursor: str | None, limit: int) -> Page[KeyView]:
    actor.require("administer")
    rows, cursor = newest_first(session, _live, ApiKey, cursor, limit)
    return Page(items=[_view(row) for row in rows], next_cursor=cursor)


def change_key(session: Session, actor: Actor, key_id: UUID, change: KeyChange) -> KeyView:
    row = _find(session, actor, key_id)
    if change.role not in (None, "admin"):
        _refuse_own_key(actor, row)
    row.name = change.name or row.name
    row.role = change.role or row.role
    if change.team:
        row.team = find_team(session, change.team)
    return _view(row)


def remove_key(session: Session, actor: Actor, key_id: UUID) -> None:
    row = _find(session, actor, key_id)
    _refuse_own_key(actor, row)
    row.removed_at = func.now()


def _refuse_own_key(actor: Actor, row: ApiKey) -> None:
    if row.id == actor.key_id:
        raise Conflict("That would lock you out. Use another admin key to demote or remove this one.")


def _find(session: Session, actor: Actor, key_id: UUID) -> ApiKey:
    actor.require("administer")
    if row := session.scalar(_live.where(ApiKey.id == key_id)):
        return row
    raise NotFound(f"There is no key with the id {key_id}.")


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _view(row: ApiKey) -> KeyView:
    return KeyView(
        id=row.id, name=row.name, team=row.team.name, role=row.role, prefix=row.prefix, created_at=row.created_at
    )
