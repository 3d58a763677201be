"""Attempts and their ledger rows. All money moves here."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from itertools import repeat

import structlog
from sqlalchemy.orm import Session

from models.fields import Json, decimal_string, storable
from models.runs import Outcome
from models.tables import Attempt, LedgerRow, Purse, Run, TeamMonth
from planyard import metrics
from planyard.billing.budgets import move
from planyard.billing.iterations import Iteration, cache_saving, economy_savings, price_message
from planyard.billing.prices import PriceList, Rates, canonical, cost
from planyard.db import NOW

_ROLES = {"advisor_message": "advisor", "compaction": "compaction", "fallback_message": "fallback"}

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
    session: Session,
    attempt: Attempt,
    purses: Sequence[Purse],
    outcome: Outcome,
    iterations: Sequence[Iteration] = (),
    cached_if_live: int = 0,
) -> None:
    """Also settles an attempt that was written off as unknown and then reported after all.

    `purses` are locked: the run's first, if it has one, and the team's for the month it was sent last.
    """
    exact = exact_cost(iterations)
    uncertain = outcome == "unknown" or any(iteration.cost_usd is None for iteration in iterations)
    unknown = max(attempt.bound_usd - exact, Decimal(0)) if uncertain else Decimal(0)
    held = attempt.bound_usd if attempt.outcome == "open" else 0
    move(purses, held=-held, unknown=unknown - attempt.unknown_usd, cost=exact)
    attempt.outcome, attempt.unknown_usd, attempt.settled_at = outcome, unknown, NOW
    metrics.count(session, "attempts", outcome)
    if exact > attempt.bound_usd:
        log.warning("attempt.over_bound", attempt_id=attempt.id, cost=exact, bound=attempt.bound_usd)
    run, month = purses[0], purses[-1]
    assert isinstance(month, TeamMonth)
    shared = {name: getattr(attempt, name) for name in ("sent_at", "team_id", "run_id", "lane", "outcome")}
    shared |= {"attempt_id": attempt.id, "booked_at": datetime.now(UTC) if month.is_closed else attempt.sent_at}
    shared |= {"cost_centre": run.cost_centre, "profile": run.profile} if isinstance(run, Run) else {}
    saved = economy_savings(iterations, cached_if_live) if attempt.lane == "economy" else repeat(0)
    fell_back = any(iteration.type == "fallback_message" for iteration in iterations)
    for number, (iteration, economy_saved) in enumerate(zip(iterations, saved, strict=False), 1):
        by_fallback = fell_back and canonical(iteration.model) != canonical(attempt.model)
        role = _ROLES.get(iteration.type, "fallback" if by_fallback else "executor")
        session.add(
            LedgerRow(**shared, **_figures(iteration), iteration=number, role=role, economy_saved_usd=economy_saved)
        )
        _count(session, iteration)


def exact_cost(iterations: Sequence[Iteration]) -> Decimal:
    return sum((iteration.cost_usd or Decimal(0) for iteration in iterations), Decimal(0))


def _figures(iteration: Iteration) -> Json:
    def written(rates: Rates | None) -> Json | None:
        return {count: decimal_string(rate) for count, rate in rates.items()} if rates else None

    return {
        **iteration.tokens.model_dump(),
        **{name: getattr(iteration, name) for name in ("type", "model", "terms", "cost_usd")},
        "rates": written(iteration.rates),
        "list_rates": None if iteration.list_rates == iteration.rates else written(iteration.list_rates),
        "unpriced_iterations": int(iteration.rates is None),
        "cache_saved_usd": cache_saving(iteration.tokens, iteration.rates or {}),
    }


def _count(session: Session, iteration: Iteration) -> None:
    for kind, amount in iteration.tokens:
        if amount:
            metrics.count(session, "tokens", kind.removesuffix("_tokens"), amount)
    if iteration.cost_usd is None:
        metrics.count(session, "unpriced_iterations", iteration.model)
    else:
        metrics.count(session, "spend_usd", iteration.model, iteration.cost_usd)
