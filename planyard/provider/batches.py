"""The Message Batches API. Its errors are raised, for `Provider.classify` to judge."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, cast

from anthropic.resources.beta.messages import Batches
from anthropic.types.beta.messages import BetaMessageBatch

from models.fields import Json
from planyard.provider.assembly import encodable_json
from planyard.provider.failures import Failure, classify_item
from planyard.provider.send import Provider, Result
from planyard.settings import Settings


@dataclass(frozen=True)
class Remote:
    id: str
    size: int
    has_ended: bool


class MessageBatches:
    def __init__(self, provider: Provider, settings: Settings) -> None:
        self._provider, self._settings = provider, settings

    def create(self, requests: dict[str, Json], betas: list[str]) -> str:
        """`requests` are by custom id. The call has no idempotency key, so repeating it pays twice."""
        body = {"requests": [{"custom_id": key, "params": params} for key, params in requests.items()]}
        return self._batches.create(requests=[], betas=betas, extra_body=body).id

    def retrieve(self, remote_id: str) -> Remote:
        return _remote(self._batches.retrieve(remote_id))

    def cancel(self, remote_id: str) -> None:
        self._batches.cancel(remote_id)

    def created_since(self, moment: datetime) -> list[Remote]:
        newest_first = self._batches.list(limit=100)
        return [_remote(batch) for batch in takewhile(lambda batch: batch.created_at >= moment, newest_first)]

    def results(self, remote_id: str) -> Generator[tuple[str, Result]]:
        """Streamed, in no order."""
        with closing(self._batches.results(remote_id)) as items:
            for item in items:
                yield item.custom_id, self._result(cast(Any, encodable_json(item.to_dict(warnings=False)))["result"])

    @property
    def _batches(self) -> Batches:
        return self._provider.clients.plain.beta.messages.batches

    def _result(self, result: Json) -> Result:
        match result["type"]:
            case "succeeded":
                return Result(result["message"], None)
            case "errored":
                return Result(None, classify_item(result["error"], self._settings), result["error"].get("request_id"))
            case "canceled" | "expired" as why:
                return Result(None, Failure("retry", f"batch_{why}", f"The provider batch was {why} before this turn."))
        return Result(None, Failure("retry", "provider_error", "The provider batch gave an unknown result.", True))


def _remote(batch: BetaMessageBatch) -> Remote:
    counts = batch.request_counts
    size = counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
    return Remote(batch.id, size, batch.processing_status == "ended")
