"""Runs."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from api.dependencies import Caller, IdempotencyKey, Service
from models.fields import Page
from models.profile import NamedProfile
from models.runs import AttemptView, BudgetChange, NewRun, Revision, RunFilter, RunSummary, RunView, Usage
from planyard.runs import control, submit, views

router = APIRouter(prefix="/v1", tags=["runs"])


@router.post("/runs", status_code=202)
async def submit_run(
    new: NewRun, response: Response, runtime: Service, actor: Caller, key: IdempotencyKey = None
) -> RunView:
    """Queue a run. The same Idempotency-Key and body give the same run again."""

    def accept() -> RunView:
        with runtime.transaction() as session:
            run_id = submit.submit_run(session, runtime, actor, new, key)
            return views.show_run(session, runtime.settings, actor, run_id)

    # For a plain function, FastAPI would spend a second thread on checking the answer.
    run = await run_in_threadpool(accept)
    response.headers["Location"] = f"{(runtime.settings.public_url or '').rstrip('/')}/v1/runs/{run.id}"
    return run


class RunsWanted(RunFilter):
    cursor: str | None = None
    limit: int = Field(50, ge=1, le=500)


@router.get("/runs")
def list_runs(wanted: Annotated[RunsWanted, Query()], runtime: Service, actor: Caller) -> Page[RunSummary]:
    with runtime.transaction() as session:
        return views.list_runs(session, runtime.settings, actor, **dict(wanted))


@router.get("/runs/{run_id}")
def show_run(run_id: UUID, runtime: Service, actor: Caller) -> RunView:
    with runtime.transaction() as session:
        return views.show_run(session, runtime.settings, actor, run_id)


@router.get("/runs/{run_id}/usage")
def show_usage(run_id: UUID, runtime: Service, actor: Caller) -> Usage:
    """An item per iteration, and one per unknown attempt."""
    with runtime.transaction() as session:
        return views.show_usage(session, runtime.settings, actor, run_id)


@router.get("/runs/{run_id}/attempts")
def list_attempts(run_id: UUID, runtime: Service, actor: Caller) -> Page[AttemptView]:
    with runtime.transaction() as session:
        return views.list_attempts(session, actor, run_id)


@router.post("/runs/{run_id}/cancel")
def cancel_run(run_id: UUID, runtime: Service, actor: Caller) -> RunView:
    with runtime.transaction() as session:
        control.cancel_run(session, actor, run_id)
        return views.show_run(session, runtime.settings, actor, run_id)


@router.post("/runs/{run_id}/retry")
def retry_run(run_id: UUID, runtime: Service, actor: Caller) -> RunView:
    """Go on from the last committed turn of a failed, paused or cancelled run."""
    with runtime.transaction() as session:
        control.retry_run(session, actor, run_id)
        return views.show_run(session, runtime.settings, actor, run_id)


@router.post("/runs/{run_id}/revise", status_code=202)
def revise_run(run_id: UUID, revision: Revision, runtime: Service, actor: Caller) -> RunView:
    """Continue the conversation with feedback, for the plan's next version."""
    with runtime.transaction() as session:
        control.revise_run(session, actor, run_id, revision)
        return views.show_run(session, runtime.settings, actor, run_id)


@router.patch("/runs/{run_id}")
def set_run_budget(run_id: UUID, change: BudgetChange, runtime: Service, actor: Caller) -> RunView:
    """Change the run's budget. A run that it had paused resumes."""
    with runtime.transaction() as session:
        control.set_run_budget(session, actor, run_id, change.budget_usd)
        return views.show_run(session, runtime.settings, actor, run_id)


@router.get("/profiles")
def list_profiles(runtime: Service, actor: Caller) -> Page[NamedProfile]:
    return Page(items=[NamedProfile(name=name, **profile.model_dump()) for name, profile in runtime.profiles.items()])
