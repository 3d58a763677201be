"""What the API rejects. Whatever slips past these rules, users meet first."""

from collections.abc import Iterator
from itertools import pairwise

from planyard.simulator.catalogue import MODELS, Json, Model
from planyard.simulator.request import Request, blocks_in
from planyard.simulator.script import Fault

_FIELDS = {
    "model", "max_tokens", "messages", "system", "tools", "tool_choice", "stream", "thinking", "output_config",
    "cache_control", "fallbacks", "context_management", "service_tier", "inference_geo", "metadata",
}  # fmt: skip
_SCHEMA_KEYWORDS = {
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "allOf", "$ref",
    "$defs", "description", "title", "default", "format", "pattern", "minItems",
}  # fmt: skip
_BETAS = {
    "advisor": "advisor-tool-2026-03-01",
    "display: updates": "thinking-display-updates-2026-08-18",
    "block_binding": "thinking-binding-controls-2026-08-01",
    "clear_at": "mid-conversation-system-clear-at-2026-08-21",
    "per-message output_config": "mid-conversation-output-config-2026-07-01",
    "fallbacks": "server-side-fallback-2026-07-01",
    "compaction": "compact-2026-01-12",
    "context editing": "context-management-2025-06-27",
    "task_budget": "task-budgets-2026-03-13",
}


def enforce(request: Request) -> None:
    model = MODELS.get(request.body.get("model", ""))
    if model is None:
        raise Fault(404, f"model: {request.body.get('model')}")
    for rule in (_parameters, _betas, _tools, _roles, _content, _pairing, _binding):
        for complaint in rule(request, model):
            raise Fault(400, complaint)


def _parameters(request: Request, model: Model) -> Iterator[str]:
    body = request.body
    output = body.get("output_config", {})
    yield from (f"{field}: Extra inputs are not permitted" for field in body.keys() - _FIELDS)
    if request.in_batch and body.keys() & {"stream", "fallbacks"}:
        yield "stream and fallbacks are not supported in a batch"
    if not 1 <= body.get("max_tokens", 0) <= 128_000:
        yield "max_tokens: must be between 1 and 128000"
    if not body.get("messages") or body["messages"][0]["role"] != "user":
        yield "messages: the first message must have the user role"
    for config in (output, *(message.get("output_config") or {} for message in request.messages)):
        if config.get("effort", model.default_effort) not in (*model.efforts, model.default_effort):
            yield f"This model does not support effort level '{config['effort']}'."
    if body.get("thinking", {}).get("type") == "adaptive" and not model.adaptive_thinking:
        yield "adaptive thinking is not supported on this model"
    if body.get("tool_choice", {}).get("type") in ("any", "tool") and not model.forced_tools:
        yield "tool_choice: this model does not support forced tool use"
    if isinstance(chain := body.get("fallbacks"), list) and (not model.fallbacks or not 1 <= len(chain) <= 3):
        yield "fallbacks: not supported on this model, or more than three"
    if output.get("task_budget", {}).get("total", 20_000) < 20_000:
        yield "output_config.task_budget.total: must be at least 20000"
    if "format" in output:
        yield from _schema(output["format"]["schema"], "output_config.format.schema")


def _betas(request: Request, model: Model) -> Iterator[str]:
    body, thinking = request.body, request.body.get("thinking", {})
    edits = {edit["type"] for edit in body.get("context_management", {}).get("edits", ())}
    used = {
        "advisor": request.advisor or request.blocks("advisor_tool_result"),
        "display: updates": thinking.get("display") == "updates",
        "block_binding": "block_binding" in thinking,
        "clear_at": any("clear_at" in message for message in request.messages),
        "per-message output_config": any("output_config" in message for message in request.messages),
        "fallbacks": "fallbacks" in body,
        "compaction": "compact_20260112" in edits,
        "context editing": edits - {"compact_20260112"},
        "task_budget": "task_budget" in body.get("output_config", {}),
    }
    yield from (
        f"Unexpected value `{beta}` for the anthropic-beta header" for beta in request.betas - {*_BETAS.values()}
    )
    for feature, beta in _BETAS.items():
        if used[feature] and beta not in request.betas:
            yield f"{feature} requires the beta header {beta}"
    if used["display: updates"] and not model.thinking_updates:
        yield "thinking.display: this model does not support updates"


