"""Passing word from workers to open event streams, through Redis.

Nothing here is kept. Stored events are in Postgres, and a stream that hears nothing polls for them.
"""

import asyncio
import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from queue import SimpleQueue
from uuid import UUID

import redis
import redis.asyncio

from planyard.queue import connect_redis, namespace
from planyard.settings import Settings

CHANGED = "changed"
_FLUSH_SECONDS = 0.05
_BACKLOG = 1000

# A kind, which is CHANGED or the name of a live event, and its text.
Word = tuple[str, str]


class LiveFeed:
    """Gathers all runs' text into a few messages a second."""

    def __init__(self, settings: Settings) -> None:
        self._redis = connect_redis(settings)
        self._channel = f"{namespace(settings)}:live"
        # A run's id, a kind and its text. None closes it.
        self._pending: SimpleQueue[tuple[str, str, str] | None] = SimpleQueue()
        threading.Thread(target=self._publish_forever, name="live", daemon=True).start()

    def tell(self, run_id: str, kind: str, text: str = "") -> None:
        self._pending.put((run_id, kind, text))

    def close(self) -> None:
        self._pending.put(None)

    def _publish_forever(self) -> None:
        is_open = True
        while is_open:
            told = [self._pending.get(), *(self._pending.get() for _ in range(self._pending.qsize()))]
            is_open = None not in told
            words: defaultdict[str, list[Word]] = defaultdict(list)
            for (run_id, kind), pieces in groupby(sorted(filter(None, told), key=itemgetter(0)), itemgetter(0, 1)):
                words[run_id].append((kind, "".join(map(itemgetter(2), pieces))))
            with suppress(redis.RedisError):
                self._redis.publish(self._channel, json.dumps(words))
            time.sleep(_FLUSH_SECONDS)
        self._redis.close()


class LiveListener:
    """One subscription per API process, shared by all its streams."""

    def __init__(self, settings: Settings) -> None:
        self._url = settings.redis_url or ""
        self._channel = f"{namespace(settings)}:live"
        self._inboxes: dict[str, set[asyncio.Queue[Word]]] = {}

    @contextmanager
    def inbox(self, run_id: UUID) -> Iterator[asyncio.Queue[Word]]:
        inbox: asyncio.Queue[Word] = asyncio.Queue(_BACKLOG)
        inboxes = self._inboxes.setdefault(str(run_id), set())
        inboxes.add(inbox)
        try:
            yield inbox
        finally:
            inboxes.discard(inbox)
            if not inboxes:
                del self._inboxes[str(run_id)]

    async def listen_forever(self) -> None:
        while True:
            with suppress(redis.RedisError, OSError):
                client = redis.asyncio.Redis.from_url(self._url, socket_connect_timeout=2)
                async with client, client.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(self._channel)
                    while True:
                        if message := await subscription.get_message(timeout=30):
                            self._deliver(json.loads(message["data"]))
            await asyncio.sleep(1)

    def _deliver(self, words_by_run: dict[str, list[list[str]]]) -> None:
        for run_id, words in words_by_run.items():
            for inbox in self._inboxes.get(run_id, ()):
                # A reader this far behind loses live text only.
                with suppress(asyncio.QueueFull):
                    for kind, text in words:
                        inbox.put_nowait((kind, text))
