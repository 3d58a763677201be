"""What a batch is likely to cost on each lane."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy.orm import Session

from models.batches import BatchOptions, CostRange
from models.runs import Lane, NewRun
from planyard.access.actors import Actor
from planyard.billing.budgets import round_up
from planyard.runs.submit import Intake
from planyard.runtime import Runtime

_ENOUGH_HISTORY = 5
# Times the guess that admission uses.
_LIVE_GUESS = Decimal("0.3"), Decimal("1.5")
# Times the live lane's cost: half at best, and cache misses can more than undo that.
_ECONOMY_GUESS = Decimal("0.5"), Decimal("1.25")


def estimate(session: Session, runtime: Runtime, actor: Actor, runs: list[NewRun]) -> list[CostRange]:
    live, economy = (Intake(session, runtime, actor, BatchOptions(lane=lane)) for lane in ("live", "economy"))
    live_parts, economy_parts = [], []
    for kind, count in Counter((run.profile, run.model, run.effort) for run in runs).items():
        past, typical = live.costs(*kind)
        part = _from_history(past, count) or _guess(count * typical, count * typical, _LIVE_GUESS)
        live_parts.append(part)
        # Guessed from the live range, since users compare the two, and only one may have history behind it.
        past, _ = economy.costs(*kind)
        economy_parts.append(_from_history(past, count) or _guess(part.low, part.high, _ECONOMY_GUESS))
    return [_total("live", live_parts), _total("economy", economy_parts)]


class _Part(NamedTuple):
    low: Decimal
    high: Decimal
    is_guess: bool


def _from_history(past: list[Decimal], count: int) -> _Part | None:
    """Every plan is taken to cost as little as the cheapest tenth did, or as much as the dearest."""
    if len(past) < _ENOUGH_HISTORY:
        return None
    tenth = len(past) // 10
    return _Part(count * past[tenth], count * past[-1 - tenth], is_guess=False)


def _guess(low: Decimal, high: Decimal, factors: tuple[Decimal, Decimal]) -> _Part:
    return _Part(low * factors[0], high * factors[1], is_guess=True)


def _total(lane: Lane, parts: list[_Part]) -> CostRange:
    return CostRange(
        lane=lane,
        low_usd=round(sum((part.low for part in parts), Decimal(0)), 2),
        high_usd=round_up(sum((part.high for part in parts), Decimal(0))),
        basis="assumptions" if any(part.is_guess for part in parts) else "history",
    )
