"""Batches: upload a file, preview it, follow it, and see what its plans come to."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import Depends, Request, Response
from starlette.datastructures import UploadFile

from api.console.forms import MISTAKES, amounts, once, repo_names
from api.console.pages import redirect, render
from api.console.runs import PAGE_SIZE
from api.console.visitors import Fields, private_pages
from api.dependencies import Caller, Service
from api.routes import batches as json_routes
from models.batches import ImportOptions, Preview
from models.runs import ACTIVE, BudgetChange, Status
from planyard.access.actors import Actor
from planyard.batches import submit, views
from planyard.errors import Invalid
from planyard.runs.views import list_runs
from planyard.runtime import Runtime

uploads, router = ROUTERS = private_pages("spend"), private_pages()

# Boxes that take several values, one to a line.
_LISTS = ("repo", "map", "where", "column")


async def _file(request: Request) -> bytes:
    async with request.form() as form:
        return await file.read() if isinstance(file := form.get("file"), UploadFile) else b""


@uploads.get("/batches/upload")
def upload_page(request: Request, runtime: Service, actor: Caller) -> Response:
    return _upload_page(request, runtime, actor)


@uploads.post("/batches/upload")
def upload(
    request: Request, runtime: Service, actor: Caller, fields: Fields, file: Annotated[bytes, Depends(_file)]
) -> Response:
    """Previews, unless the form says `queue`. The browser keeps the file in between."""
    given = {
        name: [line.strip() for line in value.split("\n") if line.strip()] if name in _LISTS else value
        for name, value in amounts(fields).items()
        if name not in ("form_id", "queue")
    }
    try:
        if not file:
            raise Invalid("Choose a file of tickets that is not empty.")
        options = ImportOptions.model_validate({**given, "dry_run": "queue" not in fields})
        result = submit.import_batch(runtime, actor, file, options, once(fields, file))
    except MISTAKES as error:
        return _upload_page(request, runtime, actor, error=error)
    if isinstance(result, Preview):
        return _upload_page(request, runtime, actor, result)
    return redirect(f"/batches/{result}")


def _upload_page(
    request: Request, runtime: Runtime, actor: Actor, preview: Preview | None = None, error: Exception | None = None
) -> Response:
    with runtime.transaction() as session:
        repos = repo_names(session, actor)
    choices = {"repos": repos, "profiles": runtime.profiles, "default_profile": runtime.settings.default_profile}
    return render(request, "upload.html", error, preview=preview, **choices)


@router.get("/batches")
def list_batches(request: Request, runtime: Service, actor: Caller, cursor: str | None = None) -> Response:
    with runtime.transaction() as session:
        page = views.list_batches(session, runtime.settings, actor, cursor, limit=20)
    return render(request, "batches.html", page=page)


@router.get("/batches/{batch_id}")
def show_batch(
    request: Request,
    batch_id: UUID,
    runtime: Service,
    actor: Caller,
    status: Status | None = None,
    cursor: str | None = None,
) -> Response:
    return _page(request, runtime, actor, batch_id, status, cursor)


@router.get("/batches/{batch_id}/summary")
def summarise_batch(request: Request, batch_id: UUID, runtime: Service, actor: Caller) -> Response:
    return render(request, "batch_summary.html", batch=json_routes.summarise_batch(batch_id, runtime, actor))


router.get("/batches/{batch_id}/export")(json_routes.export_batch)


@router.post("/batches/{batch_id}/{action}")
def steer_batch(
    request: Request,
    batch_id: UUID,
    action: Literal["pause", "resume", "cancel", "retry", "budget"],
    runtime: Service,
    actor: Caller,
    fields: Fields,
) -> Response:
    try:
        if action == "budget":
            json_routes.set_batch_budget(batch_id, BudgetChange.model_validate(amounts(fields)), runtime, actor)
        else:
            json_routes.steer_batch(batch_id, action, runtime, actor)
    except MISTAKES as error:
        return _page(request, runtime, actor, batch_id, error=error)
    return redirect(f"/batches/{batch_id}")


def _page(
    request: Request,
    runtime: Runtime,
    actor: Actor,
    batch_id: UUID,
    status: Status | None = None,
    cursor: str | None = None,
    error: Exception | None = None,
) -> Response:
    with runtime.transaction() as session:
        batch = views.show_batch(session, runtime.settings, actor, batch_id)
        page = list_runs(
            session, runtime.settings, actor, batch_id=batch_id, status=status, cursor=cursor, limit=PAGE_SIZE
        )
    is_active = any(status in batch.counts for status in ACTIVE)
    return render(request, "batch.html", error, batch=batch, page=page, status=status, is_active=is_active)
