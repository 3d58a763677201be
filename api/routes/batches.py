"""Batches."""

from uuid import UUID

from fastapi import APIRouter

from api.dependencies import Caller, IdempotencyKey, Service
from models.runs import BatchView, BudgetChange, NewBatch
from planyard import batches

router = APIRouter(prefix="/v1/batches", tags=["batches"])


@router.post("", status_code=202)
def submit_batch(new: NewBatch, runtime: Service, actor: Caller, key: IdempotencyKey = None) -> BatchView:
    """Queue runs under one budget. `GET /v1/runs?batch_id=` lists them."""
    with runtime.transaction() as session:
        batch_id = batches.submit_batch(session, runtime, actor, new, key)
        return batches.show_batch(session, runtime.settings, actor, batch_id)


@router.get("/{batch_id}")
def show_batch(batch_id: UUID, runtime: Service, actor: Caller) -> BatchView:
    with runtime.transaction() as session:
        return batches.show_batch(session, runtime.settings, actor, batch_id)


@router.patch("/{batch_id}")
def set_batch_budget(batch_id: UUID, change: BudgetChange, runtime: Service, actor: Caller) -> BatchView:
    """Change the batch's budget. Runs that it had paused resume."""
    with runtime.transaction() as session:
        batches.set_batch_budget(session, actor, batch_id, change.budget_usd)
        return batches.show_batch(session, runtime.settings, actor, batch_id)


@router.post("/{batch_id}/cancel")
def cancel_batch(batch_id: UUID, runtime: Service, actor: Caller) -> BatchView:
    with runtime.transaction() as session:
        batches.cancel_batch(session, actor, batch_id)
        return batches.show_batch(session, runtime.settings, actor, batch_id)
