"""Stopping an attempt from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Switch:
    """Lets another thread stop an attempt, before or while it is sent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cut: Callable[[], object] | None = None
        self.is_off = False

    def turn_off(self) -> None:
        with self._lock:
            self.is_off = True
            if self._cut:
                self._cut()

    @contextmanager
    def wired_to(self, cut: Callable[[], object]) -> Iterator[None]:
        with self._lock:
            self._cut = cut
        try:
            yield
        finally:
            with self._lock:
                self._cut = None
