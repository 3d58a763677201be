"""Files in and out."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import StreamingResponse

from planyard.tabular.write import MEDIA_TYPES

# For a route's `openapi_extra`, since FastAPI cannot see a raw body.
FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def _body(request: Request) -> bytes:
    return await request.body()


Upload = Annotated[bytes, Depends(_body)]


def download(chunks: Iterator[bytes], name: str, suffix: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{suffix}"'}
    return StreamingResponse(chunks, headers=headers, media_type=MEDIA_TYPES.get(suffix, "application/zip"))
