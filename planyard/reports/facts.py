"""What reports sum: the ledger or its totals, finished plans, and unknown attempts, all in one shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Date,
    FromClause,
    Select,
    Text,
    and_,
    any_,
    case,
    cast,
    false,
    func,
    literal,
    null,
    or_,
    select,
    text,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, TIMESTAMP

from models.finance import ReportQuery
from models.runs import Tokens
from models.tables import Attempt, LedgerDay, LedgerMonth, LedgerRow, Repo, RepoDay, Run, StoredPlan, Team
from planyard.access.actors import Actor
from planyard.errors import Invalid

TIME_KEYS = ("day", "week", "month")
_TRAITS = ("cost_centre", "profile", "model", "role", "lane", "outcome")
_RUN_KEYS = ("repo", "batch", "run", "ticket", "tag")
KEYS = (*TIME_KEYS, "team", *_TRAITS, "repo", "batch", "run", "ticket", "tag:NAME", "entry")
# Held as ids, and shown and asked for by name.
NAMED: Mapping[str, type[Team] | type[Repo]] = {"team": Team, "repo": Repo}

_SUMMED = (*Tokens.model_fields, "unpriced_iterations", "cache_saved_usd", "economy_saved_usd")
FIGURES = (*_SUMMED, "cost_usd", "adjustments_usd", "advisor_usd", "unknown_usd", "plans")

Stretch = tuple[datetime | None, datetime | None]


def keys_of(query: ReportQuery) -> list[str]:
    keys = []
    for given in (part.strip() for listed in query.by for part in listed.split(",") if part.strip()):
        kind, colon, name = given.partition(":")
        kind = {"repository": "repo", "cost_center": "cost_centre"}.get(
            word := kind.lower().replace("-", "_").replace(" ", "_"), word
        )
        if (f"{kind}:NAME" if name else kind + colon) not in KEYS:
            raise Invalid(f"by: there is no key '{given}'. The keys are {', '.join(KEYS)}.")
        keys.append(kind + colon + name)
    if len(keys) > 20:
        raise Invalid("by: give at most 20 keys.")
    return list(dict.fromkeys(keys))


def _needs_runs(query: ReportQuery, keys: list[str]) -> bool:
    return any(key.partition(":")[0] in _RUN_KEYS for key in keys) or any(getattr(query, key) for key in _RUN_KEYS)


@dataclass(frozen=True)
class Source:
    table: FromClause
    moment: Any
    traits: Mapping[str, Any]
    figures: Mapping[str, Any]
    condition: ColumnElement[bool]
    # Set where the run is not already joined.
    run_id: Any = None

    def has(self, query: ReportQuery, keys: list[str]) -> bool:
        """Whether its own columns have all that the report groups and filters by."""
        filtered = (key for key in ("team", *_TRAITS, *_RUN_KEYS) if getattr(query, key))
        return {*keys, *filtered} <= {*TIME_KEYS, *self.traits}

    def tables(self, query: ReportQuery, keys: list[str]) -> FromClause:
        joins_runs = self.run_id is not None and _needs_runs(query, keys)
        return self.table.outerjoin(Run.__table__, Run.id == self.run_id) if joins_runs else self.table

    def sums(
        self,
        actor: Actor,
        query: ReportQuery,
        keys: list[str],
        wanted: Sequence[str],
        zone: str,
        when: ColumnElement[bool],
    ) -> Select[Any]:
        """Its keys are named k0, k1 and so on, and hold ids where the report shows names."""
        columns = [self._key(key, zone).label(f"k{place}") for place, key in enumerate(keys)]
        figures = [
            (func.sum(self.figures[name]) if name in self.figures else literal(0)).label(name) for name in wanted
        ]
        rows = (
            select(*columns, *figures)
            .select_from(self.tables(query, keys))
            .where(self.condition, when, *self.filters(actor, query))
        )
        return rows.group_by(*(text(str(place + 1)) for place in range(len(keys)))).having(func.count() > 0)

    def filters(self, actor: Actor, query: ReportQuery) -> list[ColumnElement[bool]]:
        filters = [] if actor.can("see_all_teams") else [self.traits["team"] == actor.team_id]
        for key, named in NAMED.items():
            if wanted := getattr(query, key):
                filters.append(self._key(key).in_(select(named.id).where(named.name.in_(wanted))))
        filters += [
            self._key(key).in_(wanted)
            for key in (*_TRAITS, "batch", "run", "ticket")
            if (wanted := getattr(query, key))
        ]
        values_of: dict[str, list[str]] = {}
        for name, equals, value in (tag.partition("=") for tag in query.tag):
            if not equals:
                raise Invalid(f"tag: '{name}' should have the form NAME=VALUE.")
            values_of.setdefault(name, []).append(value)
        return [
            *filters,
            *(func.coalesce(self._key(f"tag:{name}"), "").in_(values) for name, values in values_of.items()),
        ]

    def within(self, stretches: list[Stretch]) -> ColumnElement[bool]:
        return or_(
            false(),
            *(
                and_(true(), *([self.moment >= start] if start else []), *([self.moment < end] if end else []))
                for start, end in stretches
            ),
        )

    def on(self, dates: list[date]) -> ColumnElement[bool]:
        """For totals, which go by date."""
        between: ColumnElement[bool] = self.moment.between(dates[0], dates[-1])
        is_unbroken = len(dates) > (dates[-1] - dates[0]).days
        return between if is_unbroken else between & (self.moment == any_(cast(dates, ARRAY(Date))))

    def _key(self, key: str, zone: str = "UTC") -> Any:
        if key in TIME_KEYS:
            # A day of the totals is used only where all of it falls in one period, so its date will do in any zone.
            is_day = isinstance(self.moment.type, Date)
            local = cast(self.moment, TIMESTAMP) if is_day else func.timezone(zone, self.moment)
            return cast(func.date_trunc(key, local), Date)
        if key.startswith("tag:"):
            return Run.tags[key[4:]].as_string()
        of_run = {"repo": Run.repo_id, "batch": Run.batch_id, "run": Run.id, "ticket": Run.ticket["key"].as_string()}
        return {"entry": cast(null(), LedgerRow.id.type), **of_run, **self.traits}[key]


def _booked(table: Any, kept: Sequence[str] = _TRAITS) -> tuple[dict[str, Any], dict[str, Any]]:
    traits = {"team": table.team_id, **{name: getattr(table, name) for name in kept}}
    figures = {name: getattr(table, name) for name in (*_SUMMED, "cost_usd")}
    return traits, {**figures, "advisor_usd": case((table.role == "advisor", table.cost_usd))}


def _of_run(model: Any, lane: Any, outcome: str) -> dict[str, Any]:
    fixed = {"role": cast(literal("executor"), Text), "outcome": cast(literal(outcome), Text)}
    return {
        "cost_centre": func.coalesce(Run.cost_centre, ""),
        "profile": func.coalesce(Run.profile, ""),
        "model": model,
        "lane": lane,
        **fixed,
    }


_traits, _figures = _booked(LedgerRow)
LEDGER = Source(
    LedgerRow.__table__,
    LedgerRow.booked_at,
    {**_traits, "entry": LedgerRow.id, "run": LedgerRow.run_id},
    {**_figures, "adjustments_usd": case((LedgerRow.attempt_id.is_(None), LedgerRow.cost_usd))},
    true(),
    LedgerRow.run_id,
)
_traits, _figures = _booked(LedgerDay)
DAILY = Source(
    LedgerDay.__table__,
    LedgerDay.day,
    _traits,
    {**_figures, "adjustments_usd": LedgerDay.adjustments_usd, "plans": LedgerDay.plans},
    true(),
)
DAILY_BY_REPO = Source(
    RepoDay.__table__,
    RepoDay.day,
    {"team": RepoDay.team_id, "repo": RepoDay.repo_id},
    {name: getattr(RepoDay, name) for name in FIGURES if name != "unknown_usd"},
    true(),
)
_traits, _figures = _booked(LedgerMonth, ("model", "role", "outcome"))
MONTHLY = Source(
    LedgerMonth.__table__,
    LedgerMonth.month,
    {**_traits, "repo": LedgerMonth.repo_id},
    {**_figures, "adjustments_usd": LedgerMonth.adjustments_usd, "plans": LedgerMonth.plans},
    true(),
)
PLANS = Source(
    StoredPlan.__table__.join(Run.__table__, Run.id == StoredPlan.run_id),
    StoredPlan.created_at,
    {"team": Run.team_id, **_of_run(Run.model, StoredPlan.lane, "useful")},
    {"plans": literal(1)},
    and_(StoredPlan.is_first_success),
)
UNKNOWN = Source(
    Attempt.__table__.outerjoin(Run.__table__, Run.id == Attempt.run_id),
    Attempt.sent_at,
    {"team": Attempt.team_id, **_of_run(Attempt.model, Attempt.lane, "unknown")},
    {"unknown_usd": Attempt.unknown_usd},
    and_(text("attempts.outcome = 'unknown'")),
)
