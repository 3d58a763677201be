"""What each model can do, and which advisors it accepts."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    # An executor accepts advisors of its own rank or higher. None: not documented, so left to the API.
    rank: int | None = None
    can_advise: bool = True
    adaptive_thinking: bool = True
    thinking_updates: bool = False
    efforts: tuple[str, ...] = ("low", "medium", "high", "xhigh", "max")
    # Mid-conversation system messages, turn-scoped ones and per-message effort come together.
    system_messages: bool = False
    fallbacks: bool = True
    task_budget: bool = True


_NO_XHIGH = ("low", "medium", "high", "max")

MODELS = {
    "claude-fable-5-2": Capabilities(8, thinking_updates=True, system_messages=True),
    "claude-fable-5-1": Capabilities(7, thinking_updates=True, system_messages=True),
    "claude-fable-5": Capabilities(6),
    "claude-opus-5-6": Capabilities(thinking_updates=True, system_messages=True),
    "claude-opus-5-5": Capabilities(6, thinking_updates=True, system_messages=True),
    "claude-opus-5": Capabilities(6, system_messages=True),
    "claude-sonnet-5-6": Capabilities(thinking_updates=True, system_messages=True),
    "claude-sonnet-5-5": Capabilities(5, thinking_updates=True, system_messages=True),
    "claude-opus-4-8": Capabilities(4),
    "claude-opus-4-7": Capabilities(4),
    "claude-sonnet-5": Capabilities(3, task_budget=False),
    "claude-haiku-5-5": Capabilities(3, system_messages=True, fallbacks=False),
    "claude-opus-4-6": Capabilities(2, efforts=_NO_XHIGH),
    "claude-sonnet-4-6": Capabilities(1, efforts=_NO_XHIGH),
    "claude-opus-4-5": Capabilities(adaptive_thinking=False, efforts=("low", "medium", "high")),
    "claude-haiku-4-5": Capabilities(1, can_advise=False, adaptive_thinking=False, efforts=()),
}


def capabilities(model: str) -> Capabilities:
    """A model that is not in the table gets no optional feature."""
    return MODELS.get(re.sub(r"-\d{8}$", "", model).replace("mythos", "fable"), Capabilities())


def pair_is_invalid(executor: str, advisor: str) -> bool:
    lower, upper = capabilities(executor), capabilities(advisor)
    if not upper.can_advise:
        return True
    return lower.rank is not None and upper.rank is not None and upper.rank < lower.rank
