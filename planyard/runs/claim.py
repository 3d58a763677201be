"""Choosing the best due run, and leasing it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import ColumnElement, Select, and_, false, func, or_, select, true
from sqlalchemy.orm import Session

from models.conversation import Entry, Setup
from models.tables import (
    ECONOMY,
    LIVE_BATCH,
    SINGLE,
    Batch,
    FrozenSetup,
    Repo,
    Run,
    Team,
    TeamMonth,
    Worker,
)
from planyard.billing.budgets import lock_shared, month_of
from planyard.queue import wake_after_commit
from planyard.runs import holds
from planyard.runs.admission import STARTED, admit
from planyard.runs.lifecycle import load_entries, schedule
from planyard.runs.pinning import adopt_batch_pin

# From this many crashes on one turn, a run may be what kills its workers.
SUSPECT_CRASHES = 2


@dataclass(frozen=True)
class Appetite:
    """What a worker can take just now."""

    home: str
    slots: int
    batch_runs: bool = True
    suspects: bool = True


@dataclass(frozen=True)
class Claim:
    """All that a turn needs, read in one transaction. Its rows are detached, and for reading only."""

    lease: UUID
    run: Run
    repo: Repo
    setup: Setup
    entries: list[Entry]
    # Loaded only when the conversation has yet to open.
    request: str
    claimed_at: datetime
    probing: list[str]


def claim_run(session: Session, lease: UUID, appetite: Appetite) -> Claim | None:
    held = holds.current(session)
    if held.get(holds.EVERY_MODEL) is False:
        return None
    run = _lock_best(session, appetite, held)
    if run is None:
        return None
    probing = [scope for scope in (holds.EVERY_MODEL, run.model) if scope in held]
    if run.started_at is None:
        shared = lock_shared(session, run, datetime.now(UTC))
        if not admit(session, run, shared):
            wake_after_commit(session)
            return None
    if probing and not holds.take_probe(session, probing):
        return None
    if run.started_at is None:
        month = shared[-1]
        assert isinstance(month, TeamMonth)
        run.started_at = month.last_started_at = func.clock_timestamp()

    run.lease, run.leased_at = lease, func.now()
    schedule(session, run, "running")
    adopt_batch_pin(session, run)
    repo, setup, now = session.execute(
        select(Repo, FrozenSetup.document, func.clock_timestamp())
        .join(FrozenSetup, FrozenSetup.sha256 == run.setup_sha256)
        .where(Repo.id == run.repo_id)
    ).one()
    entries = load_entries(session, run.id) if run.entry_count else []
    request = "" if any(entry.kind == "opening" for entry in entries) else run.request
    return Claim(lease, run, repo, Setup.model_validate(setup), entries, request, now, probing)


def count_due(session: Session, appetite: Appetite, most: int) -> int:
    """How many runs, up to `most`, this worker could claim now."""
    held = holds.current(session)
    if held.get(holds.EVERY_MODEL) is False:
        return 0
    due = 0
    for conditions in (_started(appetite, held), _new(session, appetite, held)):
        some = select(Run.id).where(conditions).limit(most - due).subquery()
        due += session.scalars(select(func.count()).select_from(some)).one()
    return due


def _lock_best(session: Session, appetite: Appetite, held: dict[str, bool]) -> Run | None:
    """Started runs go first, while their cache is warm. Then teams take turns, single runs before batches."""
    if run := session.scalar(_first_free(_started(appetite, held))):
        return run
    this_month = and_(TeamMonth.team_id == Team.id, TeamMonth.month == month_of(datetime.now(UTC)))
    first_priority = (
        select(func.min(Run.priority))
        .where(Run.team_id == Team.id, Run.due_at.is_not(None), Run.started_at.is_(None))
        .scalar_subquery()
    )
    waiting_teams = (
        select(Team.id)
        .outerjoin(TeamMonth, this_month)
        .where(first_priority.is_not(None))
        .order_by(first_priority > SINGLE, TeamMonth.last_started_at.nulls_first())
    )
    teams = session.scalars(waiting_teams).all()
    new = _new(session, appetite, held) if teams else false()
    return next(filter(None, (session.scalar(_first_free(and_(Run.team_id == team, new))) for team in teams)), None)


def _first_free(conditions: ColumnElement[bool]) -> Select[Run]:
    query = select(Run).where(conditions).order_by(Run.priority, Run.due_at).limit(1)
    return query.with_for_update(skip_locked=True, key_share=True, of=Run)


def _due(appetite: Appetite, held: dict[str, bool], priorities: list[int]) -> ColumnElement[bool]:
    stopped_models = [scope for scope, ripe in held.items() if not ripe]
    return and_(
        Run.priority.in_([priority for priority in priorities if priority == SINGLE or appetite.batch_runs]),
        Run.due_at <= func.now(),
        or_(~Run.stays_home, Run.pinned_by_home == appetite.home),
        Run.model.not_in(stopped_models) if stopped_models else true(),
    )


def _started(appetite: Appetite, held: dict[str, bool]) -> ColumnElement[bool]:
    due = _due(appetite, held, [SINGLE, LIVE_BATCH, ECONOMY])
    return and_(STARTED, due, true() if appetite.suspects else Run.crashes < SUSPECT_CRASHES)


def _new(session: Session, appetite: Appetite, held: dict[str, bool]) -> ColumnElement[bool]:
    # When started runs pile up, as in an outage, more of them would only let each other's caches expire.
    fleet_slots = select(func.greatest(func.sum(Worker.slots), appetite.slots)).scalar_subquery()
    live = select(Run.priority).where(STARTED, Run.priority < ECONOMY).group_by(Run.priority)
    crowded = session.scalars(live.having(func.count() >= 2 * fleet_slots)).all()
    gated_batches = select(Batch.id).where(Batch.admit_after > func.now())
    return and_(
        Run.started_at.is_(None),
        _due(appetite, held, [priority for priority in (SINGLE, LIVE_BATCH, ECONOMY) if priority not in crowded]),
        or_(Run.batch_id.is_(None), Run.batch_id.not_in(gated_batches)),
        Run.team_id.not_in(select(TeamMonth.team_id).where(TeamMonth.admit_after > func.now())),
    )
