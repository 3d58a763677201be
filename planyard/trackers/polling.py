"""Asking a tracker for the labels and commands that no webhook brought."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, func, select, update
from sqlalchemy.orm import Session

from models.fields import Json, storable
from models.tables import Connection, HeardProject
from planyard.db import seconds_from_now
from planyard.outbox.http import RemoteError
from planyard.outbox.retries import faults_explained, hold
from planyard.repos.sources import home_of
from planyard.runtime import Runtime
from planyard.trackers.adapters.base import Tracker
from planyard.trackers.facts import Ignored
from planyard.trackers.inbox import KEPT, enqueue, screen
from planyard.trackers.routing import Router

# Search indexes lag, and clocks differ.
_OVERLAP = timedelta(minutes=5)
# So that polling many projects uses at most 1,200 of an hour's requests.
_SECONDS_PER_REQUEST = 3


def poll_is_due() -> ColumnElement[bool]:
    return and_(Connection.poll_seconds > 0, Connection.poll_due_at <= func.now())


def poll(runtime: Runtime, tracker: Tracker) -> None:
    """The caller holds the connection's polling lock."""
    connection = tracker.connection
    with runtime.transaction() as session:
        began = session.scalars(select(func.now())).one()
        projects = _projects(session, tracker)
    # The log forgets older events, and would take them for new.
    since = max(connection.created_at, (connection.polled_at or connection.created_at) - _OVERLAP, began - KEPT)
    errors = list(_poll_each(runtime, tracker, projects, since))
    trouble = " ".join(map(str, errors)) if projects else "There is no project to poll. Name some with --project."
    wait = max(connection.poll_seconds, _SECONDS_PER_REQUEST * tracker.requests_made * runtime.settings.retry_seconds)
    values: Json = {"poll_due_at": seconds_from_now(wait), "poll_error": storable(trouble)[:1000] or None}
    # A project that is gone or hidden does not hold back the others.
    if all(error.is_final for error in errors) and len(errors) < max(len(projects), 1):
        values["polled_at"] = began
    with runtime.transaction() as session:
        for error in errors:
            hold(session, connection, error)
        session.execute(update(Connection).where(Connection.id == connection.id).values(values))


def _poll_each(
    runtime: Runtime, tracker: Tracker, projects: list[str | None], since: datetime
) -> Iterator[RemoteError]:
    for project in projects:
        try:
            with faults_explained():
                triggers = [trigger for trigger in tracker.recent(project, since) if trigger.at >= since]
        except RemoteError as error:
            yield error
            if error.hold_seconds is not None or error.http_status in (None, 401):
                return
            continue
        with runtime.transaction() as session:
            for trigger in sorted(triggers, key=lambda trigger: trigger.at):
                with suppress(Ignored):
                    screen(tracker, trigger)
                    enqueue(session, tracker.connection, trigger, "poll")


def _projects(session: Session, tracker: Tracker) -> list[str | None]:
    connection = tracker.connection
    if not tracker.is_forge:
        return list(connection.projects) if connection.projects and connection.kind == "jira" else [None]
    named = connection.projects or [
        *session.scalars(select(HeardProject.project).where(HeardProject.connection_id == connection.id)),
        *_in_rules(connection),
        *_homes(session, tracker),
    ]
    return list({project.lower(): project for project in named}.values())


def _in_rules(connection: Connection) -> Iterator[str]:
    for rule in connection.rules:
        kind, _, value = rule["rule"].rpartition("=")[0].partition(":")
        if kind.strip().lower().startswith(("project", "repo")) and "/" in value:
            yield value.strip()


def _homes(session: Session, tracker: Tracker) -> Iterator[str]:
    site = f"{home_of(f'{tracker.site}/-')}".removesuffix("-")
    for repo in Router(session, tracker.connection).mapped_repos():
        if (home := home_of(repo.source)) and home.startswith(site):
            yield home.removeprefix(site)
