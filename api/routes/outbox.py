"""Callback endpoints, and deliveries of callbacks and comments."""

from uuid import UUID

from fastapi import APIRouter

from api.dependencies import Caller, Paging, Service
from models.fields import Name, Page
from models.trackers import ChangedEndpoint, DeliveryStatus, DeliveryView, EndpointChange, EndpointView, NewEndpoint
from planyard.outbox import deliveries
from planyard.trackers import endpoints

router = APIRouter(prefix="/v1", tags=["outbox"])


@router.post("/callbacks", status_code=201)
def add_endpoint(new: NewEndpoint, runtime: Service, actor: Caller) -> ChangedEndpoint:
    """The signing secret is returned only here."""
    with runtime.transaction() as session:
        return endpoints.add_endpoint(session, runtime.settings, actor, new)


@router.get("/callbacks")
def list_endpoints(runtime: Service, actor: Caller, page: Paging) -> Page[EndpointView]:
    with runtime.transaction() as session:
        return endpoints.list_endpoints(session, actor, page.cursor, page.limit)


@router.patch("/callbacks/{name}")
def change_endpoint(name: Name, change: EndpointChange, runtime: Service, actor: Caller) -> ChangedEndpoint:
    with runtime.transaction() as session:
        return endpoints.change_endpoint(session, runtime.settings, actor, name, change)


@router.delete("/callbacks/{name}", status_code=204)
def remove_endpoint(name: Name, runtime: Service, actor: Caller) -> None:
    with runtime.transaction() as session:
        endpoints.remove_endpoint(session, actor, name)


@router.get("/deliveries")
def list_deliveries(
    runtime: Service, actor: Caller, page: Paging, status: DeliveryStatus | None = None
) -> Page[DeliveryView]:
    with runtime.transaction() as session:
        return deliveries.list_deliveries(session, actor, status, page.cursor, page.limit)


@router.post("/deliveries/replay")
def replay_failed_deliveries(runtime: Service, actor: Caller) -> dict[str, int]:
    """Try every failed delivery again."""
    with runtime.transaction() as session:
        return {"replayed": deliveries.replay_failed(session, actor)}


@router.post("/deliveries/{delivery_id}/replay")
def replay_delivery(delivery_id: UUID, runtime: Service, actor: Caller) -> DeliveryView:
    with runtime.transaction() as session:
        return deliveries.replay_delivery(session, actor, delivery_id)
