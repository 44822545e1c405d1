"""`paddlekit predict`: records for files, folders and videos, each saved as it comes."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.core import outputs, videos
from paddlekit.core.folder import open_model_folder
from paddlekit.deploy.backends import open_pipeline
from paddlekit.errors import DataError
from paddlekit.inference.methods import places_for
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.postprocessor import Threshold
from paddlekit.inference.result import Result
from paddlekit.inference.runners import RunnerOptions
from paddlekit.inference.streaming import batches_of, frame_results, results_or_errors
from paddlekit.loading import located
from paddlekit.options.kinds import Devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.utils import atomic, logging, workspaces
from paddlekit.workflows import drawings
from paddlekit.workflows.prediction import expanded, media_in


class Record(NamedTuple):
    data: dict[str, Any]  # `image`, a video's `frame`, and either `predictions` or `error`
    shown: Sequence[dict[str, Any]] = ()  # the predictions for the table


_ERRORS_SHOWN = 5


class Options(NamedTuple):
    query: Query
    shown: Threshold
    """For the table and the pictures, which by default are stricter than the JSON."""
    save_dir: Path | None = None


class _Job(NamedTuple):
    path: Path
    stem: str  # of the files that are written for it


def _listed_files(sources: Sequence[Path], save_dir: Path | None) -> list[Path]:
    paths = []
    for source in (path for given in sources for path in expanded(given)):
        if not source.exists():
            raise DataError(f"{source} does not exist. Check the path.")
        paths += media_in(source) if source.is_dir() else [source]
    if not save_dir:
        return paths
    # On a second run, a shell makes `photos/*` name the drawings too.
    home = os.path.realpath(save_dir)
    drawn = {p for p in paths if outputs.is_output(p) and os.path.realpath(p.parent) == home}
    return [path for path in paths if path not in drawn] or paths


def _jobs(sources: Sequence[Path], save_dir: Path | None) -> list[_Job]:
    paths = _listed_files(sources, save_dir)
    stems = drawings.stems_for(paths, save_dir) if save_dir else [""] * len(paths)
    return list(map(_Job, paths, stems))


def predict_sources(
    model_dir: Path,
    sources: Sequence[Path],
    options: Options,
    backend: str | None,
    devices: Devices | None,
) -> Iterator[Record]:
    """Records come in order. A bad file does not stop the others, and raises at the end."""
    if options.save_dir:
        atomic.check_folder_path(options.save_dir)
        outputs.check_replaceable(options.save_dir / outputs.RESULTS_FILE)
        workspaces.clear_abandoned(options.save_dir)
    jobs = _jobs(sources, options.save_dir)
    model_dir = Path(located(model_dir))
    places = places_for(devices, open_model_folder(model_dir)[1])
    opener = functools.partial(_open, model_dir, backend)
    if len(places) < 2:
        records = _predict(opener(*places), jobs, options)
    else:
        shares = run_ranks(functools.partial(_predict_share, opener, jobs, options), places)
        records = (r for n in range(len(jobs)) for r in shares[n % len(shares)][n // len(shares)])
    return _reported(records, len(jobs), options.save_dir)


def _open(folder: Path, backend: str | None, device: str = "auto") -> Pipeline:
    return open_pipeline(folder, backend, RunnerOptions.on(device))


def _reported(records: Iterable[Record], total: int, save_dir: Path | None) -> Iterator[Record]:
    errors = []
    with contextlib.ExitStack() as stack:
        bar, file = stack.enter_context(logging.progress_bar(total, "Predicting")), None
        if save_dir:
            path = stack.enter_context(atomic.staged_file(save_dir / outputs.RESULTS_FILE))
            file = stack.enter_context(path.open("w", encoding="utf-8"))
        for number, record in enumerate(records):
            if file:
                start = f"{',' if number else '['}\n{outputs.RECORD_INDENT}"
                file.write(start + json.dumps(record.data))
            errors += [record.data["error"]] if "error" in record.data else []
            bar.update(not record.data.get("frame"))
            yield record
        if file:
            file.write("\n]\n")
    if errors:
        raise DataError(
            f"{len(errors)} of {total} images failed. {' '.join(errors[:_ERRORS_SHOWN])}"
        )


def _predict(pipeline: Pipeline, jobs: list[_Job], options: Options) -> Iterator[Record]:
    for batch in batches_of(pipeline, jobs, options.query, lambda job: job.path):
        if videos.is_video(batch[0].path):
            try:
                yield from _predict_video(pipeline, batch[0], options)
            except DataError as error:
                yield _failed(batch[0], error)
            continue
        results = results_or_errors(pipeline, [job.path for job in batch], options.query)
        for job, result in zip(batch, results, strict=True):
            if isinstance(result, DataError):
                yield _failed(job, result)
                continue
            shown = pipeline.postprocessor.select(result, options.query.topk, options.shown)
            if options.save_dir:
                drawings.write_picture(options.save_dir, job.stem, shown.plot())
            yield _record(result, shown, job.stem, options.save_dir)


def _failed(job: _Job, error: DataError) -> Record:
    return Record({"image": str(job.path), "error": str(error)})


def _record(result: Result, shown: Result, stem: str, save_dir: Path | None) -> Record:
    data: dict[str, Any] = {"image": str(result.path), "predictions": result.to_json()}
    if save_dir and result.label_map is not None:
        data["label_map"] = str(drawings.write_label_map(save_dir, stem, result.label_map))
    if result.frame is not None:
        data["frame"] = result.frame
    return Record(data, data["predictions"] if len(shown) == len(result) else shown.to_json())


def _predict_video(pipeline: Pipeline, job: _Job, options: Options) -> Iterator[Record]:
    video = videos.Video(job.path)
    with contextlib.ExitStack() as stack:
        if options.save_dir:
            target = options.save_dir / outputs.MOVIE.format(job.stem)
            add = stack.enter_context(videos.writing_video(target, video.rate, outputs.MOVIE_MARK))
        for result in frame_results(pipeline, video, options.query):
            shown = pipeline.postprocessor.select(result, options.query.topk, options.shown)
            if options.save_dir:
                add(shown.plot())
            stem = drawings.frame_stem(job.stem, result.frame)
            yield _record(result, shown, stem, options.save_dir)


def _predict_share(
    opener: Callable[[str], Pipeline], jobs: list[_Job], options: Options, rank: Rank
) -> list[list[Record]]:
    pipeline, by_job = opener(rank.device), list[list[Record]]()
    for job in jobs[rank.index :: rank.world_size]:
        by_job.append([])
        for record in _predict(pipeline, [job], options):
            by_job[-1].append(record)
            rank.watchdog.tick()
    return by_job
