"""Predictions over HTTP."""

import asyncio
import base64
import contextlib
import hmac
import ipaddress
import math
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import cv2
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi import Query as Parameter
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import APIKeyHeader
from pydantic import Field
from starlette.requests import ClientDisconnect

from paddlekit.core.images import read_image, stated_shape
from paddlekit.core.label_maps import palette_png
from paddlekit.deploy.backends import open_pipeline
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.runners import RunnerOptions
from paddlekit.utils import cpu, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.version import __version__

_PAGE = Path(__file__).with_name("page.html")
_POLICY = "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; "
_POLICY += "style-src 'unsafe-inline'; frame-ancestors 'none'"
_LONGEST_RATIO, _BANDS_A_PIXEL, _UPLOAD_SECONDS = 64, 4, 60
_LARGEST_WHOLE, _TILE = 2**22, 1024  # a segmenter that keeps the scale takes larger images in tiles
_BINARY = {"type": "string", "format": "binary"}
_BODY = {
    "application/octet-stream": {"schema": _BINARY},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
}
_Share = Annotated[float, Field(ge=0, le=1)]


class Limits(NamedTuple):
    max_bytes: int = 32 << 20
    max_pixels: int = 50_000_000
    max_queue: int = 32


async def _body(request: Request, limit: int) -> bytes:
    stated, chunks, size = request.headers.get("content-length", "0"), [], 0
    too_large = HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
    if not stated.isdecimal() or int(stated) > limit:
        raise too_large
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise too_large
    return b"".join(chunks)


async def _upload(request: Request, limit: int) -> bytes:
    """The body itself, or a form's one file."""
    try:
        body = await asyncio.wait_for(_body(request, limit), _UPLOAD_SECONDS)
    except asyncio.TimeoutError as error:
        raise HTTPException(408, f"The upload took over {_UPLOAD_SECONDS} seconds.") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "The upload broke off.") from error
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return body

    async def replay() -> dict[str, Any]:
        return {"type": "http.request", "body": body, "more_body": False}

    try:
        async with Request(request.scope, replay).form(max_files=1, max_fields=16) as form:
            uploads = [await value.read() for value in form.values() if not isinstance(value, str)]
    except ValueError as error:
        raise HTTPException(400, f"The form is damaged: {error}") from error
    return uploads[0] if uploads else b""


def _check_header(data: bytes, limits: Limits) -> None:
    if (shape := stated_shape(data)) is None or len(shape) < 2:
        raise HTTPException(
            415 if data else 400,
            "Send an image file (JPEG, PNG, WebP, BMP, TIFF or .npy), as the body or as a form's "
            "`file`. Addresses are not fetched.",
        )
    *_, short, long = sorted(shape)
    if short * long > limits.max_pixels or math.prod(shape) > _BANDS_A_PIXEL * limits.max_pixels:
        raise HTTPException(413, f"The image is over the limit of {limits.max_pixels:,} pixels.")


def _answer(
    pipeline: Pipeline, data: bytes, limits: Limits, query: Query, draws: bool
) -> dict[str, Any]:
    _check_header(data, limits)
    card, encoded = pipeline.card, dict[str, bytes]()
    try:
        image = read_image(data, pipeline.arranged(None, "test").reading)
        height, width = image.shape[:2]
        if max(height, width) > _LONGEST_RATIO * min(height, width):
            raise DataError(f"The image is over {_LONGEST_RATIO} times as long as it is wide.")
        keeps_scale = not any(
            n.startswith("Resize") for entry in card.transforms or () for n in entry
        )
        if pipeline.postprocessor.can_tile and keeps_scale and height * width > _LARGEST_WHOLE:
            query = replace(query, tile=_TILE)
        (result,) = pipeline.results([image], query)
    except (DataError, UsageError) as error:
        raise HTTPException(422, str(error)) from error
    if result.label_map is not None:
        encoded["label_map"] = palette_png(result.label_map)
    if draws:
        picture = pipeline.postprocessor.select(result, query.topk, "model").plot()
        encoded["picture"] = cv2.imencode(".jpg", picture)[1].tobytes()
    files = {key: base64.b64encode(content).decode() for key, content in encoded.items()}
    return {"width": width, "height": height, "predictions": result.to_json(), **files}


def create_app(
    model_dir: PathLike,
    api_key: str | None = None,
    backend: str | None = None,
    limits: Limits | None = None,
) -> FastAPI:
    pipeline = open_pipeline(model_dir, backend, RunnerOptions.on("auto"))
    card = pipeline.card
    pipeline.arranged(None, "test")  # a model without transforms fails now
    bounds, workers, waiting = limits or Limits(), ThreadPoolExecutor(min(4, cpu.usable_cores())), 0
    # FastAPI's own pages of documentation would load scripts from other sites.
    app = FastAPI(title="paddlekit", version=__version__, docs_url=None, redoc_url=None)
    key_header = APIKeyHeader(name="X-API-Key", auto_error=False)

    async def check_key(request: Request, key: Annotated[str | None, Depends(key_header)]) -> None:
        given = key or request.headers.get("authorization", "").removeprefix("Bearer ")
        if api_key and not hmac.compare_digest(given.encode("latin-1"), api_key.encode()):
            raise HTTPException(401, "Send the API key in the header X-API-Key.")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model", dependencies=[Depends(check_key)])
    async def model() -> dict[str, Any]:
        """What the model is for, and this server's limits."""
        shown = (
            "model",
            "model_type",
            "status",
            "input_channel",
            "score_threshold",
            "class_thresholds",
            "eval_metrics",
        )
        facts = {key: getattr(card, key) for key in shown}
        return {**facts, "labels": card.class_names, "limits": bounds._asdict()}

    @app.post(
        "/predict",
        dependencies=[Depends(check_key)],
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
    )
    async def predict(
        request: Request,
        topk: Annotated[int, Parameter(ge=1)] = 1,
        score_threshold: Annotated[_Share | Literal["model"], Parameter()] = 0.0,
        draw: bool = False,
    ) -> JSONResponse:
        """`predictions` for one image. `label_map` and `picture` are PNG and JPEG, in base64."""
        nonlocal waiting
        if waiting >= bounds.max_queue:
            raise HTTPException(429, f"{waiting} requests are waiting.", {"Retry-After": "1"})
        waiting += 1
        try:
            is_set = "score_threshold" in request.query_params  # else the task's usual one holds
            query = Query(topk, score_threshold if is_set else None)
            work = pipeline, await _upload(request, bounds.max_bytes), bounds, query, draw
            return JSONResponse(
                await asyncio.get_running_loop().run_in_executor(workers, _answer, *work)
            )
        finally:
            waiting -= 1

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(_PAGE.read_bytes(), headers={"Content-Security-Policy": _POLICY})

    return app


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def serve(
    model_dir: PathLike,
    host: str,
    port: int,
    api_key: str | None,
    backend: str | None,
    limits: Limits,
) -> None:
    app = create_app(model_dir, api_key, backend, limits)
    if not _is_loopback(host) and not api_key:
        logging.warning(f"Anyone who reaches {host} can use this model. --api-key limits that.")
    elif not api_key and ":" not in host:
        # A web page could otherwise reach us, through a name of its own that it points here.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", host])
    # Bound here, because uvicorn would end the process over a port in use.
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"Can't listen on {host}:{port}: {error.strerror}. Choose another."
        ) from error
    name = f"[{host}]" if ":" in host else host
    logging.info(f"Serving {model_dir} at http://{name}:{listener.getsockname()[1]}/")
    with listener:
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
