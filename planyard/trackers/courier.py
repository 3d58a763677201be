"""Running the inbox, the outbox and the polls.

Each connection and endpoint is served by one thread of one worker at a time. That keeps a ticket's events in order
and its comment single, and a service that is slow holds up no other.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from uuid import UUID

import structlog
from sqlalchemy import ColumnElement, exists, func, literal, or_, select, union_all

from models.tables import Connection, Delivery, Endpoint, InboundEvent
from planyard.db import OUTAGES, database_url
from planyard.outbox.locks import Locks
from planyard.runtime import Runtime
from planyard.trackers.adapters import tracker_for
from planyard.trackers.callbacks import callback_is_due, send_next_callback
from planyard.trackers.comments import comment_is_due, send_next_comment
from planyard.trackers.flow import act_on_next, event_is_due
from planyard.trackers.polling import poll, poll_is_due

_THREADS = 16

log = structlog.get_logger()


def _is_open[Row: (Connection, Endpoint)](table: type[Row]) -> ColumnElement[bool]:
    return or_(table.held_until.is_(None), table.held_until <= func.now())


_HAS_EVENT = exists().where(InboundEvent.connection_id == Connection.id, event_is_due())
_HAS_CALLBACK = exists().where(Delivery.endpoint_id == Endpoint.id, callback_is_due())
_WITH_WORK = union_all(
    select(literal("tickets"), Connection.id).where(
        _is_open(Connection), or_(_HAS_EVENT, comment_is_due(False), comment_is_due(True))
    ),
    select(literal("poll"), Connection.id).where(_is_open(Connection), poll_is_due()),
    select(literal("callbacks"), Endpoint.id).where(_is_open(Endpoint), Endpoint.enabled, _HAS_CALLBACK),
)


class Courier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._locks = runtime, Locks(database_url(runtime.settings))
        self._threads = ThreadPoolExecutor(_THREADS, "courier")
        self._rounds: dict[tuple[str, UUID], Future[None]] = {}
        self._steps: dict[str, Callable[[UUID], bool]] = {
            "tickets": self._ticket_step,
            "poll": self._poll_step,
            "callbacks": self._callback_step,
        }
        self._closing = False

    def dispatch(self) -> list[Future[None]]:
        """Starts on whatever is due, and returns all that is under way."""
        self._rounds = {key: future for key, future in self._rounds.items() if not future.done()}
        with self._runtime.transaction() as session:
            for job, row_id in session.execute(_WITH_WORK):
                if (job, row_id) not in self._rounds:
                    self._rounds[job, row_id] = self._threads.submit(self._round, job, row_id)
        return list(self._rounds.values())

    def close(self) -> None:
        self._closing = True
        self._threads.shutdown(cancel_futures=True)
        self._locks.close()

    def _round(self, job: str, row_id: UUID) -> None:
        try:
            with self._locks.attempt(f"{job} {row_id}") as is_ours:
                while is_ours and not self._closing and self._steps[job](row_id):
                    pass
        except OUTAGES:
            log.warning("courier.database_away", job=job)
        except Exception:
            log.exception("courier.failed", job=job)

    def _ticket_step(self, connection_id: UUID) -> bool:
        if not (connection := self._load(Connection, connection_id)):
            return False
        runtime, tracker = self._runtime, tracker_for(connection, self._runtime.settings)
        return (
            send_next_comment(runtime, tracker, is_bulk=False)
            or act_on_next(runtime, tracker)
            or send_next_comment(runtime, tracker, is_bulk=True)
        )

    def _poll_step(self, connection_id: UUID) -> bool:
        if connection := self._load(Connection, connection_id, poll_is_due()):
            tracker = tracker_for(connection, self._runtime.settings)
            tracker.is_wanted = lambda: not self._closing
            poll(self._runtime, tracker)
        return False

    def _callback_step(self, endpoint_id: UUID) -> bool:
        endpoint = self._load(Endpoint, endpoint_id, Endpoint.enabled.is_(True))
        return endpoint is not None and send_next_callback(self._runtime, endpoint)

    def _load[Row: (Connection, Endpoint)](
        self, table: type[Row], row_id: UUID, *conditions: ColumnElement[bool]
    ) -> Row | None:
        """Afresh for each step, so that a change, a removal or a rate limit takes effect at once."""
        with self._runtime.transaction() as session:
            return session.scalar(select(table).where(table.id == row_id, _is_open(table), *conditions))
