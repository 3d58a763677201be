"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from api.console import add_console
from api.console.pages import error_page
from api.gate import Gate
from api.problems import Problem, problem_for
from api.routes import ROUTERS
from planyard.live import LiveListener
from planyard.runtime import Runtime


def create_app(runtime: Runtime) -> FastAPI:
    listener = LiveListener(runtime.settings)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        listening = asyncio.create_task(listener.listen_forever())
        yield
        listening.cancel()

    problem = {
        "description": "A problem",
        "content": {"application/problem+json": {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title="Planyard (simulated)" if runtime.settings.simulate else "Planyard",
        version=version("planyard"),
        lifespan=lifespan,
        responses={"4XX": problem},
        docs_url=None,
        redoc_url=None,
    )
    app.state.runtime, app.state.listener = runtime, listener
    for router in ROUTERS:
        app.include_router(router)
    add_console(app)
    # FastAPI would answer these two in its own format. All other errors reach the gate.
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Gate, runtime=runtime)
    return app


def _answer_error(request: Request, error: Exception) -> Response:
    is_browser = "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/v1/")
    return error_page(request, error) if is_browser else problem_for(error)
