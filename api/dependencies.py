"""What routes are given. They are async so that FastAPI does not spend a thread on each."""

from dataclasses import dataclass
from typing import Annotated, cast

from fastapi import Depends, Header, Query, Request
from fastapi.security import HTTPBearer

from planyard.access.actors import Actor
from planyard.runtime import Runtime


async def _runtime(request: Request) -> Runtime:
    return cast(Runtime, request.app.state.runtime)


async def _actor(request: Request, _documented: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Actor:
    return cast(Actor, request.state.actor)


@dataclass(frozen=True)
class PageWanted:
    cursor: str | None
    limit: int


async def _page(cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=500)] = 50) -> PageWanted:
    return PageWanted(cursor, limit)


Service = Annotated[Runtime, Depends(_runtime)]
Caller = Annotated[Actor, Depends(_actor)]
Paging = Annotated[PageWanted, Depends(_page)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", pattern=r"^[ -~]{1,255}$")]
