"""A run's events as a stream."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from api.dependencies import Caller, Service
from models.fields import encodable
from models.runs import EventView
from planyard.db import OUTAGES
from planyard.live import CHANGED, LiveListener, Word
from planyard.runs import views

router = APIRouter(prefix="/v1", tags=["runs"])

# Only matters when Redis has lost the word that something changed.
_POLL_SECONDS = 3


def readable_run(run_id: UUID, runtime: Service, actor: Caller) -> UUID:
    """A dependency, so that a refusal comes before the stream's 200."""
    actor.require("read_content")
    with runtime.transaction() as session:
        return views.find_run(session, actor, run_id).id


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def stream_events(
    run: Annotated[UUID, Depends(readable_run)],
    request: Request,
    runtime: Service,
    actor: Caller,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Stored events carry an id and can be resumed; `live` events do not. Ends when the run ends or pauses."""
    listener: LiveListener = request.app.state.listener

    def read() -> tuple[list[EventView], bool]:
        try:
            with runtime.transaction() as session:
                return views.events_since(session, actor, run, last_event_id)
        except OUTAGES:
            return [], True

    with listener.inbox(run) as inbox:
        while True:
            stored, active = await run_in_threadpool(read)
            for event in stored:
                last_event_id = event.seq
                yield ServerSentEvent(id=str(event.seq), event=event.type, data={"type": event.type, **event.data})
            if not active:
                return
            deadline = asyncio.get_running_loop().time() + _POLL_SECONDS
            while (word := await _next_word(inbox, deadline))[0] != CHANGED:
                yield ServerSentEvent(
                    event="live", data={"type": "live", "source": word[0], "text": encodable(word[1])}
                )


async def _next_word(inbox: asyncio.Queue[Word], deadline: float) -> Word:
    try:
        async with asyncio.timeout_at(deadline):
            return await inbox.get()
    except TimeoutError:
        return CHANGED, ""
