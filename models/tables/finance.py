"""The ledger, its daily totals, prices and closed months. Triggers refuse changes to all but the totals."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

from sqlalchemy import BigInteger, CheckConstraint, ForeignKey, Identity, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from models.fields import Json
from models.tables.base import Amount, Base, Now

Serial = Annotated[int, mapped_column(BigInteger, Identity(), primary_key=True)]
Tally = Annotated[int, mapped_column(BigInteger, server_default="0")]
# Empty where it does not apply, as for a correction to a whole team's bill.
Trait = Annotated[str, mapped_column(server_default="")]


class Figures:
    input_tokens: Mapped[Tally]
    output_tokens: Mapped[Tally]
    cache_read_input_tokens: Mapped[Tally]
    cache_write_5m_tokens: Mapped[Tally]
    cache_write_1h_tokens: Mapped[Tally]
    web_searches: Mapped[Tally]
    # 1 for an iteration with no price, and -1 for the adjustment that later gives it one.
    unpriced_iterations: Mapped[Tally]
    # Against the same tokens uncached; and against the same turn on the live lane.
    cache_saved_usd: Mapped[Amount]
    economy_saved_usd: Mapped[Amount]


class LedgerRow(Figures, Base):
    """One iteration's tokens and cost, or an adjustment."""

    __tablename__ = "ledger"
    __table_args__ = (
        Index(None, "attempt_id", "iteration", unique=True),
        Index(None, "sent_at", postgresql_where=text("sent_at <> booked_at")),
        Index(None, "corrects_id", postgresql_where=text("corrects_id IS NOT NULL")),
        Index("ledger_adjustments_idx", "id", postgresql_where=text("attempt_id IS NULL")),
        CheckConstraint(
            "(attempt_id IS NULL) = (reason IS NOT NULL AND author IS NOT NULL)", name="adjustment_says_why"
        ),
    )

    id: Mapped[Serial]
    attempt_id: Mapped[UUID | None] = mapped_column(ForeignKey("attempts.id"))
    iteration: Mapped[int | None]
    type: Mapped[str]
    sent_at: Mapped[datetime]
    # What reports go by. It is `sent_at`, unless that month had been closed.
    booked_at: Mapped[datetime] = mapped_column(index=True)
    team_id: Mapped[UUID]
    run_id: Mapped[UUID | None] = mapped_column(index=True)
    cost_centre: Mapped[Trait]
    profile: Mapped[Trait]
    model: Mapped[Trait]
    role: Mapped[str]
    lane: Mapped[Trait]
    outcome: Mapped[Trait]

    # USD per million of each count. Null, like the cost, when the model has no price.
    rates: Mapped[Json | None]
    # Only where a discount makes them differ.
    list_rates: Mapped[Json | None]
    # Which of fast, us_only and free applied, so that it can be priced again.
    terms: Mapped[list[str]] = mapped_column(server_default="{}")
    cost_usd: Mapped[Decimal | None]

    corrects_id: Mapped[int | None] = mapped_column(BigInteger)
    reason: Mapped[str | None]
    author: Mapped[str | None]


class LedgerDay(Figures, Base):
    """The ledger and finished plans, summed by UTC day. Triggers keep it in step."""

    __tablename__ = "ledger_days"

    day: Mapped[date] = mapped_column(primary_key=True)
    team_id: Mapped[UUID] = mapped_column(primary_key=True)
    cost_centre: Mapped[str] = mapped_column(primary_key=True)
    profile: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[str] = mapped_column(primary_key=True)
    outcome: Mapped[str] = mapped_column(primary_key=True)
    cost_usd: Mapped[Amount]
    # The part of the cost that adjustments make up.
    adjustments_usd: Mapped[Amount]
    plans: Mapped[Tally]


class PriceRule(Base):
    __tablename__ = "price_rules"
    __table_args__ = (CheckConstraint("(rates IS NULL) <> (discount_percent IS NULL)", name="rates_or_discount"),)

    id: Mapped[Serial]
    model: Mapped[str | None]
    effective_from: Mapped[date]
    rates: Mapped[Json | None]
    discount_percent: Mapped[Decimal | None]
    reason: Mapped[str]
    author: Mapped[str]
    created_at: Mapped[Now]


class ClosedMonth(Base):
    __tablename__ = "closed_months"

    month: Mapped[date] = mapped_column(primary_key=True)
    closed_by: Mapped[str]
    closed_at: Mapped[Now]
    # The `MonthView` as it stood, statements and all.
    document: Mapped[Json]
