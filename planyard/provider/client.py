"""SDK clients for the Claude API and for Claude Platform on AWS."""

from typing import Any, cast

import anthropic
import httpx2
from pydantic import SecretStr

from planyard.errors import Unavailable
from planyard.provider.keys import key_problem, where_the_key_goes
from planyard.settings import Settings

# The API pings every 30 s while the advisor thinks, so this much silence is a dead connection.
_TIMEOUT = httpx2.Timeout(300, connect=5)
# To aiohttp, 0 is no limit. A worker's slots are the limit.
_ANY_NUMBER = httpx2.Limits(max_connections=0)


class NoCredentials(Unavailable):
    pass


class Clients:
    """One for plain calls and one for streams, over connections that outlive a change of key."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        options: dict[str, Any] = {
            "verify": httpx2.create_ssl_context(),
            "timeout": _TIMEOUT,
            "trust_env": not settings.simulate,
            "follow_redirects": False,
        }
        self._http = httpx2.Client(**options)
        self._aiohttp = anthropic.DefaultAioHttpClient(**options, limits=_ANY_NUMBER)
        self._made: dict[type, tuple[Settings, object]] = {}

    @property
    def plain(self) -> anthropic.Anthropic:
        return self._current(anthropic.Anthropic, anthropic.AnthropicAWS, self._http)

    @property
    def streaming(self) -> anthropic.AsyncAnthropic:
        return self._current(anthropic.AsyncAnthropic, anthropic.AsyncAnthropicAWS, self._aiohttp)

    async def close(self) -> None:
        self._http.close()
        await self._aiohttp.aclose()

    def _current[Client: (anthropic.Anthropic, anthropic.AsyncAnthropic)](
        self, direct: type[Client], on_aws: type, http: object
    ) -> Client:
        settings = self.settings
        made_with, client = self._made.get(direct, (None, None))
        if made_with is not settings:
            client = _sdk_client(settings, direct, on_aws, http)
            self._made[direct] = settings, client
        return cast(Client, client)


def _sdk_client(settings: Settings, direct: type, on_aws: type, http: object) -> object:
    if problem := key_problem(settings):
        raise NoCredentials(problem)
    # The SDK's retries would repeat paid calls unrecorded.
    shared = {"http_client": http, "max_retries": 0, "timeout": _TIMEOUT}
    try:
        if settings.provider == "aws":
            return on_aws(
                api_key=_reveal(settings.anthropic_aws_api_key),
                base_url=settings.anthropic_aws_base_url,
                workspace_id=settings.anthropic_aws_workspace_id,
                aws_region=settings.aws_region,
                aws_profile=settings.aws_profile,
                **shared,
            )
        return direct(api_key=_reveal(settings.anthropic_api_key), base_url=settings.anthropic_base_url, **shared)
    except anthropic.AnthropicError as error:
        raise NoCredentials(f"{error} {where_the_key_goes(settings)}") from None


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
