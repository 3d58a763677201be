"""Tracker connections and their webhooks."""

from uuid import UUID

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from api.dependencies import Caller, Paging, Service
from models.fields import Name, Page
from models.trackers import (
    BatchPost,
    ChangedConnection,
    ConnectionChange,
    ConnectionView,
    InboundStatus,
    InboundView,
    NewConnection,
    Posted,
    Trial,
    TrialResult,
)
from planyard.trackers import connections, inbox, posting

router = APIRouter(tags=["trackers"])


@router.post("/hooks/{connection_id}", include_in_schema=False)
async def receive_webhook(connection_id: UUID, request: Request, runtime: Service) -> dict[str, str]:
    """Always 200 once it is verified: trackers switch off a webhook that gets anything else."""
    body = await request.body()
    return {"detail": await run_in_threadpool(inbox.receive, runtime, connection_id, request.headers, body)}


@router.post("/v1/connections", status_code=201)
def add_connection(new: NewConnection, runtime: Service, actor: Caller) -> ChangedConnection:
    """Checks the credentials with the tracker. The webhook's secret is returned only here."""
    return connections.add_connection(runtime, actor, new)


@router.get("/v1/connections")
def list_connections(runtime: Service, actor: Caller, page: Paging) -> Page[ConnectionView]:
    with runtime.transaction() as session:
        return connections.list_connections(session, runtime.settings, actor, page.cursor, page.limit)


@router.get("/v1/connections/{name}")
def show_connection(name: Name, runtime: Service, actor: Caller) -> ConnectionView:
    with runtime.transaction() as session:
        return connections.show_connection(session, runtime.settings, actor, name)


@router.patch("/v1/connections/{name}")
def change_connection(name: Name, change: ConnectionChange, runtime: Service, actor: Caller) -> ChangedConnection:
    return connections.change_connection(runtime, actor, name, change)


@router.delete("/v1/connections/{name}", status_code=204)
def remove_connection(name: Name, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        connections.remove_connection(session, actor, name)


@router.post("/v1/connections/{name}/test")
def try_connection(name: Name, trial: Trial, runtime: Service, actor: Caller) -> TrialResult:
    """What labelling a ticket would do. Spends nothing."""
    return connections.try_connection(runtime, actor, name, trial)


@router.get("/v1/connections/{name}/events")
def list_inbound_events(
    name: Name, runtime: Service, actor: Caller, page: Paging, status: InboundStatus | None = None
) -> Page[InboundView]:
    """What came in, and what was done about it or why nothing was."""
    with runtime.transaction() as session:
        return inbox.list_events(session, actor, name, status, page.cursor, page.limit)


@router.post("/v1/connections/{name}/events/{event_id}/replay")
def replay_inbound_event(name: Name, event_id: UUID, runtime: Service, actor: Caller) -> InboundView:
    with runtime.transaction() as session:
        return inbox.replay_event(session, actor, name, event_id)


@router.post("/v1/batches/{batch_id}/post", status_code=202)
def post_batch(batch_id: UUID, runtime: Service, actor: Caller, post: BatchPost | None = None) -> Posted:
    """Queue a comment for each plan whose ticket is on a connection."""
    with runtime.transaction() as session:
        return posting.post_batch(session, runtime.settings, actor, batch_id, post or BatchPost())
