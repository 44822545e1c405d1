"""Predicts files and folders, on one device or several, and saves pictures as it goes."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core.images import Reading, find_images, read_image, write_image
from paddlekit.core.label_maps import write_label_map
from paddlekit.errors import DataError
from paddlekit.inference.methods import Predicts, places_for
from paddlekit.inference.pipeline import PREDICT_BATCH, Pipeline
from paddlekit.inference.segmentation import Segmentation
from paddlekit.inference.tiling import predict_tiled
from paddlekit.parallel.devices import Devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.utils import atomic

Record = dict[str, Any]  # `image`, and either `predictions` or `error`

RESULTS_FILE = "predictions.json"
_TILES_AT_ONCE = 8
_PICTURE, _LABEL_MAP = "visualize_{}.jpg", "labels_{}.png"


class Options(NamedTuple):
    topk: int = 1
    score_threshold: float = 0.0
    tile: int | None = None
    save_dir: Path | None = None


class _Job(NamedTuple):
    path: Path
    stem: str  # of the files that are written for it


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


def _jobs(paths: list[Path], save_dir: Path | None) -> list[_Job]:
    """Images of one name get numbers, and no picture takes the place of an input."""
    sources, taken, jobs = {path.resolve() for path in paths}, set(), []
    for path in paths:
        stem, number = path.stem[:200], 1
        while save_dir and (
            stem.lower() in taken
            or any((save_dir / n.format(stem)).resolve() in sources for n in (_PICTURE, _LABEL_MAP))
        ):
            number += 1
            stem = f"{path.stem[:200]}_{number}"
        taken.add(stem.lower())
        jobs.append(_Job(path, stem))
    return jobs


def predict_files(
    model: Predicts, paths: list[Path], options: Options, devices: Devices | None
) -> Iterator[Record]:
    """A record for each path, in order. One bad file does not stop the others."""
    places, jobs = places_for(devices), _jobs(paths, options.save_dir)
    if len(places) < 2:
        yield from _predict(model.pipeline(*places), jobs, options)
        return
    shares = run_ranks(functools.partial(_predict_share, model, jobs, options), places)
    for position in range(len(paths)):
        yield shares[position % len(shares)][position // len(shares)]


def _results(pipeline: Pipeline, paths: list[Path], options: Options) -> list[Any]:
    if side := options.tile:
        tiling = side - side // 8 * 2, side // 8, _TILES_AT_ONCE
        return [predict_tiled(pipeline, path, *tiling, None, compact=True) for path in paths]
    return pipeline.predict(paths, None, topk=options.topk, compact=True)


def _predict(pipeline: Pipeline, jobs: list[_Job], options: Options) -> Iterator[Record]:
    count = 1 if options.tile or pipeline.card.model_type == "segmenter" else PREDICT_BATCH
    for start in range(0, len(jobs), count):
        batch = jobs[start : start + count]
        try:
            results = _results(pipeline, [job.path for job in batch], options)
        except DataError as error:
            if len(batch) == 1:
                yield {"image": str(batch[0].path), "error": str(error)}
            else:
                for job in batch:
                    yield from _predict(pipeline, [job], options)
        else:
            for job, result in zip(batch, results, strict=True):
                yield _recorded(pipeline, job, result, options)


def _recorded(pipeline: Pipeline, job: _Job, result: Any, options: Options) -> Record:
    task, record = pipeline.task, dict[str, Any](image=str(job.path))
    if isinstance(task, Segmentation):
        record["predictions"] = task.listed(result)
        if options.save_dir:
            target = options.save_dir / _LABEL_MAP.format(job.stem)
            write_label_map(target, result["label_map"])
            record["label_map"] = str(target)
    else:
        result = record["predictions"] = [
            e for e in result if e["score"] >= options.score_threshold
        ]
    if options.save_dir:
        image = read_image(job.path, Reading(None, pipeline.card.upright))
        write_image(options.save_dir / _PICTURE.format(job.stem), task.draw(image, result))
    return record


def _predict_share(model: Predicts, jobs: list[_Job], options: Options, rank: Rank) -> list[Record]:
    records, share = [], jobs[rank.index :: rank.world_size]
    for record in _predict(model.pipeline(rank.device), share, options):
        records.append(record)
        rank.watchdog.tick()
    return records


def save_records(records: list[Record], save_dir: Path) -> None:
    atomic.write_file(save_dir / RESULTS_FILE, json.dumps(records, indent=1).encode())
