"""Preparing the database, listening and serving."""

import argparse
import gc
import socket
from pathlib import Path

import structlog
import uvicorn

from api.app import create_app
from planyard.access.keys import ensure_owner_key
from planyard.errors import Unavailable
from planyard.logs import configure_logging
from planyard.runtime import Runtime
from planyard.schema import await_schema, migrate
from planyard.settings import Settings, load_settings

log = structlog.get_logger()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--tcp", action="store_true", help="listen on the configured host and port")
    parser.add_argument("--owner-socket", type=Path, help="migrate, then serve the home's owner here")
    options = parser.parse_args()
    settings = load_settings()
    configure_logging(settings.log_level)
    runtime = Runtime(settings)
    if options.owner_socket:
        migrate(settings)
        with runtime.transaction() as session:
            ensure_owner_key(session, settings.home.owner_key)
    else:
        await_schema(runtime.engine, settings)

    sockets = [_listen_on_port(settings)] if options.tcp else []
    if options.owner_socket:
        options.owner_socket.unlink(missing_ok=True)
        sockets.append(socket.create_server(str(options.owner_socket), family=socket.AF_UNIX))
    log.info("api.started", addresses=[listener.getsockname() for listener in sockets], simulated=settings.simulate)
    # Event streams never end by themselves, and their readers resume.
    config = uvicorn.Config(
        create_app(runtime), log_config=None, access_log=False, timeout_graceful_shutdown=2, ws="none"
    )
    # Otherwise a large upload has the collector walk every route and schema again and again.
    gc.freeze()
    uvicorn.Server(config).run(sockets)


def _listen_on_port(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Try --port.") from None
