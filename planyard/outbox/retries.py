"""What becomes of a job that went wrong."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from sqlalchemy import update
from sqlalchemy.orm import Session

from models.fields import Json, storable
from models.tables import Connection, Delivery, Endpoint, InboundEvent
from planyard.db import OUTAGES, seconds_from_now
from planyard.errors import PlanyardError
from planyard.outbox.http import RemoteError

# With waits that triple from five seconds up to a day, these span about two and a half days.
_MOST_ATTEMPTS = 12

log = structlog.get_logger()


@contextmanager
def faults_explained() -> Iterator[None]:
    """One job's fault must not stop those behind it."""
    try:
        yield
    except (RemoteError, *OUTAGES):
        raise
    except PlanyardError as error:
        raise RemoteError(str(error)) from None
    except Exception as error:
        log.exception("outbox.fault")
        raise RemoteError(f"The answer was not as expected ({type(error).__name__}). The log has more.") from None


def hold(session: Session, destination: Connection | Endpoint, error: RemoteError) -> None:
    if error.hold_seconds is not None:
        table = type(destination)
        held = update(table).values(held_until=seconds_from_now(error.hold_seconds))
        session.execute(held.where(table.id == destination.id))


def setback(job: Delivery | InboundEvent, error: RemoteError, retry_seconds: float) -> Json:
    """The job's new values. Waiting out a rate limit is not a failed attempt."""
    reason = storable(str(error))[:1000]
    if error.hold_seconds is not None:
        return {"reason": reason}
    attempts = job.attempts + 1
    if error.is_final or attempts >= _MOST_ATTEMPTS:
        return {"reason": reason, "attempts": attempts, "status": "failed", "due_at": None}
    wait = min(5 * retry_seconds * 3**job.attempts, 86_400) * random.uniform(0.8, 1.2)
    return {"reason": reason, "attempts": attempts, "due_at": seconds_from_now(wait)}
