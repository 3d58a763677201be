"""Sharing a budget between runs, so that its money ends up in finished plans."""

from collections.abc import Sequence
from decimal import Decimal
from uuid import UUID

from sqlalchemy import ColumnElement, Subquery, and_, func, literal_column, select, text
from sqlalchemy.orm import Session

from models.fields import decimal_string
from models.tables import ECONOMY, SINGLE, Batch, Purse, Run, SharedPurse, TeamMonth
from planyard.billing.budgets import UNLIMITED, free, left, round_up
from planyard.db import seconds_from_now
from planyard.db.direct import Query, given
from planyard.runs.lifecycle import schedule, stop, stop_many, unlocked


def _opaque(number: int) -> ColumnElement[int]:
    """A number that the planner cannot see, so that it assumes a narrow range or a short result."""
    return select(literal_column(str(number))).scalar_subquery()


STARTED = and_(
    # Spelt out, since Postgres cannot match a partial index against bound parameters.
    text("runs.status IN ('queued', 'running', 'waiting')"),
    Run.started_at.is_not(None),
    # Always true. Many runs are active and many have started, and the planner would not guess that few are both.
    Run.priority.between(_opaque(SINGLE), _opaque(ECONOMY)),
)


def started_runs(*conditions: ColumnElement[bool]) -> Subquery:
    """Read in the order of their own index. Only such a scan clears the dead entries that each turn leaves."""
    runs = select(Run.id, Run.team_id, Run.batch_id, Run.priority, Run.expected_usd, Run.cost_usd)
    return runs.where(STARTED, *conditions).order_by(Run.priority, Run.due_at).limit(_opaque(10**9)).subquery()


_OWNER: dict[type[SharedPurse], str] = {Batch: "batch_id", TeamMonth: "team_id"}
_under_way = started_runs().c
# A run that has outspent its estimate is not finished, so it still counts for something.
_remainder = func.greatest(_under_way.expected_usd - _under_way.cost_usd, _under_way.expected_usd / 3)
_PROMISED = {
    kind: Query(select(func.sum(_remainder)).where(_under_way[owner] == given("owner")))
    for kind, owner in _OWNER.items()
}
_OTHERS = {
    kind: Query(select(func.count()).where(_under_way[owner] == given("owner"), _under_way.id != given("run_id")))
    for kind, owner in _OWNER.items()
}


def admit(session: Session, run: Run, shared: Sequence[SharedPurse]) -> bool:
    """Start a run only if its budgets also cover what those already started should still need."""
    for purse in shared:
        if purse.budget_usd is None:
            continue
        if left(purse) < run.minimum_usd:
            # All that are as short of money pause together, not by a claim each.
            hopeless = unlocked(
                _spends_from(purse), Run.due_at.is_not(None), Run.started_at.is_(None), Run.minimum_usd > left(purse)
            )
            stop_many(session, hopeless, "paused", *_shortfall(purse, run.minimum_usd))
            return False
        promised = _PROMISED[type(purse)].scalar(session, owner=_owner(purse))
        # The minimum is kept spare, because a last turn holds much more than it spends.
        short = promised is not None and left(purse) - promised < run.expected_usd + run.minimum_usd
        if short or free(purse) < run.minimum_usd:
            purse.admit_after = seconds_from_now(_wait_seconds(run))
            wait_for_money(session, run, purse)
            return False
    return True


def kept_for_others(session: Session, run: Run, purse: Purse, wrap_up: Decimal) -> Decimal:
    """What the purse's other started runs need in order to wrap up."""
    if not isinstance(purse, SharedPurse) or left(purse) == UNLIMITED:
        return Decimal(0)
    return _OTHERS[type(purse)].one(session, owner=_owner(purse), run_id=run.id) * wrap_up


def wait_for_money(session: Session, run: Run, purse: Purse) -> None:
    reason = f"Other runs are using {_describe(purse)[1]}. This one goes on as they finish."
    schedule(session, run, "waiting", "budget_held", reason, _wait_seconds(run))


def pause_for_money(session: Session, run: Run, purse: Purse, needed: Decimal) -> None:
    stop(session, run, "paused", *_shortfall(purse, needed))


def _wait_seconds(run: Run) -> float:
    """Money that a provider batch holds comes back in minutes, not moments."""
    return 0.5 if run.lane == "live" else 5


def _shortfall(purse: Purse, needed: Decimal) -> tuple[str, str]:
    code, whose, command = _describe(purse)
    reason = (
        f"${decimal_string(max(left(purse), Decimal(0)))} is left of {whose}, and going on takes up to "
        f"${round_up(needed)}. Raise it with `planyard {command}`, and the run resumes."
    )
    return code, reason


def _describe(purse: Purse) -> tuple[str, str, str]:
    match purse:
        case Run():
            return "run_budget", "the run's budget", f"runs budget {purse.id} USD"
        case Batch():
            return "batch_budget", "the batch's budget", f"batch budget {purse.id} USD"
    return "team_budget", "the team's monthly budget", "teams change TEAM --monthly-budget USD"


def _spends_from(purse: SharedPurse) -> ColumnElement[bool]:
    return Run.__table__.c[_OWNER[type(purse)]] == _owner(purse)


def _owner(purse: SharedPurse) -> UUID:
    if isinstance(purse, TeamMonth):
        return purse.team_id
    assert isinstance(purse, Batch)
    return purse.id
