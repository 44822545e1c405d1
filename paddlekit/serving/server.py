"""Answers predictions over HTTP."""

import asyncio
import base64
import hmac
import math
import re
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import cv2
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi import Query as Parameter
from fastapi.encoders import jsonable_encoder
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import APIKeyHeader
from pydantic import Field
from uvicorn.protocols.http.h11_impl import H11Protocol

from paddlekit.backends import open_pipeline
from paddlekit.errors import DataError, UsageError
from paddlekit.export.methods import Exports
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.result import Result, drawing_of
from paddlekit.inference.runners import RunnerOptions
from paddlekit.inference.scales import resizes_images
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import read_image, stated_shape
from paddlekit.io.imaging.label_maps import palette_png
from paddlekit.io.imaging.rasters import is_tiff
from paddlekit.parallel.loopback import is_loopback
from paddlekit.runtime import cpu, logging
from paddlekit.serving import schemas
from paddlekit.serving.uploads import request_body, uploads_of
from paddlekit.version import __version__
from paddlekit.viz.pages import Swatch

_PAGE = Path(__file__).with_name("page.html")
_POLICY = "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; "
_POLICY += "style-src 'unsafe-inline'; frame-ancestors 'none'"
_LONGEST_RATIO, _BANDS_A_PIXEL, _HEADER_SECONDS = 64, 4, 10
_LARGEST_WHOLE, _TILE = 2**22, 1024  # a segmenter that keeps the scale takes larger images in tiles
_Share = Annotated[float, Field(ge=0, le=1)]


class Limits(NamedTuple):
    max_bytes: int = 32 << 20
    max_pixels: int = 2**26  # a phone's 64 megapixels fit
    max_queue: int = 32


class _Picture(NamedTuple):
    """How a request wants its result drawn."""

    side: int | None
    legend: bool | None


def _check_header(data: bytes, limits: Limits) -> None:
    if (shape := stated_shape(data)) is None or len(shape) < 2:
        raise HTTPException(
            415 if data else 400,
            "That is not an image. Send an image file, such as a JPEG, PNG or TIFF. Addresses are "
            "not fetched.",
        )
    *_, short, long = sorted(shape)
    if short * long > limits.max_pixels or math.prod(shape) > _BANDS_A_PIXEL * limits.max_pixels:
        raise HTTPException(
            413,
            f"The image is too large. This server takes up to {limits.max_pixels:,} pixels. "
            "Send a smaller copy.",
        )


def _drawn(result: Result, wanted: _Picture) -> dict[str, object]:
    answer: dict[str, object] = {}
    if wanted.legend is False:
        picture, legend = drawing_of(result, wanted.side)
        answer["legend"] = [
            {"name": own.name, "colour": Swatch(own.name, own.colour).css, "amount": own.amount}
            for own in legend.entries
        ]
    else:
        picture = result.plot(wanted.side, legend=wanted.legend)
    content = cv2.imencode(".jpg", picture)[1].tobytes()
    return {"picture": base64.b64encode(content).decode(), **answer}


def _answer(
    pipeline: Pipeline, files: list[bytes], limits: Limits, query: Query, picture: _Picture | None
) -> dict[str, object]:
    for file in files:
        _check_header(file, limits)
    card, encoded = pipeline.card, dict[str, bytes]()
    data = files[0] if len(files) == 1 else tuple(files)
    if card.pair and len(files) == 1 and not is_tiff(files[0]):  # which may have all the bands
        raise HTTPException(
            422,
            f"This model compares two images. Send a form with the first ({card.pair[0]}) as "
            f"`reference`, and the second ({card.pair[1]}) as `file`.",
        )
    try:
        image = read_image(data, pipeline.arranged(None, "test").reading)
        height, width = image.shape[:2]
        if max(height, width) > _LONGEST_RATIO * min(height, width):
            raise DataError(f"The image is over {_LONGEST_RATIO} times as long as it is wide.")
        is_whole = pipeline.can_tile and not pipeline.tile_side(query)
        if is_whole and not resizes_images(card) and height * width > _LARGEST_WHOLE:
            query = replace(query, tile=_TILE)
        # A file also has its nodata, its depth, and for a pair the one image to draw on.
        has_more_to_say = len(files) > 1 or is_tiff(files[0]) or image.dtype != "uint8"
        (result,) = pipeline.results([data if has_more_to_say else image], query)
    except (DataError, UsageError) as error:
        raise HTTPException(422, str(error)) from error
    if result.label_map is not None:
        encoded["label_map"] = palette_png(result.label_map)
    texts = {key: base64.b64encode(content).decode() for key, content in encoded.items()}
    drawn = _drawn(result, picture) if picture else {}
    return {"width": width, "height": height, "predictions": result.to_json(), **texts, **drawn}


