"""What a test can tell the simulator to do with a request."""

import threading
from dataclasses import dataclass, field
from typing import Literal
from uuid import uuid4

from planyard.simulator.catalogue import Json


@dataclass
class Reply:
    """A response. The simulator signs its thinking, answers its advisor calls and counts its tokens."""

    blocks: list[Json] = field(default_factory=list)
    # By default `tool_use` after a client call, `pause_turn` after an open advisor call, else `end_turn`.
    stop_reason: str | None = None
    category: str | None = None
    # Leave the last advisor call unanswered; or, with no blocks, leave one that is already open so.
    leave_advisor_open: bool = False
    advisor_error: str | None = None
    # Report this model, which need not have a price.
    model: str | None = None
    # Pings until this is set, as while the advisor thinks.
    gate: threading.Event | None = None
    # Do the work and bill it, but break the stream before its usage.
    breaks: Literal["drop", "error", "silence"] | None = None


@dataclass
class Fault(Exception):
    """An HTTP rejection, which costs nothing."""

    status: int
    message: str = "Simulated fault"
    code: str | None = None
    retry_after: float | None = None


def thinking(text: str = "") -> Json:
    return {"type": "thinking", "thinking": text}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def call(name: str, **arguments: object) -> Json:
    return {"type": "tool_use", "id": f"toolu_{uuid4().hex[:24]}", "name": name, "input": arguments}


def consult() -> Json:
    return {"type": "server_tool_use", "id": f"srvtoolu_{uuid4().hex[:24]}", "name": "advisor", "input": {}}


def fallback(declined: str, serving: str, category: str | None = "cyber") -> Json:
    trigger = {"type": "refusal", "category": category}
    return {"type": "fallback", "from": {"model": declined}, "to": {"model": serving}, "trigger": trigger}
