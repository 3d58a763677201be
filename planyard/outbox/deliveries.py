"""The outbox's rows: arming, settling, listing and replaying them."""

from uuid import UUID

from sqlalchemy import ColumnElement, Uuid, any_, cast, func, literal, select, update
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.orm import Session, joinedload

from models.fields import Json, Page
from models.tables import Delivery, TicketComment
from models.trackers import DeliveryStatus, DeliveryView
from planyard.access.actors import Actor
from planyard.db import newest_first
from planyard.errors import Conflict, NotFound

SENT: Json = {"status": "sent", "due_at": None, "reason": None, "attempts": Delivery.attempts + 1}
_AFRESH: Json = {"status": "pending", "due_at": func.now(), "attempts": 0, "generation": Delivery.generation + 1}
_WHOLE = select(Delivery).options(*map(joinedload, (Delivery.connection, Delivery.comment, Delivery.endpoint)))


def arm(session: Session, comment_ids: list[UUID], is_bulk: bool = False) -> list[UUID]:
    """Have these comments brought up to date."""
    session.flush()
    rows = select(
        func.gen_random_uuid(), TicketComment.connection_id, TicketComment.id, func.clock_timestamp(), literal(is_bulk)
    ).where(TicketComment.id == any_(cast(comment_ids, ARRAY(Uuid))))
    statement = (
        insert(Delivery)
        .from_select(["id", "connection_id", "comment_id", "due_at", "is_bulk"], rows)
        .on_conflict_do_update(index_elements=["comment_id"], set_={**_AFRESH, "is_bulk": is_bulk})
    )
    return list(session.scalars(statement.returning(Delivery.id)))


def first_due(session: Session, *conditions: ColumnElement[bool]) -> Delivery | None:
    due = _WHOLE.where(Delivery.due_at <= func.now(), *conditions)
    return session.scalar(due.order_by(Delivery.due_at).limit(1))


def settle(session: Session, delivery: Delivery, values: Json) -> None:
    unchanged = update(Delivery).where(Delivery.id == delivery.id, Delivery.generation == delivery.generation)
    session.execute(unchanged.values(values))


def count_failed(session: Session) -> int:
    return session.scalars(select(func.count()).where(Delivery.status == "failed")).one()


def list_deliveries(
    session: Session, actor: Actor, status: DeliveryStatus | None, cursor: str | None, limit: int
) -> Page[DeliveryView]:
    actor.require("administer")
    query = _WHOLE.where(Delivery.status == status) if status else _WHOLE
    rows, cursor = newest_first(session, query, Delivery, cursor, limit)
    return Page(items=[_view(row) for row in rows], next_cursor=cursor)


def replay_delivery(session: Session, actor: Actor, delivery_id: UUID) -> DeliveryView:
    """A callback keeps its id and body. A comment is edited if it exists."""
    actor.require("administer")
    session.execute(update(Delivery).where(Delivery.id == delivery_id).values(_AFRESH))
    if (row := session.scalar(_WHOLE.where(Delivery.id == delivery_id))) is None:
        raise NotFound(f"There is no delivery with the id {delivery_id}.")
    if row.endpoint and not row.endpoint.enabled:
        raise Conflict(f"The endpoint '{row.endpoint.name}' is disabled. Enable it first.")
    if row.comment:
        row.comment.body_sha256 = None
    return _view(row)


def replay_failed(session: Session, actor: Actor) -> int:
    actor.require("administer")
    failed = update(Delivery).where(Delivery.status == "failed").values(_AFRESH)
    return len(session.scalars(failed.returning(Delivery.id)).all())


def _view(row: Delivery) -> DeliveryView:
    destination = row.connection or row.endpoint
    assert destination
    return DeliveryView(
        **{name: getattr(row, name) for name in ("id", "batch_id", "status", "attempts", "reason", "due_at")},
        kind="comment" if row.comment else "callback",
        destination=destination.name,
        subject=row.comment.ticket if row.comment else row.type or "",
        run_id=row.comment.run_id if row.comment else row.run_id,
        created_at=row.created_at,
    )
