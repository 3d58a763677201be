"""The first page: ask for a plan."""

from fastapi import Request, Response

from api.console.formats import link
from api.console.forms import MISTAKES, amounts, once, repo_names
from api.console.pages import redirect, render
from api.console.visitors import Fields, private_pages
from api.dependencies import Caller, Service
from models.admin import NewRepo
from models.runs import NewRun
from planyard.access.actors import Actor
from planyard.repos import registry
from planyard.runs import submit, views
from planyard.runtime import Runtime

(router,) = ROUTERS = [private_pages()]


@router.get("/")
def home(request: Request, runtime: Service, actor: Caller) -> Response:
    if not actor.can("spend"):
        return redirect("/runs" if actor.can("read_content") else "/spend")
    return _page(request, runtime, actor)


@router.post("/")
def submit_run(request: Request, runtime: Service, actor: Caller, fields: Fields) -> Response:
    actor.require("spend")
    try:
        given = {name: value for name, value in amounts(fields).items() if name != "form_id"}
        new = NewRun.model_validate({"request": "", **given})
        with runtime.transaction() as session:
            return redirect(f"/runs/{submit.submit_run(session, runtime, actor, new, once(fields))}")
    except MISTAKES as error:
        return _page(request, runtime, actor, error)


@router.post("/repos")
def add_repo(request: Request, runtime: Service, actor: Caller, fields: Fields) -> Response:
    actor.require("administer")
    try:
        with runtime.transaction() as session:
            return redirect(link("/", repo=registry.add_repo(session, actor, NewRepo.model_validate(fields)).name))
    except MISTAKES as error:
        return _page(request, runtime, actor, error)


def _page(request: Request, runtime: Runtime, actor: Actor, error: Exception | None = None) -> Response:
    with runtime.transaction() as session:
        repos = repo_names(session, actor)
        recent = views.list_runs(session, runtime.settings, actor, cursor=None, limit=5).items
    settings = runtime.settings
    return render(
        request,
        "new_plan.html",
        error,
        repos=repos,
        recent=recent,
        profiles=runtime.profiles,
        default_profile=settings.default_profile,
        default_budget=settings.default_budget_usd,
    )
