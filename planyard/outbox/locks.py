"""Locks that last while a worker talks to an outside service, and end when the worker does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, func, select

from planyard.db import connect


class Locks:
    """Postgres advisory locks, all on one connection of their own."""

    def __init__(self, url: URL) -> None:
        self._engine = connect(url, 1).execution_options(isolation_level="AUTOCOMMIT")
        self._connection: Connection | None = None
        self._held: set[str] = set()
        self._mutex = threading.Lock()

    @contextmanager
    def attempt(self, name: str) -> Iterator[bool]:
        """Yields whether this thread got the lock."""
        with self._mutex:
            # Postgres would grant it to this connection twice.
            if got := name not in self._held and self._call("pg_try_advisory_lock", name):
                self._held.add(name)
        try:
            yield got
        finally:
            if got:
                with self._mutex:
                    self._held.remove(name)
                    self._call("pg_advisory_unlock", name)

    def close(self) -> None:
        with self._mutex:
            self._drop()
        self._engine.dispose()

    def _call(self, function: str, name: str) -> bool:
        self._connection = self._connection or self._engine.connect()
        try:
            return bool(self._connection.scalar(select(getattr(func, function)(func.hashtextextended(name, 0)))))
        except Exception:
            self._drop()
            raise

    def _drop(self) -> None:
        if self._connection:
            self._connection.invalidate()
            self._connection.close()
            self._connection = None
