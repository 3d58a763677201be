"""Holds on the provider: a rate limit stops one model for all workers, and an account fault stops them all.

When a hold's time is up, one turn goes as a probe. If the API accepts it, the hold is lifted.
"""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, delete, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from models.tables import ProviderHold
from planyard.db import seconds_from_now
from planyard.db.direct import Query
from planyard.queue import wake_after_commit

EVERY_MODEL = "*"
# A probe may end without a call, so another follows after this long.
_PROBE_SECONDS = 2
_recent = select(ProviderHold).where(ProviderHold.until > seconds_from_now(-_PROBE_SECONDS))
_RECENT, ANY_RECENT = Query(_recent), _recent.exists()


def place(session: Session, scope: str, code: str, reason: str, seconds: float, by_probe: bool) -> None:
    hold = insert(ProviderHold).values(scope=scope, code=code, reason=reason, until=seconds_from_now(seconds))
    later = hold.excluded.until if by_probe else func.greatest(ProviderHold.until, hold.excluded.until)
    changes = {"code": code, "reason": reason, "until": later, "placed_at": func.now()}
    session.execute(hold.on_conflict_do_update(index_elements=["scope"], set_=changes))


def allows(model: SQLColumnExpression[str]) -> ColumnElement[bool]:
    """Whether a turn on this model may go, if only as a probe."""
    stopped = select(ProviderHold.scope).where(ProviderHold.until > func.now())
    return and_(~stopped.where(ProviderHold.scope == EVERY_MODEL).exists(), model.not_in(stopped))


def scopes_over(model: SQLColumnExpression[str]) -> ColumnElement[list[str]]:
    """The holds that a turn on this model would go as a probe for."""
    held = select(ProviderHold.scope).where(or_(ProviderHold.scope == EVERY_MODEL, ProviderHold.scope == model))
    return func.array(held.scalar_subquery())


def take_probe(session: Session, scopes: Sequence[str]) -> bool:
    taken = session.scalars(
        update(ProviderHold)
        .where(ProviderHold.scope.in_(scopes), ProviderHold.until <= func.now())
        .values(until=seconds_from_now(_PROBE_SECONDS))
        .returning(ProviderHold.scope)
    )
    return len(taken.all()) == len(scopes)


def lift(session: Session, scopes: Sequence[str], probed_at: datetime, slots: int) -> None:
    """A hold that was placed again after the probe left is newer than what the probe found."""
    session.execute(delete(ProviderHold).where(ProviderHold.scope.in_(scopes), ProviderHold.placed_at <= probed_at))
    wake_after_commit(session, slots)


def by_scope(session: Session) -> dict[str, ProviderHold]:
    """For showing. A hold that nothing has probed for a while may be long out of date, so it is left out."""
    return {hold.scope: hold for (hold,) in _RECENT.all(session)}
