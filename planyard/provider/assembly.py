"""Assembling a message from stream events, with the SDK's accumulator."""

import json
from contextlib import suppress
from typing import Any, cast

import httpx2
from anthropic.lib.streaming._beta_messages import accumulate_event
from anthropic.types.beta.parsed_beta_message import ParsedBetaMessage

from models.fields import Json, encodable

# Deltas whose text can be joined, and the field that holds it.
JOINABLE = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_EVENTS = ("message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta")
_NO_HEADERS = httpx2.Headers()


class Assembly:
    """Joins each run of deltas first, because the SDK's objects per delta are a turn's largest CPU cost."""

    def __init__(self) -> None:
        self._snapshot: ParsedBetaMessage[Any] | None = None
        self._json_buffers: dict[int, bytes] = {}
        self._run: tuple[int, str] | None = None
        self._pieces: list[str] = []

    def add(self, event: Json) -> None:
        if event["type"] == "content_block_delta" and (field := JOINABLE.get(event["delta"]["type"])):
            run = (event["index"], event["delta"]["type"])
            if run != self._run:
                self._flush()
                self._run = run
            self._pieces.append(event["delta"][field])
        elif event["type"] in _EVENTS:
            self._flush()
            self._accumulate(event)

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
        delta = {"type": kind, JOINABLE[kind]: text}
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
