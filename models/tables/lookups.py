"""What triggers derive from runs and the ledger, so that looking things up stays quick however many there are."""

from datetime import date, datetime
from uuid import UUID

from sqlalchemy import Index
from sqlalchemy.dialects.postgresql import TSVECTOR
from sqlalchemy.orm import Mapped, mapped_column

from models.tables.base import Amount, Base
from models.tables.finance import Figures, Tally


class RunWords(Base):
    """Written once per run. The same index on `runs` would be written again at every turn."""

    __tablename__ = "run_words"
    __table_args__ = (Index(None, "words", postgresql_using="gin", postgresql_with={"gin_pending_list_limit": 256}),)

    created_at: Mapped[datetime] = mapped_column(primary_key=True)
    id: Mapped[UUID] = mapped_column(primary_key=True)
    # The stems of its title and ticket key; and its team's and repository's ids, so that the index narrows by them.
    words: Mapped[str] = mapped_column(TSVECTOR)


class RepoDay(Figures, Base):
    """The ledger and finished plans, summed by UTC day, team and repository."""

    __tablename__ = "repo_days"

    day: Mapped[date] = mapped_column(primary_key=True)
    team_id: Mapped[UUID] = mapped_column(primary_key=True)
    # All zeros for spend that belongs to no run.
    repo_id: Mapped[UUID] = mapped_column(primary_key=True)
    cost_usd: Mapped[Amount]
    adjustments_usd: Mapped[Amount]
    advisor_usd: Mapped[Amount]
    plans: Mapped[Tally]


class LedgerMonth(Figures, Base):
    """The same by UTC month, where there is room for more keys."""

    __tablename__ = "ledger_months"

    month: Mapped[date] = mapped_column(primary_key=True)
    team_id: Mapped[UUID] = mapped_column(primary_key=True)
    repo_id: Mapped[UUID] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str] = mapped_column(primary_key=True)
    outcome: Mapped[str] = mapped_column(primary_key=True)
    cost_usd: Mapped[Amount]
    adjustments_usd: Mapped[Amount]
    plans: Mapped[Tally]
