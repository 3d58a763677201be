"""Batches."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from api.dependencies import Caller, IdempotencyKey, Paging, Service
from api.downloads import FILE_BODY, Upload, download
from models.batches import BatchSummary, BatchView, ImportOptions, NewBatch, Preview
from models.fields import Page
from models.runs import BudgetChange
from planyard.batches import control, export, submit, views
from planyard.tabular.write import Format

router = APIRouter(prefix="/v1/batches", tags=["batches"])

_ACTIONS = {"pause": control.pause, "resume": control.resume, "cancel": control.cancel, "retry": control.retry}


def _answer(result: UUID | Preview, runtime: Service, actor: Caller) -> BatchView | Response:
    if isinstance(result, Preview):
        return Response(result.model_dump_json(), media_type="application/json")
    return show_batch(result, runtime, actor)


@router.post("", status_code=202, response_model=BatchView, responses={200: {"model": Preview}})
def submit_batch(new: NewBatch, runtime: Service, actor: Caller, key: IdempotencyKey = None) -> BatchView | Response:
    """Queue runs under one budget, all or none. `GET /v1/runs?batch_id=` lists them."""
    return _answer(submit.submit_batch(runtime, actor, new, key), runtime, actor)


@router.post(
    "/import", status_code=202, response_model=BatchView, responses={200: {"model": Preview}}, openapi_extra=FILE_BODY
)
def import_batch(
    options: Annotated[ImportOptions, Query()],
    file: Upload,
    runtime: Service,
    actor: Caller,
    key: IdempotencyKey = None,
) -> BatchView | Response:
    """Queue the tickets of a file: CSV, TSV, xlsx, JSON or JSON Lines, as Jira, Linear and `gh` export them."""
    return _answer(submit.import_batch(runtime, actor, file, options, key), runtime, actor)


@router.get("")
def list_batches(runtime: Service, actor: Caller, page: Paging) -> Page[BatchView]:
    with runtime.transaction() as session:
        return views.list_batches(session, runtime.settings, actor, page.cursor, page.limit)


@router.get("/{batch_id}")
def show_batch(batch_id: UUID, runtime: Service, actor: Caller) -> BatchView:
    with runtime.transaction() as session:
        return views.show_batch(session, runtime.settings, actor, batch_id)


@router.get("/{batch_id}/summary")
def summarise_batch(batch_id: UUID, runtime: Service, actor: Caller) -> BatchSummary:
    """Size and cost by repository, open questions, plans that share files, and what the economy lane saved."""
    with runtime.transaction() as session:
        return views.summarise(session, runtime.settings, actor, batch_id)


@router.get("/{batch_id}/export")
def export_batch(
    batch_id: UUID, runtime: Service, actor: Caller, format: Format | Literal["markdown"] = "markdown"
) -> StreamingResponse:
    """`markdown` is a zip of plans with an index; the others have a row per run."""
    table = None if format == "markdown" else format
    return download(export.export_batch(runtime, actor, batch_id, table), f"plans-{batch_id}", table or "zip")


@router.patch("/{batch_id}")
def set_batch_budget(batch_id: UUID, change: BudgetChange, runtime: Service, actor: Caller) -> BatchView:
    """Change the batch's budget. Runs that it had paused resume."""
    with runtime.transaction() as session:
        control.set_budget(session, actor, batch_id, change.budget_usd)
        return views.show_batch(session, runtime.settings, actor, batch_id)


@router.post("/{batch_id}/{action}")
def steer_batch(
    batch_id: UUID, action: Literal["pause", "resume", "cancel", "retry"], runtime: Service, actor: Caller
) -> BatchView:
    """`retry` takes up the failed and cancelled runs."""
    with runtime.transaction() as session:
        _ACTIONS[action](session, actor, batch_id)
        return views.show_batch(session, runtime.settings, actor, batch_id)
