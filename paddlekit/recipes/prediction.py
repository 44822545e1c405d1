"""Predicts files, folders and videos in bounded memory, and saves each result as it comes."""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core import videos
from paddlekit.core.card import ModelCard
from paddlekit.core.folder import open_model_folder
from paddlekit.core.images import Reading, find_images, read_image, write_picture
from paddlekit.core.label_maps import write_label_map
from paddlekit.deploy.backends import open_backend
from paddlekit.deploy.runners import RunnerOptions
from paddlekit.errors import DataError
from paddlekit.inference.methods import places_for
from paddlekit.inference.pipeline import PREDICT_BATCH, Pipeline
from paddlekit.inference.records import listed, predict_compact
from paddlekit.parallel.devices import Devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.utils import atomic, logging

Record = dict[str, Any]  # `image`, a video's `frame`, and either `predictions` or `error`

RESULTS_FILE = "predictions.json"
_PICTURE, _MOVIE, _LABEL_MAP = "visualize_{}.jpg", "visualize_{}.mp4", "labels_{}.png"
_ERRORS_SHOWN = 5


class Options(NamedTuple):
    topk: int = 1
    score_threshold: float | None = None
    tile: int | None = None
    save_dir: Path | None = None


class _Job(NamedTuple):
    path: Path
    stem: str  # of the files that are written for it


def _expanded(source: Path) -> list[Path]:
    """Windows' shells leave wildcards to the program."""
    if source.exists() or not set("*?") & set(source.name):
        return [source]
    return sorted(source.parent.glob(source.name)) or [source]


def _listed_files(sources: Sequence[Path]) -> list[Path]:
    paths = []
    for source in (path for given in sources for path in _expanded(given)):
        if not source.exists():
            raise DataError(f"{source} does not exist. Check the path.")
        found = find_images(source) if source.is_dir() else [source]
        if not found:
            raise DataError(f"{source} holds no images. Give images, a folder of them, or a video.")
        paths += found
    return paths


def _jobs(paths: list[Path], save_dir: Path | None) -> list[_Job]:
    """Images of one name get numbers, and no picture takes the place of an input."""
    sources, taken, jobs = {path.resolve() for path in paths}, set(), []
    numbers: dict[str, int] = {}
    for path in paths:
        stem = start = path.stem[:200]
        while save_dir and (
            stem.lower() in taken
            or any(
                (save_dir / n.format(stem)).resolve() in sources
                for n in (_PICTURE, _MOVIE, _LABEL_MAP)
            )
        ):
            numbers[start] = numbers.get(start, 1) + 1
            stem = f"{start}_{numbers[start]}"
        taken.add(stem.lower())
        jobs.append(_Job(path, stem))
    return jobs


