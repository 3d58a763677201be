"""Signing in and out: with a one-time link, a key, or OpenID Connect."""

import re
from typing import cast
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import UUID

from fastapi import Request, Response

from api.console.pages import redirect, render
from api.console.visitors import (
    SIGN_IN,
    Fields,
    SignedIn,
    identify,
    private_pages,
    public_pages,
    read_cookie,
    set_cookie,
)
from api.dependencies import Service
from planyard.access import sign_ins
from planyard.access.keys import authenticate
from planyard.errors import NotFound, PlanyardError, Unauthenticated
lazy from planyard.access.oidc import Provider, keys_for

public, private = ROUTERS = public_pages(), private_pages()

_FLOW, _FLOW_SECONDS = "oidc", 900
# Browsers read a backslash as a slash and drop control characters, so either could lead to another site.
_OWN_PAGE = re.compile(r"/(?!/)[!-\[\]-~]{0,1500}")


@public.get("/login")
def sign_in_page(request: Request, runtime: Service, token: str | None = None, next: str = "/") -> Response:
    error = None
    if token:
        try:
            with runtime.transaction() as session:
                return _signed_in(request, sign_ins.redeem_link(session, runtime.settings, token), next)
        except Unauthenticated as spent:
            error = spent
    return redirect(_own_page(next)) if identify(request) else _form(request, next, error)


@public.post("/login")
def sign_in_with_key(request: Request, runtime: Service, fields: Fields) -> Response:
    next = fields.get("next", "/")
    try:
        with runtime.transaction() as session:
            actor = authenticate(session, fields.get("key", ""))
            return _signed_in(request, sign_ins.begin(session, runtime.settings, [actor.key_id]), next)
    except Unauthenticated as error:
        return _form(request, next, error)


@public.get("/login/oidc")
def go_to_provider(request: Request, next: str = "/") -> Response:
    try:
        url, flow = _provider(request).begin()
    except PlanyardError as error:
        return _form(request, next, error)
    response = redirect(url)
    set_cookie(request, response, _FLOW, urlencode({**flow, "next": _own_page(next)}), _FLOW_SECONDS)
    return response


@public.get("/login/oidc/callback")
def come_back_from_provider(
    request: Request, runtime: Service, state: str = "", code: str = "", error: str = "", error_description: str = ""
) -> Response:
    flow = dict(parse_qsl(read_cookie(request, _FLOW) or ""))
    next = flow.get("next", "/")
    try:
        if not flow.keys() >= {"state", "code_verifier", "nonce"} or flow["state"] != state:
            raise Unauthenticated("This sign-in began in another browser, or too long ago. Try again.")
        if error:
            raise Unauthenticated(f"The identity provider did not sign you in: {error_description or error}")
        person = _provider(request).finish(code, flow["code_verifier"], flow["nonce"])
        with runtime.transaction() as session:
            token = sign_ins.begin(session, runtime.settings, keys_for(session, runtime.settings, person))
    except PlanyardError as refusal:
        return _form(request, next, refusal)
    response = _signed_in(request, token, next)
    set_cookie(request, response, _FLOW, "", 0)
    return response


@private.post("/logout")
def sign_out(request: Request, runtime: Service, visitor: SignedIn) -> Response:
    with runtime.transaction() as session:
        sign_ins.end(session, visitor.token)
    response = redirect("/login")
    set_cookie(request, response, SIGN_IN, "", 0)
    return response


@private.post("/act-as/{key_id}")
def switch_team(key_id: UUID, runtime: Service, visitor: SignedIn) -> Response:
    with runtime.transaction() as session:
        sign_ins.switch(session, visitor.token, key_id)
    return redirect("/")


def _provider(request: Request) -> Provider:
    if not hasattr(request.app.state, "identity_provider"):
        raise NotFound("Single sign-on is not set up here. Sign in with a key.")
    return cast("Provider", request.app.state.identity_provider)


def _form(request: Request, next: str, error: Exception | None) -> Response:
    has_provider = hasattr(request.app.state, "identity_provider")
    # A cookie set for another address, or a secure one sent over HTTP, would not come back.
    public_url = (request.app.state.runtime.settings.public_url or "").rstrip("/")
    elsewhere = public_url if urlsplit(public_url).netloc != request.url.netloc else None
    return render(request, "sign_in.html", error, next=_own_page(next), has_provider=has_provider, elsewhere=elsewhere)


def _signed_in(request: Request, token: str, next: str) -> Response:
    response = redirect(_own_page(next))
    set_cookie(request, response, SIGN_IN, token, request.app.state.runtime.settings.sign_in_hours * 3600)
    return response


def _own_page(path: str) -> str:
    return path if _OWN_PAGE.fullmatch(path) else "/"
