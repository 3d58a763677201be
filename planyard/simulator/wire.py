"""A message as the API's stream events."""

import json
from collections.abc import Iterator

from planyard.simulator.catalogue import Json

_PIECE = 24


def events_of(message: Json, requested_model: str) -> Iterator[Json]:
    usage = message["usage"]
    first = next((step for step in usage.get("iterations", ()) if step["type"] != "advisor_message"), usage)
    # Iterations, and with them the true totals, come only at the end.
    opening = {key: first.get(key, usage[key]) for key in usage.keys() - {"iterations"}} | {"output_tokens": 1}
    fell_back = any(block["type"] == "fallback" for block in message["content"])
    start: Json = {"content": [], "stop_reason": None, "stop_details": None, "usage": opening}
    yield {"type": "message_start", "message": message | start | ({"model": requested_model} if fell_back else {})}
    for index, block in enumerate(message["content"]):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details")},
        "usage": {key: usage[key] for key in usage.keys() - {"cache_creation", "service_tier", "inference_geo"}},
    }
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    def pieces(kind: str, field: str, whole: str) -> list[Json]:
        return [{"type": kind, field: whole[at : at + _PIECE]} for at in range(0, len(whole), _PIECE)]

    match block["type"]:
        case "text":
            return {"text": ""}, pieces("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [
                *pieces("thinking_delta", "thinking", block["thinking"]),
                signature,
            ]
        case "tool_use":
            return {"input": {}}, pieces("input_json_delta", "partial_json", json.dumps(block["input"]))
    return {}, []
