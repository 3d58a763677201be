"""Tracker connections and callback endpoints, with the inbox and the outbox."""

from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import CheckConstraint, ForeignKey, Index, Text, UniqueConstraint, func, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.fields import Json
from models.tables.access import ApiKey, Team
from models.tables.base import Base, Count, Id, Now, one_of
from models.tables.repos import Repo
from models.tables.runs import Batch, Run
from models.trackers import DeliveryStatus, InboundStatus, TrackerKind


class Destination:
    """An outside service that Planyard calls."""

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    encrypted_secret: Mapped[str]
    # It answered with a rate limit, and gets no request until then.
    held_until: Mapped[datetime | None]
    created_at: Mapped[Now]


class Connection(Destination, Base):
    __tablename__ = "connections"
    __table_args__ = (one_of("kind", TrackerKind),)

    kind: Mapped[TrackerKind] = mapped_column(Text)
    api_url: Mapped[str]
    encrypted_token: Mapped[str]
    username: Mapped[str | None]
    app_id: Mapped[str | None]
    installation_id: Mapped[str | None]
    # The `Person` that it comments as.
    account: Mapped[Json]
    # The key that added it, which its runs point to.
    key_id: Mapped[UUID] = mapped_column(ForeignKey(ApiKey.id))

    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id))
    repo: Mapped[str | None]
    rules: Mapped[list[Any]]
    profile: Mapped[str | None]
    budget_usd: Mapped[Decimal | None]
    label: Mapped[str]
    projects: Mapped[list[str]]
    allow: Mapped[list[str]]
    allow_writers: Mapped[bool]
    public_repos: Mapped[list[str]]
    runs_per_ticket: Mapped[int]

    poll_seconds: Mapped[int]
    poll_due_at: Mapped[Now]
    # When the last whole poll began.
    polled_at: Mapped[datetime | None]
    poll_error: Mapped[str | None]
    # When the comments written so far will have been paid off, at the tracker's steady rate.
    paced_until: Mapped[Now]


class Endpoint(Destination, Base):
    __tablename__ = "endpoints"

    encrypted_url: Mapped[str]
    origin: Mapped[str]
    team_id: Mapped[UUID | None] = mapped_column(ForeignKey(Team.id))
    events: Mapped[list[str]]
    enabled: Mapped[bool]


class Job:
    """Work that depends on an outside service, and is tried until it is done or given up."""

    id: Mapped[Id]
    due_at: Mapped[datetime | None]
    attempts: Mapped[Count]
    reason: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(server_default=func.clock_timestamp())


_PENDING_IS_DUE = "(status = 'pending') = (due_at IS NOT NULL)"


class InboundEvent(Job, Base):
    __tablename__ = "inbound_events"
    __table_args__ = (
        one_of("status", InboundStatus),
        CheckConstraint(_PENDING_IS_DUE, name="pending_is_due"),
        UniqueConstraint("connection_id", "fingerprint"),
        Index(None, "connection_id", "created_at", "id"),
        Index(None, "connection_id", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    connection_id: Mapped[UUID] = mapped_column(ForeignKey(Connection.id, ondelete="CASCADE"))
    # The same for every report of one happening.
    fingerprint: Mapped[str]
    source: Mapped[str]
    ticket: Mapped[str | None]
    person: Mapped[str | None]
    trigger: Mapped[Json | None]
    status: Mapped[InboundStatus] = mapped_column(Text)
    # Feedback waits here until the run that it is for has ended.
    awaited_run_id: Mapped[UUID | None] = mapped_column(ForeignKey(Run.id))


class HeardProject(Base):
    """A project whose webhook reaches a connection, so that polling covers it too."""

    __tablename__ = "heard_projects"

    connection_id: Mapped[UUID] = mapped_column(ForeignKey(Connection.id, ondelete="CASCADE"), primary_key=True)
    project: Mapped[str] = mapped_column(primary_key=True)


class TicketComment(Base):
    """Planyard's one comment on a ticket for one repository; or, with no repository, its one notice there."""

    __tablename__ = "ticket_comments"
    __table_args__ = (
        UniqueConstraint("connection_id", "ticket", "repo_id", postgresql_nulls_not_distinct=True),
        Index(None, "connection_id", "ticket_id"),
    )

    id: Mapped[Id]
    connection_id: Mapped[UUID] = mapped_column(ForeignKey(Connection.id, ondelete="CASCADE"))
    ticket: Mapped[str]
    # Stays the same when the ticket moves, and its key changes.
    ticket_id: Mapped[str | None]
    repo_id: Mapped[UUID | None] = mapped_column(ForeignKey(Repo.id))
    run_id: Mapped[UUID | None] = mapped_column(ForeignKey(Run.id), index=True)
    notice: Mapped[str | None]
    # Starts, revisions and retries asked for from the ticket.
    runs: Mapped[Count]
    labelled_at: Mapped[datetime | None]
    # A comment that not all of the ticket's readers can see went into the plan.
    is_confidential: Mapped[bool] = mapped_column(server_default="false")
    remote_id: Mapped[str | None]
    # Set before the comment is created, and cleared once the tracker's answer is known.
    creating_since: Mapped[datetime | None]
    body_sha256: Mapped[str | None]


class Delivery(Job, Base):
    """A callback to send once, or a comment to bring up to date. A trigger on `runs` writes these too."""

    __tablename__ = "deliveries"
    __table_args__ = (
        one_of("status", DeliveryStatus),
        CheckConstraint(_PENDING_IS_DUE, name="pending_is_due"),
        CheckConstraint("num_nonnulls(comment_id, endpoint_id) = 1", name="comment_or_callback"),
        Index(None, "created_at", "id"),
        Index(None, "status", "created_at", "id"),
        Index(None, "endpoint_id", "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(None, "connection_id", "is_bulk", "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(None, "endpoint_id", "batch_id", unique=True, postgresql_where=text("payload IS NULL")),
    )

    status: Mapped[DeliveryStatus] = mapped_column(Text, server_default="pending")
    # Rises when there is news, so that a send which began earlier does not mark it sent.
    generation: Mapped[Count]

    connection_id: Mapped[UUID | None] = mapped_column(ForeignKey(Connection.id, ondelete="CASCADE"))
    comment_id: Mapped[UUID | None] = mapped_column(ForeignKey(TicketComment.id, ondelete="CASCADE"), unique=True)
    is_bulk: Mapped[bool] = mapped_column(server_default="false")

    endpoint_id: Mapped[UUID | None] = mapped_column(ForeignKey(Endpoint.id, ondelete="CASCADE"))
    type: Mapped[str | None]
    run_id: Mapped[UUID | None] = mapped_column(ForeignKey(Run.id))
    batch_id: Mapped[UUID | None] = mapped_column(ForeignKey(Batch.id))
    # How the run ended, in case it has been retried or revised by the time that this is sent.
    ending: Mapped[Json | None]
    # Frozen before the first try.
    payload: Mapped[str | None]

    connection: Mapped[Connection | None] = relationship()
    comment: Mapped[TicketComment | None] = relationship()
    endpoint: Mapped[Endpoint | None] = relationship()
