"""Sending one attempt as a stream."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import anthropic
import httpx2
from pydantic import SecretStr
from pydantic_core import to_json

from models.fields import Json, storable
from planyard.errors import Invalid
from planyard.provider.assembly import JOINABLE, Assembly
from planyard.provider.client import Line
from planyard.provider.failures import Failure, classify
from planyard.provider.switch import Switch
from planyard.settings import Settings, load_settings
from planyard.simulator import API_KEY, Simulator

SDK_VERSION = anthropic.__version__

# Called with "accepted", "advisor", or "text" or "thinking" and a piece of it.
Listener = Callable[[str, str], None]


@dataclass(frozen=True)
class Result:
    """With a failure, `message` is whatever arrived before it."""

    message: Json | None
    failure: Failure | None
    request_id: str | None = None


class Body(list[bytes]):
    """An encoded request. Sending empties it, since the HTTP client would keep plain bytes until the response ended."""

    def __init__(self, request: Json) -> None:
        super().__init__([to_json({**request, "stream": True})])


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._simulator = None
        if settings.simulate:
            # Decided here, so that no simulated process can reach the real API, whatever its settings.
            self._simulator = Simulator(settings.home.folder("logs") / "simulator-bill.jsonl", pace=0.01)
            simulated = {"anthropic_base_url": self._simulator.url, "anthropic_api_key": SecretStr(API_KEY)}
            settings = settings.model_copy(update={**simulated, "provider": "anthropic"})
        self._settings = settings
        self._idle: list[tuple[Settings, Line]] = []
        self._lock = threading.Lock()

    def reload_keys(self) -> None:
        """Take up a key that was mended in the home's `.env`."""
        if self._simulator:
            return
        with suppress(Invalid):
            fresh = load_settings(self._settings.home)
            keys = fresh.model_dump(include={"anthropic_api_key", "anthropic_aws_api_key"}, exclude_none=True)
            self._settings = self._settings.model_copy(update=keys)

    def send(
        self, request: Json | Body, betas: list[str], listener: Listener | None = None, switch: Switch | None = None
    ) -> Result:
        """Never raises: whatever goes wrong is a `Failure`."""
        assembly, switch = Assembly(), switch or Switch()
        request_id, failure = None, None
        try:
            with self.line() as line, switch.wired_to(line.cut):
                if switch.is_off:
                    return Result(None, Failure("retry", "cancelled", "Cancelled before it was sent."))
                body = request if isinstance(request, Body) else Body(request)
                with closing(_post(line.client, body, betas)) as response:
                    body.clear()
                    request_id = response.headers.get("request-id")
                    _read(response, assembly, listener or (lambda kind, text: None))
        except Exception as error:
            failure = self.classify(error)
            request_id = getattr(error, "request_id", None) or request_id
        request_id = request_id and storable(request_id)
        message = assembly.message()
        # Usage comes with the stop reason, so the response is whole even if the stream then broke.
        if message and message.get("stop_reason"):
            return Result(message, None, request_id)
        cut_short = Failure("retry", "broken_stream", "The response ended early.", maybe_billed=True)
        return Result(message, failure or cut_short, request_id)

    def classify(self, error: Exception) -> Failure:
        return classify(error, self._settings)

    def check_key(self) -> Failure | None:
        """A free call that shows whether the key works."""
        try:
            with self.line() as line:
                line.client.models.list(limit=1, timeout=10)
        except Exception as error:
            return self.classify(error)
        return None

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, line in idle:
            line.client.close()
        if self._simulator:
            self._simulator.close()

    @contextmanager
    def line(self) -> Iterator[Line]:
        settings = self._settings
        with self._lock:
            made_with, line = self._idle.pop() if self._idle else (None, None)
        if line and (line.is_cut or made_with != settings):
            line.client.close()
            line = None
        line = line or Line(settings)
        try:
            yield line
        finally:
            with self._lock:
                self._idle.append((settings, line))


def _post(client: anthropic.Anthropic, body: Body, betas: list[str]) -> httpx2.Response:
    """What `beta.messages.create` sends."""
    return client.post(
        "/v1/messages?beta=true",
        content=body,
        options={
            "headers": {"content-length": str(len(body[0])), **({"anthropic-beta": ",".join(betas)} if betas else {})}
        },
        cast_to=httpx2.Response,
        stream=True,
    )


def _read(response: httpx2.Response, assembly: Assembly, listener: Listener) -> None:
    for sse in anthropic.Stream.raw_events(response):
        if sse.event == "error":
            raise anthropic.APIStatusError("Stream error", response=response, body=sse.json())
        if not (data := sse.data):
            continue
        event = json.loads(data)
        assembly.add(event)
        kind = event["type"]
        if kind == "content_block_delta":
            if (field := JOINABLE.get(event["delta"]["type"])) in ("text", "thinking"):
                listener(field, event["delta"][field])
        elif kind == "content_block_start" and event["content_block"]["type"] == "server_tool_use":
            listener("advisor", "")
        elif kind == "message_start":
            listener("accepted", "")
