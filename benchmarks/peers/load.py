"""HTTP load on bare sockets: a full client would take as much of two cores as the server that it measures."""

import asyncio
import json
import re
import time

import uvloop

from benchmarks.peers.conversation import request_for


def _request(method, path, authorization, body=b""):
    headers = f"host: 127.0.0.1\r\nauthorization: {authorization}\r\ncontent-type: application/json"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


def post_runs(port, authorization, numbers, connections=16):
    """Submit a run for each number, and return how many seconds that took."""
    numbers = iter(numbers)

    async def post():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            body = json.dumps({"repo": "orders", "request": request_for(number)}).encode()
            writer.write(_request("POST", "/v1/runs", authorization, body))
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert head.startswith(b"HTTP/1.1 202"), answer
        writer.close()

    async def post_all():
        began = time.monotonic()
        await asyncio.gather(*(post() for _ in range(connections)))
        return time.monotonic() - began

    return uvloop.run(post_all())


def with_open_streams(port, authorization, run_ids, measure):
    """What `measure` returns while each run has an open event stream."""

    async def open_all():
        writers = []
        for run_id in run_ids:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(_request("GET", f"/v1/runs/{run_id}/events", authorization))
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            writers.append(writer)
        measured = await asyncio.to_thread(measure)
        for writer in writers:
            writer.close()
        return measured

    return uvloop.run(open_all())
