"""The Message Batches API: delayed, at half price, with best-effort cache hits and ids hidden until the end."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import uuid4

from planyard.simulator.catalogue import Json
from planyard.simulator.script import Fault

_KINDS = ("succeeded", "errored", "canceled", "expired")

# Takes a request's parameters, the batch's betas and whether the cache may be read, and gives its result.
Answer = Callable[[Json, set[str], bool], Json]


@dataclass
class MessageBatch:
    requests: list[Json]
    betas: set[str]
    id: str = field(default_factory=lambda: f"msgbatch_{uuid4().hex[:24]}")
    created: float = field(default_factory=time.time)
    cancelled: bool = False
    results: list[Json] | None = None


class MessageBatches:
    def __init__(self, answer: Answer) -> None:
        self.delay, self.hit_rate = 0.0, 0.9
        # For the next creations: a fault turns one away, and "lose the reply" accepts it and hangs up.
        self.script: list[Fault | str] = []
        self.all: dict[str, MessageBatch] = {}
        self._answer, self._dice, self._lock = answer, random.Random(0), threading.Lock()

    def create(self, body: Json, betas: set[str]) -> MessageBatch:
        requests = body["requests"]
        if not 0 < len(requests) <= 100_000 or len({request["custom_id"] for request in requests}) < len(requests):
            raise Fault(400, "requests: between 1 and 100,000, each with its own custom_id")
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Fault):
            raise step
        batch = MessageBatch(requests, betas)
        self.all[batch.id] = batch
        if step:
            raise ConnectionAbortedError
        return batch

    def find(self, batch_id: str) -> MessageBatch:
        if batch_id not in self.all:
            raise Fault(404, "No such batch")
        return self.advance(self.all[batch_id])

    def advance(self, batch: MessageBatch) -> MessageBatch:
        """The work is done, and billed, when someone first looks after the delay."""
        with self._lock:
            if batch.results is None and (batch.cancelled or time.time() >= batch.created + self.delay):
                results = [
                    {"custom_id": item["custom_id"], "result": self._result(batch, item)} for item in batch.requests
                ]
                batch.results = self._dice.sample(results, len(results))
        return batch

    def _result(self, batch: MessageBatch, item: Json) -> Json:
        if batch.cancelled:
            return {"type": "canceled"}
        return self._answer(item["params"], batch.betas, self._dice.random() < self.hit_rate)


def describe(batch: MessageBatch, base_url: str) -> Json:
    ended = batch.results is not None
    counts = {kind: sum(item["result"]["type"] == kind for item in batch.results or ()) for kind in _KINDS}
    return {
        "id": batch.id,
        "type": "message_batch",
        "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
        "processing_status": "ended" if ended else "in_progress",
        "request_counts": {**counts, "processing": 0 if ended else len(batch.requests)},
        "results_url": f"{base_url}/v1/messages/batches/{batch.id}/results" if ended else None,
    }
