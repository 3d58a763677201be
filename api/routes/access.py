"""Teams, keys and links to the console."""

from uuid import UUID

from fastapi import APIRouter

from api.dependencies import Caller, Paging, Service
from models.admin import CreatedKey, KeyChange, KeyView, LoginLink, NewKey, NewTeam, TeamChange, TeamView
from models.fields import Name, Page
from planyard import teams
from planyard.access import keys, sign_ins

router = APIRouter(prefix="/v1", tags=["access"])


@router.post("/teams", status_code=201)
def add_team(new: NewTeam, runtime: Service, actor: Caller) -> TeamView:
    with runtime.transaction() as session:
        return teams.add_team(session, actor, new)


@router.get("/teams")
def list_teams(runtime: Service, actor: Caller, page: Paging) -> Page[TeamView]:
    with runtime.transaction() as session:
        return teams.list_teams(session, actor, page.cursor, page.limit)


@router.patch("/teams/{name}")
def change_team(name: Name, change: TeamChange, runtime: Service, actor: Caller) -> TeamView:
    """A null budget removes the cap. Runs that the budget had paused resume."""
    with runtime.transaction() as session:
        return teams.change_team(session, actor, name, change)


@router.delete("/teams/{name}", status_code=204)
def remove_team(name: Name, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        teams.remove_team(session, actor, name)


@router.post("/keys", status_code=201)
def create_key(new: NewKey, runtime: Service, actor: Caller) -> CreatedKey:
    """Also creates the team if it is new."""
    with runtime.transaction() as session:
        return keys.create_key(session, actor, new)


@router.get("/keys")
def list_keys(runtime: Service, actor: Caller, page: Paging) -> Page[KeyView]:
    with runtime.transaction() as session:
        return keys.list_keys(session, actor, page.cursor, page.limit)


@router.patch("/keys/{key_id}")
def change_key(key_id: UUID, change: KeyChange, runtime: Service, actor: Caller) -> KeyView:
    with runtime.transaction() as session:
        return keys.change_key(session, actor, key_id, change)


@router.delete("/keys/{key_id}", status_code=204)
def remove_key(key_id: UUID, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        keys.remove_key(session, actor, key_id)


@router.post("/login-links", status_code=201)
def create_login_link(runtime: Service, actor: Caller) -> LoginLink:
    with runtime.transaction() as session:
        return sign_ins.issue_link(session, runtime.settings, actor)
