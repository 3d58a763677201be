"""Schemas for tracker connections, callback endpoints, and what comes in from and goes out to them."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from models.admin import Secret
from models.batches import Lines
from models.fields import Budget, Input, Label, Line, Money, Name

TrackerKind = Literal["github", "gitlab", "jira", "linear"]
InboundStatus = Literal["pending", "acted", "ignored", "refused", "failed"]
DeliveryStatus = Literal["pending", "sent", "failed"]
Subject = Literal["run", "batch"]


class ConnectionChange(Input):
    name: Name | None = None
    api_url: Line | None = Field(None, description="For Jira, and for self-hosted GitHub and GitLab")
    token: Secret | None = Field(None, description="An API token, or a GitHub App's private key")
    username: Label | None = Field(None, description="Jira Cloud: the email address that the token belongs to")
    app_id: Name | None = None
    installation_id: Name | None = Field(None, description="Needed if the GitHub App has several installations")
    secret: Secret | None = Field(None, description="The webhook's secret, where the tracker chooses it")
    new_secret: bool = Field(False, description="Make a new webhook secret, and return it")
    team: Name | None = Field(None, description="Who pays, and whose repositories can be planned")
    repo: Line | None = Field(None, description="For tickets that match no rule. Names, globs or tag:NAME")
    map: Lines | None = Field(None, description="KIND:VALUE=REPO, optionally followed by team=NAME and profile=NAME")
    profile: Name | None = None
    budget_usd: Budget | None = Field(None, description="For each run")
    label: Label | None = None
    projects: Lines | None = Field(None, description="Serve only these projects")
    allow: Lines | None = Field(None, description="Accounts that may ask for plans without write access")
    allow_writers: bool | None = Field(None, description="False leaves only the accounts in `allow`")
    public_repos: Lines | None = Field(None, description="Repositories whose plans outsiders may read")
    runs_per_ticket: int | None = Field(None, ge=1, le=1000, description="Revisions and retries count")
    poll_seconds: int | None = Field(None, ge=0, le=86_400, description="0 turns polling off")


class NewConnection(ConnectionChange):
    kind: TrackerKind
    token: Secret


class ConnectionView(BaseModel):
    name: str
    kind: TrackerKind
    api_url: str
    account: str = Field(description="Who it comments as")
    webhook_url: str
    username: str | None
    app_id: str | None
    installation_id: str | None
    team: str
    repo: str | None
    map: list[str]
    profile: str | None
    budget_usd: Money | None
    label: str
    projects: list[str]
    allow: list[str]
    allow_writers: bool
    public_repos: list[str]
    runs_per_ticket: int
    poll_seconds: int
    polled_at: datetime | None
    poll_error: str | None
    held_until: datetime | None = Field(description="When the tracker's latest rate limit ends")
    created_at: datetime


class ChangedConnection(ConnectionView):
    secret: str | None = Field(description="Only when Planyard has just made it")


class Trial(Input):
    ticket: Line = Field(description="Its URL or key")
    comment: bool = Field(False, description="Also post a comment there")


class PlannedRoute(BaseModel):
    repo: str
    team: str
    profile: str
    posts: Literal["plan", "link"]


class TrialResult(BaseModel):
    """What labelling a ticket would do."""

    ticket: str
    title: str
    request: str
    runs: list[PlannedRoute]
    reason: str | None = Field(description="Why there would be no run")
    delivery_id: UUID | None


class InboundView(BaseModel):
    id: UUID
    source: Literal["webhook", "poll"]
    ticket: str | None
    person: str | None
    status: InboundStatus
    reason: str | None
    created_at: datetime


class BatchPost(Input):
    connection: Name | None = Field(None, description="Needed if several could be meant")


class Posted(BaseModel):
    queued: int
    skipped: dict[str, int]


class EndpointChange(Input):
    name: Name | None = None
    url: Line | None = None
    team: Name | None = Field(None, description="Only this team's runs and batches")
    events: Annotated[list[Subject], Field(min_length=1, max_length=2)] | None = None
    enabled: bool | None = None
    new_secret: bool = Field(False, description="Make a new signing secret, and return it")


class NewEndpoint(EndpointChange):
    url: Line


class EndpointView(BaseModel):
    name: str
    origin: str = Field(description="The rest of the URL may be a secret, and is not shown")
    team: str | None
    events: list[str]
    enabled: bool
    created_at: datetime


class ChangedEndpoint(EndpointView):
    secret: str | None = Field(description="Only when Planyard has just made it")


class DeliveryView(BaseModel):
    id: UUID
    kind: Literal["comment", "callback"]
    destination: str = Field(description="The connection's or the endpoint's name")
    subject: str = Field(description="A comment's ticket, or a callback's type")
    run_id: UUID | None
    batch_id: UUID | None
    status: DeliveryStatus
    attempts: int
    reason: str | None = Field(description="What went wrong the last time")
    due_at: datetime | None
    created_at: datetime