def _tools(request: Request, model: Model) -> Iterator[str]:
    for index, tool in enumerate(request.body.get("tools", ())):
        if tool.get("strict") and "input_schema" in tool:
            yield from _schema(tool["input_schema"], f"tools.{index}.input_schema")
    if advisor := request.advisor:
        if advisor["model"].removeprefix("claude-") not in model.advisors.split():
            yield f"{advisor['model']} cannot be the advisor for {request.body['model']}"
        if advisor.get("max_tokens", 1024) < 1024:
            yield "advisor max_tokens: must be at least 1024"
    elif request.open_advisor_call:
        yield "an advisor call is pending, but the advisor tool is missing"


def _schema(schema: Json, place: str) -> Iterator[str]:
    yield from (f"{place}: the keyword '{key}' is not supported" for key in schema.keys() - _SCHEMA_KEYWORDS)
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield f"{place}: additionalProperties must be false"
    if schema.get("minItems", 0) > 1 or not schema.get("$ref", "#").startswith("#"):
        yield f"{place}: minItems above 1 and external references are not supported"
    members = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for member in [*members, *([schema["items"]] if "items" in schema else [])]:
        yield from _schema(member, place)


def _roles(request: Request, model: Model) -> Iterator[str]:
    if not model.system_messages and any(message["role"] == "system" for message in request.messages):
        yield "role 'system' is not supported on this model"
    # A message that only sets the effort may stand anywhere.
    spoken = [message for message in request.messages if blocks_in(message) or "output_config" not in message]
    for before, message in pairwise(spoken):
        if message["role"] == "system" and before["role"] == "assistant":
            yield "a system message must follow a user message"
        if before["role"] == "system" and message["role"] == "user":
            yield "a system message must be last, or be followed by an assistant message"
    last = spoken[-1]
    if last["role"] == "assistant" and blocks_in(last) and blocks_in(last)[-1]["type"] in ("text", "thinking"):
        yield "This model does not support assistant message prefill."


def _content(request: Request, _model: Model) -> Iterator[str]:
    marks = sum("cache_control" in part for part in (request.body, *blocks_in({"content": request.body.get("system")})))
    for index, message in enumerate(request.messages):
        blocks = blocks_in(message)
        marks += sum("cache_control" in block for block in blocks)
        if not blocks and "output_config" not in message:
            yield f"messages.{index}: content must not be empty"
        if any(block["type"] == "text" and not block["text"] for block in blocks):
            yield f"messages.{index}: text content blocks must be non-empty"
        handover = max((at for at, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
        if any(block["type"] in ("thinking", "tool_use") for block in blocks[:handover]):
            yield f"messages.{index}: thinking and tool_use before a fallback block must be left out"
    if marks > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."


def _pairing(request: Request, _model: Model) -> Iterator[str]:
    awaited: set[str] = set()
    advisor_calls: set[str] = set()
    for index, message in enumerate(request.messages):
        blocks = blocks_in(message)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(awaited):
            yield f"messages.{index}: each tool_use needs exactly one tool_result, in the next message"
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield f"messages.{index}: tool_result blocks must come first"
        if advisor_calls and message["role"] != "assistant" and (not results or len(results) < len(blocks)):
            yield f"messages.{index}: only tool_result blocks may follow an unanswered advisor call"
        awaited = {block["id"] for block in blocks if block["type"] == "tool_use"}
        for block in blocks:
            if block["type"] == "server_tool_use":
                advisor_calls.add(block["id"])
            elif block["type"] == "advisor_tool_result":
                if block["tool_use_id"] not in advisor_calls:
                    yield f"messages.{index}: advisor_tool_result has no matching server_tool_use"
                advisor_calls.discard(block["tool_use_id"])
    if awaited:
        yield "the last tool_use blocks have no tool_result"


def _binding(request: Request, _model: Model) -> Iterator[str]:
    behaviour = request.body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior")
    if behaviour != "drop_block":
        for place in request.unbound_thinking:
            yield f"{place}: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
