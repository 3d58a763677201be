"""Every change of a run's status. The caller holds the run's row lock."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import JSON, ColumnElement, case, func, insert, literal, select, update
from sqlalchemy.orm import Session

from models.conversation import Entry
from models.fields import storable
from models.runs import ACTIVE, Status
from models.tables import Event, Run, TranscriptEntry
from planyard import events, metrics
from planyard.db import NOW, seconds_from_now
from planyard.db.direct import Query, given
from planyard.queue import wake_after_commit

_LOCKED_RUN = Query(select(Run).where(Run.id == given("id")).with_for_update(key_share=True))
_ENTRIES = Query(
    select(TranscriptEntry.kind, TranscriptEntry.message, TranscriptEntry.facts)
    .where(TranscriptEntry.run_id == given("run_id"))
    .order_by(TranscriptEntry.seq)
)


def lock_run(session: Session, run_id: UUID) -> Run:
    return _LOCKED_RUN.one(session, id=run_id)


def schedule(
    session: Session, run: Run, status: Status, code: str | None = None, reason: str | None = None, delay: float = 0
) -> None:
    """Make the run active. If a worker still has it, it becomes due when that worker lets go."""
    run.finished_at = None
    run.due_at = None if run.lease else seconds_from_now(delay)
    if not run.lease and not delay:
        wake_after_commit(session)
    _set_status(session, run, status, code, reason)


def stop(session: Session, run: Run, status: Status, code: str | None, reason: str | None) -> None:
    """Pause or end the run."""
    run.due_at = None
    run.finished_at = None if status == "paused" else NOW
    _set_status(session, run, status, code, reason)
    metrics.count(session, "runs_ended", status)
    # Its slot, and any money set aside for it, can go to another run.
    wake_after_commit(session)


def stop_many(session: Session, which: ColumnElement[bool], status: Status, code: str, reason: str) -> None:
    """`stop`, for thousands of runs at once."""
    finished_at = None if status == "paused" else func.now()
    stopped = _set_many(session, which, status, code, storable(reason), due_at=None, finished_at=finished_at)
    metrics.count(session, "runs_ended", status, stopped)


def resume_many(session: Session, which: ColumnElement[bool]) -> None:
    """Queue runs again. Each asks for admission, like any run that is not under way."""
    is_free = Run.lease.is_(None)
    resumed = _set_many(
        session,
        which,
        "queued",
        None,
        None,
        due_at=case((is_free, func.now())),
        started_at=case((is_free, None), else_=Run.started_at),
        finished_at=None,
        failures=0,
        crashes=0,
        transcript_expired=False,
    )
    wake_after_commit(session, resumed)


def _set_many(
    session: Session, which: ColumnElement[bool], status: Status, code: str | None, reason: str | None, **more: object
) -> int:
    """Rows that the session has loaded are flushed first, and read again when next used."""
    session.flush()
    state = {"status": status, "reason_code": code, "reason": reason}
    changed = (
        update(Run)
        .where(which)
        .values(**state, **more, event_count=Run.event_count + 1)
        .returning(Run.id, Run.event_count)
        .cte()
    )
    rows = select(changed.c.id, changed.c.event_count, literal("status"), literal(state, JSON))
    ids = session.scalars(
        insert(Event).from_select(["run_id", "seq", "type", "data"], rows).returning(Event.run_id)
    ).all()
    session.expire_all()
    events.changed_runs(session).update(ids)
    return len(ids)


def release(run: Run, lease: UUID) -> bool:
    """Give up `lease`. If True, the run was ours and is still active: `schedule` or `stop` it next."""
    if run.lease != lease:
        return False
    run.lease = run.leased_at = None
    return run.status in ACTIVE


def store_entries(session: Session, run: Run, entries: Sequence[Entry]) -> None:
    for entry in entries:
        run.entry_count += 1
        session.add(
            TranscriptEntry(
                run_id=run.id, seq=run.entry_count, kind=entry.kind, message=entry.message, facts=entry.facts
            )
        )


def load_entries(session: Session, run_id: UUID) -> list[Entry]:
    return [Entry(*row) for row in _ENTRIES.all(session, run_id=run_id)]


def unlocked(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """The runs that match, less those that another transaction has locked."""
    return Run.id.in_(
        select(Run.id).where(*conditions).with_for_update(skip_locked=True, key_share=True).correlate(None)
    )


def _set_status(session: Session, run: Run, status: Status, code: str | None, reason: str | None) -> None:
    reason = reason and storable(reason)[:4000]
    if (run.status, run.reason_code, run.reason) != (status, code, reason):
        run.status, run.reason_code, run.reason = status, code, reason
        events.record(session, run, "status", status=status, reason_code=code, reason=reason)
