"""Connections to Postgres, and paging."""

import base64
import json
import select
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, cast
from uuid import UUID

import psycopg
from psycopg.sql import SQL, Identifier
from sqlalchemy import (
    URL,
    ColumnElement,
    Engine,
    FromClause,
    Select,
    create_engine,
    event,
    func,
    literal,
    make_url,
    tuple_,
)
from sqlalchemy.exc import ArgumentError, DisconnectionError, IntegrityError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session
from sqlalchemy.pool import ConnectionPoolEntry

from planyard.errors import Conflict, Invalid
from planyard.settings import Settings

# Errors that say nothing against the work itself, so that trying again can help.
OUTAGES = (OperationalError, InterfaceError, PoolTimeout, psycopg.OperationalError)

# The transaction's start and the present moment, by the database's clock: the only one that all processes share.
NOW, CLOCK = func.now(), func.clock_timestamp()

_TRUSTED_SECONDS = 1
_CONNECT = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "application_name": "planyard",
    "client_encoding": "utf8",
    # A frozen process must not keep a run or a budget locked.
    "options": "-c timezone=UTC -c idle_in_transaction_session_timeout=30s -c jit=off",
}


def database_url(settings: Settings) -> URL:
    """The database of this mode: simulated work has one of its own, beside the real one."""
    try:
        url = make_url(settings.database_url or "").set(drivername="postgresql+psycopg")
    except ArgumentError, ValueError:
        raise Invalid("PLANYARD_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME.") from None
    name = url.database or "planyard"
    return url.set(database=f"{name}_simulated" if settings.simulate else name)


def connect(url: URL, connections: int = 10) -> Engine:
    engine = create_engine(
        url,
        pool_size=connections,
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={key: value for key, value in _CONNECT.items() if key not in url.query},
    )

    @event.listens_for(engine, "checkout")
    def replace_if_dead(connection: psycopg.Connection, entry: ConnectionPoolEntry, _proxy: object) -> None:
        """A ping, but only for a connection that has rested, or on which the server has said goodbye."""
        last_used, entry.info["used_at"] = entry.info.get("used_at", 0), time.monotonic()
        try:
            if time.monotonic() - last_used > _TRUSTED_SECONDS or _has_input(connection):
                engine.dialect.do_ping(cast(Any, connection))
        except psycopg.Error as error:
            raise DisconnectionError from error

    return engine


def _has_input(connection: psycopg.Connection) -> bool:
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


def seconds_from_now(seconds: float) -> ColumnElement[datetime]:
    return NOW + timedelta(seconds=seconds) if seconds else NOW


def copy_rows(session: Session, table: FromClause, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert with COPY, which is several times as fast as INSERT for thousands of rows."""
    if not rows:
        return
    names, driver = list(rows[0]), session.connection().connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    statement = SQL("COPY {} ({}) FROM STDIN").format(
        Identifier(table.description), SQL(", ").join(map(Identifier, names))
    )
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row([json.dumps(value) if isinstance(value := row[name], dict) else value for name in names])


@contextmanager
def unique_name(session: Session, kind: str, name: str) -> Iterator[None]:
    """Flushes the changes made inside it, and reports a name that is taken."""
    try:
        yield
        session.flush()
    except IntegrityError:
        raise Conflict(f"There is already a {kind} named '{name}'.") from None


BAD_CURSOR = "cursor: pass the next_cursor of the previous page, unchanged."


def newest_first[Row](
    session: Session, query: Select[Row], table: Any, cursor: str | None, limit: int
) -> tuple[Sequence[Row], str | None]:
    """One page of `table`'s rows, and the cursor of the next."""
    if cursor:
        try:
            created_at, last_id = json.loads(base64.urlsafe_b64decode(cursor))
            last = tuple_(literal(datetime.fromisoformat(created_at)), literal(UUID(last_id)))
        except ValueError, TypeError, AttributeError:
            raise Invalid(BAD_CURSOR) from None
        query = query.where(tuple_(table.created_at, table.id) < last)
    query = query.order_by(table.created_at.desc(), table.id.desc()).limit(limit + 1)
    rows: Sequence[Any] = session.scalars(query).all()
    if len(rows) <= limit:
        return rows, None
    position = json.dumps([rows[limit - 1].created_at.isoformat(), str(rows[limit - 1].id)])
    return rows[:limit], base64.urlsafe_b64encode(position.encode()).decode()
