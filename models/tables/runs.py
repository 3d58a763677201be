"""Runs and what belongs to each: transcript, plans and events."""

from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import CheckConstraint, ForeignKey, Index, Text, text
from sqlalchemy.orm import Mapped, mapped_column

from models.conversation import EntryKind
from models.fields import Json
from models.runs import Lane, Status
from models.tables.access import ApiKey, Team
from models.tables.base import Base, Count, Id, Now, Purse, SharedPurse, one_of
from models.tables.repos import Repo


class FrozenSetup(Base):
    """A `Setup`, stored once however many runs use it."""

    __tablename__ = "setups"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    document: Mapped[Json]


class Batch(SharedPurse, Base):
    __tablename__ = "batches"

    id: Mapped[Id]
    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id))
    lane: Mapped[Lane] = mapped_column(Text)
    deadline: Mapped[datetime | None] = mapped_column(index=True)
    skipped: Mapped[Json]
    created_at: Mapped[Now]


class BatchPin(Base):
    """The one commit that all of a batch's runs on a repository and ref read."""

    __tablename__ = "batch_pins"

    batch_id: Mapped[UUID] = mapped_column(ForeignKey(Batch.id), primary_key=True)
    repo_id: Mapped[UUID] = mapped_column(ForeignKey(Repo.id), primary_key=True)
    ref: Mapped[str] = mapped_column(primary_key=True)
    pin: Mapped[Json]
    home: Mapped[str]


class IdempotencyKey(Base):
    __tablename__ = "idempotency_keys"

    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    body_sha256: Mapped[str]
    created_id: Mapped[UUID]


# A run's `priority`: single runs start first.
SINGLE, LIVE_BATCH, ECONOMY = 0, 1, 2

_ACTIVE = "status IN ('queued', 'running', 'waiting')"


class Run(Purse, Base):
    __tablename__ = "runs"
    __table_args__ = (
        one_of("status", Status),
        # No run can be lost: an active one is either due at some time or leased to a worker.
        CheckConstraint(f"(due_at IS NOT NULL) = ({_ACTIVE} AND lease IS NULL)", name="due_or_leased"),
        CheckConstraint(f"(finished_at IS NULL) = ({_ACTIVE} OR status = 'paused')", name="finished_has_a_time"),
        Index("runs_started_idx", "priority", "due_at", postgresql_where=text(f"{_ACTIVE} AND started_at IS NOT NULL")),
        Index(
            "runs_new_idx",
            "team_id",
            "priority",
            "due_at",
            postgresql_where=text("due_at IS NOT NULL AND started_at IS NULL"),
        ),
        Index(None, "leased_at", postgresql_where=text("leased_at IS NOT NULL")),
        Index(None, "finished_at", postgresql_where=text("NOT transcript_expired")),
        Index(None, "created_at", "id"),
        Index(None, "team_id", "created_at", "id"),
        Index(None, "repo_id", "status"),
        Index(None, "fingerprint", postgresql_where=text("fingerprint IS NOT NULL")),
        Index(None, "batch_id", "status", postgresql_where=text("batch_id IS NOT NULL")),
        Index(None, "setup_sha256", "finished_at", postgresql_where=text("status = 'succeeded'")),
    )

    id: Mapped[Id]
    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id))
    key_id: Mapped[UUID] = mapped_column(ForeignKey(ApiKey.id))
    requested_by: Mapped[str]
    # Its team's, as it was at submission; empty if there was none.
    cost_centre: Mapped[str] = mapped_column(server_default="")
    batch_id: Mapped[UUID | None] = mapped_column(ForeignKey(Batch.id))
    repo_id: Mapped[UUID] = mapped_column(ForeignKey(Repo.id))
    priority: Mapped[int]
    # Of a ticket's text and where it was planned, so that an unchanged one is not paid for again.
    fingerprint: Mapped[str | None]
    title: Mapped[str]
    request: Mapped[str] = mapped_column(deferred=True)
    # What the next version of the plan must answer.
    feedback: Mapped[str | None] = mapped_column(deferred=True)
    ticket: Mapped[Json | None]
    tags: Mapped[Json]
    profile: Mapped[str]
    model: Mapped[str]
    setup_sha256: Mapped[str] = mapped_column(ForeignKey(FrozenSetup.sha256))

    ref: Mapped[str | None]
    commit: Mapped[str | None]
    # The folder of the commit that the model sees as the top.
    root: Mapped[str] = mapped_column(server_default="")
    snapshot: Mapped[bool] = mapped_column(server_default="false")
    # Where people can browse the commit's files: a path follows it.
    files_url: Mapped[str | None]
    pinned_by_home: Mapped[str | None]
    # Set when only the pinning home has the commit.
    stays_home: Mapped[bool] = mapped_column(server_default="false")

    status: Mapped[Status] = mapped_column(Text, server_default="queued")
    reason: Mapped[str | None]
    reason_code: Mapped[str | None]
    refusal_category: Mapped[str | None]
    due_at: Mapped[datetime | None]
    # A worker's lease; or, with no `leased_at`, the attempt that waits in a provider batch, which never expires.
    lease: Mapped[UUID | None]
    leased_at: Mapped[datetime | None]
    # Both count since the last committed turn.
    failures: Mapped[Count]
    crashes: Mapped[Count]

    # The least budget on which it can work, and what admission expects it to cost.
    minimum_usd: Mapped[Decimal]
    expected_usd: Mapped[Decimal]

    turns: Mapped[Count]
    tool_calls: Mapped[Count]
    advisor_calls: Mapped[Count]
    first_advisor_turn: Mapped[int | None]
    plan_version: Mapped[int | None]
    unpriced_iterations: Mapped[Count]
    turn_attempts: Mapped[Count]
    entry_count: Mapped[Count]
    event_count: Mapped[Count]
    transcript_expired: Mapped[bool] = mapped_column(server_default="false")

    created_at: Mapped[Now]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    @property
    def lane(self) -> Lane:
        return "economy" if self.priority == ECONOMY else "live"


class TranscriptEntry(Base):
    __tablename__ = "transcript_entries"

    run_id: Mapped[UUID] = mapped_column(ForeignKey(Run.id), primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[EntryKind] = mapped_column(Text)
    message: Mapped[Json | None]
    facts: Mapped[Json]


class StoredPlan(Base):
    __tablename__ = "plans"
    __table_args__ = (Index(None, "created_at", postgresql_where=text("is_first_success")),)

    run_id: Mapped[UUID] = mapped_column(ForeignKey(Run.id), primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    document: Mapped[Json]
    faults: Mapped[list[Any]]
    excerpts: Mapped[list[Any]]
    feedback: Mapped[str | None]
    # Reports count a run's plan once, however often it is revised.
    is_first_success: Mapped[bool]
    lane: Mapped[Lane] = mapped_column(Text)
    # Fingerprints of its files and cited lines, so that staleness needs no old commit.
    anchors: Mapped[Json] = mapped_column(deferred=True)
    created_at: Mapped[Now]


class EvaluationCase(Base):
    """A run that plans a past commit, and the files that the commit really changed."""

    __tablename__ = "evaluation_cases"

    run_id: Mapped[UUID] = mapped_column(ForeignKey(Run.id), primary_key=True)
    commit: Mapped[str]
    variant: Mapped[str]
    files: Mapped[list[str]]


class Event(Base):
    __tablename__ = "events"

    run_id: Mapped[UUID] = mapped_column(ForeignKey(Run.id), primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[str]
    data: Mapped[Json]
    created_at: Mapped[Now]
