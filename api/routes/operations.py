"""Health, metrics and the doctor."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from api.dependencies import Caller, Service
from models.fields import Page
from models.health import Check, DoctorOptions, Liveness, Readiness
from planyard import health
lazy from planyard.doctor import examine  # loads the Anthropic SDK, which no other route needs

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def liveness(request: Request, runtime: Service) -> Liveness:
    """The process is up. Route traffic by this: submissions are accepted even while work is stalled."""
    return Liveness(version=request.app.version, simulated=runtime.settings.simulate)


@router.get("/readyz", responses={503: {"model": Readiness}})
def readiness(response: Response, runtime: Service) -> Readiness:
    """503 when accepted work cannot move."""
    state = health.readiness(runtime)
    response.status_code = 200 if state.ready else 503
    return state


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(runtime: Service, actor: Caller) -> Response:
    """The whole fleet's metrics. They include spend, so they take a finance or admin key."""
    with runtime.transaction() as session:
        return PlainTextResponse(
            health.prometheus_text(session, runtime, actor), media_type="text/plain; version=0.0.4"
        )


@router.post("/v1/doctor")
def doctor(options: DoctorOptions, runtime: Service, actor: Caller) -> Page[Check]:
    return Page(items=examine(runtime, actor, options))
