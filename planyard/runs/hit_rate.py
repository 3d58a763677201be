"""Whether a provider batch should cache its conversations, judged by how its runs' last turns fared."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.tables import Attempt, LedgerRow, Run

# A miss writes the whole conversation again at twice the input rate, so below about this, not caching is cheaper.
_BREAK_EVEN = 0.75
_FEWEST_SAMPLES, _MOST_SAMPLES = 10, 200


def caching_pays(session: Session, run_ids: Sequence[UUID | None]) -> bool:
    """The shared opening is cached either way, so its hits show when the rate has recovered."""
    hits = session.scalars(
        select(LedgerRow.cache_read_input_tokens > 0)
        .join(Attempt, Attempt.id == LedgerRow.attempt_id)
        .join(Run, Run.id == Attempt.run_id)
        .where(Run.id.in_(run_ids[:_MOST_SAMPLES]), Attempt.turn == Run.turns, LedgerRow.iteration == 1)
    ).all()
    return len(hits) < _FEWEST_SAMPLES or sum(hits) >= _BREAK_EVEN * len(hits)
