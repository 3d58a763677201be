"""Ctrl-C, and its like, for commands that must tidy up."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `uv run` passes on a signal that the terminal has already sent, and the second must not cut the tidying short.
_GRACE_SECONDS = 5


class Interrupts:
    """Makes each of the signals raise KeyboardInterrupt."""

    def __init__(self) -> None:
        self._last: float | None = None
        self._deferring = False
        for number in _SIGNALS:
            # Under nohup, a hang-up is meant to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        before, self._deferring = self._last, True
        try:
            yield
        finally:
            self._deferring = False
        if self._last != before:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        if self._last is not None and time.monotonic() - self._last < _GRACE_SECONDS:
            return
        insisting, self._last = self._last is not None, time.monotonic()
        if insisting or not self._deferring:
            raise KeyboardInterrupt
