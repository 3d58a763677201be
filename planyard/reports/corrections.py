"""Prices, repricing and adjustments. Nothing here changes a row: each correction is a new one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from models.fields import Json, Page
from models.finance import AdjustmentView, NewAdjustment, NewPriceRule, PriceRuleView, Repriced, Repricing
from models.runs import Tokens
from models.tables import LedgerRow, PriceRule, Team
from planyard.access.actors import Actor
from planyard.access.teams import find_team
from planyard.billing.budgets import lock_month, month_of
from planyard.billing.iterations import prompt_tokens
from planyard.billing.prices import PriceList, Terms, canonical, cost
from planyard.db import BAD_CURSOR, copy_rows
from planyard.errors import Invalid
from planyard.reports.periods import midnight, month_named, span_of
from planyard.runs.views import find_run
from planyard.runtime import Runtime

_PAGE = 2000
_REPRICING_LOCK = 0x72707263
_COPIED = ("sent_at", "team_id", "run_id", "cost_centre", "profile", "model", "role", "lane", "outcome")


def add_price_rule(session: Session, prices: PriceList, actor: Actor, new: NewPriceRule) -> PriceRuleView:
    actor.require("keep_books")
    if (new.rates is None) == (new.discount_percent is None) or (new.rates and not new.model):
        raise Invalid("Give either a model and its rates, or a discount_percent.")
    prices.refresh(session, at_once=True)
    if new.model and not new.rates:
        # A discount on a misspelt model would never apply.
        prices.require(new.model, 0, Terms(max(datetime.now(UTC), midnight(new.effective_from))))
    rates = new.rates.model_dump(mode="json") if new.rates else None
    session.add(rule := PriceRule(**{**dict(new), "rates": rates}, author=actor.name))
    session.flush()
    prices.refresh(session, at_once=True)
    return PriceRuleView.model_validate(rule, from_attributes=True)


def list_price_rules(session: Session, actor: Actor) -> Page[PriceRuleView]:
    actor.require("keep_books")
    rules = session.scalars(select(PriceRule).order_by(PriceRule.effective_from.desc(), PriceRule.id.desc()))
    return Page(items=[PriceRuleView.model_validate(rule, from_attributes=True) for rule in rules])


def adjust(session: Session, actor: Actor, new: NewAdjustment) -> AdjustmentView:
    actor.require("keep_books")
    if (new.run_id is None) == (new.team is None) or not new.amount_usd:
        raise Invalid("Give an amount that is not zero, and either a run_id or a team.")
    now = datetime.now(UTC)
    if new.run_id:
        run = find_run(session, actor, new.run_id)
        team, sent_at = session.get_one(Team, run.team_id), run.created_at
        about: Json = {"run_id": run.id, "cost_centre": run.cost_centre, "profile": run.profile}
    else:
        team, sent_at = find_team(session, new.team or ""), now
        about = {"cost_centre": team.cost_centre or ""}
    if new.month and (month := month_named(new.month)) != month_of(sent_at):
        sent_at = midnight(month)
    if sent_at > now:
        raise Invalid(f"month: {new.month} has not begun.")
    booked_at = now if lock_month(session, team.id, sent_at).is_closed else sent_at
    row = LedgerRow(
        **about,
        team_id=team.id,
        sent_at=sent_at,
        booked_at=booked_at,
        type="adjustment",
        role="adjustment",
        cost_usd=new.amount_usd,
        reason=new.reason,
        author=actor.name,
    )
    session.add(row)
    session.flush()
    return _view(row, team.name)


def list_adjustments(session: Session, actor: Actor, cursor: str | None, limit: int) -> Page[AdjustmentView]:
    actor.require("keep_books")
    query = select(LedgerRow, Team.name).join(Team, Team.id == LedgerRow.team_id).where(LedgerRow.attempt_id.is_(None))
    if cursor:
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
            raise Invalid(BAD_CURSOR)
        query = query.where(LedgerRow.id < int(cursor))
    items = [_view(row, team) for row, team in session.execute(query.order_by(LedgerRow.id.desc()).limit(limit + 1))]
    return Page(items=items[:limit], next_cursor=str(items[limit - 1].id) if len(items) > limit else None)


def reprice(runtime: Runtime, actor: Actor, order: Repricing) -> Repriced:
    """Bring each iteration sent in the period to today's rules for its day. Doing so again adds nothing."""
    actor.require("keep_books")
    span = span_of(order)
    if span.start is None:
        raise Invalid("Give the period to reprice, or a date to start from.")
    earlier = aliased(LedgerRow)
    corrected = select(func.sum(earlier.cost_usd)).where(earlier.corrects_id == LedgerRow.id).scalar_subquery()
    # Nothing is booked before it was sent.
    query = select(LedgerRow.__table__, corrected.label("corrected")).where(
        LedgerRow.attempt_id.is_not(None),
        LedgerRow.booked_at >= span.start,
        LedgerRow.sent_at >= span.start,
        *([LedgerRow.sent_at < span.end] if span.end else []),
    )
    outcome, page = Repriced(adjustments=0, amount_usd=Decimal(0), dry_run=order.dry_run), query
    while True:
        # A transaction a page, so that workers are never kept from their budgets for long.
        with runtime.transaction() as session:
            session.execute(select(func.pg_advisory_xact_lock(_REPRICING_LOCK)))
            runtime.prices.refresh(session, at_once=True)
            rows = session.execute(page.order_by(LedgerRow.booked_at, LedgerRow.id).limit(_PAGE)).all()
            chosen = (row for row in rows if order.model in (None, row.model, canonical(row.model)))
            changes: list[Json] = [
                change | {"reason": order.reason, "author": actor.name}
                for row in chosen
                if (change := _difference(row, runtime.prices))
            ]
            if changes and not order.dry_run:
                _book(session, changes)
        outcome.adjustments += len(changes)
        outcome.amount_usd += sum(change["cost_usd"] for change in changes)
        if len(rows) < _PAGE:
            return outcome
        last = rows[-1]
        page = query.where(
            LedgerRow.booked_at >= last.booked_at, (LedgerRow.booked_at > last.booked_at) | (LedgerRow.id > last.id)
        )


