"""Taking in webhooks, and the log of what became of each event."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs
from uuid import UUID

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.fields import Json, Page, storable
from models.tables import Connection, HeardProject, InboundEvent
from models.trackers import InboundStatus, InboundView
from planyard.access.actors import Actor
from planyard.db import newest_first
from planyard.errors import Conflict, NotFound, Unauthenticated
from planyard.runtime import Runtime
from planyard.trackers.adapters import tracker_for
from planyard.trackers.adapters.base import Headers, Tracker
from planyard.trackers.destinations import find
from planyard.trackers.facts import Ignored, Trigger, command_in

KEPT = timedelta(days=30)
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def receive(runtime: Runtime, connection_id: UUID, headers: Headers, body: bytes) -> str:
    """Verifies and stores the event, and says what will become of it. The tracker is not called."""
    with runtime.transaction() as session:
        if (connection := session.get(Connection, connection_id)) is None:
            raise NotFound("There is no such connection. It may have been removed.")
        tracker = tracker_for(connection, runtime.settings)
        try:
            tracker.verify(headers, body)
        except Unauthenticated as error:
            refusal = error
            # A row an hour for each cause, so that strangers cannot fill the log.
            fingerprint = f"{datetime.now(UTC):%F %H} {error}"
            _store(session, connection, fingerprint, source="webhook", status="refused", reason=str(error))
        else:
            return _accept(session, tracker, headers, body)
    raise refusal


def _accept(session: Session, tracker: Tracker, headers: Headers, body: bytes) -> str:
    connection, trigger = tracker.connection, None
    try:
        # GitHub's default content type wraps the JSON in a form.
        payload = json.loads(parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body)
        if project := tracker.project_in(payload):
            heard = insert(HeardProject).values(connection_id=connection.id, project=storable(project)[:500])
            session.execute(heard.on_conflict_do_nothing())
        trigger = tracker.parse(headers, payload)
        screen(tracker, trigger)
    except Ignored as ignored:
        reason = str(ignored)
    except _MISSHAPEN:
        reason = f"The body is not a {tracker.title} event in JSON."
    else:
        return "Accepted." if enqueue(session, connection, trigger, "webhook") else "Already received."
    fingerprint = hashlib.sha256(body).hexdigest()
    reason = storable(reason)[:300]
    _store(session, connection, fingerprint, source="webhook", status="ignored", reason=reason, **_about(trigger))
    return f"Ignored. {reason}"


def screen(tracker: Tracker, trigger: Trigger) -> None:
    """Raises `Ignored` for what can be dismissed without asking the tracker."""
    # Planyard adds no labels, so one from its own account is from the person whose token it uses.
    if trigger.comment and trigger.person.is_same(tracker.account):
        raise Ignored("The comment is from this connection's own account.")
    if trigger.person.is_bot:
        raise Ignored(f"{trigger.person.name} is a bot.")
    if trigger.comment and not command_in(trigger.comment.body):
        raise Ignored("The comment does not start with /plan.")


def enqueue(session: Session, connection: Connection, trigger: Trigger, source: str) -> bool:
    """False if it is known already. Delivery ids are mostly unsigned, so it is known by its content."""
    labelling = f"label {trigger.ticket.lower()} {trigger.person.handle} {trigger.at:%F %T}"
    return _store(
        session,
        connection,
        f"comment {trigger.comment.id}" if trigger.comment else labelling,
        source=source,
        status="pending",
        due_at=func.clock_timestamp(),
        trigger=trigger.model_dump(mode="json"),
        **_about(trigger),
    )


def _about(trigger: Trigger | None) -> Json:
    return {"ticket": trigger.ticket, "person": trigger.person.name} if trigger else {}


def _store(session: Session, connection: Connection, fingerprint: str, **values: object) -> bool:
    row = insert(InboundEvent).values(connection_id=connection.id, fingerprint=fingerprint[:600], **values)
    return session.scalar(row.on_conflict_do_nothing().returning(InboundEvent.id)) is not None


def list_events(
    session: Session, actor: Actor, name: str, status: InboundStatus | None, cursor: str | None, limit: int
) -> Page[InboundView]:
    query = select(InboundEvent).where(InboundEvent.connection_id == find(session, actor, Connection, name).id)
    query = query.where(InboundEvent.status == status) if status else query
    rows, cursor = newest_first(session, query, InboundEvent, cursor, limit)
    return Page(items=[InboundView.model_validate(row, from_attributes=True) for row in rows], next_cursor=cursor)


def replay_event(session: Session, actor: Actor, name: str, event_id: UUID) -> InboundView:
    """For one that failed or was ignored for a cause that has since been mended."""
    connection, row = find(session, actor, Connection, name), session.get(InboundEvent, event_id, with_for_update=True)
    if row is None or row.connection_id != connection.id:
        raise NotFound(f"There is no event with the id {event_id}.")
    if not row.trigger:
        raise Conflict("This event was acted on already, or asked for nothing.")
    row.status, row.due_at, row.attempts, row.reason = "pending", datetime.now(UTC), 0, None
    return InboundView.model_validate(row, from_attributes=True)


def forget_events(session: Session) -> None:
    """Those that were acted on stay, so that a replayed webhook is still known."""
    is_old = InboundEvent.created_at < func.now() - KEPT
    session.execute(delete(InboundEvent).where(is_old, InboundEvent.status.not_in(("acted", "pending"))))
