"""A worker's leases, and the heartbeat that keeps them all."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from sqlalchemy import ColumnElement, SQLColumnExpression, any_, delete, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from models.tables import Run, Worker
from planyard.db import connect, database_url, seconds_from_now
from planyard.provider.switch import Switch
from planyard.settings import Settings


def is_alive(lease_seconds: float) -> ColumnElement[bool]:
    return Worker.heartbeat_at > seconds_from_now(-lease_seconds)


def is_renewed(lease: SQLColumnExpression[UUID | None], lease_seconds: float) -> ColumnElement[bool]:
    return exists().where(is_alive(lease_seconds), lease == any_(Worker.leases))


@dataclass(frozen=True)
class Lease:
    id: UUID = field(default_factory=uuid4)
    switch: Switch = field(default_factory=Switch)
    takes_slot: bool = True


class Leases:
    def __init__(self, settings: Settings) -> None:
        self.worker_id, self.home = uuid4(), settings.home.id
        self._slots, self._length = settings.slots, timedelta(seconds=settings.lease_seconds)
        # Its own connection, so that busy turns cannot starve the heartbeat.
        self._engine = connect(database_url(settings), connections=1)
        self._held: dict[UUID, Lease] = {}
        self._lock = threading.Lock()
        # By the database's clock: when unbroken contact began, and the last beat.
        self._contact: tuple[datetime, datetime] | None = None

    @property
    def busy(self) -> int:
        """Slots in use."""
        with self._lock:
            return sum(lease.takes_slot for lease in self._held.values())

    @contextmanager
    def new(self, takes_slot: bool = True) -> Iterator[Lease]:
        lease = Lease(takes_slot=takes_slot)
        with self._lock:
            self._held[lease.id] = lease
        try:
            yield lease
        finally:
            with self._lock:
                del self._held[lease.id]

    def beat(self) -> None:
        """Renew every lease, and cut off the attempts of runs that were cancelled."""
        with self._lock:
            held = dict(self._held)
        renewal = {"leases": list(held), "heartbeat_at": func.now()}
        statement = insert(Worker).values(id=self.worker_id, home=self.home, slots=self._slots, **renewal)
        statement = statement.on_conflict_do_update(index_elements=["id"], set_=renewal)
        cancelled = select(Run.lease).where(Run.leased_at.is_not(None), Run.status == "cancelled")
        try:
            with self._engine.begin() as connection:
                now = connection.scalars(statement.returning(Worker.heartbeat_at)).one()
                for lease_id in connection.scalars(cancelled):
                    if lease_id in held:
                        held[lease_id].switch.turn_off()
        except Exception:
            self._contact = None
            raise
        since, last = self._contact or (now, now)
        self._contact = (since if now - last < self._length / 2 else now, now)

    def may_expire_others(self, now: datetime) -> bool:
        """After an outage everyone's heartbeat is old, so each gets a whole lease in which to renew."""
        contact = self._contact
        return contact is not None and contact[1] - contact[0] >= self._length and now - contact[1] < self._length / 2

    def sign_off(self) -> None:
        with self._engine.begin() as connection:
            connection.execute(delete(Worker).where(Worker.id == self.worker_id))

    def close(self) -> None:
        self._engine.dispose()
