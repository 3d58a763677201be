"""Fixing the commit that a run reads, and what happens when its repository cannot be read."""

import random
from dataclasses import asdict

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.fields import storable
from models.tables import BatchPin, Run, Worker
from planyard import events
from planyard.db.direct import Query, given
from planyard.repos.git import RepoError
from planyard.repos.mirror import Pin
from planyard.runs.leases import is_alive
from planyard.runs.lifecycle import schedule, stop, stop_many, unlocked
from planyard.settings import Settings

_FETCH_TRIES = 4
_BATCH_PIN = Query(
    select(BatchPin.pin, BatchPin.home).filter_by(
        batch_id=given("batch_id"), repo_id=given("repo_id"), ref=given("ref")
    )
)


def adopt_batch_pin(session: Session, run: Run) -> None:
    if run.batch_id and not run.commit:
        for pin, home in _BATCH_PIN.all(session, batch_id=run.batch_id, repo_id=run.repo_id, ref=run.ref or ""):
            _set_pin(session, run, Pin(**pin), home)


def record_pin(session: Session, run: Run, pin: Pin, home: str) -> bool:
    """False if another run of its batch has meanwhile pinned a different commit, which this one then takes."""
    if run.batch_id and not run.commit:
        shared = {"batch_id": run.batch_id, "repo_id": run.repo_id, "ref": run.ref or "", "home": home}
        session.execute(insert(BatchPin).values(**shared, pin=asdict(pin)).on_conflict_do_nothing())
        adopt_batch_pin(session, run)
    elif not run.commit:
        _set_pin(session, run, pin, home)
    return run.commit == pin.commit


def stand_aside(session: Session, run: Run) -> None:
    """A slow fetch must not fill every slot with runs that wait for it, so they go to the back of the queue."""
    run.started_at = None
    schedule(session, run, "waiting", "fetching", "Its repository is being fetched.", 1)


def give_up(session: Session, run: Run, error: RepoError, home: str, settings: Settings) -> None:
    """The caller has released the run."""
    run.failures += 1
    pinning_home_is_up = exists().where(Worker.home == run.pinned_by_home, is_alive(settings.lease_seconds))
    if run.pinned_by_home not in (None, home) and (run.snapshot or session.scalar(select(pinning_home_is_up))):
        # The home that pinned the commit has kept it.
        run.stays_home = True
        schedule(session, run, "running")
    elif error.transient and run.failures < _FETCH_TRIES:
        delay = settings.retry_seconds * 2**run.failures * random.uniform(0.5, 1)
        schedule(session, run, "waiting", error.code, f"{error} Trying again.", delay)
    elif run.commit and error.code != "no_files":
        stop(session, run, "paused", error.code, f"{error} Restore it, then retry the run.")
    else:
        stop(session, run, "failed", error.code, str(error))
        if run.batch_id:
            same = (Run.batch_id == run.batch_id, Run.repo_id == run.repo_id, Run.ref.is_not_distinct_from(run.ref))
            stop_many(
                session,
                unlocked(*same, Run.commit.is_(None), Run.due_at.is_not(None)),
                "failed",
                error.code,
                str(error),
            )


def _set_pin(session: Session, run: Run, pin: Pin, home: str) -> None:
    run.commit, run.root, run.snapshot, run.files_url = pin.commit, storable(pin.root), pin.snapshot, pin.files_url
    run.pinned_by_home, run.stays_home = home, pin.snapshot
    events.record(session, run, "pinned", commit=pin.commit, snapshot=pin.snapshot)
