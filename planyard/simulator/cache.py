"""The prompt cache: prefixes, breakpoints, a 20-block lookback and lifetimes that start with the request."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from planyard.simulator.catalogue import MODELS, Json
from planyard.simulator.request import Request, blocks_in, tokens_in

_LOOKBACK = 20
_SECONDS = {"5m": 300, "1h": 3600}
_SWEEP_AT = 50_000


@dataclass(frozen=True)
class _Prefix:
    digest: bytes
    tokens: int


class Prompt:
    """Every prefix of a request. A response's blocks extend it between one pass and the next."""

    def __init__(self, request: Request) -> None:
        body = request.body
        self.prefixes: list[_Prefix] = []
        self.breakpoints: dict[int, str] = {}
        self._digest = hashlib.sha256()
        self._scoped_tokens = 0
        self.misses = False
        for block in (*body.get("tools", ()), *blocks_in({"content": body.get("system")})):
            self.extend(block)
        # Changing any of these keeps the tools and the system prompt, and loses the messages.
        self._digest.update(
            json.dumps([body.get(key) for key in ("tool_choice", "thinking", "output_config")]).encode()
        )
        for message in request.visible_messages:
            for block in blocks_in(message):
                if message.get("clear_at") == "next_user_message":
                    self._scoped_tokens += tokens_in(block)
                else:
                    self.extend(block)

    @property
    def tokens(self) -> int:
        return self.prefixes[-1].tokens + self._scoped_tokens

    def extend(self, block: Json) -> None:
        # A tool's input is rendered as it was written, so reordering its keys breaks the cache.
        rendered = {**block, "cache_control": None, "input": json.dumps(block.get("input"))}
        self._digest.update(json.dumps(rendered, sort_keys=True).encode())
        before = self.prefixes[-1].tokens if self.prefixes else 0
        self.prefixes.append(_Prefix(self._digest.digest(), before + tokens_in(block)))
        if "cache_control" in block:
            self.breakpoints[len(self.prefixes) - 1] = block["cache_control"].get("ttl", "5m")


class PromptCache:
    def __init__(self) -> None:
        self.clock: Callable[[], float] = time.monotonic
        self._entries: dict[tuple[str, bytes], tuple[float, int]] = {}
        self._lock = threading.Lock()

    def use(self, model: str, prompt: Prompt, automatic: Json | None, marked: bool = True) -> Json:
        """The input side of one pass's usage. `marked` says whether the prompt's own breakpoints apply."""
        breakpoints = dict(prompt.breakpoints) if marked else {}
        if automatic:
            breakpoints[len(prompt.prefixes) - 1] = automatic.get("ttl", "5m")
        written = {"5m": 0, "1h": 0}
        with self._lock:
            now = self.clock()
            read = covered = max(
                (self._read(model, prompt, at, now) for at in breakpoints if not prompt.misses), default=0
            )
            for at, ttl in sorted(breakpoints.items()):
                prefix = prompt.prefixes[at]
                if prefix.tokens >= MODELS[model].min_cached:
                    self._entries[model, prefix.digest] = now + _SECONDS[ttl], _SECONDS[ttl]
                    written[ttl] += max(prefix.tokens - covered, 0)
                    covered = max(covered, prefix.tokens)
            if len(self._entries) > _SWEEP_AT:
                self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > now}
        return {
            "input_tokens": prompt.tokens - covered,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": count for ttl, count in written.items()},
        }

    def _read(self, model: str, prompt: Prompt, breakpoint: int, now: float) -> int:
        for prefix in reversed(prompt.prefixes[max(0, breakpoint - _LOOKBACK) : breakpoint + 1]):
            expires, lifetime = self._entries.get((model, prefix.digest), (0, 0))
            if expires > now:
                self._entries[model, prefix.digest] = now + lifetime, lifetime
                return prefix.tokens
        return 0
