"""`paddlekit predict`, `benchmark` and `serve`."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from paddlekit.cli import options as shared
from paddlekit.cli.options import COUNT, PATH, Report, listing, reports
from paddlekit.runtime import checks
from paddlekit.runtime.names import Backend
from paddlekit.runtime.tables import GrowingTable, table

if TYPE_CHECKING:
    from paddlekit.workflows.records import Record

backend_option = click.option(
    "--backend",
    type=click.Choice(get_args(Backend)),
    help="By default the one that the folder is for.",
)
_WIDEST_COORDINATES = [9999]


class _ShareOrModel(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "model" else super().convert(value, param, ctx)


def _as_frames(sources: Sequence[str]) -> Sequence[str | Path]:
    """Sort numbered files into the order of filming. A shell lists f10 before f2."""
    from paddlekit.io.files import in_numeric_order
    from paddlekit.runtime import logging

    paths = list(map(Path, sources))
    is_one_series = len({re.sub(r"\d+", "", source) for source in sources}) == 1
    if not is_one_series or (ordered := in_numeric_order(paths)) == paths:
        return sources
    logging.info("Tracking through the files in the order of their numbers.")
    return ordered


def _totals(data: dict[str, Any], is_cut_short: bool = False) -> list[str]:
    crossings = data.get("crossings")
    header = ["class", "objects", *(["in", "out"] if crossings is not None else [])]
    rows = [
        [n, count, *(crossings or {}).get(n, {}).values()] for n, count in data["counts"].items()
    ]
    end = f"frame {data['frame']}" if is_cut_short else "the end"
    return ["", f"Counted up to {end} of {data['image']}:", *table([header, *rows])]


def _points_in_words(found: dict[str, Any]) -> str:
    """List the first few visible keypoints. JSON and CSV have them all."""
    named = zip(found["keypoint_names"], found["keypoints"], strict=True)
    visible = [f"{name} ({x:.0f}, {y:.0f})" for name, (x, y, score) in named if score >= 0.5]
    return checks.first_few(visible, 5) or "none is visible"


def _lines(
    records: Iterable["Record"], sources: list[str], classes: Iterable[str]
) -> Iterator[str]:
    """Yield each image's rows as they come, under one header. A video's totals follow it."""
    has_header, counted = False, dict[str, Any]()
    printed = GrowingTable(sources, classes, [1.0], *[_WIDEST_COORDINATES] * 2)
    for data, _ in records:
        if "frame" in counted and (data["image"] != counted["image"] or "error" in data):
            yield from _totals(counted, data["image"] == counted["image"])
            counted = {}
        counted = data if "counts" in data else counted
        name = data["image"] + (f" #{data['frame']}" if "frame" in data else "")
        rows: list[list[object]] = []
        for found in data.get("predictions", ()):
            measure, box = "score" if "score" in found else "share", found.get("bbox", ())
            ids = {"id": found["track_id"]} if "track_id" in found else {}
            # A bare score beside `good` would be read as the chance that the part is good.
            limit = {"limit": found["threshold"]} if "threshold" in found else {}
            points = {"points (x, y)": _points_in_words(found)} if "keypoint_names" in found else {}
            if not has_header:
                sides = ("x", "y", "width", "height")[: len(box)]
                title = "anomaly score" if limit else measure
                rows, has_header = [["image", "class", title, *limit, *sides, *ids, *points]], True
            numbers = found.get(measure), *limit.values(), *map(round, box), *ids.values()
            rows.append([name, found["category"], *numbers, *points.values()])
        yield from printed.lines(rows)
    yield from _totals(counted) if counted else ()


def _sheet_lines(records: Iterable["Record"]) -> Iterator[str]:
    from paddlekit.workflows.saved_results import Sheet

    sheet = Sheet()
    for record in records:
        if text := sheet.lines(record.data["image"], record.rows):
            yield text.replace("\r\n", "\n").removesuffix("\n")
    yield from sheet.ending().splitlines()


@click.command()
@click.argument("model")
@click.argument("sources", nargs=-1, metavar="SOURCES...")
@shared.find
@click.option("--topk", type=COUNT, default=1, show_default=True, help="For classifiers.")
@click.option(
    "--score-threshold",
    type=_ShareOrModel(0, 1),
    default="model",
    help="Leave out lower scores. The default, `model`, means the model's own thresholds, and 0 "
    "gives all that it scores.",
)
@click.option(
    "--tile",
    type=click.IntRange(0),
    help="Predict in overlapping tiles of this side, or with 0 never. By default an image is tiled "
    "where that shows it at the scale which the model learned.",
)
@click.option(
    "--white-level",
    type=click.FloatRange(1),
    help="The value that stands for white in images that are not 8-bit, such as 4095 for 12 bits.",
)
@click.option("--save-dir", type=PATH, help="Write pictures, label maps and predictions.json.")
@click.option(
    "--to",
    type=click.Choice(["csv", "geojson"]),
    help="Also write a row, or a polygon with its area, for each object. Without --save-dir, "
    "CSV is printed.",
)
@click.option("--track", is_flag=True, help="Give objects ids across frames, and count each once.")
@click.option(
    "--count-line",
    callback=functools.partial(shared.numbers, kind=float),
    help="X1,Y1,X2,Y2, in pixels or in shares of the frame's sides. Track, and count crossings.",
)
@click.option(
    "--patience",
    type=click.IntRange(0),
    help="Track, and let an unseen object keep its id for this many frames. By default that is 30 "
    "frames or 1.5 seconds, whichever is longer.",
)
@click.option(
    "--reconnect",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="The seconds for which a stream that broke off is tried again.",
)
@backend_option
@shared.devices
@reports
def predict(model: str, sources: tuple[str, ...], **options: Any) -> Report:
    """Predict images, folders, videos, a camera's number, or an RTSP or HTTP address.

    A model of pairs takes two files, two folders, a reference and a folder, or a folder of pairs.
    With --find, MODEL is OWLViT and may be left out.
    """
    place, sources = shared.model_and_rest((model, *sources), options["find"])
    if not sources:
        raise click.UsageError("Missing argument 'SOURCES...'.")
    if options["to"] == "geojson" and not options["save_dir"]:
        raise click.UsageError("--to geojson writes a file for each image, so it needs --save-dir.")
    from paddlekit.inference.pipeline import Query, Tile
    from paddlekit.workflows.records import Options, predict_sources

    tile: Tile = "model" if options["tile"] is None else options["tile"] or None
    asked = {name: options[name] for name in ("topk", "score_threshold", "white_level")}
    query = Query(tile=tile, **asked)
    chosen = Options(query, **{name: options[name] for name in Options._fields[1:]})
    is_tracking = options["track"] or options["count_line"] or options["patience"] is not None
    files = _as_frames(sources) if is_tracking else sources
    found = predict_sources(
        place, files, chosen, options["backend"], options["devices"], options["find"]
    )
    prints_sheet = options["to"] == "csv" and not options["save_dir"]
    lines = _sheet_lines(found.records) if prints_sheet else _lines(*found)
    return Report((record.data for record in found.records), lines)


@click.command()
@click.argument("model", type=PATH)
@click.option("--image", type=PATH, help="By default a generated one.")
@click.option("--batch-size", type=COUNT, default=8, show_default=True, help="For throughput.")
@reports
def benchmark(model: Path, image: Path | None, batch_size: int) -> Report:
    """Time MODEL in each runner that is installed, and compare their outputs."""
    from paddlekit.workflows.benchmark import compare_runners

    return listing(compare_runners(model, image, batch_size))


@click.command()
@click.argument("model", type=PATH, required=False)
@shared.find
@click.option(
    "--data",
    multiple=True,
    type=PATH,
    help="For OWLViT: images, labelled or not, to set thresholds on.",
)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--api-key", envvar="PADDLEKIT_API_KEY", show_envvar=True, help="Clients send it as X-API-Key."
)
@click.option("--max-bytes", type=COUNT, default=32 << 20, show_default=True)
@click.option("--max-pixels", type=COUNT, default=2**26, show_default=True)
@click.option(
    "--max-queue", type=COUNT, default=32, show_default=True, help="Requests in progress."
)
@click.option(
    "--cors", multiple=True, metavar="ORIGIN", help="Let pages from there call it. May be repeated."
)
@backend_option
def serve(
    model: Path | None, find: tuple[str, ...] | None, data: tuple[Path, ...], **options: Any
) -> None:
    """Answer predictions over HTTP, with a page to try them on."""
    from paddlekit.runtime import stack

    stack.require_extra("serve", "fastapi", "uvicorn", "python_multipart")
    from paddlekit.loading import finds_by_name
    from paddlekit.serving import server
    from paddlekit.workflows import finder

    model = shared.model_or_finder(model, find)
    is_finder = bool(find) or finds_by_name(model)
    if data and not is_finder:
        raise click.UsageError("--data goes with OWLViT. Another model has its thresholds.")
    limits = server.Limits(*map(options.pop, server.Limits._fields))
    server.serve(
        finder.to_ship(model, find, data) if is_finder else model, limits=limits, **options
    )
