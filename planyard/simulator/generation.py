"""Turning a scripted reply into a message: passes, advice, usage and the bill."""

import base64
from decimal import Decimal
from uuid import uuid4

from planyard.simulator.cache import Prompt, PromptCache
from planyard.simulator.catalogue import MODELS, Json, charge
from planyard.simulator.request import Request, tokens_in
from planyard.simulator.script import Reply

_ADVICE = "Follow the existing conventions, keep the change small, and test the failure path."
_ADVICE_TOKENS, _ADVISOR_PREAMBLE_TOKENS = 1500, 700
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Generation:
    def __init__(self, request: Request, reply: Reply, cache: PromptCache, cache_hits: bool) -> None:
        self._request, self._reply, self._cache = request, reply, cache
        self._prompt, self._model = Prompt(request), str(request.body["model"])
        # In a batch a hit is luck, but later passes of one request still read what the first wrote.
        self._prompt.misses = not cache_hits
        self._uses = request.advisor_uses
        self._content: list[Json] = []
        self._iterations: list[Json] = []
        self._pass: Json | None = None
        self._has_output = False
        self.cost = Decimal(0)
        self.message = self._generate()

    def _generate(self) -> Json:
        request, reply = self._request, self._reply
        open_call, stop_reason = request.open_advisor_call, reply.stop_reason
        if open_call and (reply.blocks or not reply.leave_advisor_open):
            self._advise(open_call)
            open_call = None
        calls = [block["id"] for block in reply.blocks if block["type"] == "server_tool_use"]
        for block in reply.blocks:
            if block["type"] == "fallback":
                self._end_pass(refusal=block["trigger"])
                self._model, self._has_output = block["to"]["model"], False
                self._content.append(block)
            elif not self._write(block):
                stop_reason = "max_tokens"
                break
            elif block["type"] == "server_tool_use":
                if reply.leave_advisor_open and block["id"] == calls[-1]:
                    open_call = block["id"]
                else:
                    self._end_pass()
                    self._advise(block["id"])
        has_calls = any(block["type"] == "tool_use" for block in self._content)
        stop_reason = stop_reason or ("tool_use" if has_calls else "pause_turn" if open_call else "end_turn")
        details = (
            {"type": "refusal", "category": reply.category, "explanation": None} if stop_reason == "refusal" else None
        )
        self._end_pass(refusal=details, is_last=True)
        dropped = [{"type": "thinking_dropped", "path": place} for place in request.unbound_thinking]
        return {
            "id": f"msg_{uuid4().hex[:24]}",
            "type": "message",
            "role": "assistant",
            "model": reply.model or self._model,
            "content": self._content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "stop_details": details,
            "usage": self._usage(),
            **({"input_transformations": dropped} if "thinking-binding-controls-2026-08-01" in request.betas else {}),
        }

    def _current_pass(self) -> Json:
        if self._pass is None:
            usage = self._cache.use(self._model, self._prompt, self._request.body.get("cache_control"))
            self._prompt.misses = False
            self._pass = {"type": "message", **usage, "output_tokens": 0}
        return self._pass

    def _write(self, block: Json) -> bool:
        """False if the pass runs out of `max_tokens` first."""
        usage, limit = self._current_pass(), self._request.body["max_tokens"]
        if block["type"] == "thinking":
            shows = self._request.body.get("thinking", {}).get("display") in ("updates", "summarized")
            block = {**block, "thinking": block["thinking"] if shows else "", "signature": self._request.signatures[-1]}
        usage["output_tokens"] += tokens_in(block)
        if usage["output_tokens"] > limit:
            usage["output_tokens"] = limit
            return False
        self._add(block)
        return True

    def _add(self, block: Json) -> None:
        self._content.append(block)
        self._prompt.extend(block)
        self._has_output = True

    def _end_pass(self, refusal: Json | None = None, is_last: bool = False) -> None:
        usage, self._pass = self._current_pass(), None
        fell_back = self._model != self._request.body["model"]
        if fell_back or any(block["type"] == "fallback" for block in self._reply.blocks):
            usage.update(model=self._model, type="fallback_message" if fell_back and is_last else "message")
        self._iterations.append(usage)
        if refusal is None or self._has_output or refusal["category"] in _BILLED_REFUSALS:
            self._bill(self._model, usage)

    def _advise(self, call_id: str) -> None:
        tool = self._request.advisor or {}
        error = "max_uses_exceeded" if self._uses >= tool.get("max_uses", 100) else self._reply.advisor_error
        if error:
            result = {"type": "advisor_tool_result_error", "error_code": error}
        else:
            self._uses += 1
            model, cap = tool["model"], tool.get("max_tokens", _ADVICE_TOKENS)
            usage = self._cache.use(model, self._prompt, tool.get("caching"), marked=False)
            usage["input_tokens"] += _ADVISOR_PREAMBLE_TOKENS
            usage.update(type="advisor_message", model=model, output_tokens=min(cap, _ADVICE_TOKENS))
            self._iterations.append(usage)
            self._bill(model, usage)
            result = {"type": "advisor_result", "text": _ADVICE}
            if MODELS[model].encrypts_advice:
                result = {
                    "type": "advisor_redacted_result",
                    "encrypted_content": base64.b64encode(_ADVICE.encode()).decode(),
                }
            if cap < _ADVICE_TOKENS:
                result["stop_reason"] = "max_tokens"
        self._add({"type": "advisor_tool_result", "tool_use_id": call_id, "content": result})

    def _bill(self, model: str, usage: Json) -> None:
        self.cost += charge(model, usage, self._request.body.get("inference_geo") == "us") / (
            2 if self._request.in_batch else 1
        )

    def _usage(self) -> Json:
        """As in the API, the top level leaves out the advisor and any model that declined."""
        served = [
            usage
            for usage in self._iterations
            if usage["type"] != "advisor_message" and usage.get("model", self._model) == self._model
        ]
        split = {key: sum(usage["cache_creation"][key] for usage in served) for key in served[0]["cache_creation"]}
        return {
            **{count: sum(usage[count] for usage in served) for count in _COUNTS},
            "cache_creation": split,
            "service_tier": "batch" if self._request.in_batch else "standard",
            "inference_geo": self._request.body.get("inference_geo", "global"),
            **({"iterations": self._iterations} if self._request.advisor or len(self._iterations) > 1 else {}),
        }
