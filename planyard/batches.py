"""Runs submitted together, under one budget."""

from decimal import Decimal
from uuid import UUID, uuid4

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from models.fields import Json
from models.runs import UNFINISHED, BatchView, NewBatch
from models.tables import Batch, Run, Team
from planyard.access.actors import Actor
from planyard.billing.budgets import spend_of
from planyard.errors import Invalid, NotFound
from planyard.runs import holds
from planyard.runs.control import cancel, resume_paused, set_cap
from planyard.runs.submit import Intake, replayed
from planyard.runtime import Runtime
from planyard.settings import Settings

_FAULTS_SHOWN = 20


def submit_batch(session: Session, runtime: Runtime, actor: Actor, new: NewBatch, idempotency_key: str | None) -> UUID:
    """All items are accepted, or none is."""
    actor.require("spend")
    batch_id = uuid4()
    if earlier := replayed(session, actor, idempotency_key, new, batch_id):
        return earlier
    intake = Intake(session, runtime, actor, new.budget_usd)
    rows, faults = [], []
    for position, item in enumerate(new.items):
        try:
            rows.append(intake.row(item))
        except (Invalid, NotFound) as error:
            faults.append(f"items.{position}: {error}")
            if len(faults) == _FAULTS_SHOWN:
                break
    if faults:
        raise Invalid(" ".join(faults))
    return store_batch(session, intake, actor, new.budget_usd, rows, batch_id)


def store_batch(
    session: Session,
    intake: Intake,
    actor: Actor,
    budget: Decimal | None,
    rows: list[Json],
    batch_id: UUID | None = None,
) -> UUID:
    batch = Batch(id=batch_id or uuid4(), team_id=actor.team_id, budget_usd=budget)
    session.add(batch)
    session.flush()
    intake.store([{**row, "batch_id": batch.id} for row in rows])
    return batch.id


def cancel_batch(session: Session, actor: Actor, batch_id: UUID) -> None:
    actor.require("spend")
    unfinished = select(Run).where(Run.batch_id == _find(session, actor, batch_id).id, Run.status.in_(UNFINISHED))
    for run in session.scalars(unfinished.with_for_update(key_share=True)):
        cancel(session, actor, run)


def show_batch(session: Session, settings: Settings, actor: Actor, batch_id: UUID) -> BatchView:
    session.flush()
    batch = _find(session, actor, batch_id)
    counts = session.execute(select(Run.status, func.count()).where(Run.batch_id == batch.id).group_by(Run.status))
    hold = holds.by_scope(session).get(holds.EVERY_MODEL)
    return BatchView(
        reason=hold.reason if hold and actor.can("read_content") else None,
        reason_code=hold.code if hold else None,
        **spend_of(batch),
        id=batch.id,
        team=session.get_one(Team, batch.team_id).name,
        counts={status: count for status, count in counts},
        simulated=settings.simulate,
        created_at=batch.created_at,
    )


def set_batch_budget(session: Session, actor: Actor, batch_id: UUID, budget: Decimal) -> None:
    actor.require("spend")
    set_cap(_find(session, actor, batch_id, lock=True), budget)
    resume_paused(session, "batch_budget", Run.batch_id == batch_id)


def _find(session: Session, actor: Actor, batch_id: UUID, lock: bool = False) -> Batch:
    batch = session.get(Batch, batch_id, with_for_update={"key_share": True} if lock else None)
    if batch is None or not actor.sees_team(batch.team_id):
        raise NotFound(f"There is no batch with the id {batch_id}.")
    return batch
