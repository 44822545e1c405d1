"""`paddlekit predict`: records for files, folders and videos, each saved as it comes."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from paddlekit.backends import open_pipeline
from paddlekit.data.pairs.sources import Listed
from paddlekit.errors import DataError, UsageError
from paddlekit.export.methods import Exports
from paddlekit.inference.methods import places_for
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.result import Entry, Result, legible_plot
from paddlekit.inference.runners import RunnerOptions
from paddlekit.inference.streaming import batches_of, page_results, results_or_errors
from paddlekit.inference.tracking import Following, TrackingError
from paddlekit.io import atomic, workspaces
from paddlekit.io.imaging.images import ImageSource, SeveralPagesError, own_path
from paddlekit.io.video import videos
from paddlekit.io.video.live import RECONNECT_SECONDS, Address, address_in, public_name
from paddlekit.loading import located
from paddlekit.options.find import Find
from paddlekit.options.kinds import Devices
from paddlekit.parallel.supervisor import run_ranks
from paddlekit.parallel.worker import Rank
from paddlekit.runtime import checks, logging
from paddlekit.stored import outputs
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import open_model_folder
from paddlekit.workflows import drawings, finder
from paddlekit.workflows.filming import StoppedError, drawn_results
from paddlekit.workflows.pair_sources import as_model_takes
from paddlekit.workflows.prediction import expanded, media_in
from paddlekit.workflows.saved_results import Sheet, write_geojson


class Record(NamedTuple):
    data: Entry  # `image`, a video's `frame`, and either `predictions` or `error`
    rows: Sequence[Entry] = ()  # the predictions, in the form of a sheet


class Predictions(NamedTuple):
    records: Iterator[Record]
    sources: list[str]  # with the classes, known before the first record, for laying out a table
    classes: Sequence[str]


_ERRORS_SHOWN = 5


class Options(NamedTuple):
    query: Query
    save_dir: Path | None = None
    to: str | None = None
    track: bool = False
    count_line: Sequence[float] | None = None
    reconnect: float = RECONNECT_SECONDS
    patience: int | None = None


class _Job(NamedTuple):
    path: Path
    stem: str  # of the files that are written for it
    address: Address | None = None  # of a live source, for which `path` is only a name
    reference: Path | None = None  # the first image of a pair

    @property
    def image(self) -> ImageSource:
        return (self.reference, self.path) if self.reference else self.path

    @property
    def name(self) -> str:
        return str(self.path) if self.address is None else public_name(self.address)


def _listed_files(sources: Sequence[Path], save_dir: Path | None) -> list[Listed]:
    places = [(path, media_in(path)) for source in sources for path in expanded(source)]
    if not save_dir:
        return places
    paths = [file for _, files in places for file in files]
    # On a second run, a shell makes `photos/*` name the drawings too.
    home = os.path.realpath(save_dir)
    drawn = {p for p in paths if outputs.is_output(p) and os.path.realpath(p.parent) == home}
    kept = ((place, [file for file in files if file not in drawn]) for place, files in places)
    return [(place, files) for place, files in kept if files] or places


def _jobs(sources: Sequence[str | Path], save_dir: Path | None, card: ModelCard) -> list[_Job]:
    address = next((found for found in map(address_in, sources) if found is not None), None)
    if address is None:
        images = as_model_takes(_listed_files(list(map(Path, sources)), save_dir), card)
    elif len(sources) > 1:
        raise UsageError(f"{public_name(address)} has no end, so give it as the only source.")
    else:
        images = [Path(re.sub(r"\W+", "_", public_name(address)) + ".mp4")]
    paths = list(map(own_path, images))
    firsts = [image[0] if isinstance(image, tuple) else None for image in images]
    stems = drawings.stems_for(paths, save_dir) if save_dir else [""] * len(paths)
    return [
        _Job(path, stem, address, first)
        for path, stem, first in zip(paths, stems, firsts, strict=True)
    ]


def predict_sources(
    model_dir: Path,
    sources: Sequence[str | Path],
    options: Options,
    backend: str | None,
    devices: Devices | None,
    find: Find | None = None,
) -> Predictions:
    """Records come in order. A bad file does not stop the others, and raises at the end."""
    if options.save_dir:
        outputs.check_replaceable(options.save_dir / outputs.RESULTS_FILE)
        if options.to == "csv":
            outputs.check_replaceable(options.save_dir / outputs.RESULTS_SHEET)
        workspaces.clear_abandoned(options.save_dir)
    model: Path | Exports
    if find is None:
        model = Path(located(model_dir))
        card = open_model_folder(model)[1]
        jobs = _jobs(sources, options.save_dir, card)
    else:
        jobs = _jobs(sources, options.save_dir, finder.without_weights(model_dir).card)
        files = [job.path for job in jobs if job.address is None]
        model = finder.for_images(find, files, options.query, devices)
        card = model.card
    places = places_for(devices, card)
    opener = functools.partial(_open, model, backend)
    is_in_order = options.track or options.count_line or options.patience is not None
    if len(places) < 2 or len(jobs) < 2 or is_in_order:
        records = _predict(opener(*places[:1]), jobs, options)
    else:
        shares = run_ranks(functools.partial(_predict_share, opener, jobs, options), places)
        records = (r for n in range(len(jobs)) for r in shares[n % len(shares)][n // len(shares)])
    names = [job.name for job in jobs]
    return Predictions(_reported(records, len(jobs), options), names, card.class_names)


def _open(model: Path | Exports, backend: str | None, device: str = "auto") -> Pipeline:
    return open_pipeline(model, backend, RunnerOptions.on(device))


def _reported(records: Iterable[Record], total: int, options: Options) -> Iterator[Record]:
    errors, save_dir, sheet = [], options.save_dir, Sheet()
    without_rows: dict[str, bool] = {}
    is_stopped = False
    with contextlib.ExitStack() as stack:

        def opened(path: Path, encoding: str, newline: str | None = None) -> IO[str]:
            staged = stack.enter_context(atomic.staged_file(path))
            return stack.enter_context(staged.open("w", -1, encoding, "backslashreplace", newline))

        bar = stack.enter_context(logging.progress_bar(total, "Predicting"))
        file = opened(save_dir / outputs.RESULTS_FILE, "utf-8") if save_dir else None
        table = None
        if save_dir and options.to == "csv":  # Excel needs the byte-order mark
            table = opened(save_dir / outputs.RESULTS_SHEET, "utf-8-sig", newline="")
        for number, record in enumerate(records):
            if file:
                start = f"{',' if number else '['}\n{outputs.RECORD_INDENT}"
                file.write(start + json.dumps(record.data))
            if table:
                table.write(sheet.lines(record.data["image"], record.rows))
            if "error" in record.data:
                errors.append(record.data["error"])
                is_stopped = "stopped" in record.data
            else:
                name = record.data["image"]
                without_rows[name] = without_rows.get(name, True) and not record.data["predictions"]
            bar.update(not record.data.get("frame"))
            yield record
        if file:
            file.write("\n]\n")
        if table:
            table.write(sheet.ending())
    if empty := [name for name, is_empty in without_rows.items() if is_empty]:
        logging.info(
            f"Nothing reaches the score threshold in {checks.first_few(empty)}. "
            "A lower --score-threshold shows what the model is less sure of."
        )
    if is_stopped:
        logging.info(f"{errors[-1]} The results until then are kept.")
        raise KeyboardInterrupt
    if errors:
        raise DataError(
            f"{len(errors)} of {total} images failed. {' '.join(errors[:_ERRORS_SHOWN])}"
        )


def _predict(pipeline: Pipeline, jobs: list[_Job], options: Options) -> Iterator[Record]:
    following = Following.of(options.track, options.count_line, pipeline.decoder, options.patience)
    if any(job.address is None and videos.is_video(job.path) for job in jobs):
        videos.import_av()  # so that its absence is not found only after all the photos
    track = following.tracker()
    for batch in batches_of(pipeline, jobs, options.query, lambda job: job.path):
        if videos.is_video(batch[0].path):
            job, query, save_dir = batch[0], options.query, options.save_dir
            source = job.path if job.address is None else job.address
            movie = save_dir and save_dir / outputs.MOVIE.format(job.stem)
            frames = drawn_results(pipeline, source, query, following, movie, options.reconnect)
            with contextlib.closing(frames):
                if (yield from _frame_records(frames, job, options)):
                    return
            continue
        results = results_or_errors(pipeline, [job.image for job in batch], options.query)
        for job, result in zip(batch, results, strict=True):
            if isinstance(result, SeveralPagesError):
                pages = page_results(pipeline, job.image, options.query)
                yield from _frame_records(map(following.tracker(), pages), job, options)
                continue
            if isinstance(result, DataError):
                yield _failed(job, result)
                continue
            try:
                result = track(result)
            except TrackingError as error:
                yield _failed(job, error)
                return
            yield _record(result, job, options)


def _failed(job: _Job, error: DataError) -> Record:
    return Record({"image": job.name, "error": str(error)})


def _record(result: Result, job: _Job, options: Options) -> Record:
    data: Entry = {"image": job.name, "predictions": result.to_json()}
    if job.reference:
        data["reference"] = str(job.reference)
    stem = job.stem if result.frame is None else f"{job.stem}_{result.frame:06}"
    if options.save_dir and not videos.is_video(job.path):  # whose frames are drawn as a movie
        drawings.write_picture(options.save_dir, stem, legible_plot(result))
    if options.save_dir and result.label_map is not None:
        data.update(drawings.write_label_maps(options.save_dir, stem, result))
    if options.save_dir and options.to == "geojson":
        data["geojson"] = str(write_geojson(options.save_dir, stem, result))
    if result.frame is not None:
        data["frame"] = result.frame
    if result.seconds is not None:
        data["seconds"] = result.seconds
    if (totals := result.totals) is not None:
        data["counts"] = totals.objects
        data.update({} if totals.crossings is None else {"crossings": totals.crossings})
    return Record(data, result.to_rows() if options.to == "csv" else ())


def _frame_records(
    results: Iterable[Result], job: _Job, options: Options
) -> Generator[Record, None, bool]:
    """Yield a record for each frame or page of a file, and return whether Ctrl-C stopped it."""
    try:
        for result in results:
            yield _record(result, job, options)
    except StoppedError as error:
        yield Record({**_failed(job, error).data, "stopped": True})
        return True
    except DataError as error:
        yield _failed(job, error)
    return False


def _predict_share(
    opener: Callable[[str], Pipeline], jobs: list[_Job], options: Options, rank: Rank
) -> list[list[Record]]:
    pipeline, by_job = opener(rank.device), list[list[Record]]()
    for job in jobs[rank.index :: rank.world_size]:
        by_job.append([])
        for record in _predict(pipeline, [job], options):
            by_job[-1].append(record)
            rank.watchdog.tick()
            if "stopped" in record.data:
                raise KeyboardInterrupt
    return by_job