def predict_sources(
    model_dir: Path,
    sources: Sequence[Path],
    options: Options,
    backend: str | None,
    devices: Devices | None,
) -> tuple[ModelCard, Iterator[Record]]:
    """Records come in order. A bad file does not stop the others, and raises at the end."""
    if options.save_dir:
        atomic.check_folder_path(options.save_dir)
    jobs = _jobs(_listed_files(sources), options.save_dir)
    folder, card = open_model_folder(model_dir)
    places = places_for(devices, card)
    if options.score_threshold is not None:
        card.score_threshold = options.score_threshold
    opener = functools.partial(_open, folder, card, backend)
    if len(places) < 2:
        records = _predict(opener(*places), jobs, options)
    else:
        shares = run_ranks(functools.partial(_predict_share, opener, jobs, options), places)
        records = (r for n in range(len(jobs)) for r in shares[n % len(shares)][n // len(shares)])
    return card, _reported(records, len(jobs), options.save_dir)


def _open(folder: Path, card: ModelCard, backend: str | None, device: str = "auto") -> Pipeline:
    return Pipeline(card, open_backend(folder, card, backend, RunnerOptions.on(device)))


def _reported(records: Iterable[Record], total: int, save_dir: Path | None) -> Iterator[Record]:
    errors = []
    with contextlib.ExitStack() as stack:
        bar, file = stack.enter_context(logging.progress_bar(total, "Predicting")), None
        if save_dir:
            path = stack.enter_context(atomic.staged_file(save_dir / RESULTS_FILE))
            file = stack.enter_context(path.open("w", encoding="utf-8"))
        for number, record in enumerate(records):
            if file:
                file.write(f"{',' if number else '['}\n{json.dumps(record)}")
            errors += [record["error"]] if "error" in record else []
            bar.update(not record.get("frame"))
            yield record
        if file:
            file.write("\n]\n")
    if errors:
        raise DataError(
            f"{len(errors)} of {total} images failed. {' '.join(errors[:_ERRORS_SHOWN])}"
        )


def _predict(pipeline: Pipeline, jobs: list[_Job], options: Options) -> Iterator[Record]:
    count = 1 if options.tile or pipeline.card.model_type == "segmenter" else PREDICT_BATCH
    for start in range(0, len(jobs), count):
        batch, results = jobs[start : start + count], None
        if len(batch) > 1 and not any(videos.is_video(job.path) for job in batch):
            with contextlib.suppress(DataError):  # one by one, the bad file is found
                results = predict_compact(pipeline, [job.path for job in batch], options.topk, None)
        for position, job in enumerate(batch):
            if results is None:
                yield from _predict_one(pipeline, job, options)
            else:
                yield _saved(pipeline, job, results[position], options)


def _predict_one(pipeline: Pipeline, job: _Job, options: Options) -> Iterator[Record]:
    try:
        if videos.is_video(job.path):
            yield from _predict_video(pipeline, job, options)
        else:
            (result,) = predict_compact(pipeline, [job.path], options.topk, options.tile)
            yield _saved(pipeline, job, result, options)
    except DataError as error:
        yield {"image": str(job.path), "error": str(error)}


def _recorded(pipeline: Pipeline, job: _Job, result: Any, options: Options) -> Record:
    found = listed(pipeline, result, options.score_threshold or 0)
    record: Record = {"image": str(job.path), "predictions": found}
    if options.save_dir and pipeline.card.model_type == "segmenter":
        record["label_map"] = str(options.save_dir / _LABEL_MAP.format(job.stem))
        write_label_map(Path(record["label_map"]), result["label_map"])
    return record


def _saved(pipeline: Pipeline, job: _Job, result: Any, options: Options) -> Record:
    if options.save_dir:
        image = read_image(job.path, Reading(None, pipeline.card.upright))
        write_picture(
            options.save_dir / _PICTURE.format(job.stem), pipeline.task.draw(image, result)
        )
    return _recorded(pipeline, job, result, options)


def _predict_video(pipeline: Pipeline, job: _Job, options: Options) -> Iterator[Record]:
    video = videos.Video(job.path)
    with contextlib.ExitStack() as stack:
        if options.save_dir:
            target = options.save_dir / _MOVIE.format(job.stem)
            add = stack.enter_context(videos.writing_video(target, video.rate))
        for number, frame in enumerate(video.frames()):
            (result,) = predict_compact(pipeline, [frame], options.topk, options.tile)
            if options.save_dir:
                add(pipeline.task.draw(frame, result))
            own = job._replace(stem=f"{job.stem}_{number:06}")
            yield {**_recorded(pipeline, own, result, options), "frame": number}


def _predict_share(
    opener: Any, jobs: list[_Job], options: Options, rank: Rank
) -> list[list[Record]]:
    pipeline, by_job = opener(rank.device), list[list[Record]]()
    for job in jobs[rank.index :: rank.world_size]:
        by_job.append([])
        for record in _predict_one(pipeline, job, options):
            by_job[-1].append(record)
            rank.watchdog.tick()
    return by_job
