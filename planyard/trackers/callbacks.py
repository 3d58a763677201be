"""Sending signed callbacks, as Standard Webhooks."""

import json
from datetime import UTC, datetime
from uuid import UUID

import httpx2
from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, update
from sqlalchemy.orm import Session
from standardwebhooks.webhooks import Webhook

from models.runs import UNFINISHED, RunSummary
from models.tables import Delivery, Endpoint, Run
from planyard.access.actors import Actor
from planyard.batches.views import show_batch
from planyard.outbox.deliveries import SENT, first_due, settle
from planyard.outbox.http import RemoteError, exchange, hold_seconds
from planyard.outbox.retries import faults_explained, hold, setback
from planyard.runs.views import show_run
from planyard.runtime import Runtime
from planyard.settings import Settings
from planyard.trackers.inbox import KEPT
from planyard.vault import unseal

# An admin chose what the endpoint gets.
_READER = Actor(UUID(int=0), "callback", UUID(int=0), "admin")


def callback_is_due() -> ColumnElement[bool]:
    """A batch's callback is written when its first run ends, and waits for the last.

    Two runs that end together would each see the other still going, so neither could be left to write it.
    """
    goes_on = exists().where(Run.batch_id == Delivery.batch_id, Run.status.in_(UNFINISHED))
    return and_(Delivery.due_at <= func.now(), or_(Delivery.payload.is_not(None), ~goes_on))


def send_next_callback(runtime: Runtime, endpoint: Endpoint) -> bool:
    """The caller holds the endpoint's lock. False if none is due."""
    with runtime.transaction() as session:
        if (delivery := first_due(session, Delivery.endpoint_id == endpoint.id, callback_is_due())) is None:
            return False
        delivery.payload = delivery.payload or _payload(session, runtime.settings, delivery)
    try:
        with faults_explained():
            _post(runtime.settings, endpoint, delivery)
    except RemoteError as error:
        with runtime.transaction() as session:
            hold(session, endpoint, error)
            # Any answer but 410 may be a passing fault of the receiver, such as a deployment.
            is_gone = error.http_status == 410
            cause = error if is_gone else RemoteError(str(error))
            settle(session, delivery, setback(delivery, cause, runtime.settings.retry_seconds))
            if is_gone:
                session.execute(update(Endpoint).where(Endpoint.id == endpoint.id).values(enabled=False))
    else:
        runtime.persist(lambda session: settle(session, delivery, SENT))
    return True


def forget_callbacks(session: Session) -> None:
    is_old = Delivery.created_at < func.now() - KEPT
    session.execute(delete(Delivery).where(Delivery.status == "sent", is_old, Delivery.endpoint_id.is_not(None)))


def _payload(session: Session, settings: Settings, delivery: Delivery) -> str:
    if delivery.run_id:
        run = show_run(session, settings, _READER, delivery.run_id)
        data = {**run.model_dump(mode="json", include=set(RunSummary.model_fields)), **(delivery.ending or {})}
        at = delivery.created_at
    else:
        assert delivery.batch_id
        data, at = show_batch(session, settings, _READER, delivery.batch_id).model_dump(mode="json"), datetime.now(UTC)
    return json.dumps({"type": delivery.type, "timestamp": at.isoformat(), "data": data})


def _post(settings: Settings, endpoint: Endpoint, delivery: Delivery) -> None:
    now, message_id, body = datetime.now(UTC), f"msg_{delivery.id.hex}", delivery.payload or ""
    signer = Webhook(unseal(settings, endpoint.encrypted_secret, f"the secret of '{endpoint.name}'"))
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(message_id, now, body),
    }
    url = unseal(settings, endpoint.encrypted_url, f"the URL of '{endpoint.name}'")
    with exchange(httpx2.Request("POST", url, headers=headers, content=body), endpoint.origin) as response:
        if not response.is_success:
            status = response.status_code
            asks_for_rest = status == 429 or "retry-after" in response.headers
            why = " Redirects are not followed." if response.is_redirect else ""
            wait = hold_seconds(response.headers) if asks_for_rest else None
            raise RemoteError(f"{endpoint.origin} answered {status}.{why}", status, wait)
