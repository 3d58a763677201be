"""Upkeep. Each function makes one bounded pass and returns how much it did."""

from collections.abc import Sequence
from datetime import timedelta

import structlog
from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.orm import Session

from models.runs import UNFINISHED
from models.tables import Event, Prefix, Repo, Run, TranscriptEntry, Worker
from planyard.runs.admission import STARTED
from planyard.runs.leases import is_alive, is_renewed
from planyard.runs.lifecycle import release, schedule, stop
from planyard.runs.settle import write_off

# Two crashes make a run a suspect, and suspects take turns on a worker. Three more park it.
PARKING_CRASHES = 5

log = structlog.get_logger()


def expire_lease(session: Session, lease_seconds: float) -> bool:
    """Take back one run whose worker has gone. One per transaction keeps the order of locks."""
    cutoff = func.now() - timedelta(seconds=lease_seconds)
    run = session.scalar(
        select(Run)
        .where(Run.leased_at < cutoff, ~is_renewed(Run.lease, lease_seconds))
        .limit(1)
        .with_for_update(skip_locked=True, key_share=True)
    )
    if run is None or run.lease is None:
        return False
    log.warning("lease.expired", run_id=run.id)
    write_off(session, run, "Its worker was lost before it reported.")
    if release(run, run.lease):
        run.crashes += 1
        if run.crashes < PARKING_CRASHES:
            schedule(session, run, "waiting", "worker_lost", "Its worker was lost. Another will take it up.")
        else:
            reason = f"Its worker died {run.crashes} times on this turn. Check the workers' memory, then retry the run."
            stop(session, run, "paused", "worker_crashes", reason)
    return True


def forget_dead_workers(session: Session, lease_seconds: float) -> None:
    session.execute(delete(Worker).where(~is_alive(lease_seconds)))


def forget_prefixes(session: Session) -> None:
    session.execute(delete(Prefix).where(Prefix.until < func.now()))


def flag_homeless_runs(session: Session) -> int:
    """Say why a run that only one home can take is not moving."""
    runs = session.scalars(
        select(Run)
        .where(
            STARTED,
            Run.stays_home,
            Run.due_at.is_not(None),
            Run.reason_code.is_distinct_from("home_away"),
            ~exists().where(Worker.home == Run.pinned_by_home),
        )
        .limit(100)
        .with_for_update(skip_locked=True, key_share=True)
    ).all()
    for run in runs:
        reason = "Only the home that pinned its commit has it. Start a worker there, or cancel the run."
        schedule(session, run, "waiting", "home_away", reason)
    return len(runs)


def sources_in_use(session: Session) -> Sequence[str]:
    unfinished = exists().where(Run.repo_id == Repo.id, Run.status.in_(UNFINISHED))
    return session.scalars(select(Repo.source).where(unfinished)).all()


def expire_transcripts(session: Session, days: float, most: int = 200) -> int:
    """Transcripts and events quote source, so they go. Plans, attempts and the ledger stay."""
    old = (
        select(Run.id)
        .where(~Run.transcript_expired, Run.finished_at < func.now() - timedelta(days=days), Run.lease.is_(None))
        .limit(most)
        .with_for_update(skip_locked=True, key_share=True)
    )
    ids = session.scalars(old).all()
    if ids:
        session.execute(delete(TranscriptEntry).where(TranscriptEntry.run_id.in_(ids)))
        session.execute(delete(Event).where(Event.run_id.in_(ids)))
        session.execute(update(Run).where(Run.id.in_(ids)).values(transcript_expired=True, entry_count=0))
    return len(ids)
