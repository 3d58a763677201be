"""What people can do to a whole batch."""

from decimal import Decimal
from uuid import UUID

from sqlalchemy import ColumnElement, and_, select
from sqlalchemy.orm import Session

from models.runs import ACTIVE, UNFINISHED
from models.tables import Repo, Run
from planyard.access.actors import Actor
from planyard.batches.views import find_batch
from planyard.repos.registry import visible_repos
from planyard.runs.control import prepare_retry, resume_paused, set_cap
from planyard.runs.lifecycle import resume_many, stop_many


def pause(session: Session, actor: Actor, batch_id: UUID) -> None:
    """Turns in flight still finish, and are kept."""
    reason = f"{actor.name} paused its batch. `planyard batch resume {batch_id}` goes on."
    stop_many(session, and_(_runs(session, actor, batch_id), Run.status.in_(ACTIVE)), "paused", "batch_paused", reason)


def resume(session: Session, actor: Actor, batch_id: UUID) -> None:
    resume_paused(session, "batch_paused", _runs(session, actor, batch_id))


def cancel(session: Session, actor: Actor, batch_id: UUID) -> None:
    reason = f"{actor.name} cancelled its batch. Retry the run or the batch to go on."
    stop_many(
        session, and_(_runs(session, actor, batch_id), Run.status.in_(UNFINISHED)), "cancelled", "cancelled", reason
    )


def retry(session: Session, actor: Actor, batch_id: UUID) -> None:
    """Failed and cancelled runs go on from their last committed turn."""
    runs = _runs(session, actor, batch_id)
    usable = Run.repo_id.in_(visible_repos(actor).with_only_columns(Repo.id))
    ended = and_(runs, usable, Run.status.in_(("failed", "cancelled")))
    for run in session.scalars(select(Run).where(ended, Run.turns > 0).with_for_update(key_share=True)):
        prepare_retry(session, run)
    resume_many(session, ended)


def set_budget(session: Session, actor: Actor, batch_id: UUID, budget: Decimal) -> None:
    actor.require("spend")
    set_cap(find_batch(session, actor, batch_id, lock=True), budget)
    resume_paused(session, "batch_budget", Run.batch_id == batch_id)


def _runs(session: Session, actor: Actor, batch_id: UUID) -> ColumnElement[bool]:
    actor.require("spend")
    return Run.batch_id == find_batch(session, actor, batch_id).id
