"""Who is at the browser, and whether a form really came from them."""

import hmac
from dataclasses import dataclass, replace
from typing import Annotated, cast
from urllib.parse import urlsplit
from uuid import UUID

from fastapi import APIRouter, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from api.console.pages import PageRoute, SignInNeeded
from models.tables import Batch, Run
from planyard.access import sign_ins
from planyard.access.actors import Actor, Permission
from planyard.access.sign_ins import Membership
from planyard.errors import Forbidden
from planyard.runtime import Runtime

SIGN_IN = "sign-in"


@dataclass(frozen=True)
class Visitor:
    token: str
    memberships: list[Membership]
    current: Membership

    @property
    def actor(self) -> Actor:
        return self.current.actor

    @property
    def csrf(self) -> str:
        return hmac.new(self.token.encode(), b"csrf", "sha256").hexdigest()


def public_pages() -> APIRouter:
    return APIRouter(route_class=PageRoute, dependencies=[Depends(_refuse_other_sites)])


def private_pages(permission: Permission | None = None) -> APIRouter:
    """No body is read until the sign-in, the role and the origin have passed, and no form without its token."""

    async def guard(request: Request) -> None:
        visitor = request.state.visitor = await run_in_threadpool(identify, request)
        if visitor is None:
            raise SignInNeeded
        request.state.actor = visitor.actor
        if permission:
            visitor.actor.require(permission)
        if request.method == "POST":
            sent = (await read_fields(request)).pop("csrf", "")
            if not hmac.compare_digest(sent.encode(errors="replace"), visitor.csrf.encode()):
                raise Forbidden("This form is from an earlier sign-in. Go back, reload the page and send it again.")

    return APIRouter(route_class=PageRoute, dependencies=[Depends(_refuse_other_sites), Depends(guard)])


def identify(request: Request) -> Visitor | None:
    runtime: Runtime = request.app.state.runtime
    if not (token := read_cookie(request, SIGN_IN)):
        return None
    with runtime.transaction() as session:
        if not (memberships := sign_ins.memberships(session, token)):
            return None
        visitor = Visitor(token, memberships, memberships[0])
        # Someone in several teams follows a link without first having to choose the right one.
        for name, table in (("run_id", Run), ("batch_id", Batch)):
            if len(memberships) > 1 and (id := _uuid(request.path_params.get(name))):
                owned = cast(Run | Batch | None, session.get(table, id))
                for membership in memberships:
                    if owned and membership.actor.sees_team(owned.team_id) and membership.actor.can("read_content"):
                        return replace(visitor, current=membership)
        return visitor


def _uuid(text: str | None) -> UUID | None:
    try:
        return UUID(text or "")
    except ValueError:
        return None


async def _refuse_other_sites(request: Request) -> None:
    """SameSite cookies are not enough: another port or subdomain counts as the same site."""
    if request.method != "POST":
        return
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:
        ours = (request.headers.get("host"), urlsplit(request.app.state.runtime.settings.console_url).netloc)
        is_ours = "origin" not in request.headers or request.headers["origin"].partition("://")[2] in ours
    if not is_ours:
        raise Forbidden("This form was sent from another site, so nothing was done.")


async def read_fields(request: Request) -> dict[str, str]:
    """A form's text. A field that was left blank is not there."""
    if not hasattr(request.state, "fields"):
        form = await request.form(max_files=1, max_fields=50)
        request.state.fields = {
            name: value.replace("\r\n", "\n").strip()
            for name, value in form.items()
            if isinstance(value, str) and value.strip()
        }
    return cast(dict[str, str], request.state.fields)


def read_cookie(request: Request, name: str) -> str | None:
    return request.cookies.get(_cookie_name(request, name))


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: float) -> None:
    response.set_cookie(
        _cookie_name(request, name), value, int(seconds), httponly=True, samesite="lax", secure=_is_https(request)
    )


def _cookie_name(request: Request, name: str) -> str:
    """Ports share cookies, so a simulated stack has its own. The prefix keeps other subdomains from setting ours."""
    simulated = "-simulated" * request.app.state.runtime.settings.simulate
    return f"{'__Host-' * _is_https(request)}planyard{simulated}-{name}"


def _is_https(request: Request) -> bool:
    return request.url.scheme == "https" or request.app.state.runtime.settings.console_url.startswith("https:")


async def _visitor(request: Request) -> Visitor:
    return cast(Visitor, request.state.visitor)


async def _query(request: Request) -> dict[str, str]:
    return {name: value.strip() for name, value in request.query_params.items() if value.strip()}


SignedIn = Annotated[Visitor, Depends(_visitor)]
Fields = Annotated[dict[str, str], Depends(read_fields)]
Asked = Annotated[dict[str, str], Depends(_query)]
