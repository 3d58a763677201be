"""Attempts, the ledger and each team's month."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, CheckConstraint, ForeignKey, Index, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.fields import Json
from models.runs import Outcome
from models.tables.access import Team
from models.tables.base import Amount, Base, Id, SharedPurse, one_of
from models.tables.runs import Run


class TeamMonth(SharedPurse, Base):
    __tablename__ = "team_months"

    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id), primary_key=True)
    month: Mapped[date] = mapped_column(primary_key=True)
    # The team that has waited longest starts the next run.
    last_started_at: Mapped[datetime | None]


class Attempt(Base):
    """One try at a turn, committed before it is sent."""

    __tablename__ = "attempts"
    __table_args__ = (
        one_of("outcome", Outcome),
        CheckConstraint("(outcome = 'open') = (settled_at IS NULL)", name="settled_has_a_time"),
        Index(None, "run_id", "turn", "number", unique=True),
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

    iterations: Mapped[list["LedgerRow"]] = relationship(order_by="LedgerRow.iteration", viewonly=True)


class LedgerRow(Base):
    """One iteration's tokens and cost. A trigger refuses updates and deletes."""

    __tablename__ = "ledger"

    attempt_id: Mapped[UUID] = mapped_column(ForeignKey(Attempt.id), primary_key=True)
    iteration: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[str]
    model: Mapped[str]
    input_tokens: Mapped[int] = mapped_column(BigInteger)
    output_tokens: Mapped[int] = mapped_column(BigInteger)
    cache_read_input_tokens: Mapped[int] = mapped_column(BigInteger)
    cache_write_5m_tokens: Mapped[int] = mapped_column(BigInteger)
    cache_write_1h_tokens: Mapped[int] = mapped_column(BigInteger)
    web_searches: Mapped[int] = mapped_column(BigInteger)
    # USD per million of each count. Both are null when the model has no price.
    rates: Mapped[Json | None]
    cost_usd: Mapped[Decimal | None]
