"""Turning a response into a transcript entry."""

from models.conversation import Entry
from models.fields import Json

# Any other stop, known or not, leaves output that must be neither replayed nor acted on.
_REPLAYABLE = ("end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction")
_CONTEXT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")


def entry_for(message: Json) -> Entry:
    stop_reason = message.get("stop_reason")
    if stop_reason not in _REPLAYABLE:
        details = message.get("stop_details") or {}
        return discarded(str(stop_reason), **{key: details.get(key) for key in ("category", "explanation")})
    content = _replayable(message.get("content") or [])
    last_pass = _last_pass(message.get("usage") or {})
    counts = [count if isinstance(count := last_pass.get(key), int) else 0 for key in _CONTEXT_COUNTS]
    facts = {"stop_reason": stop_reason, "context_tokens": sum(counts), "prompt_tokens": sum(counts[:-1])}
    # The API can return an empty message, but rejects one sent back.
    return Entry("response", {"role": "assistant", "content": content} if content else None, facts)


def discarded(stop_reason: str, **facts: object) -> Entry:
    return Entry("discarded", None, {"stop_reason": stop_reason, **facts})


def _replayable(content: list[Json]) -> list[Json]:
    """The content unchanged, less what the API rejects: empty text, and a declined model's loose ends."""
    handover = max((index for index, block in enumerate(content) if block.get("type") == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in content}

    def is_loose_end(block: Json) -> bool:
        if block.get("type") == "server_tool_use":
            return block.get("id") not in answered
        return block.get("type") in ("thinking", "redacted_thinking", "connector_text", "tool_use")

    return [
        block
        for index, block in enumerate(content)
        if not (index < handover and is_loose_end(block))
        and not (block.get("type") == "text" and not block.get("text"))
    ]


def _last_pass(usage: Json) -> Json:
    passes = [step for step in usage.get("iterations") or () if step.get("type") in ("message", "fallback_message")]
    return passes[-1] if passes else usage
