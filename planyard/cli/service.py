"""Setting Planyard up, running its processes, and checking them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated
lazy import secrets

import typer
lazy from dotenv import dotenv_values
lazy from sqlalchemy.orm import Session

from planyard.cli.interrupts import Interrupts
from planyard.cli.options import AsJson, Simulate, connect, given
from planyard.cli.output import note, show
from planyard.errors import Invalid, PlanyardError
lazy from planyard import db, schema
lazy from planyard.cli.client import as_owner, settings_for
lazy from planyard.embedded.stack import Stack
lazy from planyard.provider.keys import key_problem
lazy from planyard.settings import Settings, load_settings

commands = typer.Typer()

Host = Annotated[str | None, typer.Option(help="The address to listen on; loopback by default.")]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="8000 by default.")]
Slots = Annotated[int | None, typer.Option(min=1, max=2000, help="Turns to take at once; 32 by default.")]


def _settings(**overrides: object) -> Settings:
    return load_settings().model_copy(update=given(**overrides))


@contextmanager
def migrated_database(settings: Settings) -> Iterator[Session]:
    with Stack(settings) as stack:
        schema.migrate(settings := stack.start_servers(redis=False))
        engine = db.connect(db.database_url(settings))
        stack.callback(engine.dispose)
        with Session(engine) as session, session.begin():
            yield session


@commands.command()
def up(host: Host = None, port: Port = None, slots: Slots = None, simulate: Simulate = None) -> None:
    """Run the API and a worker, migrated and ready, until Ctrl-C."""
    settings = _settings(host=host, port=port, slots=slots, simulate=simulate)
    if not settings.simulate and (problem := key_problem(settings)):
        note(f"{problem} Runs wait until then; --simulate needs no key.")
    Interrupts()
    with Stack(settings) as stack, suppress(KeyboardInterrupt):
        with as_owner(stack, stack.start(worker=True, port=True)) as api:
            link = settings.console_url + api.call("POST", "/v1/login-links")["path"]
        label = " (simulated)" if settings.simulate else ""
        note(f"Planyard{label} is up at {settings.local_url}, with logs in {settings.home.folder('logs')}.")
        note(f"Open the console with this one-time link: {link}")
        note("Make an API key with `planyard keys create --team TEAM --role admin`. Ctrl-C stops it.")
        try:
            while True:
                time.sleep(1)
                stack.check()
        finally:
            note("Stopping. Turns in flight finish first.")


@commands.command()
def login(simulate: Simulate = None) -> None:
    """Print a one-time link that signs you in to the console."""
    settings = settings_for(simulate)
    with connect(settings.simulate) as api:
        link = api.call("POST", "/v1/login-links")
        if api.stack and not api.stack.is_up:
            note("It will open once `planyard up` or `planyard serve` is running.")
    print(settings.url.rstrip("/") + link["path"] if settings.url else link["url"])


@commands.command()
def serve(host: Host = None, port: Port = None, simulate: Simulate = None) -> None:
    """Run the API."""
    _become(_settings(host=host, port=port, simulate=simulate), "api", "--tcp")


@commands.command()
def worker(
    slots: Slots = None,
    alive_file: Annotated[Path | None, typer.Option(help="Touched at each heartbeat, for health checks.")] = None,
    simulate: Simulate = None,
) -> None:
    """Run a worker. SIGTERM lets its turns in flight commit."""
    arguments = ["--alive-file", str(alive_file.resolve())] if alive_file else []
    _become(_settings(slots=slots, simulate=simulate), "workers", *arguments)


def _become(settings: Settings, module: str, *arguments: str) -> None:
    stack = Stack(settings)
    named = stack.start_servers()
    # Nobody else looks after an embedded database, or a simulated one.
    if not settings.database_url or settings.simulate:
        schema.migrate(named)
    stack.become(module, *arguments)


@commands.command()
def migrate(simulate: Simulate = None) -> None:
    """Create the database if it is missing, and bring it up to date."""
    with migrated_database(_settings(simulate=simulate)):
        note("The database is up to date.")


@commands.command()
def init(
    compose: Annotated[bool, typer.Option("--compose", help="Write ./.env for docker-compose.yml instead.")] = False,
) -> None:
    """Write the secrets that Planyard needs to the home's .env, and migrate. Keeps any that exist."""
    if compose:
        if not Path("docker-compose.yml").is_file():
            raise Invalid("Run this beside Planyard's docker-compose.yml, which reads the .env in its own folder.")
        names = ("PLANYARD_SECRET_KEY", "PLANYARD_POSTGRES_PASSWORD", "PLANYARD_REDIS_PASSWORD")
        _add_variables(Path(".env").resolve(), {name: secrets.token_hex(32) for name in names})
        return
    settings = _settings()
    secret_key = settings.secret_key.get_secret_value() if settings.secret_key else settings.home.secret_key
    settings.home.folder("state")
    _add_variables(settings.home.env_file, {"PLANYARD_SECRET_KEY": secret_key})
    migrate()


def _add_variables(file: Path, wanted: dict[str, str]) -> None:
    present = dotenv_values(file, encoding="utf-8-sig")
    lines = [f"{name}={value}" for name, value in wanted.items() if not present.get(name)]
    if "ANTHROPIC_API_KEY" not in present:
        lines.append("ANTHROPIC_API_KEY=")
    if lines:
        with open(file, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as handle:
            os.fchmod(handle.fileno(), 0o600)
            handle.write("\n" * bool(handle.tell()) + "\n".join(lines) + "\n")
    note(f"Secrets are in {file}. Your ANTHROPIC_API_KEY goes there too.")


@commands.command()
def doctor(
    call: Annotated[bool, typer.Option("--call", help="Also make one small paid call per profile.")] = False,
    profiles: Annotated[list[str] | None, typer.Option("--profile", help="Only this one. Repeatable.")] = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Check servers, repository access, the key, prices and models. Exits 1 if any check fails."""
    try:
        with connect(simulate) as api:
            report = api.call("POST", "/v1/doctor", body=given(call=call, profiles=profiles))
    except PlanyardError as error:
        report = {"items": [{"name": "api", "status": "failed", "detail": str(error)}]}
    show(report, "status name detail", as_json)
    raise typer.Exit(any(check["status"] == "failed" for check in report["items"]))
