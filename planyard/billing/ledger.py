"""Attempts and their ledger rows. All money moves here."""

import json
from collections.abc import Sequence
from decimal import Decimal

import structlog
from sqlalchemy import func
from sqlalchemy.orm import Session

from models.fields import Json, decimal_string, storable
from models.runs import Outcome
from models.tables import Attempt, LedgerRow, Purse
from planyard import metrics
from planyard.billing.budgets import move
from planyard.billing.iterations import Iteration, price_message
from planyard.billing.prices import PriceList, cost

log = structlog.get_logger()


def open_attempt(session: Session, attempt: Attempt, purses: Sequence[Purse]) -> None:
    attempt.outcome, attempt.unknown_usd = "open", Decimal(0)
    session.add(attempt)
    move(purses, held=attempt.bound_usd)


def record_result(attempt: Attempt, message: Json | None, prices: PriceList, cache_ttl: str) -> list[Iteration]:
    """Note what came back, and return its iterations: none if it broke off or its usage makes no sense."""
    if message is None:
        return []
    stop_reason, changes = message.get("stop_reason"), message.get("input_transformations")
    attempt.stop_reason = storable(str(stop_reason)) if stop_reason else None
    attempt.input_transformations = changes if isinstance(changes, list) else None
    attempt.usage = message.get("usage") or {}
    try:
        iterations = price_message(
            message, attempt.model, attempt.sent_at, prices, cache_ttl, attempt.lane == "economy"
        )
    except Exception:
        # This must not stop the response from being committed.
        log.exception("attempt.unpriceable", attempt_id=attempt.id)
        return []
    if stop_reason:
        return iterations
    # A broken stream has counted its input, but output is counted only at the end.
    if rates := iterations[0].rates:
        seen = len(json.dumps(message.get("content"), ensure_ascii=False)) // 4
        attempt.estimate_usd = cost(iterations[0].tokens.model_copy(update={"output_tokens": seen}), rates)
    return []


def close_attempt(
    session: Session, attempt: Attempt, purses: Sequence[Purse], outcome: Outcome, iterations: Sequence[Iteration] = ()
) -> None:
    """Also settles an attempt that was written off as unknown and then reported after all."""
    exact = exact_cost(iterations)
    uncertain = outcome == "unknown" or any(iteration.cost_usd is None for iteration in iterations)
    unknown = max(attempt.bound_usd - exact, Decimal(0)) if uncertain else Decimal(0)
    held = attempt.bound_usd if attempt.outcome == "open" else 0
    move(purses, held=-held, unknown=unknown - attempt.unknown_usd, cost=exact)
    attempt.outcome, attempt.unknown_usd, attempt.settled_at = outcome, unknown, func.now()
    metrics.count(session, "attempts", outcome)
    if exact > attempt.bound_usd:
        log.warning("attempt.over_bound", attempt_id=attempt.id, cost=exact, bound=attempt.bound_usd)
    for number, iteration in enumerate(iterations, 1):
        _write_row(session, attempt, number, iteration)


def exact_cost(iterations: Sequence[Iteration]) -> Decimal:
    return sum((iteration.cost_usd or Decimal(0) for iteration in iterations), Decimal(0))


def _write_row(session: Session, attempt: Attempt, number: int, iteration: Iteration) -> None:
    counts, amount_usd = iteration.tokens.model_dump(), iteration.cost_usd
    rates = {count: decimal_string(rate) for count, rate in (iteration.rates or {}).items()}
    session.add(
        LedgerRow(
            attempt_id=attempt.id,
            iteration=number,
            type=iteration.type,
            model=iteration.model,
            rates=rates or None,
            cost_usd=amount_usd,
            **counts,
        )
    )
    for kind, amount in counts.items():
        if amount:
            metrics.count(session, "tokens", kind.removesuffix("_tokens"), amount)
    if amount_usd is None:
        metrics.count(session, "unpriced_iterations", iteration.model)
    else:
        metrics.count(session, "spend_usd", iteration.model, amount_usd)
