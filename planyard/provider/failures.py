"""What a failed attempt means, and whether it may have been billed."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import aiohttp
import anthropic
import httpx2

from models.fields import storable
from planyard.provider.client import NoCredentials
from planyard.provider.keys import where_the_key_goes
from planyard.settings import Settings

Remedy = Literal[
    "retry",  # after a backoff, using up one of the run's attempts
    "hold_model",  # all runs on this model wait
    "hold_all",  # all runs wait, until someone mends the account
    "drop_thinking",
    "trim_context",
    "fail",
]

_LONGEST_WAIT = 3600
_SPEND_CODES = (
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "linked_organization_spend_limit_reached",
)
_ACCOUNT_CODES = ("organization_on_hold", "linked_billing_required", "ip_not_in_allowed_range")
# An error inside a stream arrives with status 200, so its type stands in for the status.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}
_NEVER_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidUrlClientError,
    aiohttp.NonHttpUrlClientError,
)
# These faults have no error code, so their wording is all that there is to go by.
_BILLING_WORDS = ("credit balance", "usage limit", "spend limit", "organization has been disabled")
_CAUSES = {
    "retention": "This model needs 30-day data retention: turn it on for the workspace, or use another profile.",
    "advisor": "Check the profile's executor and advisor with `planyard doctor --call`.",
    "beta": "The account may lack a beta that this profile uses; `planyard doctor --call` shows which work.",
    "model": "Check that the model exists and that this account may use it.",
}


@dataclass(frozen=True)
class Failure:
    remedy: Remedy
    code: str
    message: str
    # False only when the request was turned away, or never left.
    maybe_billed: bool = False
    retry_after: float | None = None


def classify(error: Exception, settings: Settings) -> Failure:
    if isinstance(error, anthropic.APIStatusError):
        return _classify_status(error, settings)
    if isinstance(error, NoCredentials):
        return Failure("hold_all", "provider_key", str(error))
    # Only type names are kept below: a transport error's text can quote the Authorization header.
    cause = error.__cause__ or error
    if isinstance(cause.__cause__, aiohttp.ClientError):
        # The SDK calls it a ConnectError even if the server hung up after it had the whole request.
        cause = cause.__cause__
    name = type(cause).__name__
    if isinstance(error, anthropic.CredentialsError) or type(cause).__module__.startswith("botocore"):
        return Failure(
            "hold_all", "provider_key", f"Could not load credentials ({name}). {where_the_key_goes(settings)}"
        )
    if isinstance(cause, _NEVER_SENT):
        return Failure("retry", "unreachable", f"Could not connect to the Claude API ({name}).")
    return Failure("retry", "broken_stream", f"The response broke off ({name}).", maybe_billed=True)


def classify_item(body: object, settings: Settings) -> Failure:
    """An `errored` result of a provider batch, which is not billed."""
    response = httpx2.Response(200, request=httpx2.Request("GET", "/"))
    failure = _classify_status(anthropic.APIStatusError("Errored", response=response, body=body), settings)
    return replace(failure, maybe_billed=False)


def _classify_status(error: anthropic.APIStatusError, settings: Settings) -> Failure:
    in_stream = error.status_code == 200
    status = _STATUS_OF_TYPE.get(str(error.type), 500) if in_stream else error.status_code
    said = storable(str(error.api_message or "no message"))[:1000].rstrip(".")
    words = said.lower()
    retry_after = _retry_after(error.response.headers)

    def failure(remedy: Remedy, code: str, lead: str, advice: str = "") -> Failure:
        kind = storable(str(error.error_code or error.type or "error"))[:100]
        return Failure(remedy, code, f"{lead} ({status} {kind}: {said}). {advice}".strip(), in_stream, retry_after)

    if status == 401 or (status == 403 and "model" not in words and error.error_code is None):
        return failure("hold_all", "provider_key", "The Anthropic API key was rejected", where_the_key_goes(settings))
    if (
        status == 402
        or error.error_code in (*_SPEND_CODES, *_ACCOUNT_CODES)
        or (status == 400 and any(phrase in words for phrase in _BILLING_WORDS))
    ):
        advice = "Mend billing or raise the spend limit in the Claude Console; work then resumes by itself."
        return failure("hold_all", "provider_billing", "The Anthropic account cannot spend", advice)
    if status == 429:
        return failure("hold_model", "rate_limit", "The model's rate limit was reached")
    if status in (408, 409, 499) or status >= 500 or error.error_code == "schema_compilation_rate_limit_exceeded":
        return failure("retry", "provider_error", "The Claude API failed")
    if status == 413 or "prompt is too long" in words:
        return failure("trim_context", "context_window", "The conversation is too long")
    if (
        status == 400
        and "thinking" in words
        and any(word in words for word in ("signature", "bound", "bind", "prefix"))
    ):
        return failure("drop_thinking", "thinking_binding", "The API rejected earlier thinking")
    cause = next((advice for word, advice in _CAUSES.items() if word in words), "")
    return failure("fail", "provider_rejected", "The Claude API rejected the request", cause)


def _retry_after(headers: httpx2.Headers) -> float | None:
    try:
        seconds = float(headers.get("retry-after", ""))
    except ValueError:
        return None
    return min(max(seconds, 0), _LONGEST_WAIT) if math.isfinite(seconds) else None
