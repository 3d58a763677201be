"""A fake Messages API that costs almost no CPU: it answers each turn with canned bytes."""

import asyncio
import json
import random
import re
import threading
import time
from collections import Counter

import httptools
import uvloop

from benchmarks.peers.conversation import CALL, SETUP, TICKET, TURNS, response
from planyard.simulator.wire import events_of

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_TICKET = re.compile(rf"{TICKET}(\d+)".encode())


def _canned(turn):
    """The response's events up to its last delta, and its end. Each is an HTTP chunk, as when a server streams."""
    events = events_of(response(turn), SETUP.profile.executor)
    chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    framed = [b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]]
    return [_HEAD, *framed[:-4]], b"".join(framed[-4:])


class CannedServer:
    """Takes about `seconds` over each response. With `hold_last`, it never finishes a conversation's last.

    With `paced`, those seconds are spread between the deltas, which are otherwise sent together.
    """

    def __init__(self, seconds=0, hold_last=False, paced=False):
        self._seconds, self._hold_last, self._paced = seconds, hold_last, paced
        self._responses = {turn: _canned(turn) for turn in range(1, TURNS + 1)}
        self._random = random.Random(0)
        self._ended_at = {}
        self.requests = Counter()
        self.answered = self.held = self.largest = 0
        # Seconds from the end of a response to the end of that conversation's next request.
        self.gaps = []
        self._loop = uvloop.new_event_loop()
        self._server = self._loop.run_until_complete(
            self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=1024)
        )
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def receive(self, body, transport):
        ticket, last_call = _TICKET.search(body)[1], body.rfind(CALL.encode())
        turn = 1 if last_call < 0 else int(chr(body[last_call + len(CALL)])) + 1
        if ended_at := self._ended_at.pop(ticket, None):
            self.gaps.append(time.monotonic() - ended_at)
        self.requests[ticket, turn] += 1
        self.largest = max(self.largest, len(body))
        events = self._responses[turn][0]
        self._write(iter(events if self._paced else [b"".join(events)]), ticket, turn, transport)

    def _write(self, pieces, ticket, turn, transport):
        piece = next(pieces, None)
        if piece is None or transport.is_closing():
            self._answer(ticket, turn, transport)
            return
        transport.write(piece)
        if self._hold_last and turn == TURNS:
            self.held += 1
        else:
            pause = self._seconds / len(self._responses[turn][0]) if self._paced else self._seconds
            self._loop.call_later(pause * self._random.uniform(0.5, 1.5), self._write, pieces, ticket, turn, transport)

    def _answer(self, ticket, turn, transport):
        if not transport.is_closing():
            self._ended_at[ticket] = time.monotonic()
            transport.write(self._responses[turn][1])
            self.answered += 1


class _Connection(asyncio.Protocol):
    def __init__(self, server):
        self._server, self._parser, self._body = server, httptools.HttpRequestParser(self), []

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, piece):
        self._body.append(piece)

    def on_message_complete(self):
        body, self._body = b"".join(self._body), []
        self._server.receive(body, self._transport)
