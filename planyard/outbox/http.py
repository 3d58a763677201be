"""One request to an outside service, and what its failure says about trying again."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx2

from planyard.errors import Invalid

TIMEOUT_SECONDS = 15
_LONGEST_HOLD = 6 * 3600
# GitHub and GitLab give epoch seconds, and Linear milliseconds.
_RESETS = {"x-ratelimit-reset": 1, "ratelimit-reset": 1, "x-ratelimit-requests-reset": 1000}


class RemoteError(Invalid):
    def __init__(self, message: str, http_status: int | None = None, hold_seconds: float | None = None) -> None:
        super().__init__(message)
        self.http_status, self.hold_seconds = http_status, hold_seconds

    @property
    def is_refusal(self) -> bool:
        """The service answered, and did nothing."""
        return self.http_status is not None and self.http_status < 500

    @property
    def is_final(self) -> bool:
        # A 401 is mended by storing a new token, after which the work should still be there.
        return self.is_refusal and self.hold_seconds is None and self.http_status not in (401, 408, 409, 425)


@cache
def _client() -> httpx2.Client:
    return httpx2.Client(timeout=TIMEOUT_SECONDS)


@contextmanager
def exchange(request: httpx2.Request, service: str) -> Iterator[httpx2.Response]:
    """Follows no redirect and sends no cookie. The body is not read unless the caller asks for it."""
    request.headers["User-Agent"] = "planyard"
    try:
        with closing(_client().send(request, stream=True)) as response:
            yield response
    except httpx2.HTTPError as error:
        raise RemoteError(f"Cannot reach {service}: {type(error).__name__}.") from None


def hold_seconds(headers: httpx2.Headers) -> float:
    """How long a response that reports a rate limit asks to be left alone."""
    return min(max(next(_waits(headers), 60), 0), _LONGEST_HOLD)


def _waits(headers: httpx2.Headers) -> Iterator[float]:
    after = headers.get("retry-after", "")
    with suppress(ValueError):
        yield int(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
    for name, per_second in _RESETS.items():
        with suppress(KeyError, ValueError):
            yield max(int(headers[name]) / per_second - time.time(), 1)
