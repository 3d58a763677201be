"""The values that pass between the agent, the provider and the repository."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydantic import BaseModel

from models.fields import Json
from models.profile import Profile

# A path with the first and last line that the model saw.
Span = tuple[str, int, int]


class Setup(BaseModel):
    """All that must not change during a run. Frozen at submission."""

    profile: Profile
    system: str
    tools: list[Json]
    betas: list[str]
    thinking: Json | None
    system_messages: bool


EntryKind = Literal[
    "opening",
    "response",
    "discarded",  # a response that was paid for but cannot be replayed
    "results",
    "nudge",
    "effort",
    "plan_request",
    "reminder",
    "wrap_up",
    "last_resort",
    "repair",
    "be_brief",
    "advisor_spent",
    "drop_thinking",
    "trim_context",
    "retry",
    "revision",  # a person asked for one; `feedback` is its text, said as soon as the API allows
    "feedback",
]


@dataclass(frozen=True, slots=True)
class Entry:
    """One line of a transcript: a message for the API, facts for the agent, or both."""

    kind: EntryKind
    message: Json | None = None
    facts: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    is_error: bool = False
    shown: list[Span] = field(default_factory=list)
    read: str | None = None


PathKind = Literal["file", "unreadable", "folder", "missing", "forbidden"]


class Repository(Protocol):
    """One commit, as the agent may see it."""

    def run_tool(self, name: str, arguments: object, max_bytes: int) -> ToolResult: ...

    def normalise(self, path: str) -> str: ...

    def kind(self, path: str) -> PathKind: ...
