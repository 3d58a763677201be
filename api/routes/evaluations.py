"""Evaluations."""

from uuid import UUID

from fastapi import APIRouter

from api.dependencies import Caller, Service
from models.insight import Evaluation, NewEvaluation
from planyard import evaluation

router = APIRouter(prefix="/v1/evaluations", tags=["evaluations"])


@router.post("", status_code=202)
def start_evaluation(new: NewEvaluation, runtime: Service, actor: Caller) -> Evaluation:
    """Plan recent commits on each profile, as one batch with the same id."""
    return show_evaluation(evaluation.start_evaluation(runtime, actor, new), runtime, actor)


@router.get("/{batch_id}")
def show_evaluation(batch_id: UUID, runtime: Service, actor: Caller) -> Evaluation:
    with runtime.transaction() as session:
        return evaluation.show_evaluation(session, runtime.settings, actor, batch_id)
