"""Whether work is moving, and why any of it is not."""

from uuid import UUID

from fastapi import Request, Response

from api.console.pages import redirect, render
from api.console.visitors import private_pages
from api.dependencies import Caller, Service
from planyard import health
from planyard.outbox import deliveries

(router,) = ROUTERS = [private_pages()]


@router.get("/status")
def show_status(request: Request, runtime: Service, actor: Caller, cursor: str | None = None) -> Response:
    failed = None
    if actor.can("administer"):
        with runtime.transaction() as session:
            failed = deliveries.list_deliveries(session, actor, "failed", cursor, limit=20)
    return render(request, "status.html", state=health.fleet_status(runtime, actor), failed=failed, cursor=cursor)


@router.post("/status/replay")
def replay_failed(runtime: Service, actor: Caller) -> Response:
    with runtime.transaction() as session:
        deliveries.replay_failed(session, actor)
    return redirect("/status")


@router.post("/status/replay/{delivery_id}")
def replay_delivery(delivery_id: UUID, runtime: Service, actor: Caller) -> Response:
    with runtime.transaction() as session:
        deliveries.replay_delivery(session, actor, delivery_id)
    return redirect("/status")
