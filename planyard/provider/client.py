"""SDK clients for the Claude API and for Claude Platform on AWS."""

import socket
import ssl
from contextlib import suppress
from functools import cache
from typing import Any

import anthropic
import httpx2
from pydantic import SecretStr

from planyard.errors import Unavailable
from planyard.provider.keys import key_problem, where_the_key_goes
from planyard.settings import Settings

# The API pings every 30 s while the advisor thinks, so this much silence is a dead connection.
_TIMEOUT = httpx2.Timeout(300, connect=5)


class NoCredentials(Unavailable):
    pass


class Line:
    """A client with one connection of its own, so that another thread can cut it at any point."""

    def __init__(self, settings: Settings) -> None:
        self._socket: socket.socket | None = None
        self.is_cut = False
        http = httpx2.Client(
            verify=_tls(), timeout=_TIMEOUT, trust_env=not settings.simulate, event_hooks={"request": [self._trace]}
        )
        self.client = _sdk_client(settings, http)

    def cut(self) -> None:
        self.is_cut = True
        # Closing a socket does not wake a thread that is reading it; shutting it down does.
        with suppress(OSError):
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _trace(self, request: httpx2.Request) -> None:
        request.extensions = {**request.extensions, "trace": self._note_socket}

    def _note_socket(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = info["return_value"].get_extra_info("socket")
            if self.is_cut:
                self.cut()


def _sdk_client(settings: Settings, http: httpx2.Client) -> anthropic.Anthropic:
    if problem := key_problem(settings):
        raise NoCredentials(problem)
    # The SDK's retries would repeat paid calls unrecorded.
    shared: dict[str, Any] = {"http_client": http, "max_retries": 0, "timeout": _TIMEOUT}
    try:
        if settings.provider == "aws":
            return anthropic.AnthropicAWS(
                api_key=_reveal(settings.anthropic_aws_api_key),
                base_url=settings.anthropic_aws_base_url,
                workspace_id=settings.anthropic_aws_workspace_id,
                aws_region=settings.aws_region,
                aws_profile=settings.aws_profile,
                **shared,
            )
        key = _reveal(settings.anthropic_api_key)
        return anthropic.Anthropic(api_key=key, base_url=settings.anthropic_base_url, **shared)
    except anthropic.AnthropicError as error:
        raise NoCredentials(f"{error} {where_the_key_goes(settings)}") from None


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
