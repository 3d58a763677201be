"""Reading runs, as each role may see them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from sqlalchemy import any_, select, union_all
from sqlalchemy.orm import Session, selectinload

from models.fields import Json, Page
from models.runs import (
    ACTIVE,
    AttemptView,
    EventView,
    ModelCost,
    RunFilter,
    RunSummary,
    RunView,
    Tokens,
    Usage,
    UsageItem,
)
from models.tables import Attempt, Repo, Run, StoredPlan, Team
from planyard import events
from planyard.access.actors import Actor
from planyard.access.teams import find_visible
from planyard.billing.budgets import spend_of
from planyard.db.direct import Query, given
from planyard.runs import holds
from planyard.runs.search import matching_runs
from planyard.settings import Settings

_OWN_FIELDS = RunSummary.model_fields.keys() - {"repo", "team", "simulated"}
_NAMED = union_all(select(Repo.id, Repo.name), select(Team.id, Team.name)).subquery()
_NAMES: Query[UUID, str, bool] = Query(
    select(_NAMED.c.id, _NAMED.c.name, holds.ANY_RECENT).where(_NAMED.c.id == any_(given("ids")))
)


def find_run(session: Session, actor: Actor, run_id: UUID, lock: bool = False) -> Run:
    return find_visible(session, actor, Run, run_id, lock)


def show_run(session: Session, settings: Settings, actor: Actor, run_id: UUID) -> RunView:
    session.flush()
    run = find_run(session, actor, run_id)
    content: Json = {"request": None, "plan": None, "plan_faults": [], "excerpts": []}
    if actor.can("read_content"):
        content["request"] = run.request
        if run.plan_version:
            plan = session.get_one(StoredPlan, (run.id, run.plan_version))
            content.update(plan=plan.document, plan_faults=plan.faults, excerpts=plan.excerpts)
    return RunView(**_summaries(session, settings, actor, [run])[0], **content)


def list_runs(
    session: Session, settings: Settings, actor: Actor, *, cursor: str | None, limit: int, **filters: Any
) -> Page[RunSummary]:
    """Newest first. `filters` are the fields of a `RunFilter`."""
    runs, cursor = matching_runs(session, actor, RunFilter(**filters), cursor, limit)
    items = [RunSummary(**fields) for fields in _summaries(session, settings, actor, runs)]
    return Page(items=items, next_cursor=cursor)


def show_usage(session: Session, settings: Settings, actor: Actor, run_id: UUID) -> Usage:
    # One snapshot, so that the totals equal the items even while the run goes on.
    session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
    run = find_run(session, actor, run_id)
    items = [item for attempt in _attempts(session, run) for item in _usage_items(attempt)]
    return Usage(**spend_of(run), items=items, by_model=_by_model(items), simulated=settings.simulate)


def list_attempts(session: Session, actor: Actor, run_id: UUID) -> Page[AttemptView]:
    items = []
    for attempt in _attempts(session, find_run(session, actor, run_id)):
        fields = {name: getattr(attempt, name) for name in AttemptView.model_fields.keys() - {"attempt"}}
        if not actor.can("read_content"):
            fields["error"] = None
        items.append(AttemptView(**fields, attempt=attempt.number))
    return Page(items=items)


def events_since(session: Session, actor: Actor, run_id: UUID, seq: int) -> tuple[list[EventView], bool]:
    """The run's events after `seq`, and whether more can come without a person's help."""
    actor.require("read_content")
    run = find_run(session, actor, run_id)
    return events.since(session, run.id, seq) if run.event_count > seq else [], run.status in ACTIVE


def _summaries(session: Session, settings: Settings, actor: Actor, runs: Sequence[Run]) -> list[Json]:
    named = _NAMES.all(session, ids=list({id for run in runs for id in (run.repo_id, run.team_id)}))
    name_of = {id: name for id, name, _ in named}
    held = holds.by_scope(session) if any(is_held for *_, is_held in named) else {}
    summaries = []
    for run in runs:
        fields = {name: getattr(run, name) for name in _OWN_FIELDS}
        fields.update(repo=name_of[run.repo_id], team=name_of[run.team_id], simulated=settings.simulate)
        fields["cost_centre"] = run.cost_centre or None
        # A hold is stored once, not written to each of the thousands of runs behind it.
        if run.due_at and (hold := held.get(holds.EVERY_MODEL) or held.get(run.model)):
            fields.update(status="waiting", reason_code=hold.code, reason=hold.reason)
        if not actor.can("read_content"):
            # A reason can quote a plan's paths or a model's words.
            fields.update(title=None, reason=None)
        summaries.append(fields)
    return summaries


def _attempts(session: Session, run: Run) -> Sequence[Attempt]:
    query = select(Attempt).where(Attempt.run_id == run.id).order_by(Attempt.turn, Attempt.number)
    return session.scalars(query.options(selectinload(Attempt.iterations))).all()


def _usage_items(attempt: Attempt) -> list[UsageItem]:
    shared: Json = {"turn": attempt.turn, "attempt": attempt.number, "outcome": attempt.outcome, "lane": attempt.lane}
    if attempt.outcome == "unknown":
        bound = attempt.bound_usd
        return [
            UsageItem(
                **shared,
                iteration=None,
                type="unknown",
                model=attempt.model,
                cache_creation_input_tokens=0,
                cost_usd=None,
                estimate_usd=attempt.estimate_usd,
                bound_usd=bound,
            )
        ]
    return [
        UsageItem(
            **shared,
            **{name: getattr(row, name) for name in (*Tokens.model_fields, "iteration", "type", "model", "rates")},
            cache_creation_input_tokens=row.cache_write_5m_tokens + row.cache_write_1h_tokens,
            cost_usd=row.cost_usd,
            unpriced=row.cost_usd is None,
        )
        for row in attempt.iterations
    ]


def _by_model(items: list[UsageItem]) -> list[ModelCost]:
    rows_of: dict[str, list[UsageItem]] = {}
    for item in items:
        if item.outcome != "unknown":
            rows_of.setdefault(item.model, []).append(item)
    return [
        ModelCost(
            model=model,
            cost_usd=None
            if any(row.unpriced for row in rows)
            else sum((row.cost_usd or 0 for row in rows), Decimal(0)),
            **{count: sum(getattr(row, count) for row in rows) for count in Tokens.model_fields},
        )
        for model, rows in rows_of.items()
    ]
