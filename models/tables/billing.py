"""Attempts, provider batches and each team's month."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import CheckConstraint, ForeignKey, Index, Text, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.fields import Json
from models.runs import Lane, Outcome
from models.tables.access import Team
from models.tables.base import Amount, Base, Id, Now, SharedPurse, one_of
from models.tables.finance import LedgerRow
from models.tables.runs import Batch, Run


class TeamMonth(SharedPurse, Base):
    __tablename__ = "team_months"

    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id), primary_key=True)
    month: Mapped[date] = mapped_column(primary_key=True)
    # The team that has waited longest starts the next run.
    last_started_at: Mapped[datetime | None]
    # Kept here because whoever writes to the ledger has locked this row.
    is_closed: Mapped[bool] = mapped_column(server_default="false")


class ProviderBatch(Base):
    """A call to the Message Batches API, committed before it is made."""

    __tablename__ = "provider_batches"

    id: Mapped[Id]
    batch_id: Mapped[UUID] = mapped_column(ForeignKey(Batch.id))
    size: Mapped[int]
    # Null until the API's reply is recorded. If it never is, the batch may still exist.
    remote_id: Mapped[str | None] = mapped_column(unique=True)
    # Batches at the API that were looked into, and are not this one.
    ruled_out: Mapped[list[str]] = mapped_column(default=list)
    cancelled: Mapped[bool] = mapped_column(default=False)
    lease: Mapped[UUID | None]
    # Null once nothing more is awaited of it.
    check_at: Mapped[datetime | None] = mapped_column(index=True)
    created_at: Mapped[Now]


class Attempt(Base):
    """One try at a turn, committed before it is sent."""

    __tablename__ = "attempts"
    __table_args__ = (
        one_of("outcome", Outcome),
        CheckConstraint("(outcome = 'open') = (settled_at IS NULL)", name="settled_has_a_time"),
        Index(None, "run_id", "turn", "number", unique=True),
        Index(None, "outcome", "sent_at", postgresql_where=text("outcome IN ('open', 'unknown')")),
        Index(None, "provider_batch_id", "sent_at", postgresql_where=text("outcome = 'open' AND lane = 'economy'")),
    )

    id: Mapped[Id]
    # Null for the doctor's calls, which are billed like any other.
    run_id: Mapped[UUID | None] = mapped_column(ForeignKey(Run.id))
    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id))
    turn: Mapped[int]
    number: Mapped[int]
    model: Mapped[str]
    max_tokens: Mapped[int]
    sdk_version: Mapped[str]
    sent_at: Mapped[datetime]
    # The transcript's length as sent. A response fits only while that has not changed.
    entry_count: Mapped[int] = mapped_column(default=0)
    lane: Mapped[Lane] = mapped_column(Text, default="live")
    provider_batch_id: Mapped[UUID | None] = mapped_column(ForeignKey(ProviderBatch.id))
    # Held against the budgets while the attempt is open.
    bound_usd: Mapped[Decimal]

    outcome: Mapped[Outcome] = mapped_column(Text, default="open")
    settled_at: Mapped[datetime | None]
    # What it adds to its budgets' `unknown_usd`.
    unknown_usd: Mapped[Amount]
    estimate_usd: Mapped[Decimal | None]
    request_id: Mapped[str | None]
    stop_reason: Mapped[str | None]
    input_transformations: Mapped[list[Any] | None]
    # As reported, so that any figure can be worked out again.
    usage: Mapped[Json | None]
    error: Mapped[str | None]

    iterations: Mapped[list[LedgerRow]] = relationship(order_by=LedgerRow.iteration, viewonly=True)
