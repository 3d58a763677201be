"""Schemas for runs, their usage and their events."""

from datetime import date, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field

from models.admin import Spend
from models.fields import Budget, Input, Json, Label, Line, ModelId, Money, Name, Text
from models.plan import Excerpt, Plan
from models.profile import Effort

MAX_REQUEST_BYTES = 256 * 1024

Status = Literal["queued", "running", "waiting", "paused", "succeeded", "refused", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running", "waiting")
UNFINISHED: tuple[Status, ...] = (*ACTIVE, "paused")

Lane = Literal["live", "economy"]
SpendRole = Literal["executor", "advisor", "compaction", "fallback", "adjustment"]

Outcome = Literal[
    "open",  # sent, or about to be
    "useful",  # its response is in the transcript
    "wasted",  # paid for and discarded
    "unknown",  # may have been billed, but never reported usage
    "rejected",  # turned away before any work, so free
]


def _within_limits(request: str) -> str:
    if not request.strip("\ufeff \t\r\n\f\v\xa0\u200b\u3000"):
        raise ValueError("it is empty; describe the change")
    if (size := len(request.encode())) > MAX_REQUEST_BYTES:
        raise ValueError(f"it is too large: {size:,} bytes, and the limit is 256 KB")
    return request


Request = Annotated[Text, AfterValidator(_within_limits)]


class Ticket(Input):
    system: Label | None = None
    key: Label | None = None
    url: Line | None = None


class NewRun(Input):
    repo: Name
    request: Request
    ref: Label | None = None
    profile: Name | None = None
    model: ModelId | None = Field(None, description="Replaces the profile's executor")
    effort: Effort | None = None
    budget_usd: Budget | None = None
    ticket: Ticket | None = None
    tags: Annotated[dict[Label, Label], Field(max_length=50)] = {}


class Revision(Input):
    feedback: Request = Field(description="An answer to the plan's questions, or a correction")
    budget_usd: Budget | None = Field(None, description="The run's new budget, which covers all its versions")


class BudgetChange(Input):
    budget_usd: Budget


Day = Annotated[date, Field(ge=date(1970, 1, 1), lt=date(9000, 1, 1))]


class RunFilter(BaseModel):
    """A run must match all that are given. Days are UTC, and both ends are included."""

    q: Label | None = Field(None, description="Words of its title or ticket key, or its id")
    status: Status | None = None
    repo: Name | None = None
    team: Name | None = None
    batch_id: UUID | None = None
    since: Day | None = Field(None, description="The first day of submission")
    until: Day | None = Field(None, description="The last day of submission")
    spent_since: Day | None = Field(None, description="This and the rest describe one of its ledger rows")
    spent_until: Day | None = None
    model: ModelId | None = None
    role: SpendRole | None = None
    outcome: Literal["useful", "wasted", "unknown"] | None = None


class RunSummary(Spend):
    id: UUID
    status: Status
    reason: str | None = Field(description="Why it has this status, and what to do")
    reason_code: str | None
    title: str | None = Field(description="The start of the request")
    repo: str
    ref: str | None
    commit: str | None
    snapshot: bool = Field(description="`commit` is a snapshot of uncommitted files")
    team: str
    requested_by: str
    cost_centre: str | None
    batch_id: UUID | None
    lane: Lane
    profile: str
    model: str
    ticket: Ticket | None
    tags: dict[str, str]
    turns: int
    tool_calls: int
    advisor_calls: int
    plan_version: int | None = Field(description="The latest plan's version")
    unpriced_iterations: int = Field(description="Iterations on a model with no price; not in `cost_usd`")
    refusal_category: str | None
    event_count: int = Field(description="The id of its latest event")
    simulated: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class RunView(RunSummary):
    request: str | None
    plan: Plan | None
    plan_faults: list[str] = Field(description="Why the plan failed its check; empty if it passed")
    excerpts: list[Excerpt]


class PlanDocument(BaseModel):
    """One version of a plan, with all that any rendering of it needs."""

    run_id: UUID
    version: int
    title: str
    request: str
    feedback: list[str] = Field(description="What each revision up to this one asked for")
    repo: str
    commit: str
    snapshot: bool
    files_url: str | None = Field(description="Followed by a path, this shows that file at the commit")
    simulated: bool
    plan: Plan
    faults: list[str]
    excerpts: list[Excerpt]
    created_at: datetime


class Tokens(BaseModel):
    """Disjoint counts: `input_tokens` leaves out what was read from or written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0


class UsageItem(Tokens):
    turn: int
    attempt: int
    iteration: int | None
    type: str
    model: str
    cache_creation_input_tokens: int
    cost_usd: Money | None = Field(description="Null if unknown or unpriced")
    estimate_usd: Money | None = Field(None, description="For an unknown attempt: the part that was seen")
    bound_usd: Money | None = Field(None, description="For an unknown attempt: the most it can have cost")
    rates: dict[str, str] | None = Field(None, description="USD per million of each count")
    unpriced: bool = False
    lane: Lane
    outcome: Outcome


class ModelCost(Tokens):
    model: str
    cost_usd: Money | None


class Usage(Spend):
    items: list[UsageItem]
    by_model: list[ModelCost]
    simulated: bool


class AttemptView(BaseModel):
    id: UUID
    turn: int
    attempt: int
    outcome: Outcome
    model: str
    max_tokens: int
    sdk_version: str
    request_id: str | None
    stop_reason: str | None
    input_transformations: list[Any] | None
    error: str | None
    sent_at: datetime
    settled_at: datetime | None


class EventView(BaseModel):
    seq: int
    type: str
    data: Json
