"""A request as the simulator reads it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from planyard.simulator.catalogue import MODELS, Json


def tokens_in(block: object) -> int:
    """Stands in for the tokenizer: 3.6 bytes of JSON to a token, signatures aside."""
    if isinstance(block, dict):
        block = {key: value for key, value in block.items() if key not in ("signature", "cache_control")}
    return len(json.dumps(block, ensure_ascii=False).encode(errors="replace")) * 10 // 36 + 1


def blocks_in(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(block: object) -> object:
    return {key: value for key, value in block.items() if key != "cache_control"} if isinstance(block, dict) else block


@dataclass
class Request:
    body: Json
    betas: set[str]
    in_batch: bool = False

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def advisor(self) -> Json | None:
        return next((tool for tool in self.body.get("tools", ()) if tool.get("type") == "advisor_20260301"), None)

    def blocks(self, type: str) -> list[Json]:
        return [block for message in self.messages for block in blocks_in(message) if block["type"] == type]

    @property
    def open_advisor_call(self) -> str | None:
        answered = {block["tool_use_id"] for block in self.blocks("advisor_tool_result")}
        return next((block["id"] for block in self.blocks("server_tool_use") if block["id"] not in answered), None)

    @cached_property
    def turn_start(self) -> int:
        """The last user message with new input. Tool results do not start a turn."""
        return max(
            index
            for index, message in enumerate(self.messages)
            if message["role"] == "user" and any(block["type"] != "tool_result" for block in blocks_in(message))
        )

    @property
    def advisor_uses(self) -> int:
        this_turn = [block for message in self.messages[self.turn_start :] for block in blocks_in(message)]
        return sum(
            block["type"] == "advisor_tool_result" and "error_code" not in block["content"] for block in this_turn
        )

    @property
    def effort(self) -> str | None:
        """A per-message effort waits for the next user message with new input."""
        effort = self.body.get("output_config", {}).get("effort") or MODELS[self.body["model"]].default_effort
        for message in self.messages[: self.turn_start]:
            effort = (message.get("output_config") or {}).get("effort") or effort
        return effort

    @cached_property
    def visible_messages(self) -> list[Json]:
        """Without the turn-scoped system messages that a later user message has cleared."""
        last_user = max(index for index, message in enumerate(self.messages) if message["role"] == "user")
        return [
            message
            for index, message in enumerate(self.messages)
            if index > last_user or message.get("clear_at") != "next_user_message"
        ]

    @cached_property
    def signatures(self) -> list[str]:
        """For each message, and then for the reply, the signature that binds thinking to all that came before."""
        head = [self.body.get("system"), [_unmarked(tool) for tool in self.body.get("tools", ())]]
        digest, signatures = hashlib.sha256(json.dumps(head, sort_keys=True).encode()), []
        for message in self.messages:
            signatures.append(digest.hexdigest())
            unmarked = {**message, "content": [_unmarked(block) for block in blocks_in(message)]}
            digest.update(json.dumps(unmarked, sort_keys=True).encode())
        return [*signatures, digest.hexdigest()]

    @cached_property
    def unbound_thinking(self) -> list[str]:
        """Where thinking blocks no longer follow the conversation that they were made in."""
        return [
            f"messages.{index}.content.{position}"
            for index, message in enumerate(self.messages)
            for position, block in enumerate(blocks_in(message))
            if block["type"] == "thinking" and block.get("signature") != self.signatures[index]
        ]
