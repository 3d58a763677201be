"""Repositories and git credentials."""

from typing import Annotated

from fastapi import APIRouter, Query

from api.dependencies import Caller, Paging, Service
from api.downloads import FILE_BODY, Upload
from models.admin import CredentialChange, CredentialView, NewCredential, NewRepo, RepoChange, RepoView
from models.batches import FileOptions, RepoImport
from models.fields import Line, Name, Page
from models.insight import Located, LocateQuery
from planyard.locate import locate
from planyard.repos import bulk, credentials, registry

router = APIRouter(prefix="/v1", tags=["repositories"])


@router.post("/repos", status_code=201)
def add_repo(new: NewRepo, runtime: Service, actor: Caller) -> RepoView:
    with runtime.transaction() as session:
        return registry.add_repo(session, actor, new)


@router.post("/repos/import", openapi_extra=FILE_BODY)
def import_repos(options: Annotated[FileOptions, Query()], file: Upload, runtime: Service, actor: Caller) -> RepoImport:
    """Register the repositories in a file, all or none."""
    with runtime.transaction() as session:
        return bulk.import_repos(session, actor, file, options)


@router.get("/repos")
def list_repos(runtime: Service, actor: Caller, page: Paging, source: Line | None = None) -> Page[RepoView]:
    with runtime.transaction() as session:
        return registry.list_repos(session, actor, source, page.cursor, page.limit)


@router.get("/repos/{name}")
def show_repo(name: Name, runtime: Service, actor: Caller) -> RepoView:
    with runtime.transaction() as session:
        return registry.show_repo(session, actor, name)


@router.patch("/repos/{name}")
def change_repo(name: Name, change: RepoChange, runtime: Service, actor: Caller) -> RepoView:
    with runtime.transaction() as session:
        return registry.change_repo(session, actor, name, change)


@router.delete("/repos/{name}", status_code=204)
def remove_repo(name: Name, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        registry.remove_repo(session, actor, name)


@router.post("/repos/{name}/locate")
def locate_files(name: Name, query: LocateQuery, runtime: Service, actor: Caller) -> Located:
    """The files that a request is likeliest to touch. Makes no model call."""
    return locate(runtime, actor, name, query)


@router.post("/credentials", status_code=201)
def add_credential(new: NewCredential, runtime: Service, actor: Caller) -> CredentialView:
    with runtime.transaction() as session:
        return credentials.add_credential(session, actor, runtime.settings, new)


@router.get("/credentials")
def list_credentials(runtime: Service, actor: Caller, page: Paging) -> Page[CredentialView]:
    with runtime.transaction() as session:
        return credentials.list_credentials(session, actor, page.cursor, page.limit)


@router.patch("/credentials/{name}")
def change_credential(name: Name, change: CredentialChange, runtime: Service, actor: Caller) -> CredentialView:
    with runtime.transaction() as session:
        return credentials.change_credential(session, actor, runtime.settings, name, change)


@router.delete("/credentials/{name}", status_code=204)
def remove_credential(name: Name, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        credentials.remove_credential(session, actor, name)
