"""The simulator's HTTP server, and its record of what it was asked and what it billed."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

from planyard.simulator.batches import MessageBatches, describe
from planyard.simulator.cache import PromptCache
from planyard.simulator.catalogue import MODELS, Json
from planyard.simulator.generation import Generation
from planyard.simulator.planner import plan_like_a_model
from planyard.simulator.request import Request
from planyard.simulator.rules import enforce
from planyard.simulator.script import Fault, Reply
from planyard.simulator.wire import events_of

API_KEY = "simulated"

Behaviour = Callable[[Request], Reply | Fault]

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Exchange:
    request: Request
    headers: dict[str, str]
    request_id: str = field(default_factory=lambda: f"req_{uuid4().hex[:24]}")
    received_at: float = field(default_factory=time.monotonic)
    fault: Fault | None = None
    message: Json | None = None
    cost: Decimal = Decimal(0)
    ended: threading.Event = field(default_factory=threading.Event)


class Simulator:
    def __init__(self, bill_file: Path | None = None, pace: float = 0) -> None:
        """With a `bill_file`, charges are appended there and no request is kept. `pace` is seconds per event."""
        # Each request takes the next of these, and then `behaviour` decides.
        self.script: deque[Reply | Fault | Behaviour] = deque()
        self.behaviour: Behaviour = plan_like_a_model
        self.api_key, self.pace = API_KEY, pace
        self.cache = PromptCache()
        self.batches = MessageBatches(self._answer_in_batch)
        self.exchanges: list[Exchange] = []
        self._bill_file = bill_file
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.simulator = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), name="simulator", daemon=True).start()

    @property
    def bill(self) -> Decimal:
        return sum((exchange.cost for exchange in self.exchanges), Decimal(0))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, exchange: Exchange, cache_hits: bool = True) -> Reply:
        """Fills in the exchange, or raises the fault that rejects it."""
        if not self._bill_file:
            self.exchanges.append(exchange)
        self.check_key(exchange.headers)
        enforce(exchange.request)
        with self._lock:
            step = self.script.popleft() if self.script else self.behaviour
        reply = step(exchange.request) if callable(step) else step
        if isinstance(reply, Fault):
            raise reply
        generation = Generation(exchange.request, reply, self.cache, cache_hits)
        exchange.message, exchange.cost = generation.message, generation.cost
        if self._bill_file:
            with self._bill_file.open("a") as bill:
                bill.write(json.dumps({"request_id": exchange.request_id, "cost_usd": f"{exchange.cost:f}"}) + "\n")
        return reply

    def _answer_in_batch(self, params: Json, betas: set[str], cache_hits: bool) -> Json:
        exchange = Exchange(Request(params, betas, in_batch=True), {"x-api-key": self.api_key})
        try:
            self.answer(exchange, cache_hits)
        except Fault as fault:
            exchange.fault = fault
            return {"type": "expired"} if fault.code == "expired" else {"type": "errored", "error": _error_body(fault)}
        return {"type": "succeeded", "message": exchange.message}

    def check_key(self, headers: dict[str, str]) -> None:
        # A request signed for AWS is taken on trust.
        authorization = headers.get("authorization", "")
        if not authorization.startswith("AWS4-HMAC-SHA256 ") and self.api_key not in (
            authorization.removeprefix("Bearer "),
            headers.get("x-api-key"),
        ):
            raise Fault(401, "invalid x-api-key")


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    simulator: Simulator


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """The exchanges are the log."""

    def do_GET(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionAbortedError
        betas = {beta.strip() for beta in self.headers.get("anthropic-beta", "").split(",")} - {""}
        path = self.path.partition("?")[0].split("/")[2:]
        if path == ["messages"]:
            return self._message(Exchange(Request({}, betas), self._headers), raw)
        try:
            self.server.simulator.check_key(self._headers)
            return self._send_json(200, self._other(path, raw, betas))
        except Fault as fault:
            return self._reject(fault, f"req_{uuid4().hex[:24]}")

    def _other(self, path: list[str], raw: bytes, betas: set[str]) -> Json | list[Json]:
        batches, url = self.server.simulator.batches, self.server.simulator.url
        match self.command, path:
            case "GET", ["models"]:
                return {"data": [{"type": "model", "id": model} for model in MODELS], "has_more": False}
            case "POST", ["messages", "batches"]:
                return describe(batches.create(_parse(raw), betas), url)
            case "GET", ["messages", "batches"]:
                newest_first = list(batches.all.values())[::-1]
                return {"data": [describe(batches.advance(batch), url) for batch in newest_first], "has_more": False}
            case "GET", ["messages", "batches", batch_id]:
                return describe(batches.find(batch_id), url)
            case "POST", ["messages", "batches", batch_id, "cancel"]:
                batches.find(batch_id).cancelled = True
                return describe(batches.all[batch_id], url)
            case "GET", ["messages", "batches", batch_id, "results"] if results := batches.find(batch_id).results:
                return results
        raise Fault(404, "Not found")

    def _message(self, exchange: Exchange, raw: bytes) -> None:
        try:
            exchange.request.body = _parse(raw)
            reply = self.server.simulator.answer(exchange)
            assert exchange.message is not None
            if exchange.request.body.get("stream"):
                self._stream(exchange, exchange.message, reply)
            else:
                self._send_json(200, exchange.message, {"request-id": exchange.request_id})
        except Fault as fault:
            exchange.fault = fault
            self._reject(fault, exchange.request_id)
        finally:
            exchange.ended.set()

    @property
    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def _stream(self, exchange: Exchange, message: Json, reply: Reply) -> None:
        self._begin(
            200,
            {"content-type": "text/event-stream", "transfer-encoding": "chunked", "request-id": exchange.request_id},
        )
        *body, usage, stop = events_of(message, exchange.request.body["model"])
        if pace := self.server.simulator.pace:
            for event in body:
                self._send_events(event)
                time.sleep(pace)
        else:
            self._send_events(*body)
        while reply.gate and not reply.gate.wait(0.05):
            self._send_events({"type": "ping"})
        if reply.breaks == "drop":
            raise ConnectionAbortedError
        if reply.breaks == "error":
            self._send_events(_error_body(Fault(529, "Overloaded")))
        elif reply.breaks is None:
            self._send_events(usage, stop)
        self.wfile.write(b"0\r\n\r\n")

    def _send_events(self, *events: Json) -> None:
        data = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _reject(self, fault: Fault, request_id: str) -> None:
        retry = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
        self._send_json(fault.status, _error_body(fault), {"request-id": request_id, **retry})

    def _send_json(self, status: int, body: Json | list[Json], headers: dict[str, str] | None = None) -> None:
        data = "\n".join(map(json.dumps, body if isinstance(body, list) else [body])).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _parse(raw: bytes) -> Json:
    try:
        body: Json = json.loads(raw)
        json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate, as the API does
    except ValueError:
        raise Fault(400, "The request body is not valid JSON") from None
    return body


def _error_body(fault: Fault) -> Json:
    details = {"details": {"error_code": fault.code}} if fault.code else {}
    error = {"type": _ERROR_TYPES.get(fault.status, "api_error"), "message": fault.message, **details}
    return {"type": "error", "error": error}
