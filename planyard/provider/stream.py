"""One attempt's request and response. It runs on the event loop that reads all of a process's streams."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from functools import partial

import anthropic
import httpx2
from pydantic_core import to_json

from models.fields import Json
from planyard.provider.assembly import Assembly, Listener
from planyard.provider.client import Clients
from planyard.provider.switch import Switch

# `json.loads` spends as long again on checking its argument.
_decode = json.JSONDecoder().raw_decode


class Stream:
    def __init__(self, request: Json, betas: list[str], listener: Listener | None = None) -> None:
        self._body = [to_json({**request, "stream": True})]
        self._headers = {"content-length": str(len(self._body[0]))}
        if betas:
            self._headers["anthropic-beta"] = ",".join(betas)
        self.assembly = Assembly(listener)
        self.request_id: str | None = None
        # Done once the model has begun to answer.
        self.accepted: Future[None] = Future()

    async def exchange(self, clients: Clients, switch: Switch) -> None:
        """Returns early if it is switched off."""
        task = asyncio.current_task()
        assert task
        cut = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        with suppress(asyncio.CancelledError), switch.wired_to(cut):
            if not switch.is_off:
                async with aclosing(await self._post(clients.streaming)) as response:
                    await self._read(response)

    async def _post(self, client: anthropic.AsyncAnthropic) -> httpx2.Response:
        """What `beta.messages.create` sends."""
        return await client.post(
            "/v1/messages?beta=true",
            # Signing for AWS needs plain bytes, which the SDK then keeps until the response ends.
            content=self._body.pop() if isinstance(client, anthropic.AsyncAnthropicAWS) else self._give_up_body(),
            options={"headers": self._headers},
            cast_to=httpx2.Response,
            stream=True,
        )

    async def _give_up_body(self) -> AsyncIterator[bytes]:
        yield self._body.pop()

    async def _read(self, response: httpx2.Response) -> None:
        self.request_id = response.headers.get("request-id")
        async for sse in anthropic.AsyncStream.raw_events(response):
            if (kind := sse.event) == "error":
                raise anthropic.APIStatusError("Stream error", response=response, body=sse.json())
            if data := sse.data:
                self.assembly.add(_decode(data.lstrip())[0])
            if kind == "message_start" and not self.accepted.done():
                self.accepted.set_result(None)
