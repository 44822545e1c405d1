"""Takes the image, or the two images of a pair, out of a request."""

import asyncio

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from paddlekit.data.pairs.names import ranks_of
from paddlekit.data.pairs.references import names_reference
from paddlekit.stored.card import ModelCard

UPLOAD_SECONDS = 60
_BINARY = {"type": "string", "format": "binary"}


def request_body(card: ModelCard) -> dict[str, object]:
    """Describes the upload that this model takes, for /openapi.json."""
    if not card.pair:
        form = {"type": "object", "properties": {"file": _BINARY}}
        raw = {"application/octet-stream": {"schema": _BINARY}}
        return {"required": True, "content": {**raw, "multipart/form-data": {"schema": form}}}
    fields = {
        "reference": {**_BINARY, "description": f"The first image ({card.pair[0]})."},
        "file": {**_BINARY, "description": f"The second image ({card.pair[1]}), of the same size."},
    }
    pair = {"type": "object", "properties": fields, "required": list(fields)}
    return {"required": True, "content": {"multipart/form-data": {"schema": pair}}}


def _megabytes(count: int) -> str:
    return f"{count / 2**20:.3g} MB" if count >= 2**20 else f"{count:,} bytes"


async def _body(request: Request, limit: int) -> bytes:
    stated, chunks, size = request.headers.get("content-length", "0"), [], 0
    too_large = HTTPException(
        413, f"The file is too large. This server takes up to {_megabytes(limit)}."
    )
    if not stated.isdecimal() or int(stated) > limit:
        raise too_large
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise too_large
    return b"".join(chunks)


async def uploads_of(request: Request, limit: int, card: ModelCard) -> list[bytes]:
    """Returns the body itself, or a form's one file, or its two in the model's order."""
    try:
        body = await asyncio.wait_for(_body(request, limit), UPLOAD_SECONDS)
    except asyncio.TimeoutError as error:
        raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} seconds.") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "The upload broke off.") from error
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return [body]

    async def replay() -> dict[str, object]:
        return {"type": "http.request", "body": body, "more_body": False}

    most = 1 if card.takes_pairs is False else 2
    try:
        async with Request(request.scope, replay).form(max_files=most, max_fields=16) as form:
            files = [(n, await f.read()) for n, f in form.multi_items() if not isinstance(f, str)]
    except ValueError as error:
        raise HTTPException(400, f"The form is damaged: {error}") from error
    if len(files) == 2 and _are_reversed(files[0][0], files[1][0]):
        files.reverse()
    return [content for _, content in files] or [b""]


def _are_reversed(first: str, second: str) -> bool:
    """Fields with names like `post` and `pre` go by those, and any others by their order."""
    if found := ranks_of(first, second):
        return found[0].rank > found[1].rank
    return names_reference(second) and not names_reference(first)
