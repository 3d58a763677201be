"""Whether work is moving, and why any of it is not."""

from fastapi import Request, Response

from api.console.pages import render
from api.console.visitors import private_pages
from api.dependencies import Caller, Service
from planyard import health

(router,) = ROUTERS = [private_pages()]


@router.get("/status")
def show_status(request: Request, runtime: Service, actor: Caller) -> Response:
    return render(request, "status.html", state=health.fleet_status(runtime, actor))
