"""The one report engine. Every grouping sums the same rows, so every grouping has the same total."""

from calendar import monthrange
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import FromClause, Select, case, func, select, text, union_all
from sqlalchemy.orm import Session

from models.fields import Json
from models.finance import ReportQuery
from models.tables import LedgerDay
from planyard.access.actors import Actor
from planyard.reports.facts import (
    DAILY,
    DAILY_BY_REPO,
    FIGURES,
    LEDGER,
    MONTHLY,
    NAMED,
    PLANS,
    TIME_KEYS,
    UNKNOWN,
    Stretch,
    keys_of,
)
from planyard.reports.periods import midnight, span_of, zone_named

COLUMNS = (
    "cost_usd", "rounded_usd", "unknown_usd", "plans", "cost_per_plan_usd", "input_tokens", "output_tokens",
    "cache_read_input_tokens", "cache_write_5m_tokens", "cache_write_1h_tokens", "web_searches", "advisor_usd",
    "advisor_share", "cache_saved_usd", "economy_saved_usd", "adjustments_usd", "unpriced_iterations",
)  # fmt: skip
# A plan's cost is spread over these, so within one of them there is no cost per plan.
_WITHIN_A_PLAN = ("model", "role", "outcome", "entry")
_DAY, _INSTANT = timedelta(days=1), timedelta(microseconds=1)


class ReportRun:
    def __init__(self, actor: Actor, query: ReportQuery) -> None:
        self._actor, self._query = actor, query
        self.keys, self._zone = keys_of(query), zone_named(query.tz)
        self.span = span_of(query, self._zone)
        self._filters_plans = any(getattr(query, key, None) for key in _WITHIN_A_PLAN)
        self._total: Json = dict.fromkeys((*FIGURES, "rounded_usd"), Decimal(0))

    def lines(self, session: Session, are_few: bool = False) -> Iterator[Json]:
        """One statement, and so one snapshot. Many are read through a cursor, which Postgres runs on one core."""
        whole_plans = not self._filters_plans and not set(self.keys) & set(_WITHIN_A_PLAN)
        lines, keys = self._grouped(session, FIGURES)
        rounded = lines.add_columns(_rounded(lines.selected_columns["cost_usd"], keys)).order_by(*keys)
        for row in session.execute(rounded if are_few else rounded.execution_options(yield_per=2000)):
            figures = dict(zip(self._total, row[len(self.keys) :], strict=True))
            for name, amount in figures.items():
                self._total[name] += amount
            named = {
                key: f"{value:%Y-%m}" if key == "month" else value or None
                for key, value in zip(self.keys, row, strict=False)
            }
            yield named | _completed(figures, whole_plans)

    def costs(self, session: Session) -> Iterator[tuple[tuple[Any, ...], Decimal]]:
        """Only each line's keys and cost, in no order, which takes a fraction of the time."""
        for row in session.execute(self._grouped(session, ["cost_usd"])[0]):
            yield tuple(row[:-1]), row.cost_usd

    @property
    def total(self) -> Json:
        """Of the lines read so far."""
        return _completed(self._total, not self._filters_plans)

    def _grouped(self, session: Session, figures: Sequence[str]) -> tuple[Select[Any], list[Any]]:
        """The statement that sums `figures`, and the columns that it groups by."""
        # Planned for these dates each time: a generic plan would scan the ledger.
        session.execute(text("SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL cursor_tuple_fraction = 1"))
        whole: list[Stretch] = [(self.span.start, self.span.end)]
        totals = next((source for source in (DAILY_BY_REPO, DAILY) if source.has(self._query, self.keys)), None)
        days, rest = self._split(session) if totals else ([], whole)
        when = [(source, source.within(rest)) for source in (LEDGER, PLANS)] + [(UNKNOWN, UNKNOWN.within(whole))]
        months_suffice = MONTHLY.has(self._query, self.keys) and not {"day", "week"} & set(self.keys)
        months, days = _whole_months(days) if months_suffice else ([], days)
        when += [
            (source, source.on(dates)) for source, dates in ((MONTHLY, months), (totals, days)) if source and dates
        ]
        facts = union_all(
            *(
                source.sums(self._actor, self._query, self.keys, figures, self._zone.key, condition)
                for source, condition in when
                if source.figures.keys() & figures
            )
        ).subquery()

        # Grouped by name, since a name that was removed and used again has several ids.
        tables: FromClause = facts
        keys = []
        for place, key in enumerate(self.keys):
            column: Any = facts.c[f"k{place}"]
            if named := NAMED.get(key):
                tables, column = tables.outerjoin(named, named.id == column), named.name
            keys.append(column)
        sums = [func.coalesce(func.sum(facts.c[name]), 0).label(name) for name in figures]
        return select(*keys, *sums).select_from(tables).group_by(*keys).having(func.count() > 0), keys

    def _split(self, session: Session) -> tuple[list[date], list[Stretch]]:
        """The UTC days that the daily totals can answer for, and the stretches left to the ledger itself."""
        first, last = session.execute(select(func.min(LedgerDay.day), func.max(LedgerDay.day))).one()
        start, end = self.span.start, self.span.end
        days: list[date] = []
        rest: list[Stretch] = []
        for number in range((last - first).days + 1 if first else 0):
            begins = midnight(day := first + number * _DAY)
            inside = (start is None or start <= begins) and (end is None or begins + _DAY <= end)
            if inside and (self._zone.key == "UTC" or self._periods(begins) == self._periods(begins + _DAY - _INSTANT)):
                days.append(day)
                if start is None or start < begins:
                    rest.append((start, begins))
                start = begins + _DAY
        return days, rest if start and start == end else [*rest, (start, end)]

    def _periods(self, moment: datetime) -> list[date]:
        day = moment.astimezone(self._zone).date()
        starts = {"day": day, "week": day - day.weekday() * _DAY, "month": day.replace(day=1)}
        return [starts[key] for key in self.keys if key in TIME_KEYS]


def _whole_months(days: list[date]) -> tuple[list[date], list[date]]:
    """The months that `days` cover, and the days left over."""
    counts = Counter(day.replace(day=1) for day in days)
    months = [month for month, count in counts.items() if count == monthrange(month.year, month.month)[1]]
    return months, [day for day in days if day.replace(day=1) not in months]


def _rounded(cost: Any, keys: list[Any]) -> Any:
    """Each line's whole cents, and one more for those with the largest remainders, up to the rounded total."""
    cents = func.floor(cost * 100)
    spare = func.round(func.sum(cost).over() * 100) - func.sum(cents).over()
    rank = func.row_number().over(order_by=[(cost * 100 - cents).desc(), *keys])
    return func.round((cents + case((rank <= spare, 1), else_=0)) / 100, 2)


def _completed(figures: Json, whole_plans: bool) -> Json:
    cost, plans = figures["cost_usd"], figures["plans"]
    derived = {
        "cost_per_plan_usd": round(cost / plans, 6) if plans and whole_plans else None,
        "advisor_share": round(float(figures["advisor_usd"] / cost), 4) if cost else None,
    }
    return {
        name: derived[name] if name in derived else figures[name] if name.endswith("_usd") else int(figures[name])
        for name in COLUMNS
    }
