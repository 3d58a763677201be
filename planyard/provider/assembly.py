"""Assembling a message from stream events, with the SDK's accumulator."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import httpx2
from anthropic.lib.streaming._beta_messages import accumulate_event
from anthropic.types.beta.parsed_beta_message import ParsedBetaMessage

from models.fields import Json, encodable

# Deltas whose text can be joined, and the field that holds it.
_JOINABLE = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_EVENTS = ("message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta")
_NO_HEADERS = httpx2.Headers()

# Called with "advisor", or with "text" or "thinking" and a piece of it. It must not block.
Listener = Callable[[str, str], None]


class Assembly:
    """Joins each run of deltas first, because the SDK's objects per delta are a turn's largest CPU cost."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener or (lambda kind, text: None)
        self._snapshot: ParsedBetaMessage[Any] | None = None
        self._json_buffers: dict[int, bytes] = {}
        self._run: tuple[int, str] | None = None
        self._pieces: list[str] = []

    def add(self, event: Json) -> None:
        kind = event["type"]
        if kind == "content_block_delta" and (field := _JOINABLE.get((delta := event["delta"])["type"])):
            if (run := (event["index"], delta["type"])) != self._run:
                self._flush()
                self._run = run
            self._pieces.append(delta[field])
            if field != "partial_json":
                self._listener(field, delta[field])
        elif kind in _EVENTS:
            self._flush()
            self._accumulate(event)
            if kind == "content_block_start" and event["content_block"]["type"] == "server_tool_use":
                self._listener("advisor", "")

    def message(self) -> Json | None:
        """The message so far. It is whole only if it has a stop reason."""
        self._flush()
        if self._snapshot is None:
            return None
        return self._snapshot.to_dict(warnings=False)

    def _flush(self) -> None:
        if self._run is None:
            return
        (index, kind), text = self._run, encodable("".join(self._pieces))
        self._run, self._pieces = None, []
        if kind == "input_json_delta" and "\\ud" in text.lower():
            # The SDK's parser rejects the escape of a lone surrogate.
            with suppress(ValueError):
                text = json.dumps(encodable_json(json.loads(text)))
        delta = {"type": kind, _JOINABLE[kind]: text}
        # Broken tool input stays empty and earns a tool error. Raising would lose the usage that follows.
        with suppress(ValueError):
            self._accumulate({"type": "content_block_delta", "index": index, "delta": delta})

    def _accumulate(self, event: Json) -> None:
        self._snapshot = accumulate_event(
            event=cast(Any, encodable_json(event)),
            current_snapshot=self._snapshot,
            json_bufs=self._json_buffers,
            request_headers=_NO_HEADERS,
        )


def encodable_json(value: object) -> object:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, list):
        return [encodable_json(item) for item in value]
    if isinstance(value, dict):
        return {encodable(key): encodable_json(item) for key, item in value.items()}
    return value
