"""Adding, changing, trying and removing tracker connections."""

from datetime import UTC, datetime
from uuid import uuid4

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from models.fields import Page
from models.tables import Connection, Delivery, InboundEvent, Team
from models.trackers import (
    ChangedConnection,
    ConnectionChange,
    ConnectionView,
    NewConnection,
    PlannedRoute,
    Trial,
    TrialResult,
)
from planyard.access.actors import Actor
from planyard.access.teams import find_team
from planyard.agent.profiles import choose_profile
from planyard.db import newest_first, unique_name
from planyard.errors import Invalid
from planyard.outbox.retries import faults_explained
from planyard.repos.credentials import tidy_secret
from planyard.repos.registry import find_repo
from planyard.runtime import Runtime
from planyard.settings import Settings
from planyard.trackers.adapters import TRACKERS, tracker_for
from planyard.trackers.destinations import checked_url, find, free_name, new_secret
from planyard.trackers.request import request_of
from planyard.trackers.routing import Router, may_show_plan, read_rule, serves, show_rule
from planyard.trackers.thread import Thread
from planyard.vault import seal

_LOGIN = {"api_url", "token", "username", "app_id", "installation_id"}
_CAN_BE_NONE = {"username", "app_id", "installation_id", "repo", "profile", "budget_usd"}
_DEFAULTS = {
    "label": "plan", "projects": [], "allow": [], "allow_writers": True, "public_repos": [], "runs_per_ticket": 10,
    "poll_seconds": 60,
}  # fmt: skip


def add_connection(runtime: Runtime, actor: Actor, new: NewConnection) -> ChangedConnection:
    actor.require("administer")
    row = Connection(id=uuid4(), kind=new.kind, key_id=actor.key_id, team_id=actor.team_id, rules=[], **_DEFAULTS)
    row.api_url, row.created_at = TRACKERS[new.kind].default_api_url or "", datetime.now(UTC)
    return _save(runtime, actor, row, new)


def change_connection(runtime: Runtime, actor: Actor, name: str, change: ConnectionChange) -> ChangedConnection:
    with runtime.transaction() as session:
        row = find(session, actor, Connection, name)
    return _save(runtime, actor, row, change)


def list_connections(
    session: Session, settings: Settings, actor: Actor, cursor: str | None, limit: int
) -> Page[ConnectionView]:
    actor.require("administer")
    rows, cursor = newest_first(session, select(Connection), Connection, cursor, limit)
    return Page(items=[_view(session, settings, row) for row in rows], next_cursor=cursor)


def show_connection(session: Session, settings: Settings, actor: Actor, name: str) -> ConnectionView:
    return _view(session, settings, find(session, actor, Connection, name))


def remove_connection(session: Session, actor: Actor, name: str) -> None:
    """Its runs go on, and stay on record. Its log and its unsent comments go with it."""
    session.delete(find(session, actor, Connection, name))


def try_connection(runtime: Runtime, actor: Actor, name: str, trial: Trial) -> TrialResult:
    """Reads the ticket as a label would, and spends nothing."""
    with runtime.transaction() as session:
        connection = find(session, actor, Connection, name)
    tracker = tracker_for(connection, runtime.settings)
    if not (key := tracker.address(trial.ticket.strip())):
        example = "group/project#12" if tracker.is_forge else "SHOP-12"
        raise Invalid(f"ticket: give the URL of an issue on this {tracker.title}, or a key such as {example}.")
    with faults_explained():
        ticket = tracker.ticket(key)
        request = request_of(ticket, tracker.comments(ticket), tracker.account)
    with runtime.transaction() as session:
        is_served = serves(connection, ticket)
        runs = [
            PlannedRoute(
                repo=route.repo.name,
                team=session.get_one(Team, route.team_id).name,
                profile=route.profile or runtime.settings.default_profile,
                posts="plan" if may_show_plan(connection, ticket, route.repo) else "link",
            )
            for route in (Router(session, connection).routes(ticket) if is_served else [])
        ]
        why_not = "It matches no repository." if is_served else "Its project is not one of this connection's."
        notice = "This is a test: Planyard can comment here."
        return TrialResult(
            ticket=ticket.key,
            title=ticket.title,
            request=request,
            runs=runs,
            reason=None if runs else why_not,
            delivery_id=Thread(session, connection, ticket).notify(notice) if trial.comment else None,
        )