def _origin(text: str) -> str:
    """Browsers send it in this form, and any other would never match."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+", origin := text.lower().rstrip("/")):
        raise UsageError(f"An origin is like https://example.com:8443, or *. {text!r} is none.")
    return origin


def create_app(
    model_dir: PathLike | Exports,
    api_key: str | None = None,
    backend: str | None = None,
    limits: Limits | None = None,
    cors: Sequence[str] = (),
) -> FastAPI:
    """`cors` are the origins, such as https://example.com, whose pages may call it."""
    pipeline = open_pipeline(
        model_dir, backend, replace(RunnerOptions.on("auto"), shares_cores=True)
    )
    card = pipeline.card
    pipeline.arranged(None, "test")  # a model without transforms fails now
    bounds, workers, waiting = limits or Limits(), ThreadPoolExecutor(min(4, cpu.usable_cores())), 0
    # FastAPI's own pages of documentation would load scripts from other sites.
    app = FastAPI(title="paddlekit", version=__version__, docs_url=None, redoc_url=None)
    if cors:
        origins, headers = list(map(_origin, cors)), ["X-API-Key", "Authorization", "Content-Type"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=headers,
        )
    key_header = APIKeyHeader(name="X-API-Key", auto_error=False)

    async def check_key(request: Request, key: Annotated[str | None, Depends(key_header)]) -> None:
        given = key or request.headers.get("authorization", "").removeprefix("Bearer ")
        if api_key and not hmac.compare_digest(given.encode("latin-1"), api_key.encode()):
            problem = "That API key is wrong." if given else "This server needs its API key."
            raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})

    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(status="ok")

    @app.get("/model", dependencies=[Depends(check_key)], responses=schemas.OF_MODEL)
    async def model() -> JSONResponse:
        """What the model is for, and this server's limits."""
        facts = {key: getattr(card, key, None) for key in schemas.Facts.model_fields}
        facts.update(task=pipeline.decoder.task_name, labels=card.class_names)
        return JSONResponse(jsonable_encoder({**facts, "limits": bounds._asdict()}))

    @app.post(
        "/predict",
        dependencies=[Depends(check_key)],
        responses=schemas.of_predict(pipeline.decoder.fields),
        openapi_extra={"requestBody": request_body(card)},
    )
    async def predict(
        request: Request,
        topk: Annotated[int, Parameter(ge=1)] = 1,
        score_threshold: Annotated[_Share | Literal["model"], Parameter()] = "model",
        draw: bool = False,
        picture_side: Annotated[int | None, Parameter(ge=32, le=4096)] = None,
        white_level: Annotated[float | None, Parameter(ge=1, le=2**32)] = None,
        legend: bool | None = None,
    ) -> JSONResponse:
        """`predictions` for one image or pair. `label_map` and `picture` are in base64.

        `picture_side` is the picture's long side, if not the image's own. `white_level` is the
        value that stands for white in an image that is not 8-bit, such as 4095 for 12 bits.
        `legend` says whether the picture has one under it, as by default only a label map's has.
        If it is false, the answer has the legend as data.
        """
        nonlocal waiting
        if waiting >= bounds.max_queue:
            raise HTTPException(
                429, "The server is busy. Try again in a moment.", {"Retry-After": "1"}
            )
        waiting += 1
        try:
            query = Query(topk, score_threshold, white_level=white_level)
            files = await uploads_of(request, bounds.max_bytes, card)
            picture = _Picture(picture_side, legend) if draw else None
            work = workers.submit(_answer, pipeline, files, bounds, query, picture)
            return JSONResponse(await asyncio.wrap_future(work))
        finally:
            waiting -= 1

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(_PAGE.read_bytes(), headers={"Content-Security-Policy": _POLICY})

    return app


class _Impatient(H11Protocol):
    """Closes a connection whose headers don't arrive. uvicorn would hold it for ever."""

    _deadline: asyncio.TimerHandle | None = None

    def _await_headers(self) -> None:
        def give_up(answered: object) -> None:
            if self.cycle is answered:  # no request has begun since
                self.transport.close()

        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(_HEADER_SECONDS, give_up, self.cycle)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        self._await_headers()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)


def serve(
    model_dir: PathLike | Exports,
    host: str,
    port: int,
    api_key: str | None,
    backend: str | None,
    limits: Limits,
    cors: Sequence[str] = (),
) -> None:
    app = create_app(model_dir, api_key, backend, limits, cors)
    if not is_loopback(host) and not api_key:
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
        uvicorn.Server(uvicorn.Config(app, http=_Impatient, log_level="warning")).run([listener])
