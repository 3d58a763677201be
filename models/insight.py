"""Schemas for what is worked out without a model: likely files, staleness and evaluations."""

from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from models.batches import BatchView
from models.fields import Budget, Input, Label, Money, Name
from models.profile import Effort
from models.runs import Request


class LocateQuery(Input):
    request: Request
    ref: Label | None = None
    limit: int = Field(20, ge=1, le=200)
    fetch: bool = Field(False, description="Fetch first, even if that was done in the last minute")


class Located(BaseModel):
    files: list[str] = Field(description="Best first")
    commit: str


class FileState(BaseModel):
    path: str
    state: Literal["unchanged", "changed", "deleted", "created"]


class CitationState(BaseModel):
    path: str
    start_line: int
    end_line: int
    state: Literal["unchanged", "moved", "changed", "deleted"]
    now_at_line: int | None


class Staleness(BaseModel):
    stale: bool = Field(description="One of the plan's files or cited lines has changed")
    version: int
    planned_commit: str
    current_commit: str
    files: list[FileState]
    evidence: list[CitationState]


class NewEvaluation(Input):
    repo: Name
    profiles: Annotated[list[Name], Field(min_length=1, max_length=10)]
    efforts: Annotated[list[Effort], Field(max_length=5)] = Field([], description="Try each profile at each")
    commits: int = Field(10, ge=1, le=200)
    ref: Label | None = None
    budget_usd: Budget = Decimal(10)


class VariantScore(BaseModel):
    """Means over the compared commits. A run that gave no plan has a recall of 0, and its cost counts."""

    variant: str
    runs: int
    plans: int
    recall: float | None
    precision: float | None
    cost_usd: Money | None
    turns: float | None
    seconds: float | None
    consulted: float | None = Field(description="The share of runs that called the advisor")
    first_consulted_turn: float | None = Field(description="The median turn of the first call")


class Evaluation(BaseModel):
    id: UUID
    commits: int
    compared: int = Field(description="Commits that every variant has finished")
    items: list[VariantScore]
    batch: BatchView
