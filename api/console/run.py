"""A run's page: its progress while it works, and then its plan."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Literal
from uuid import UUID

from fastapi import Depends, Header, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from api.console import prose, timeline
from api.console.forms import MISTAKES, amounts
from api.console.pages import redirect, render
from api.console.visitors import Fields, identify, private_pages
from api.dependencies import Caller, Service
from api.routes.events import readable_run, stream_events
from api.routes.plans import Version, export_plan
from models.runs import ACTIVE, BudgetChange, Revision
from planyard.access.actors import Actor
from planyard.errors import PlanyardError
from planyard.markdown import render_prompt
from planyard.runs import control, plans, views
from planyard.runtime import Runtime

(router,) = ROUTERS = [private_pages()]

_RECHECK_SECONDS = 2


@router.get("/runs/{run_id}")
def show_run(request: Request, run_id: UUID, runtime: Service, actor: Caller, version: Version = None) -> Response:
    return _page(request, runtime, actor, run_id, version)


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def watch_run(
    run: Annotated[UUID, Depends(readable_run)],
    request: Request,
    runtime: Service,
    actor: Caller,
    after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Says only that the page has changed, and what the model is writing meanwhile."""
    checked = time.monotonic()
    async for event in stream_events(run, request, runtime, actor, max(after, last_event_id)):
        if time.monotonic() > checked + _RECHECK_SECONDS:
            if await run_in_threadpool(identify, request) is None:
                return
            checked = time.monotonic()
        yield event if event.event == "live" else ServerSentEvent(id=event.id, data=event.event)


@router.get("/runs/{run_id}/staleness")
def check_staleness(
    request: Request, run_id: UUID, runtime: Service, actor: Caller, version: Version = None
) -> Response:
    """Apart from the plan, because it fetches."""
    try:
        state = plans.staleness(runtime, actor, run_id, version, None)
    except PlanyardError as error:
        return render(request, "staleness.html", error, run_id=run_id, state=None)
    return render(request, "staleness.html", run_id=run_id, state=state)


@router.get("/runs/{run_id}/plan", response_model=None)
def download_plan(
    run_id: UUID,
    runtime: Service,
    actor: Caller,
    format: Literal["markdown", "prompt"] = "markdown",
    version: Version = None,
) -> Response:
    response = export_plan(run_id, runtime, actor, format, version)
    assert isinstance(response, Response)
    response.headers["Content-Disposition"] = f'attachment; filename="plan-{str(run_id)[:8]}.md"'
    return response


@router.post("/runs/{run_id}/{action}")
def steer_run(
    request: Request,
    run_id: UUID,
    action: Literal["cancel", "retry", "revise", "budget"],
    runtime: Service,
    actor: Caller,
    fields: Fields,
) -> Response:
    given = amounts(fields)
    actions: dict[str, Callable[[Session], None]] = {
        "cancel": lambda session: control.cancel_run(session, actor, run_id),
        "retry": lambda session: control.retry_run(session, actor, run_id),
        "revise": lambda session: control.revise_run(
            session, actor, run_id, Revision.model_validate({"feedback": "", **given})
        ),
        "budget": lambda session: control.set_run_budget(
            session, actor, run_id, BudgetChange.model_validate(given).budget_usd
        ),
    }
    try:
        with runtime.transaction() as session:
            actions[action](session)
    except MISTAKES as error:
        return _page(request, runtime, actor, run_id, None, error)
    return redirect(f"/runs/{run_id}")


def _page(
    request: Request, runtime: Runtime, actor: Actor, run_id: UUID, version: int | None, error: Exception | None = None
) -> Response:
    settings, reads = runtime.settings, actor.can("read_content")
    with runtime.transaction() as session:
        # First, because it takes the snapshot that the rest then share.
        usage = views.show_usage(session, settings, actor, run_id)
        run = views.show_run(session, settings, actor, run_id)
        attempts = views.list_attempts(session, actor, run_id).items
        events = views.events_since(session, actor, run_id, 0)[0] if reads else []
        has_plan = reads and (run.plan_version or version)
        document = plans.plan_document(session, settings, actor, run_id, version) if has_plan else None
    steps, other_citations = prose.cited_steps(document) if document else ([], [])
    return render(
        request,
        "run.html",
        error,
        run=run,
        is_active=run.status in ACTIVE,
        default_budget=settings.default_budget_usd,
        stages=timeline.stages(attempts, usage.items, events),
        document=document,
        steps=steps,
        other_citations=other_citations,
        prompt=document and render_prompt(document),
    )
