"""Reaching the API: a deployment named by PLANYARD_URL, or else the home's own stack."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from planyard.cli.output import note
from planyard.embedded.stack import Stack
from planyard.errors import Conflict, Invalid, NotFound, PlanyardError, Unavailable
from planyard.settings import Settings, load_settings

_RECONNECT_SECONDS = 120


class _Busy(Unavailable):
    pass


_ERRORS = {404: NotFound, 409: Conflict, 502: _Busy, 503: _Busy, 504: _Busy}


def settings_for(simulate: bool | None, follow_up: bool = True) -> Settings:
    """With no flag, a command follows `planyard up --simulate` while that is the only stack that is up."""
    settings = load_settings()
    real, simulated = (settings.model_copy(update={"simulate": mode}) for mode in (False, True))
    if simulate is not None:
        return simulated if simulate else real
    if follow_up and not (settings.url or settings.simulate) and Stack(simulated).is_up and not Stack(real).is_up:
        note("Using the simulated stack that is up. Pass --no-simulate for the real one.")
        return simulated
    return settings


@contextmanager
def connect(simulate: bool | None, worker: bool = False) -> Iterator[Api]:
    settings = settings_for(simulate)
    if not settings.url:
        with Stack(settings) as stack, as_owner(stack, stack.start(worker)) as api:
            yield api
        return
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    if not (key and key.isascii() and key.isprintable()):
        raise Invalid("PLANYARD_URL is set, so set PLANYARD_API_KEY to a key from `planyard keys create`.")
    with httpx2.Client(base_url=settings.url) as http:
        api = Api(http, key)
        if settings.simulate and not api.call("GET", "/healthz")["simulated"]:
            raise Invalid(
                f"{settings.url} is a real deployment, and would spend money. Unset PLANYARD_URL to simulate."
            )
        yield api


@contextmanager
def as_owner(stack: Stack, socket: Path) -> Iterator[Api]:
    transport = httpx2.HTTPTransport(uds=str(socket), verify=False)
    with httpx2.Client(base_url="http://planyard", transport=transport, trust_env=False) as http:
        yield Api(http, stack.settings.home.owner_key, stack)


class Api:
    def __init__(self, http: httpx2.Client, key: str, stack: Stack | None = None) -> None:
        http.headers["Authorization"] = f"Bearer {key}"
        http.timeout = httpx2.Timeout(600, connect=10)
        self._http, self.stack = http, stack

    def call(self, method: str, *path: str, body: object = None, **params: Any) -> Any:
        """`body` is a file's bytes, or anything else as JSON."""
        url, content = _url(path), body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            response = _checked(self._http.request(method, url, content=content, params=params))
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        is_json = response.content and "json" in response.headers.get("content-type", "")
        return response.json() if is_json else response.text

    def save(self, file: Path | None, *path: str, **params: Any) -> None:
        """To standard output, or to a file that appears only when it is whole."""
        try:
            with self._http.stream("GET", _url(path), params=params) as response:
                chunks = _checked(response).iter_bytes()
                if file:
                    _write_whole(file, chunks)
                else:
                    sys.stdout.buffer.writelines(chunks)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None

    def pages(self, path: str, most: int | None = None, **params: Any) -> dict[str, Any]:
        """Several pages as one."""
        items: list[Any] = []
        while True:
            page = self.call("GET", path, limit=min(500, most - len(items)) if most else 500, **params)
            items += page["items"]
            params["cursor"] = page["next_cursor"]
            if not page["next_cursor"] or len(items) == most:
                return {**page, "items": items}

    def events(self, run_id: str, after: int = 0) -> Iterator[dict[str, Any]]:
        """Until the run ends or pauses, resuming where it left off if the connection drops."""
        last_id, heard_at = str(after), time.monotonic()
        while True:
            try:
                headers = {"Last-Event-ID": last_id}
                with self._http.stream("GET", f"/v1/runs/{run_id}/events", headers=headers, timeout=60) as response:
                    for event in httpx2.EventSource(_checked(response)):
                        last_id = event.id or last_id
                        yield json.loads(event.data)
                    return
            except (httpx2.TransportError, _Busy) as error:
                if self.stack:
                    self.stack.check()
                if time.monotonic() - heard_at > _RECONNECT_SECONDS:
                    raise self._unreachable(error) from None
                time.sleep(0.5)

    def _unreachable(self, error: Exception) -> Unavailable:
        where = "the home's API" if self.stack else self._http.base_url
        return Unavailable(f"Cannot reach {where}: {error or type(error).__name__}")


def _write_whole(file: Path, chunks: Iterator[bytes]) -> None:
    draft = file.with_name(f".{file.name}.part")
    try:
        with draft.open("wb") as output:
            output.writelines(chunks)
        draft.replace(file)
    except OSError as error:
        raise Invalid(f"Cannot write {file}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def _url(path: tuple[str, ...]) -> str:
    """The first part is ours; the others are users' text, and are quoted."""
    return "/".join([path[0], *(quote(part, safe="", errors="replace").replace(".", "%2E") for part in path[1:])])


def _checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    is_problem = response.headers.get("content-type") == "application/problem+json"
    detail = response.json()["detail"] if is_problem else f"{response.url} answered {response.status_code}."
    raise _ERRORS.get(response.status_code, PlanyardError)(detail)
