"""What every page shares: its template's surroundings, its headers, and how its errors are shown."""

import hashlib
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from pathlib import Path
from typing import Any
from uuid import uuid4

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import ValidationError
from starlette.datastructures import URL

from api.console import formats, prose
from api.problems import describe
from planyard.errors import Invalid, PlanyardError, describe_faults

STATIC = Path(__file__).with_name("static")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=formats.shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formats.FILTERS, prose=prose.blocks, inline=prose.inline)
_templates.globals.update(
    link=formats.link,
    new_id=uuid4,
    # In their addresses, so that no browser keeps an old release's files.
    static_version=hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8],
)


class SignInNeeded(PlanyardError):
    status = 401


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except SignInNeeded:
                response = redirect(formats.link("/login", next=_way_back(request)))
            except Exception as error:
                response = error_page(request, error)
            response.headers.update(_HEADERS)
            return response

        return answer


def render(request: Request, template: str, error: Exception | None = None, **values: Any) -> Response:
    """The page says what `error` was, and a form that was sent keeps what was typed."""
    problem = describe(_mistake(error)) if error else None
    page = _templates.get_template(template).render(
        request=request,
        visitor=getattr(request.state, "visitor", None),
        typed=getattr(request.state, "fields", {}),
        simulated=request.app.state.runtime.settings.simulate,
        problem=problem,
        **values,
    )
    return HTMLResponse(page, problem.status if problem else 200, _HEADERS)


def error_page(request: Request, error: Exception) -> Response:
    return render(request, "error.html", error)


def _mistake(error: Exception) -> Exception:
    return Invalid(describe_faults(error.errors())) if isinstance(error, ValidationError) else error


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def _way_back(request: Request) -> str:
    """A form cannot be sent again after signing in, so its sender goes back to the page that it was on."""
    url = request.url if request.method == "GET" else URL(request.headers.get("referer", "/"))
    return url.path + (f"?{url.query}" if url.query else "")
