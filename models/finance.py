"""Schemas for reports and for keeping the books."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr

from models.fields import Input, Label, Line, ModelId, Money, Name, Percent
from models.prices import Price
from models.runs import Lane, SpendRole

Labels = Annotated[list[Label], Field(max_length=200)]


class Dates(Input):
    """As people type them: 2026-12, 2026-12-05, 5 Dec 2026, Q4 2026, last month. Both ends are included."""

    start: Label | None = Field(None, alias="from")
    end: Label | None = Field(None, alias="to")
    period: Label | None = Field(None, description="Both `from` and `to`")


class ReportQuery(Dates):
    by: Labels = Field([], description="Keys, repeated or separated by commas. `tag:NAME` is one")
    tz: Label = "UTC"
    format: Literal["json", "jsonl", "csv", "xlsx", "focus"] = "json"
    team: Labels = []
    repo: Labels = []
    batch: list[UUID] = []
    run: list[UUID] = []
    ticket: Labels = []
    tag: Labels = Field([], description="NAME=VALUE, or NAME= for spend without that tag")
    cost_centre: Labels = []
    profile: Labels = []
    model: Labels = []
    role: list[SpendRole] = []
    lane: list[Lane] = []
    outcome: list[Literal["useful", "wasted", "unknown"]] = []


class Report(BaseModel):
    items: list[dict[str, Any]] = Field(description="The keys of `by`, and then the figures")
    total: dict[str, Any]
    start: datetime | None
    end: datetime | None = Field(description="Not included")
    simulated: bool


class OverviewQuery(Input):
    period: Label
    by: Literal["team", "repo", "model"]
    team: Name | None = None


class Interval(BaseModel):
    first_day: date
    last_day: date
    costs: list[Money] = Field(description="Of each of the overview's series, and then of all the rest")


class Overview(BaseModel):
    first_day: date
    last_day: date
    unit: Literal["day", "week", "month"]
    total: dict[str, Any]
    lines: list[dict[str, Any]] = Field(description="The report's lines, dearest first")
    series: list[str] = Field(description="The few that spent most")
    intervals: list[Interval]
    by_role: dict[str, Money]
    by_outcome: dict[str, Money]


class BudgetLine(BaseModel):
    team: str
    budget_usd: Money | None
    cost_usd: Money
    unknown_usd: Money
    held_usd: Money
    projected_usd: Money = Field(description="At the month's end, if spending goes on at its rate so far")
    projected_share: float | None = Field(description="Of the budget")


class NewPriceRule(Input):
    """Either a model's list rates, or a discount on whatever those are."""

    model: ModelId | None = Field(None, description="A discount with none is for every model")
    effective_from: date
    rates: Price | None = None
    discount_percent: Annotated[Percent, Field(le=100)] | None = None
    reason: Line


class PriceRuleView(NewPriceRule):
    id: int
    author: str
    created_at: datetime


class Repricing(Dates):
    model: ModelId | None = None
    reason: Line
    dry_run: bool = False


class Repriced(BaseModel):
    adjustments: int
    amount_usd: Money
    dry_run: bool


class NewAdjustment(Input):
    """For a run, or for a team. Negative for a credit."""

    amount_usd: Annotated[Decimal, Field(ge=-(10**9), le=10**9, decimal_places=12)]
    reason: Line
    run_id: UUID | None = None
    team: Name | None = None
    month: Label | None = Field(None, description="The month that it corrects; by default the run's, or this one")


class AdjustmentView(BaseModel):
    id: int
    team: str
    run_id: UUID | None
    amount_usd: Money
    reason: str
    author: str
    corrects_id: int | None
    sent_at: datetime = Field(description="When the corrected use happened")
    booked_at: datetime = Field(description="Later than that if its month was closed")


class StatementLine(BaseModel):
    cost_centre: str | None
    model: str | None
    cost_usd: str
    adjustments_usd: str


class StatementView(BaseModel):
    """Amounts are in whole cents."""

    number: str | None = Field(description="None until the month is closed")
    month: str
    team: str
    cost_usd: str
    adjustments_usd: str
    markup_percent: Money
    markup_usd: str
    total_usd: str
    unknown_usd: Money = Field(description="At most this much more may have been spent; it is not charged")
    lines: list[StatementLine]


class MonthView(BaseModel):
    month: str
    closed_at: datetime | None
    closed_by: str | None
    in_flight_attempts: int
    held_usd: Money
    unknown_attempts: int
    unknown_usd: Money
    unpriced_iterations: int
    statements: list[StatementView]
    simulated: bool


class Closing(Input):
    accept_unknown: bool = Field(False, description="Close although attempts are unknown, unpriced or in flight")


class ReconcileQuery(Dates):
    workspace: Name | None = Field(None, description="This service's workspace id, or `default`")
    api_key_id: Name | None = None
    admin_key: SecretStr | None = Field(None, description="Used for this call only, and never stored")
    pages: list[dict[str, Any]] = Field([], description="Saved replies of the usage and cost reports, instead")


class Gap(BaseModel):
    """Anthropic's figure less ours, so a positive gap is use that the ledger lacks."""

    day: date
    model: str
    our_tokens: int
    their_tokens: int | None
    token_gaps: dict[str, int] | None
    our_usd: Money
    their_usd: Money | None
    gap_usd: Money | None
    unknown_attempts: int
    unknown_seen_usd: Money = Field(description="What unknown attempts were seen to use before they broke off")
    unknown_bound_usd: Money


class Reconciliation(BaseModel):
    items: list[Gap]
    gap_usd: Money | None
    explained_at_least_usd: Money | None = Field(description="Of the gap, by what unknown attempts were seen to use")
    explained_at_most_usd: Money | None = Field(description="Of the gap, by their bounds")
    unexplained_usd: Money | None
    notes: list[str]
