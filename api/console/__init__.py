"""The web console: pages over the same functions as the JSON routes, under the same roles."""

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from api.console import batches, new_plan, reference, run, runs, sign_in, spend, status
from api.console.pages import STATIC
lazy from planyard.access.oidc import Provider  # slow to import

PAGES = (sign_in, new_plan, runs, run, batches, spend, status, reference)


def add_console(app: FastAPI) -> None:
    for module in PAGES:
        for router in module.ROUTERS:
            app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    if (settings := app.state.runtime.settings).oidc_issuer:
        app.state.identity_provider = Provider(settings)
