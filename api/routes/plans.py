"""A run's plans."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response

from api.dependencies import Caller, Service
from models.fields import Label, Page
from models.insight import Staleness
from models.runs import PlanDocument
from planyard.markdown import render_plan, render_prompt
from planyard.runs import plans

router = APIRouter(prefix="/v1/runs/{run_id}", tags=["plans"])

Version = Annotated[int | None, Query(ge=1, description="The latest by default")]


@router.get("/plan", response_model=PlanDocument, responses={200: {"content": {"text/markdown": {}}}})
def export_plan(
    run_id: UUID,
    runtime: Service,
    actor: Caller,
    format: Literal["markdown", "json", "prompt"] = "markdown",
    version: Version = None,
) -> PlanDocument | Response:
    """The plan with the lines that it cites: to read, as data, or as a prompt for a coding agent."""
    with runtime.transaction() as session:
        document = plans.plan_document(session, runtime.settings, actor, run_id, version)
    if format == "json":
        return document
    return Response((render_prompt if format == "prompt" else render_plan)(document), media_type="text/markdown")


@router.get("/plans")
def list_plans(run_id: UUID, runtime: Service, actor: Caller) -> Page[PlanDocument]:
    """Every version, oldest first."""
    with runtime.transaction() as session:
        return Page(items=plans.plan_documents(session, runtime.settings, actor, run_id))


@router.get("/staleness")
def staleness(
    run_id: UUID, runtime: Service, actor: Caller, version: Version = None, ref: Label | None = None
) -> Staleness:
    """Which of the plan's files and cited lines have changed on the run's ref, or on `ref`. Makes no model call."""
    return plans.staleness(runtime, actor, run_id, version, ref)
