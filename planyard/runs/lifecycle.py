"""Every change of a run's status. The caller holds the run's row lock."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import func
from sqlalchemy.orm import Session

from models.conversation import Entry
from models.fields import storable
from models.runs import ACTIVE, Status
from models.tables import Run, TranscriptEntry
from planyard import events, metrics
from planyard.db import seconds_from_now
from planyard.queue import wake_after_commit


def lock_run(session: Session, run_id: UUID) -> Run:
    return session.get_one(Run, run_id, with_for_update={"key_share": True})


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
    run.finished_at = None if status == "paused" else func.now()
    _set_status(session, run, status, code, reason)
    metrics.count(session, "runs_ended", status)
    # Its slot, and any money set aside for it, can go to another run.
    wake_after_commit(session)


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


def _set_status(session: Session, run: Run, status: Status, code: str | None, reason: str | None) -> None:
    reason = reason and storable(reason)[:4000]
    if (run.status, run.reason_code, run.reason) != (status, code, reason):
        run.status, run.reason_code, run.reason = status, code, reason
        events.record(session, run, "status", status=status, reason_code=code, reason=reason)
