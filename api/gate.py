"""What every request passes through: an id, the key check, a size limit, a log line."""

import time
from uuid import uuid4

import structlog
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.problems import problem_for
from planyard.access.actors import Actor
from planyard.access.keys import authenticate
from planyard.errors import Unauthenticated
from planyard.runtime import Runtime

_GUARDED = ("/v1/", "/metrics")
# JSON can spend six bytes on a character, so this holds the largest request.
_MAX_BODY_MB, _MAX_BATCH_MB = 2, 100
_TAKE_FILES = ("/v1/batches", "/v1/batches/import", "/v1/repos/import", "/v1/reports/reconcile", "/batches/upload")

log = structlog.get_logger()


class Gate:
    """Checks the key before any of the body is read, so that strangers cannot make the API parse."""

    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id, began, status = uuid4().hex, time.monotonic(), None

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-Id": request_id, "X-Content-Type-Options": "nosniff"})
            await send(message)

        guarded = scope["path"].startswith(_GUARDED)
        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                headers = MutableHeaders(scope=scope)
                if guarded:
                    actor = await run_in_threadpool(self._authenticate, headers.get("authorization", ""))
                    scope.setdefault("state", {})["actor"] = actor
                    # Bodies are always JSON, and `curl -d` labels them as a form.
                    headers["content-type"] = "application/json"
                await self._app(scope, _limited(scope, headers, receive), send_with_id)
            except Exception as error:
                response = problem_for(error)
                if status is None:
                    await response(scope, receive, send_with_id)
            if guarded:
                seconds = round(time.monotonic() - began, 4)
                log.info(
                    "request.served", method=scope["method"], path=scope["path"][:200], status=status, seconds=seconds
                )
        return None

    def _authenticate(self, authorization: str) -> Actor:
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise Unauthenticated("Send your API key as `Authorization: Bearer KEY`.")
        with self._runtime.lookup() as session:
            return authenticate(session, key.strip())


def _limited(scope: Scope, headers: MutableHeaders, receive: Receive) -> Receive:
    megabytes = _MAX_BATCH_MB if scope["path"] in _TAKE_FILES else _MAX_BODY_MB
    declared, received = int(headers.get("content-length") or 0), 0

    async def receive_within_limit() -> Message:
        nonlocal received
        if max(declared, received) <= megabytes << 20:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= megabytes << 20:
                return message
        raise HTTPException(413, f"The body is too large: the limit is {megabytes} MB, and 256 KB for a run's request.")

    return receive_within_limit
