"""A period's spend at a glance: who spent it, when, and on what."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from sqlalchemy.orm import Session

from models.finance import Interval, Overview, OverviewQuery, ReportQuery
from planyard.access.actors import Actor
from planyard.errors import Invalid
from planyard.reports.engine import ReportRun
from planyard.reports.periods import days_of, months_from

_SERIES = 6
_DAY = timedelta(days=1)


def overview(session: Session, actor: Actor, query: OverviewQuery) -> Overview:
    first, after = days_of(query.period, datetime.now(UTC).date())
    if (days := (after - first).days) > 3660:
        raise Invalid("period: a chart covers at most ten years.")
    unit = "day" if days <= 45 else "week" if days <= 180 else "month"

    def report(*by: str, **only: list[str]) -> ReportRun:
        filters = {"team": [query.team] if query.team else [], **only}
        return ReportRun(actor, ReportQuery.model_validate({"by": by, "period": query.period, **filters}))

    whole = report(query.by)
    lines = sorted(whole.lines(session, are_few=True), key=lambda line: -line["cost_usd"])
    series = [line[query.by] for line in lines if line[query.by] and line["cost_usd"] > 0][:_SERIES]

    costs: defaultdict[date, defaultdict[str | None, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    by_role, by_outcome = defaultdict[str, Decimal](Decimal), defaultdict[str, Decimal](Decimal)
    # No daily totals have both repositories and roles, so repositories take a second pass.
    in_one_pass = [] if query.by == "repo" else [query.by]
    for (start, role, outcome, *name), cost in report(unit, "role", "outcome", *in_one_pass).costs(session):
        costs[start][name[0] if name and name[0] in series else None] += cost
        by_role[role] += cost
        by_outcome[outcome] += cost
    if series and not in_one_pass:
        for (start, repo), cost in report(unit, "repo", repo=series).costs(session):
            costs[start][repo] += cost
            costs[start][None] -= cost
    return Overview(
        first_day=first,
        last_day=after - _DAY,
        unit=unit,
        total=whole.total,
        lines=lines,
        series=series,
        by_role=by_role,
        by_outcome=by_outcome,
        intervals=[
            Interval(
                first_day=max(start, first),
                last_day=min(end, after) - _DAY,
                costs=[costs[start][name] for name in (*series, None)],
            )
            for start, end in _intervals(unit, first, after)
        ],
    )


def _intervals(unit: str, first: date, after: date) -> list[tuple[date, date]]:
    start = {"day": first, "week": first - first.weekday() * _DAY, "month": first.replace(day=1)}[unit]
    intervals = []
    while start < after:
        end = {"day": start + _DAY, "week": start + 7 * _DAY, "month": months_from(start.year, start.month)[1]}[unit]
        intervals.append((start, end))
        start = end
    return intervals
