"""Running the `git` program."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from models.fields import storable
from planyard.errors import PlanyardError
from planyard.repos.secrets import mask
from planyard.repos.sources import PROTOCOLS

_TIMEOUT_SECONDS = 1800
# Set when Planyard is started from a git hook, and would point git at that repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX",
)  # fmt: skip
_CONFIG = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
)
_TRANSIENT_WORDS = (
    "could not resolve", "timed out", "connection", "couldn't connect", "failed to connect", "early eof",
    "error: 5", "error: 429", "too slow", "file exists",
)  # fmt: skip


# Set around a turn, so that cancelling its run also stops a long fetch.
is_unwanted: ContextVar[Callable[[], bool]] = ContextVar("is_unwanted", default=lambda: False)


class RepoError(PlanyardError):
    """The repository cannot be read."""

    status = 422

    def __init__(self, message: str, code: str = "repo_unreadable", transient: bool = False) -> None:
        super().__init__(message)
        self.code, self.transient = code, transient


def git(
    git_dir: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    tolerate: int = 0,
    timeout: float = _TIMEOUT_SECONDS,
) -> bytes:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in _REPOSITORY_VARIABLES and not name.startswith(("ANTHROPIC_", "PLANYARD_"))
    }
    fixed = {
        "GIT_DIR": str(git_dir),
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_LITERAL_PATHSPECS": "1",
        "GIT_ALLOW_PROTOCOL": ":".join(PROTOCOLS),
        "LC_ALL": "C",
    }
    command = ["git", *(part for setting in _CONFIG for part in ("-c", setting)), *arguments]
    try:
        # A session of its own has no terminal, so ssh cannot stop to ask a question.
        process = subprocess.Popen(
            command,
            cwd=cwd or git_dir.parent,
            env={**inherited, **fixed, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise RepoError(f"Cannot run git: {error}") from None
    output, errors = _await(process, timeout)
    if process.returncode in (0, tolerate):
        return output
    said = " ".join(storable(mask(errors.decode(errors="replace"))).split())[-600:]
    if ".lock': File exists" in said:
        # Callers hold the mirror's lock, so git's own were left by a process that was killed.
        for stale in git_dir.rglob("*.lock"):
            stale.unlink(missing_ok=True)
    transient = process.returncode < 0 or any(word in said.lower() for word in _TRANSIENT_WORDS)
    raise RepoError(f"git failed: {said}", transient=transient)


def _await(process: subprocess.Popen[bytes], timeout: float) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline and not is_unwanted.get()():
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)
    with process, suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    raise RepoError(f"git did not finish within {timeout:.0f} s.", transient=True)