def _save(runtime: Runtime, actor: Actor, row: Connection, change: ConnectionChange) -> ChangedConnection:
    """`row` is in no session while the tracker checks its credentials."""
    settings, given = runtime.settings, change.model_fields_set
    if "poll_seconds" in given and not row.poll_seconds:
        # What happened while polling was off is not wanted.
        row.polled_at = datetime.now(UTC)
    for field in given & (_CAN_BE_NONE | _DEFAULTS.keys()):
        value = getattr(change, field)
        setattr(row, field, _DEFAULTS.get(field) if value is None else value)
    made = new_secret() if not change.secret and (change.new_secret or not row.encrypted_secret) else None
    if secret := made or change.secret:
        row.encrypted_secret = seal(settings, tidy_secret("secret", secret, is_key=False))
    with runtime.transaction() as session:
        _apply_routing(session, runtime, actor, row, change)
    if given & _LOGIN:
        _log_in(settings, row, change)
    with runtime.transaction() as session:
        row.name = change.name or row.name or free_name(session, Connection, row.kind)
        with unique_name(session, "connection", row.name):
            session.add(row)
        # Whatever was waiting to be tried again may work now.
        for table in (Delivery, InboundEvent):
            waiting = update(table).where(table.connection_id == row.id, table.due_at > func.now())
            session.execute(waiting.values(due_at=func.now()))
        return ChangedConnection(**dict(_view(session, settings, row)), secret=made)


def _apply_routing(session: Session, runtime: Runtime, actor: Actor, row: Connection, change: ConnectionChange) -> None:
    row.label = row.label.strip()
    if row.kind == "jira" and " " in row.label:
        raise Invalid("label: Jira's labels have no spaces.")
    if change.team:
        row.team_id = find_team(session, change.team).id
    if change.map is not None:
        row.rules = [read_rule(session, text) for text in change.map]
    for name in change.public_repos or []:
        find_repo(session, actor, name)
    if change.model_fields_set & {"team", "repo", "map", "profile"}:
        Router(session, row).check()
        for profile in filter(None, [row.profile, *(rule["profile"] for rule in row.rules)]):
            choose_profile(runtime.profiles, profile, None, None)
    if TRACKERS[row.kind].is_forge and (bare := [project for project in row.projects if "/" not in project]):
        raise Invalid(f"projects: write '{bare[0]}' with its owner or group, as in acme/shop.")


def _log_in(settings: Settings, row: Connection, change: ConnectionChange) -> None:
    if change.api_url:
        url = checked_url("api_url", change.api_url).copy_with(query=None, fragment=None)
        earlier, row.api_url = row.api_url, TRACKERS[row.kind].api_url_from(str(url).rstrip("/"))
        if row.api_url != earlier and not change.token:
            raise Invalid("token: give it again with a new api_url. A stored token is not sent to another address.")
    if not row.api_url:
        raise Invalid("api_url: give the address of your Jira, such as https://NAME.atlassian.net.")
    if (row.app_id or row.installation_id) and not (row.kind == "github" and row.app_id):
        raise Invalid("app_id and installation_id are for a GitHub App, which needs its app_id.")
    if change.token:
        if not change.token.lstrip("\ufeff").strip().isascii():
            raise Invalid("token: it has a character that no token has. Copy it again.")
        row.encrypted_token = seal(settings, tidy_secret("token", change.token, is_key=bool(row.app_id)))
    with faults_explained():
        row.account = tracker_for(row, settings).identify().model_dump()


def _view(session: Session, settings: Settings, row: Connection) -> ConnectionView:
    derived = {
        "account": tracker_for(row, settings).account.name,
        "webhook_url": f"{settings.console_url}/hooks/{row.id}",
        "team": session.get_one(Team, row.team_id).name,
        "map": [show_rule(session, rule) for rule in row.rules],
    }
    stored = {name: getattr(row, name) for name in ConnectionView.model_fields.keys() - derived.keys()}
    return ConnectionView.model_validate({**stored, **derived})
