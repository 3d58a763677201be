"""Programs that commands share: the first to need one starts it, and the last to leave sees it stop."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from planyard.errors import Unavailable
from planyard.home import Home

_STARTUP_SECONDS = 120
_LOG_BYTES = 20 * 1024**2


@dataclass(frozen=True)
class Program:
    argv: list[str]
    # A user id and group id to run as.
    account: tuple[int, int] | None = None
    stop_signal: int = signal.SIGTERM
    env: Mapping[str, str] | None = None


def python_module(module: str, *arguments: str) -> list[str]:
    """-P keeps the current folder, which may have its own `api` or `models`, off the import path."""
    return [sys.executable, "-P", "-m", module, *arguments]


class Shared:
    def __init__(self, home: Home, name: str) -> None:
        self.name = name
        self.log = home.folder("logs") / f"{name}.log"
        self._locks = home.folder("locks")
        self._keeper: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self.share = -1

    @property
    def is_running(self) -> bool:
        with self._lock("alive", fcntl.LOCK_SH | fcntl.LOCK_NB) as descriptor:
            return descriptor is None

    def join(self, program: Callable[[], Program], needs: Sequence[Shared] = ()) -> bool:
        """True if this call started it. What it `needs` then stays up until it has stopped."""
        with self._lock("door", fcntl.LOCK_EX):
            self.share = self._open("users")
            fcntl.flock(self.share, fcntl.LOCK_SH)
            if self.is_running:
                return False
            with self._lock("alive", fcntl.LOCK_EX) as alive:
                assert alive is not None
                self._start(program(), alive, [other.share for other in needs])
            return True

    def leave(self) -> None:
        """Returns at once if others still use it, and otherwise when it has stopped."""
        with self._lock("door", fcntl.LOCK_EX):
            os.close(self.share)
            with self._lock("users", fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
                was_last = descriptor is not None
            # If the keeper got the lock first, this waits for it.
            with self._lock("alive" if was_last else "users", fcntl.LOCK_SH):
                pass
        if self._keeper and not self.is_running:
            self._keeper.wait()

    def await_ready(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not is_ready():
            if not self.is_running or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.02)

    @contextmanager
    def presence(self) -> Iterator[None]:
        """Make it count as running while this process is, with no program behind it."""
        with self._lock("alive", fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield

    def recent_log(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 4000))
            return log.read().decode(errors="replace")

    def failure(self, what: str) -> Unavailable:
        last_words = "\n".join(line for line in self.recent_log().splitlines()[-3:] if not line.startswith("{"))
        return Unavailable(f"{last_words}\nThe {self.name.partition('-')[0]} {what}. Its log is {self.log}.".strip())

    def _start(self, program: Program, alive: int, shares: list[int]) -> None:
        if self.log.exists() and self.log.stat().st_size > _LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))
        orders = {
            "users_file": str(self._file("users")),
            "argv": program.argv,
            "account": program.account,
            "stop_signal": program.stop_signal,
            "shares": shares,
        }
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # A session of its own, so that Ctrl-C on one command does not stop what another is using.
            self._keeper = subprocess.Popen(
                python_module("planyard.embedded.keeper", json.dumps(orders)),
                env=program.env,
                cwd="/" if program.account else self._locks,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive, *shares],
                start_new_session=True,
            )

    def _file(self, kind: str) -> Path:
        return self._locks / f"{self.name}.{kind}"

    def _open(self, kind: str) -> int:
        return os.open(self._file(kind), os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def _lock(self, kind: str, operation: int) -> Iterator[int | None]:
        """None if a non-blocking lock is taken. Only ever closed, never unlocked, so a child can inherit it."""
        descriptor = self._open(kind)
        try:
            try:
                fcntl.flock(descriptor, operation)
            except BlockingIOError:
                yield None
            else:
                yield descriptor
        finally:
            os.close(descriptor)
