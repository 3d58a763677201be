"""Sending attempts, from any thread."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import anthropic
from anyio.from_thread import start_blocking_portal
from pydantic import SecretStr

from models.fields import Json, storable
from planyard.errors import Invalid
from planyard.provider.client import Clients
from planyard.provider.failures import Failure, classify
from planyard.provider.stream import Stream
from planyard.provider.switch import Switch
from planyard.settings import Settings, load_settings
from planyard.simulator import API_KEY, Simulator

SDK_VERSION = anthropic.__version__


@dataclass(frozen=True)
class Result:
    """With a failure, `message` is whatever arrived before it."""

    message: Json | None
    failure: Failure | None
    request_id: str | None = None


class Provider(ExitStack):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        if settings.simulate:
            # Decided here, so that no simulated process can reach the real API, whatever its settings.
            simulator = Simulator(settings.home.folder("logs") / "simulator-bill.jsonl", pace=0.01)
            self.callback(simulator.close)
            simulated = {"anthropic_base_url": simulator.url, "anthropic_api_key": SecretStr(API_KEY)}
            settings = settings.model_copy(update={**simulated, "provider": "anthropic"})
        self.clients = Clients(settings)
        # A thread that woke for every delta of its own stream would spend twice the CPU.
        self._loop = self.enter_context(start_blocking_portal(backend_options={"use_uvloop": True}, name="streams"))
        self.callback(self._loop.call, self._stop)

    def reload_keys(self) -> None:
        """Take up a key that was mended in the home's `.env`."""
        settings = self.clients.settings
        if settings.simulate:
            return
        with suppress(Invalid):
            fresh = load_settings(settings.home)
            keys = fresh.model_dump(include={"anthropic_api_key", "anthropic_aws_api_key"}, exclude_none=True)
            if (mended := settings.model_copy(update=keys)) != settings:
                self.clients.settings = mended

    def send(
        self, stream: Stream, switch: Switch | None = None, on_accepted: Callable[[], None] | None = None
    ) -> Result:
        """Whatever goes wrong is a `Failure`. `on_accepted` runs on this thread, while the response goes on."""
        switch, failure = switch or Switch(), None
        if switch.is_off:
            return Result(None, Failure("retry", "cancelled", "Cancelled before it was sent."))
        exchange = self._loop.start_task_soon(stream.exchange, self.clients, switch)
        if on_accepted and stream.accepted in wait([stream.accepted, exchange], return_when=FIRST_COMPLETED).done:
            on_accepted()
        try:
            exchange.result()
        except Exception as error:
            failure = self.classify(error)
            stream.request_id = getattr(error, "request_id", None) or stream.request_id
        message, request_id = stream.assembly.message(), stream.request_id and storable(stream.request_id)
        # Usage comes with the stop reason, so the response is whole even if the stream then broke.
        if message and message.get("stop_reason"):
            return Result(message, None, request_id)
        cut_short = Failure("retry", "broken_stream", "The response ended early.", maybe_billed=True)
        return Result(message, failure or cut_short, request_id)

    def classify(self, error: Exception) -> Failure:
        return classify(error, self.clients.settings)

    def check_key(self) -> Failure | None:
        """A free call that shows whether the key works."""
        try:
            self.clients.plain.models.list(limit=1, timeout=10)
        except Exception as error:
            return self.classify(error)
        return None

    async def _stop(self) -> None:
        await self.clients.close()
        await self._loop.stop(cancel_remaining=True)
