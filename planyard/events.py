"""A run's stored events."""

from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.runs import EventView
from models.tables import Event, Run


def record(session: Session, run: Run, type: str, **data: object) -> None:
    """The caller holds the run's row lock, so events commit in the order of their numbers."""
    run.event_count += 1
    session.add(Event(run_id=run.id, seq=run.event_count, type=type, data=data))
    changed_runs(session).add(run.id)


def changed_runs(session: Session) -> set[UUID]:
    """The runs whose watchers are told once this transaction commits."""
    changed: set[UUID] = session.info.setdefault("changed_runs", set())
    return changed


def since(session: Session, run_id: UUID, seq: int) -> list[EventView]:
    rows = session.scalars(select(Event).where(Event.run_id == run_id, Event.seq > seq).order_by(Event.seq))
    return [EventView(seq=row.seq, type=row.type, data=row.data) for row in rows]