def _difference(row: Any, prices: PriceList) -> Json | None:
    tokens = Tokens.model_validate(row, from_attributes=True)
    terms = Terms(row.sent_at, row.lane == "economy", "fast" in row.terms, "us_only" in row.terms)
    rates = prices.rates(row.model, prompt_tokens(tokens), terms)
    if rates is None or "free" in row.terms:
        return None
    first_price = row.cost_usd is None and row.corrected is None
    difference = cost(tokens, rates) - (row.cost_usd or 0) - (row.corrected or 0)
    if not difference and not first_price:
        return None
    copied = {name: getattr(row, name) for name in _COPIED}
    return {
        **copied,
        "type": "adjustment",
        "corrects_id": row.id,
        "cost_usd": difference,
        "unpriced_iterations": -first_price,
    }


def _book(session: Session, changes: Sequence[Json]) -> None:
    months = sorted({(change["team_id"], month_of(change["sent_at"])) for change in changes})
    closed = {(team, month) for team, month in months if lock_month(session, team, midnight(month)).is_closed}
    now = datetime.now(UTC)
    for change in changes:
        change["booked_at"] = now if (change["team_id"], month_of(change["sent_at"])) in closed else change["sent_at"]
    copy_rows(session, LedgerRow.__table__, changes)


def _view(row: LedgerRow, team: str) -> AdjustmentView:
    fields = {name: getattr(row, name) for name in AdjustmentView.model_fields.keys() - {"team", "amount_usd"}}
    return AdjustmentView.model_validate({**fields, "team": team, "amount_usd": row.cost_usd})
