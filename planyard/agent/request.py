"""Building the next request, and bounding its size."""

import json
import re

from models.conversation import Entry, Setup
from models.fields import Json
from planyard.agent.setup import SUBMIT_PLAN, cache_control
from planyard.agent.transcript import Transcript, text_block

# Every model in the capabilities table can write this much.
_LARGEST_RECOVERY = 64_000
# The API's own preambles for tools, the advisor and output schemas, and any word added by `steer`.
_OVERHEAD_TOKENS = 1500
_PROSE = bytes(byte for byte in range(128) if chr(byte).isalpha() or chr(byte) == " ")
_GIBBERISH = re.compile(rb"[A-Za-z0-9+/]{40,}")
# Most text has none, and looking for 40 ones in this translation shows that far sooner than the pattern.
_COULD_BE_GIBBERISH = bytes(bool(_GIBBERISH.match(bytes([byte]) * 40)) for byte in range(256))


def opening(setup: Setup, overview: str, request: str, likely_files: str) -> Entry:
    """What all runs on this commit share comes first, up to a cache breakpoint."""
    shared = text_block(f"<repository>\n{overview}\n</repository>") | {"cache_control": cache_control(setup.profile)}
    own = text_block(f"<request>\n{request}\n</request>\n<likely_files>\n{likely_files}\n</likely_files>")
    return Entry("opening", {"role": "user", "content": [shared, own]})


def wanted_max_tokens(setup: Setup, transcript: Transcript) -> int:
    """Doubled each time that this turn ran out of room."""
    cut_short = sum(entry.facts.get("stop_reason") == "max_tokens" for entry in transcript.since("response"))
    return max(setup.profile.max_tokens, min(setup.profile.max_tokens << cut_short, _LARGEST_RECOVERY))


def build_request(setup: Setup, transcript: Transcript, max_tokens: int) -> Json:
    profile = setup.profile
    thinking = setup.thinking
    if thinking and transcript.has("drop_thinking"):
        thinking = {**thinking, "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    last_resort = transcript.tools_are_off
    output_config = {
        "effort": profile.effort,
        "task_budget": profile.task_budget and {"type": "tokens", "total": profile.task_budget},
        "format": last_resort and {"type": "json_schema", "schema": _plan_schema(setup)},
    }
    fallbacks = profile.fallbacks
    return _without_blanks(
        {
            "model": profile.executor,
            "max_tokens": max_tokens,
            # A breakpoint here too, so that runs on different repositories share the tools and this.
            "system": [text_block(setup.system) | {"cache_control": cache_control(profile)}],
            "tools": setup.tools,
            "messages": transcript.messages,
            "cache_control": cache_control(profile),
            "thinking": thinking,
            "output_config": _without_blanks(output_config),
            "tool_choice": last_resort and {"type": "none"},
            "fallbacks": fallbacks if isinstance(fallbacks, str) else [{"model": name} for name in fallbacks],
            "context_management": _context_management(setup, transcript),
            "service_tier": profile.service_tier,
            "inference_geo": profile.region,
        }
    )


def for_provider_batch(request: Json, caches_conversation: bool) -> Json:
    """The Message Batches API allows no fallbacks. The shared opening's breakpoints always stay."""
    left_out = ("fallbacks",) if caches_conversation else ("fallbacks", "cache_control")
    return {name: value for name, value in request.items() if name not in left_out}


def shared_prefix(setup: Setup, transcript: Transcript) -> str:
    """What this run has in common with others on its commit."""
    return json.dumps(
        [setup.profile.executor, setup.profile.effort, setup.tools, setup.system, transcript.messages[0]["content"][0]]
    )


def cached_if_live(setup: Setup, transcript: Transcript) -> int:
    """How much of the next request a warm cache would hold: the last prompt, or about the shared opening."""
    prompts = [entry.facts["prompt_tokens"] for entry in transcript.entries if entry.kind == "response"]
    return int(prompts[-1]) if prompts else len(shared_prefix(setup, transcript)) // 4


def input_ceiling(setup: Setup, transcript: Transcript) -> int:
    """The most input tokens that the next request should have: the API's last count, plus what came since."""
    counted = next((e.facts["context_tokens"] for e in reversed(transcript.entries) if e.kind == "response"), None)
    added = [entry.message for entry in transcript.since("response") if entry.message]
    added += [entry.facts for entry in transcript.unsaid_revisions]
    if counted is None:
        counted = token_ceiling(json.dumps([setup.system, setup.tools]))
    return int(counted) + token_ceiling(json.dumps(added, ensure_ascii=False)) + _OVERHEAD_TOKENS


def token_ceiling(text: str) -> int:
    """The tokenizer is not public, so this guesses high: three letters to a token, and any other byte is one."""
    data = text.encode()
    words = _GIBBERISH.sub(b"", data) if b"\1" * 40 in data.translate(_COULD_BE_GIBBERISH) else data
    letters = len(words) - len(words.translate(None, _PROSE))
    return len(data) - letters + letters // 3 + 1


def advisor_uses_left(setup: Setup, transcript: Transcript) -> int:
    if not setup.profile.advisor or transcript.tools_are_off:
        return 0
    return max(transcript.advisor_uses_left(setup.profile.advisor_max_uses), transcript.advisor_call_is_open)


def _context_management(setup: Setup, transcript: Transcript) -> Json | None:
    edits: list[Json] = []
    if transcript.has("trim_context"):
        keep = {"type": "tool_uses", "value": 3}
        edits.append({"type": "clear_tool_uses_20250919", "trigger": keep, "keep": keep})
    if tokens := setup.profile.compaction_tokens:
        edits.append({"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": tokens}})
    if edits and setup.thinking:
        # The default keeps only the last turn's thinking, which would spoil both models' caches.
        edits.insert(0, {"type": "clear_thinking_20251015", "keep": "all"})
    return {"edits": edits} if edits else None


def _plan_schema(setup: Setup) -> object:
    return next(tool["input_schema"] for tool in setup.tools if tool["name"] == SUBMIT_PLAN)


def _without_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
