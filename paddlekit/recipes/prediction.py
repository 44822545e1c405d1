"""Predicts files and folders, on one device or several."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core.images import find_images, write_image
from paddlekit.errors import DataError
from paddlekit.inference.methods import Predicts, places_for
from paddlekit.inference.pipeline import PREDICT_BATCH, Pipeline
from paddlekit.inference.tasks import Task
from paddlekit.inference.tiling import predict_tiled
from paddlekit.parallel.devices import Devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.utils import atomic

Record = dict[str, Any]  # `image`, and either `predictions` or `error`

RESULTS_FILE = "predictions.json"
_TILES_AT_ONCE = 8


class Options(NamedTuple):
    topk: int = 1
    score_threshold: float = 0.0
    tile: int | None = None


def list_images(sources: Sequence[Path]) -> list[Path]:
    paths = []
    for source in sources:
        if not source.exists():
            raise DataError(f"{source} does not exist. Check the path.")
        found = find_images(source) if source.is_dir() else [source]
        if not found:
            raise DataError(f"{source} holds no images. Give image files, or a folder of them.")
        paths += found
    return paths


def predict_files(
    model: Predicts, paths: list[Path], options: Options, devices: Devices | None
) -> Iterator[Record]:
    """A record for each path, in order. One bad file does not stop the others."""
    places = places_for(devices)
    if len(places) < 2:
        yield from _predict(model.pipeline(*places), paths, options)
        return
    shares = run_ranks(functools.partial(_predict_share, model, paths, options), places)
    for position in range(len(paths)):
        yield shares[position % len(shares)][position // len(shares)]


def _predict(pipeline: Pipeline, paths: list[Path], options: Options) -> Iterator[Record]:
    count = 1 if options.tile else PREDICT_BATCH
    for start in range(0, len(paths), count):
        batch = paths[start : start + count]
        try:
            if side := options.tile:
                tile, margin = side - side // 8 * 2, side // 8
                results = [
                    predict_tiled(
                        pipeline, batch[0], tile, margin, _TILES_AT_ONCE, None, compact=True
                    )
                ]
            else:
                results = pipeline.predict(batch, None, topk=options.topk, compact=True)
        except DataError as error:
            if len(batch) == 1:
                yield {"image": str(batch[0]), "error": str(error)}
            else:
                for path in batch:
                    yield from _predict(pipeline, [path], options)
        else:
            for path, result in zip(batch, results, strict=True):
                kept = [entry for entry in result if entry["score"] >= options.score_threshold]
                yield {"image": str(path), "predictions": kept}


def _predict_share(
    model: Predicts, paths: list[Path], options: Options, rank: Rank
) -> list[Record]:
    records = []
    for record in _predict(
        model.pipeline(rank.device), paths[rank.index :: rank.world_size], options
    ):
        records.append(record)
        rank.watchdog.tick()
    return records


def save_results(records: list[Record], task: Task, save_dir: Path) -> None:
    """Write predictions.json, and a picture `visualize_<name>.jpg` for each image."""
    atomic.write_file(save_dir / RESULTS_FILE, json.dumps(records, indent=1).encode())
    sources = {Path(record["image"]).resolve() for record in records}
    taken: set[str] = set()
    for record in records:
        if "predictions" not in record:
            continue
        stem, number = f"visualize_{Path(record['image']).stem[:200]}", 1
        name = f"{stem}.jpg"
        while name.lower() in taken or (save_dir / name).resolve() in sources:
            number += 1
            name = f"{stem}_{number}.jpg"
        taken.add(name.lower())
        write_image(save_dir / name, task.draw(record["image"], record["predictions"]))
