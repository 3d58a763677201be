"""Schemas for batches."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, Field

from models.admin import Spend
from models.fields import Budget, Input, Label, Line, Money, Name
from models.runs import Lane, NewRun, Request, Status

MAX_ITEMS = 50_000

Lines = Annotated[list[Line], Field(max_length=1000)]


class BatchOptions(Input):
    lane: Lane = "live"
    budget_usd: Budget | None = None
    deadline: AwareDatetime | None = Field(None, description="Economy runs unfinished by then move to the live lane")
    replan: Literal["none", "stale", "all"] = Field("none", description="Which unchanged tickets to plan again")
    profile: Name | None = Field(None, description="For items that name none")
    ref: Label | None = Field(None, description="For items that name none")
    dry_run: bool = Field(False, description="Answer 200 with what would be queued, and queue nothing")


class NewBatch(BatchOptions):
    """Either `items`, or one `request` for each of `repos`."""

    items: Annotated[list[NewRun], Field(max_length=MAX_ITEMS)] = []
    request: Request | None = None
    repos: Lines = Field([], description="Names, globs such as svc-*, or tag:NAME")


class FileOptions(Input):
    column: Lines = Field([], description="FIELD=HEADER, where a header is not recognised or several could be meant")
    sheet: Label | None = None
    encoding: Name | None = Field(None, description="For text that is not UTF-8 or UTF-16")


class ImportOptions(BatchOptions, FileOptions):
    repo: Lines = Field([], description="For tickets that name none and match no rule. Names, globs or tag:NAME")
    map: Lines = Field([], description="project:KEY=REPO, component:NAME=REPO, label:NAME=REPO or repo:NAME=REPO")
    where: Lines = Field([], description="COLUMN=VALUE or COLUMN!=VALUE")
    limit: int | None = Field(None, ge=1, description="Only the first so many tickets that would be planned")
    all: bool = Field(False, description="Include closed, archived, epic and repeated rows")
    skip_bad: bool = Field(False, description="Go on without the rows that have faults")


class CostRange(BaseModel):
    lane: Lane
    low_usd: Money
    high_usd: Money
    basis: Literal["history", "assumptions"]


class PreviewItem(NewRun):
    title: str
    row: int | None
    title_only: bool


class SkippedRow(BaseModel):
    row: int | None
    title: str
    why: str
    detail: str | None = None


class Preview(BaseModel):
    """What a submission was understood to mean."""

    columns: dict[str, str] = Field(description="The header that each field was read from")
    items: list[PreviewItem]
    skipped: dict[str, int]
    skipped_rows: list[SkippedRow]
    estimate: list[CostRange]


class BatchView(Spend):
    id: UUID
    team: str
    lane: Lane
    deadline: datetime | None
    counts: dict[Status, int]
    skipped: dict[str, int]
    reason: str | None = Field(description="Why its runs are held back, if they all are")
    reason_code: str | None
    simulated: bool
    created_at: datetime


class RepoTotals(BaseModel):
    repo: str
    runs: int
    plans: int
    sizes: dict[str, int]
    cost_usd: Money


class RunRef(BaseModel):
    run_id: UUID
    name: str = Field(description="Its ticket's key, or else its title")


class OpenQuestions(RunRef):
    repo: str
    questions: list[str]


class Overlap(BaseModel):
    repo: str
    path: str
    runs: list[RunRef]


class Saving(BaseModel):
    economy_cost_usd: Money
    live_cost_usd: Money = Field(description="The same tokens on the live lane, with a warm cache")
    saved_usd: Money = Field(description="Negative if cache misses cost more than the discount saved")
    cache_hit_rate: float


class BatchSummary(BatchView):
    repos: list[RepoTotals]
    questions: list[OpenQuestions]
    overlaps: list[Overlap] = Field(description="Files that several plans change, the most shared first")
    saving: Saving | None


class RepoImport(BaseModel):
    added: list[str]
    changed: list[str]
    unchanged: list[str]
