"""Errors as RFC 9457 problems."""

from http import HTTPStatus

import structlog
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from planyard.db import OUTAGES
from planyard.errors import PlanyardError, describe_faults
from planyard.text import printable

log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


def problem_for(error: Exception) -> JSONResponse:
    problem = describe(error)
    if isinstance(error, HTTPException):
        headers = error.headers
    elif isinstance(error, OUTAGES):
        headers = {"Retry-After": "2"}
    else:
        headers = {"WWW-Authenticate": "Bearer"} if problem.status == 401 else None
    return JSONResponse(problem.model_dump(), problem.status, headers, "application/problem+json")


def describe(error: Exception) -> Problem:
    if isinstance(error, PlanyardError):
        return _problem(error.status, str(error))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return _problem(400, f"The body is not valid JSON: {first['ctx']['error']} at character {first['loc'][1]}.")
        return _problem(
            422, describe_faults({**fault, "loc": fault["loc"][1:] or fault["loc"]} for fault in error.errors())
        )
    if isinstance(error, HTTPException):
        # FastAPI's words for a body that it cannot decode name no cause.
        undecodable = error.status_code == 400 and isinstance(error.__cause__, (ValueError, RecursionError))
        return _problem(error.status_code, "The body is not valid JSON in UTF-8." if undecodable else error.detail)
    if isinstance(error, OUTAGES):
        log.warning("request.database_away")
        return _problem(503, "The database is not answering. Try again shortly.")
    log.error("request.failed", exc_info=(type(error), error, error.__traceback__))
    return _problem(500, "Planyard hit a fault. Its log has more, under this response's X-Request-Id.")


def _problem(status: int, detail: str) -> Problem:
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=printable(detail))
