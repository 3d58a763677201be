"""Schemas for teams, keys, credentials and repositories."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field, StringConstraints

from models.fields import Budget, Input, Label, Line, Money, Name, Percent, Storable

Role = Literal["viewer", "member", "finance", "admin"]
Forge = Literal["github", "gitlab"]
CredentialKind = Literal["token", "ssh_key", "github_app"]
Secret = Annotated[str, StringConstraints(min_length=1, max_length=20_000), Storable]
Patterns = Annotated[list[Line], Field(max_length=200)]


class Spend(BaseModel):
    """`cost_usd + unknown_usd + held_usd` stays within `budget_usd`."""

    budget_usd: Money | None
    cost_usd: Money = Field(description="Exact: the sum of the ledger")
    unknown_usd: Money = Field(description="The most that attempts with no usage or no price can have cost")
    held_usd: Money = Field(description="Set aside for attempts in flight")


class TeamChange(Input):
    name: Name | None = None
    monthly_budget_usd: Budget | None = None
    cost_centre: Label | None = Field(None, description="For runs submitted from now on")
    markup_percent: Percent | None = Field(None, description="Added to its statements")


class NewTeam(TeamChange):
    name: Name


class TeamView(BaseModel):
    name: str
    monthly_budget_usd: Money | None
    cost_centre: str | None
    markup_percent: Money
    this_month: Spend
    created_at: datetime


class NewKey(Input):
    team: Name
    role: Role
    name: Label | None = None


class KeyChange(Input):
    team: Name | None = None
    role: Role | None = None
    name: Label | None = None


class KeyView(BaseModel):
    id: UUID
    name: str
    team: str
    role: Role
    prefix: str
    created_at: datetime


class CreatedKey(KeyView):
    key: str = Field(description="Shown only here; only its hash is stored")


class LoginLink(BaseModel):
    """Opens the console as the caller's key: once, and within an hour."""

    url: str
    path: str = Field(description="The same, without PLANYARD_PUBLIC_URL or the API's own address")


class CredentialChange(Input):
    secret: Secret | None = None
    username: Label | None = None
    app_id: Name | None = None
    installation_id: Name | None = None
    api_url: Line | None = None


class NewCredential(CredentialChange):
    name: Name
    kind: CredentialKind = "token"
    secret: Secret


class CredentialView(BaseModel):
    name: str
    kind: CredentialKind
    username: str | None
    app_id: str | None
    installation_id: str | None
    api_url: str | None
    created_at: datetime


class RepoChange(Input):
    name: Name | None = None
    source: Line | None = None
    credential: Name | None = None
    default_ref: Label | None = None
    forge: Forge | None = Field(None, description="For links to cited lines, where the host's name does not tell")
    teams: Annotated[list[Name], Field(max_length=1000)] | None = None
    tags: Annotated[list[Label], Field(max_length=100)] | None = None
    paths: Patterns | None = Field(None, description="Folders or globs to show; all by default")
    exclude: Patterns | None = Field(None, description="gitignore patterns to hide")


class NewRepo(RepoChange):
    name: Name
    source: Line = Field(description="A git URL, or an absolute path on the workers")


class RepoView(BaseModel):
    name: str
    source: str
    credential: str | None
    default_ref: str | None
    forge: Forge | None
    teams: list[str]
    tags: list[str]
    paths: list[str]
    exclude: list[str]
    created_at: datetime
