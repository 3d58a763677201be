"""Searching and filtering runs."""

from typing import get_args

from fastapi import Request, Response

from api.console.forms import MISTAKES, repo_names
from api.console.pages import render
from api.console.visitors import Asked, private_pages
from api.dependencies import Caller, Service
from models.fields import Page
from models.runs import RunFilter, RunSummary, Status
from planyard.access.teams import team_names
from planyard.runs import views

(router,) = ROUTERS = [private_pages()]

PAGE_SIZE = 50


@router.get("/runs")
def list_runs(request: Request, runtime: Service, actor: Caller, asked: Asked) -> Response:
    wanted = {name: value for name, value in asked.items() if name in RunFilter.model_fields}
    page, error = Page[RunSummary](items=[]), None
    with runtime.transaction() as session:
        choices = {"status": get_args(Status), "repo": repo_names(session, actor), "team": team_names(session, actor)}
        try:
            page = views.list_runs(
                session, runtime.settings, actor, cursor=asked.get("cursor"), limit=PAGE_SIZE, **wanted
            )
        except MISTAKES as mistake:
            error = mistake
    return render(request, "runs.html", error, page=page, wanted=wanted, choices=choices)
