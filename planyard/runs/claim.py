"""Choosing the best due run, and leasing it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import ColumnElement, and_, case, func, or_, select
from sqlalchemy.orm import Session
from sqlalchemy.orm.attributes import set_committed_value

from models.conversation import Entry, Setup
from models.fields import Json
from models.tables import ECONOMY, LIVE_BATCH, SINGLE, Batch, Credential, Repo, Run, Team, TeamMonth, Worker
from planyard.billing.budgets import lock_shared, month_of
from planyard.db import CLOCK, NOW
from planyard.db.direct import Query, given
from planyard.queue import wake_after_commit
from planyard.runs import holds
from planyard.runs.admission import STARTED, admit, started_runs
from planyard.runs.lifecycle import load_entries, schedule
from planyard.runs.pinning import adopt_batch_pin
from planyard.runs.setups import load_setup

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
    if (best := _lock_best(session, appetite)) is None:
        return None
    run, repo, probing, request, now = best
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
        run.started_at = month.last_started_at = CLOCK

    run.lease, run.leased_at = lease, NOW
    schedule(session, run, "running")
    adopt_batch_pin(session, run)
    set_committed_value(repo, "credential", repo.credential_id and session.get(Credential, repo.credential_id))
    entries = load_entries(session, run.id) if run.entry_count else []
    if not any(entry.kind == "opening" for entry in entries):
        request = request or run.request
    return Claim(lease, run, repo, load_setup(session, run.setup_sha256), entries, request or "", now, probing)


def count_due(session: Session, appetite: Appetite, most: int) -> int:
    """How many runs, up to `most`, this worker could claim now."""
    due = _COUNT_STARTED.one(session, **_wishes(appetite), most=most)
    for queue in _open_queues(session, appetite):
        if due >= most:
            break
        due += _COUNT_NEW.one(session, **queue, most=most - due)
    return due


def _lock_best(session: Session, appetite: Appetite) -> tuple[Run, Repo, list[str], str | None, datetime] | None:
    """Started runs go first, while their cache is warm. Then teams take turns, single runs before batches."""
    return _LOCK_STARTED.first(session, **_wishes(appetite)) or next(
        filter(None, (_LOCK_NEW.first(session, **queue) for queue in _open_queues(session, appetite))), None
    )


def _wishes(appetite: Appetite) -> Json:
    return {**vars(appetite), "last_priority": ECONOMY if appetite.batch_runs else SINGLE}


def _open_queues(session: Session, appetite: Appetite) -> list[Json]:
    """Each team has a queue of new runs at each priority. These may start one, best first."""
    queues = _OPEN_QUEUES.all(session, **_wishes(appetite), month=month_of(datetime.now(UTC)))
    return [{"home": appetite.home, "team_id": team_id, "priority": priority} for team_id, priority in queues]


def _queues() -> Query[UUID, int]:
    priority = func.generate_series(SINGLE, ECONOMY).column_valued("queue_priority")
    # When started runs pile up, as in an outage, more of them would only let each other's caches expire.
    fleet_slots = select(func.greatest(func.sum(Worker.slots), given("slots"))).scalar_subquery()
    live = started_runs(Run.priority < ECONOMY).c
    crowded = select(live.priority).group_by(live.priority).having(func.count() >= 2 * fleet_slots)
    waiting = select(Run.due_at).where(
        Run.team_id == Team.id, Run.priority == priority, Run.started_at.is_(None), Run.due_at.is_not(None)
    )
    this_month = and_(TeamMonth.team_id == Team.id, TeamMonth.month == given("month"))
    return Query(
        select(Team.id, priority)
        .select_from(Team)
        .outerjoin(TeamMonth, this_month)
        .where(
            priority <= given("last_priority"),
            waiting.order_by(Run.due_at).limit(1).correlate_except(Run).scalar_subquery() <= NOW,
            priority.not_in(crowded),
            Team.id.not_in(select(TeamMonth.team_id).where(TeamMonth.admit_after > NOW).correlate(None)),
        )
        .order_by(priority > SINGLE, TeamMonth.last_started_at.nulls_first(), priority)
    )


def _lock_first(conditions: ColumnElement[bool]) -> Query[Run, Repo, list[str], str | None, datetime]:
    first = select(Run.id).where(conditions).order_by(Run.priority, Run.due_at).limit(1)
    locked = first.with_for_update(skip_locked=True, key_share=True).correlate(None).scalar_subquery()
    request = case((Run.entry_count == 0, Run.request))
    query = select(Run, Repo, holds.scopes_over(Run.model), request, CLOCK).where(Repo.id == Run.repo_id)
    # Locked again, so that the row is read as it is now, not as it was when the statement began.
    return Query(query.where(Run.id == locked).with_for_update(key_share=True, of=Run))


def _count(conditions: ColumnElement[bool]) -> Query[int]:
    some = select(Run.id).where(conditions).order_by(Run.priority, Run.due_at).limit(given("most"))
    return Query(select(func.count()).select_from(some.subquery()))


_DUE = and_(Run.due_at <= NOW, or_(~Run.stays_home, Run.pinned_by_home == given("home")), holds.allows(Run.model))
_STARTED = and_(
    STARTED,
    _DUE,
    Run.priority.in_([SINGLE, LIVE_BATCH, ECONOMY]),
    Run.priority <= given("last_priority"),
    or_(given("suspects"), Run.crashes < SUSPECT_CRASHES),
)
_NEW = and_(
    Run.started_at.is_(None),
    _DUE,
    Run.team_id == given("team_id"),
    Run.priority == given("priority"),
    or_(Run.batch_id.is_(None), Run.batch_id.not_in(select(Batch.id).where(Batch.admit_after > NOW))),
)
_OPEN_QUEUES = _queues()
_LOCK_STARTED, _LOCK_NEW = _lock_first(_STARTED), _lock_first(_NEW)
_COUNT_STARTED, _COUNT_NEW = _count(_STARTED), _count(_NEW)
