"""Registering the endpoints that get callbacks."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.fields import Page
from models.tables import Endpoint, Team
from models.trackers import ChangedEndpoint, EndpointChange, EndpointView, NewEndpoint
from planyard.access.actors import Actor
from planyard.access.teams import find_team
from planyard.db import newest_first, unique_name
from planyard.settings import Settings
from planyard.trackers.destinations import checked_url, find, free_name, new_secret
from planyard.vault import seal


def add_endpoint(session: Session, settings: Settings, actor: Actor, new: NewEndpoint) -> ChangedEndpoint:
    actor.require("administer")
    row = Endpoint(name=free_name(session, Endpoint, "callback"), events=["run", "batch"], enabled=True)
    return _save(session, settings, row, new.model_copy(update={"new_secret": True}))


def change_endpoint(
    session: Session, settings: Settings, actor: Actor, name: str, change: EndpointChange
) -> ChangedEndpoint:
    return _save(session, settings, find(session, actor, Endpoint, name), change)


def list_endpoints(session: Session, actor: Actor, cursor: str | None, limit: int) -> Page[EndpointView]:
    actor.require("administer")
    rows, cursor = newest_first(session, select(Endpoint), Endpoint, cursor, limit)
    return Page(items=[_view(session, row) for row in rows], next_cursor=cursor)


def remove_endpoint(session: Session, actor: Actor, name: str) -> None:
    session.delete(find(session, actor, Endpoint, name))


def _save(session: Session, settings: Settings, row: Endpoint, change: EndpointChange) -> ChangedEndpoint:
    if change.url:
        url = checked_url("url", change.url)
        row.encrypted_url, row.origin = seal(settings, str(url)), f"{url.scheme}://{url.netloc.decode()}"
    if "team" in change.model_fields_set:
        row.team_id = find_team(session, change.team).id if change.team else None
    for field, value in change.model_dump(include={"name", "events", "enabled"}, exclude_none=True).items():
        setattr(row, field, value)
    if secret := new_secret() if change.new_secret else None:
        row.encrypted_secret = seal(settings, secret)
    with unique_name(session, "callback endpoint", row.name):
        session.add(row)
    return ChangedEndpoint(**dict(_view(session, row)), secret=secret)


def _view(session: Session, row: Endpoint) -> EndpointView:
    team = session.get_one(Team, row.team_id).name if row.team_id else None
    stored = {name: getattr(row, name) for name in EndpointView.model_fields.keys() - {"team"}}
    return EndpointView(**stored, team=team)
