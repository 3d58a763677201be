"""The purses that a run spends from: its own, its batch's and its team's for the month.

They are always locked in that order, so that two transactions cannot wait for each other.
"""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from decimal import ROUND_CEILING, Decimal
from uuid import UUID

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.admin import Spend
from models.tables import Batch, ClosedMonth, Purse, Run, SharedPurse, Team, TeamMonth
from planyard.db.direct import Query, given

UNLIMITED = Decimal("Infinity")

_LOCKED_BATCH = Query(select(Batch).where(Batch.id == given("id")).with_for_update(key_share=True))
_LOCKED_MONTH = Query(
    select(TeamMonth)
    .where(TeamMonth.team_id == given("team_id"), TeamMonth.month == given("month"))
    .with_for_update(key_share=True)
)


def month_of(moment: datetime) -> date:
    return moment.astimezone(UTC).date().replace(day=1)


def lock_month(session: Session, team_id: UUID, moment: datetime) -> TeamMonth:
    """A month takes the team's cap when it is first used. Totals are kept even with no cap."""
    key = {"team_id": team_id, "month": month_of(moment)}
    if month := _LOCKED_MONTH.scalar(session, **key):
        return month
    cap = select(Team.monthly_budget_usd).where(Team.id == team_id).scalar_subquery()
    closed = exists().where(ClosedMonth.month == key["month"])
    session.execute(insert(TeamMonth).values(**key, budget_usd=cap, is_closed=closed).on_conflict_do_nothing())
    return _LOCKED_MONTH.one(session, **key)


def lock_shared(session: Session, run: Run, moment: datetime) -> list[SharedPurse]:
    """The caller has locked the run."""
    batch = [_LOCKED_BATCH.one(session, id=run.batch_id)] if run.batch_id else []
    return [*batch, lock_month(session, run.team_id, moment)]


def left(purse: Purse) -> Decimal:
    """Money that is not gone, though others may hold some of it."""
    return UNLIMITED if purse.budget_usd is None else purse.budget_usd - purse.cost_usd - purse.unknown_usd


def free(purse: Purse) -> Decimal:
    return left(purse) - purse.held_usd


def move(
    purses: Iterable[Purse], *, held: Decimal | int = 0, unknown: Decimal | int = 0, cost: Decimal | int = 0
) -> None:
    for purse in purses:
        purse.held_usd += held
        purse.unknown_usd += unknown
        purse.cost_usd += cost


def spend_of(purse: Purse) -> dict[str, Decimal | None]:
    return {name: getattr(purse, name) for name in Spend.model_fields}


def round_up(amount: Decimal) -> Decimal:
    return amount.quantize(Decimal("0.01"), ROUND_CEILING)
