"""A home's stack: whichever of Postgres, Redis, the API and a worker a command needs."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from pydantic import SecretStr

from planyard.embedded.servers import Postgres, Redis, accepts, socket_folder
from planyard.embedded.sharing import Program, Shared, python_module
from planyard.settings import Settings, variable_name

_PASSED_ON = ("database_url", "redis_url", "secret_key", "simulate", "host", "port", "slots")


class Stack(ExitStack):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self._home = settings, settings.home
        # Commands share an API and a worker only if they mean the same servers and mode.
        named = f"{settings.database_url} {settings.redis_url}" if settings.database_url or settings.redis_url else ""
        self._suffix = "-simulated" * settings.simulate + (
            named and f"-{hashlib.sha256(named.encode()).hexdigest()[:8]}"
        )
        self._is_embedded = not settings.database_url
        self._servers: list[Shared] = []
        self._joined: list[Shared] = []

    def part(self, name: str) -> Shared:
        return Shared(self._home, name + self._suffix)

    def start_servers(self, redis: bool = True) -> Settings:
        """Start those that the settings do not name, and return settings that name them."""
        wanted: dict[str, Postgres | Redis] = {}
        if not self.settings.database_url:
            wanted["database_url"] = Postgres(self._home)
            # This database goes with its home, so the home may keep the key to its credentials.
            secret = self.settings.secret_key or SecretStr(self._home.secret_key)
            self.settings = self.settings.model_copy(update={"secret_key": secret})
        if redis and not self.settings.redis_url:
            wanted["redis_url"] = Redis(self._home)
        for server in wanted.values():
            self._servers.append(shared := Shared(self._home, type(server).__name__.lower()))
            self._join(shared, server.program, [])
        for shared, (field, server) in zip(self._servers, wanted.items(), strict=True):
            shared.await_ready(server.is_ready)
            self.settings = self.settings.model_copy(update={field: server.url})
        return self.settings

    def start(self, worker: bool, port: bool = False) -> Path:
        """Start the servers and the API, and return the socket on which it serves the owner."""
        self.start_servers()
        if port:
            self.enter_context(self.part("up").presence())
        api, path = self.part("api"), socket_folder(self._home) / f"api{self._suffix}"
        started = self._start_module(api, "api", "--owner-socket", str(path), *["--tcp"] * port)
        if worker:
            self.start_worker()
        api.await_ready(lambda: accepts(path))
        if port and not started:
            # Another command's API is up without a port, so a second one listens there.
            self._start_module(second := self.part(f"api-{self.settings.port}"), "api", "--tcp")
            second.await_ready(lambda: "api.started" in second.recent_log())
        if worker:
            alive = self._alive_file
            self.part("worker").await_ready(lambda: alive.exists() and time.time() - alive.stat().st_mtime < 2)
        return path

    def start_worker(self) -> None:
        self._start_module(self.part("worker"), "workers", "--alive-file", str(self._alive_file))

    @property
    def _alive_file(self) -> Path:
        return socket_folder(self._home) / f"worker{self._suffix}"

    @property
    def is_up(self) -> bool:
        """Whether `planyard up` is running, as opposed to a passing command."""
        return self.part("up").is_running

    @property
    def lacks_worker(self) -> bool:
        return self._is_embedded and not self.part("worker").is_running

    def check(self) -> None:
        for shared in self._joined:
            if not shared.is_running:
                raise shared.failure("has stopped")

    def become(self, module: str, *arguments: str) -> NoReturn:
        """Replace this process with the API or a worker. The servers that were started stay up while it does."""
        for shared in self._servers:
            os.set_inheritable(shared.share, True)
        environment = self._environment()
        # Celery imports from the current folder whatever Python's flags say, so it must hold no code.
        os.chdir(self._home.folder("locks"))
        os.execve((argv := python_module(module, *arguments))[0], argv, environment)

    def _start_module(self, shared: Shared, module: str, *arguments: str) -> bool:
        program = Program(python_module(module, *arguments), env=self._environment())
        return self._join(shared, lambda: program, self._servers)

    def _join(self, shared: Shared, program: Callable[[], Program], needs: list[Shared]) -> bool:
        started = shared.join(program, needs)
        self.callback(shared.leave)
        self._joined.append(shared)
        return started

    def _environment(self) -> dict[str, str]:
        # An empty variable means unset, as in Compose, but the SDK would take it at its word.
        environment = {
            name: value for name, value in os.environ.items() if value or not name.startswith(("ANTHROPIC_", "AWS_"))
        }
        for field in _PASSED_ON:
            if (value := getattr(self.settings, field)) is not None:
                environment[variable_name(field)] = (
                    value.get_secret_value() if isinstance(value, SecretStr) else str(value)
                )
        # Python's threads take turns, so glibc's usual arena for each only holds on to freed memory.
        return {"MALLOC_ARENA_MAX": "2", **environment, "PLANYARD_HOME": str(self._home.path)}
