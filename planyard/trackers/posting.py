"""Sending a batch's plans to the tickets that they came from."""

from collections import Counter
from uuid import UUID, uuid4

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from models.fields import Json
from models.tables import Connection, Run, TicketComment
from models.trackers import BatchPost, Posted
from planyard.access.actors import Actor
from planyard.batches.views import find_batch
from planyard.db import copy_rows
from planyard.errors import Invalid, NotFound
from planyard.outbox.deliveries import arm
from planyard.settings import Settings
from planyard.trackers.adapters import tracker_for
from planyard.trackers.adapters.base import Tracker
from planyard.trackers.routing import team_ids


def post_batch(session: Session, settings: Settings, actor: Actor, batch_id: UUID, post: BatchPost) -> Posted:
    """Posting again adds only the plans that are new. A ticket's earlier comment is edited, not joined by another."""
    actor.require("spend")
    # Locked, so that two posts at once do not both add a ticket's comment.
    batch = find_batch(session, actor, batch_id, lock=True)
    trackers = [tracker_for(row, settings) for row in _usable(session, actor, batch.team_id, post.connection)]
    known = {
        (row.connection_id, row.ticket.lower(), row.repo_id): row
        for row in session.execute(
            select(TicketComment.__table__, Run.created_at)
            .join(Run, Run.id == TicketComment.run_id)
            .where(TicketComment.connection_id.in_([tracker.connection.id for tracker in trackers]))
        )
    }
    skipped, newest = Counter[str](), dict[tuple[UUID, str, UUID], Json]()
    columns = select(Run.id, Run.repo_id, Run.status, Run.ticket, Run.created_at)
    for run in session.execute(columns.where(Run.batch_id == batch_id).order_by(Run.created_at)):
        places = [(tracker.connection, key) for tracker in trackers if (key := _address(tracker, run.ticket or {}))]
        if len(places) > 1:
            names = " and ".join(f"'{connection.name}'" for connection, _ in places)
            raise Invalid(f"{places[0][1]} could be a ticket of {names}. Name the connection.")
        if run.status != "succeeded" or not places:
            skipped["without a plan" if places else "with no ticket on a connection"] += 1
            continue
        connection, key = places[0]
        identity = (connection.id, key.lower(), run.repo_id)
        if (row := known.get(identity)) is None:
            place = {"connection_id": connection.id, "ticket": key, "repo_id": run.repo_id}
            newest[identity] = {"id": uuid4(), "run_id": run.id, **place}
        elif row.created_at < run.created_at:
            newest[identity] = {"id": row.id, "run_id": run.id, "is_confidential": False}
        else:
            skipped["posted already" if row.run_id == run.id else "with a newer plan on the ticket"] += 1
    copy_rows(session, TicketComment.__table__, [row for identity, row in newest.items() if identity not in known])
    if replaced := [row for identity, row in newest.items() if identity in known]:
        session.execute(update(TicketComment), replaced)
    return Posted(queued=len(arm(session, [row["id"] for row in newest.values()], is_bulk=True)), skipped=skipped)


def _usable(session: Session, actor: Actor, team_id: UUID, name: str | None) -> list[Connection]:
    rows = session.scalars(select(Connection).where(Connection.name == name) if name else select(Connection))
    if usable := [row for row in rows if actor.can("administer") or team_id in team_ids(row)]:
        return usable
    named = f" named '{name}'" if name else ""
    raise NotFound(f"Your team has no connection{named}. An admin adds one with `planyard connections add`.")


def _address(tracker: Tracker, ticket: Json) -> str | None:
    """A URL decides, since the same key can be another ticket on another site."""
    if (ticket.get("system") or tracker.connection.kind).lower() != tracker.connection.kind and not ticket.get("url"):
        return None
    return tracker.address(ticket.get("url") or ticket.get("key") or "")
