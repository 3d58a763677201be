"""The ledger against Anthropic's own reports, by UTC day and model: tokens first, then money."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal

from sqlalchemy import Date, and_, cast, func, or_, select
from sqlalchemy.orm import Session

from models.finance import Gap, ReconcileQuery, Reconciliation
from models.runs import Tokens
from models.tables import Attempt, LedgerRow
from planyard.access.actors import Actor
from planyard.billing.prices import canonical
from planyard.errors import Invalid
from planyard.reports.admin_reports import Key, Theirs, fetch_pages, sum_pages
from planyard.reports.periods import midnight, span_of
from planyard.runtime import Runtime

_COUNTS = [count for count in Tokens.model_fields if count.endswith("_tokens")]


@dataclass
class _Ours:
    tokens: Counter[str] = field(default_factory=Counter)
    dollars: Decimal = Decimal(0)
    unknown_attempts: int = 0
    seen: Decimal = Decimal(0)
    bound: Decimal = Decimal(0)


def reconcile(runtime: Runtime, actor: Actor, query: ReconcileQuery) -> Reconciliation:
    actor.require("keep_books")
    span, pages = span_of(query), query.pages
    if not pages:
        if not (span.start and span.end):
            raise Invalid("Give the period to reconcile, such as 2026-12.")
        pages = fetch_pages(runtime.settings, query, span.start, span.end)
    theirs = sum_pages(pages, query)
    days = {
        day
        for day in theirs.days
        if (not span.start or span.start <= midnight(day)) and (not span.end or midnight(day) < span.end)
    }
    if not days:
        raise Invalid("The reports cover no day of that period.")
    with runtime.transaction() as session:
        ours = _ours(session, min(days), max(days))
    keys = sorted(key for key in {*ours, *(theirs.tokens or ()), *(theirs.dollars or ())} if key[0] in days)
    items = [_gap(key, ours[key], theirs) for key in keys]
    notes = []
    if theirs.dollars is None:
        notes.append("Money was not compared: that takes the cost report, which covers a workspace and not a key.")
    if theirs.tokens is None:
        notes.append("Tokens were not compared: that takes the usage report.")
    if span.start and span.end and (missing := (span.end - span.start).days - len(days)):
        notes.append(f"{missing} days of the period are not in the reports, and were left out.")
    if theirs.dollars is None:
        return Reconciliation(
            items=items,
            gap_usd=None,
            explained_at_least_usd=None,
            explained_at_most_usd=None,
            unexplained_usd=None,
            notes=notes,
        )

    # By day and not by model, because an unknown attempt may also have consulted the advisor.
    gap = least = most = Decimal(0)
    for day in days:
        of_day = [item for item in items if item.day == day]
        short = sum((max(item.gap_usd or Decimal(0), Decimal(0)) for item in of_day), Decimal(0))
        gap += sum(item.gap_usd or 0 for item in of_day)
        least += min(short, sum((item.unknown_seen_usd for item in of_day), Decimal(0)))
        most += min(short, sum((item.unknown_bound_usd for item in of_day), Decimal(0)))
    return Reconciliation(
        items=items,
        gap_usd=gap,
        explained_at_least_usd=least,
        explained_at_most_usd=most,
        unexplained_usd=gap - most,
        notes=notes,
    )


def _ours(session: Session, first: date, last: date) -> defaultdict[Key, _Ours]:
    """By the day on which each was sent, wherever it was booked. Only adjustments that repriced a row count."""
    start, end = midnight(first), midnight(last + timedelta(days=1))
    ours: defaultdict[Key, _Ours] = defaultdict(_Ours)
    booked_then = and_(LedgerRow.booked_at >= start, LedgerRow.booked_at < end)
    sent_then = and_(
        LedgerRow.sent_at >= start, LedgerRow.sent_at < end, or_(booked_then, LedgerRow.sent_at != LedgerRow.booked_at)
    )
    sent_on = cast(LedgerRow.sent_at, Date)
    sums = select(
        sent_on,
        LedgerRow.model,
        func.sum(LedgerRow.cost_usd),
        *(func.sum(getattr(LedgerRow, count)) for count in _COUNTS),
    )
    for day, model, dollars, *counts in session.execute(
        sums.where(sent_then, LedgerRow.role != "adjustment").group_by(sent_on, LedgerRow.model)
    ):
        entry = ours[day, canonical(model)]
        entry.dollars += dollars or 0
        entry.tokens.update(dict(zip(_COUNTS, map(int, counts), strict=True)))
    unknown = select(cast(Attempt.sent_at, Date), Attempt.model, Attempt.estimate_usd, Attempt.bound_usd)
    for day, model, seen, bound in session.execute(
        unknown.where(Attempt.outcome == "unknown", Attempt.sent_at >= start, Attempt.sent_at < end)
    ):
        entry = ours[day, canonical(model)]
        entry.unknown_attempts += 1
        entry.seen += seen or 0
        entry.bound += bound
    return ours


def _gap(key: Key, ours: _Ours, theirs: Theirs) -> Gap:
    tokens = None if theirs.tokens is None else theirs.tokens[key]
    dollars = None if theirs.dollars is None else theirs.dollars[key]
    return Gap(
        day=key[0],
        model=key[1],
        our_tokens=ours.tokens.total(),
        their_tokens=None if tokens is None else tokens.total(),
        token_gaps=None
        if tokens is None
        else {count: gap for count in _COUNTS if (gap := tokens[count] - ours.tokens[count])},
        our_usd=ours.dollars,
        their_usd=dollars,
        gap_usd=None if dollars is None else dollars - ours.dollars,
        unknown_attempts=ours.unknown_attempts,
        unknown_seen_usd=ours.seen,
        unknown_bound_usd=ours.bound,
    )
