"""What a batch is likely to cost on each lane."""

from collections import Counter
from decimal import Decimal
from typing import get_args

from sqlalchemy.orm import Session

from models.batches import BatchOptions, CostRange
from models.runs import Lane, NewRun
from planyard.access.actors import Actor
from planyard.billing.budgets import round_up
from planyard.runs.submit import Intake
from planyard.runtime import Runtime

_ENOUGH_HISTORY = 5
# Times the guess that admission uses. Cache misses can undo the economy lane's discount.
_GUESS = {"live": (Decimal("0.3"), Decimal("1.5")), "economy": (Decimal("0.3"), Decimal("2.5"))}


def estimate(session: Session, runtime: Runtime, actor: Actor, runs: list[NewRun]) -> list[CostRange]:
    """With history, every plan is taken to cost as little as the cheapest tenth did, or as much as the dearest."""
    kinds = Counter((run.profile, run.model, run.effort) for run in runs)
    ranges = []
    for lane in get_args(Lane):
        intake, low, high, guessed = (
            Intake(session, runtime, actor, BatchOptions(lane=lane)),
            Decimal(0),
            Decimal(0),
            False,
        )
        for kind, count in kinds.items():
            past, typical = intake.costs(*kind)
            if len(past) >= _ENOUGH_HISTORY:
                cheap, dear = past[len(past) // 10], past[-1 - len(past) // 10]
            else:
                cheap, dear, guessed = typical * _GUESS[lane][0], typical * _GUESS[lane][1], True
            low, high = low + count * cheap, high + count * dear
        ranges.append(
            CostRange(
                lane=lane, low_usd=round(low, 2), high_usd=round_up(high), basis="assumptions" if guessed else "history"
            )
        )
    return ranges
