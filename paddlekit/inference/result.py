"""What a model found in one image."""

import collections
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import cv2
import numpy as np
from typing_extensions import Self

from paddlekit.errors import DataError, MissingDependencyError, UsageError
from paddlekit.inference.task_attributes import TaskAttributes
from paddlekit.io import atomic, workspaces
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    encoded,
    read_image,
    reduced_jpeg,
    source_name,
    write_image,
)
from paddlekit.io.maps import features, geo
from paddlekit.runtime import checks, stack
from paddlekit.stored import outputs
from paddlekit.structures.fields import Columns, Fields
from paddlekit.viz.legends import Plot
from paddlekit.viz.predictions import PICTURE_SUFFIXES

Rows = int | np.integer | slice | str | Sequence[int] | Sequence[bool] | Sequence[str] | np.ndarray

Entry = dict[str, Any]  # one row as plain data, whose keys depend on the task

_LEGIBLE_SIDE, _NOTEBOOK_SIDE, _LARGE_PICTURE_SIDE = 320, 640, 4096
_MOST_CLASSES_PRINTED = 8
_drawn_from: dict[Path, Path | None] = {}  # the image of each drawing that this process has saved


class Totals(NamedTuple):
    """What tracking has counted up to a frame, by class."""

    objects: dict[str, int]
    """Each object once, however many frames it is in."""
    crossings: dict[str, dict[str, int]] | None = None
    """'in' is to the right of the way from the line's first point to its second, 'out' back."""
    line: np.ndarray | None = None

    def in_words(self) -> dict[str, str]:
        ways = {n: f", {c['in']} in, {c['out']} out" for n, c in (self.crossings or {}).items()}
        return {name: f"{count} seen{ways.get(name, '')}" for name, count in self.objects.items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(TaskAttributes["Result"]):
    """A row for each object or class that was found, the best first.

    `class_ids`, `class_names`, `scores`, `boxes` and `masks` are arrays with an item for each row,
    or None where the task has no such thing. It indexes like them, and by a class's name:

        result = model("photo.jpg")
        result[result.scores > 0.8].counts()
        result["helmet"][:3].save("best.jpg")
    """

    names: np.ndarray
    """The name of each class that the model knows, by id."""
    size: tuple[int, int]
    """The image's width and height."""
    path: Path | None = None
    """The image's or video's file, if it has one."""
    reference: Path | None = None
    """For a pair of files, the first. `path` is then the second, on which the result is drawn."""
    frame: int | None = None
    """Its number in the video, from 0."""
    seconds: float | None = None
    """The time of a video's frame, counted from the first frame."""
    track_ids: np.ndarray | None = None
    """With tracking, a number for each row that its object keeps from frame to frame."""
    totals: Totals | None = None
    """With tracking, the counts so far."""
    _source: ImageSource | None = None
    _reading: DecodeOptions = DecodeOptions(None)  # noqa: RUF009 - immutable
    _small: np.ndarray | None = None  # a shrunken copy of the image, to draw on
    _needs_legend: ClassVar[bool] = False  # whether the picture says nothing without it

    # What each task's result defines.

    @property
    def class_ids(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def scores(self) -> np.ndarray | None:
        """Each row's score, from 0 to 1. The rows of a label map have none."""
        return None

    @property
    def boxes(self) -> np.ndarray | None:
        """[rows, 4], as x1, y1, x2, y2 on the edges of the image's pixels."""
        return None

    def _take(self, rows: np.ndarray) -> Self:
        raise NotImplementedError

    def _fields(self) -> Fields:
        """What each row has besides its class, score and box. All written forms follow from it."""
        return {}

    def _common_columns(self) -> Columns:
        """The keys that each entry of `to_json` begins with."""
        ids, names = self.class_ids.tolist(), self.class_names.tolist()
        scores = {} if self.scores is None else {"score": self.scores.tolist()}
        return {"category_id": ids, "category": names, **scores}

    def _drawing(self, long_side: int | None, has_legend: bool) -> Plot:
        """The picture, and its legend. Words that a legend shows need not be in the picture."""
        raise NotImplementedError

    def _legible_side(self) -> int | None:
        """The side to which a tiny image is enlarged, by a whole factor, so that words fit."""
        side = max(self.size)
        return side * -(-_LEGIBLE_SIDE // side) if side < _LEGIBLE_SIDE else None

    def plot(self, long_side: int | None = None, *, legend: bool | None = None) -> np.ndarray:
        """The image with the rows drawn on it, as a BGR array.

        Args:
            long_side: Scale the image to this. A legend or a classifier's caption adds to it.
            legend: Whether to add, under the image, each class's colour with its count or share.
                By default only a label map has one.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> picture = result.plot(long_side=640, legend=True)
        """
        has_legend = self._needs_legend if legend is None else legend
        drawing = self._drawing(long_side, has_legend)
        return drawing.with_legend() if has_legend else drawing.picture

    def to_json(self) -> list[Entry]:
        """The rows as the command line and the server give them, under PaddleX's keys.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> boxes = [row["bbox"] for row in result.to_json()]
        """
        columns = self._common_columns()
        for field, values in self._fields().items():
            columns.update(field.to_json(values, self.size))
        if self.track_ids is not None:
            columns["track_id"] = self.track_ids.tolist()
        return entries_of(columns)

    def shapes(self) -> Iterator[features.Shape]:
        """Polygons in the image's pixels, each with its properties."""
        width, height = self.size
        whole = np.array([[0, 0], [width, 0], [width, height], [0, height]])
        return ((properties, [[whole]]) for properties in self._properties())

    # What follows from those.

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """What the task adds to each row, such as `masks`, by name. Each is an attribute too."""
        return {own.name: own.for_users(rows, self.size) for own, rows in self._fields().items()}

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt attribute

        def __getattr__(self, name):
            fields = {} if name.startswith("_") else self._fields()
            for field, values in fields.items():
                if field.name == name:
                    return field.for_users(values, self.size)
            return object.__getattribute__(self, name)

    def _properties(self) -> list[dict[str, object]]:
        kept = "class_id", "class_name", "score", "track_id"
        return [{key: row[key] for key in kept if key in row} for row in self.to_rows()]

    def _backdrop(self, long_side: int | None) -> np.ndarray:
        """The image to draw on. It may come shrunk, to no less than that side."""
        if long_side is not None:
            checks.whole_number("long_side", long_side)
        if long_side and (reduced := self._reduced(long_side)) is not None:
            return reduced
        if self._source is None or not geo.is_large(self._source):
            return self.image
        with geo.windows_of(self._source, self._reading) as windows:
            return windows.shrunk(long_side or _LARGE_PICTURE_SIDE)

    def _reduced(self, long_side: int) -> np.ndarray | None:
        """Decodes a large JPEG small, which is faster. Twice `long_side` keeps it sharp."""
        if self._small is not None or not isinstance(self._source, str | os.PathLike):
            return self._small
        reading = self._reading._replace(channels=self._reading.channels or 3)
        reduced = reduced_jpeg(os.fspath(self._source), reading, 2 * long_side)
        return reduced[0] if reduced and reduced[1] == self.size else None

    def to_geojson(self) -> dict[str, Any]:
        """A polygon for each row, or each region of a label map, with its `area`.

        For an image that lies on a map, they are in its CRS, and `area` is in square metres of
        ground. For any other image, both are in pixels.
        """
        place = geo.place_of(self._source)
        found = list(features.features_of(self.shapes(), place))
        return {**features.collection_head(place), "features": found}

    @property
    def class_names(self) -> np.ndarray:
        return self.names[self.class_ids]

    @property
    def image(self) -> np.ndarray:
        """The pixels, in BGR if a photo's. A file is read again, so that a result stays small."""
        if self._source is None:
            raise UsageError("This result has no image.")
        pixels = read_image(self._source, self._reading)
        if pixels.shape[1::-1] != self.size:
            raise DataError(f"{source_name(self._source)} has changed. Predict it again.")
        return pixels

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, rows: Rows) -> Self:
        chosen = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        if not isinstance(chosen, slice) and not chosen.size:
            chosen = slice(0)
        elif not isinstance(chosen, slice) and isinstance(chosen.flat[0], str):
            for name in set(chosen.tolist()) - set(self.names.tolist()):
                hint = checks.did_you_mean(name, self.names)
                raise UsageError(f"The model has no class {name!r}.{hint}")
            chosen = np.isin(self.class_names, chosen)
        taken = self._take(kept := np.arange(len(self))[chosen])
        return taken if self.track_ids is None else replace(taken, track_ids=self.track_ids[kept])

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, class_name: object) -> bool:
        return class_name in self.class_names.tolist()

    def counts(self) -> dict[str, int]:
        """How many rows each class has, the commonest first. For a label map, how many pixels.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> circles = result.counts().get("circle", 0)
        """
        return dict(collections.Counter(self.class_names.tolist()).most_common())

    def crops(self, margin: int = 0) -> list[np.ndarray]:
        """The pixels in each box.

        Args:
            margin: Up to this many more on every side.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> pieces = result.crops(margin=4)
        """
        if (boxes := self.boxes) is None:
            raise UsageError("This result has no boxes to crop. `result.image` is the whole image.")
        image, margin = self.image, checks.whole_number("margin", margin, 0)
        starts = (np.floor(boxes[:, :2]) - margin).clip(0, np.subtract(self.size, 1))
        ends = (np.ceil(boxes[:, 2:]) + margin).clip(starts + 1, self.size)
        windows = np.hstack([starts, ends]).astype(int).tolist()
        return [image[y1:y2, x1:x2].copy() for x1, y1, x2, y2 in windows]

    def save(self, path: PathLike | None = None) -> Path:
        """Write the drawing with its legend, and return the path. A tiny image is enlarged.

        Args:
            path: A file, or a folder for `visualize_<name>.jpg`. By default this folder.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> path = result.save("found.jpg")
        """
        target = Path(path or ".")
        if target.is_dir() or not target.suffix:
            target = self._place_in(target)
            content = encoded(legible_plot(self), target)
            atomic.write_file(target, outputs.marked_jpeg(content))  # so it is never read as data
            return target
        if target.suffix.lower() not in PICTURE_SUFFIXES:
            raise UsageError(f"{target} must end in one of {', '.join(PICTURE_SUFFIXES)}.")
        if self.path and target.resolve() == self.path.resolve():
            raise UsageError(f"{target} is the image itself. Choose another name.")
        write_image(target, legible_plot(self))
        return target

    def _place_in(self, folder: Path) -> Path:
        """A name for the drawing, numbered so that it replaces no user's file or other drawing."""
        stem = workspaces.shortened(self.path.stem[:80], 200) if self.path else str(time.time_ns())
        stem += "" if self.frame is None else f"_{self.frame:06}"
        source, number = self.path and self.path.resolve(), 1
        while True:
            target = folder / outputs.PICTURE.format(stem if number == 1 else f"{stem}_{number}")
            is_free = not os.path.lexists(target) or (
                outputs.is_output(target) and target.resolve() != source
            )
            if is_free and _drawn_from.setdefault(target.resolve(), source) == source:
                return target
            number += 1

    def to_rows(self) -> list[Entry]:
        """A flat dictionary for each row, as `csv.DictWriter` and `pandas.DataFrame` take them.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> rows = result.to_rows()
        """
        columns: Columns = {
            "class_id": self.class_ids.tolist(),
            "class_name": self.class_names.tolist(),
        }
        if self.scores is not None:
            columns["score"] = self.scores.tolist()
        if (boxes := self.boxes) is not None:
            columns.update(zip(("x1", "y1", "x2", "y2"), boxes.T.tolist(), strict=True))
        for field, values in self._fields().items():
            columns.update(field.columns(values, self.size))
        if self.track_ids is not None:
            columns["track_id"] = self.track_ids.tolist()
        place: dict[str, object] = {"path": self.path and str(self.path)}
        if self.reference is not None:
            place["reference"] = str(self.reference)
        if self.frame is not None:
            place["frame"] = self.frame
        if self.seconds is not None:
            place["seconds"] = self.seconds
        return [{**place, **row} for row in entries_of(columns)]

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, or without boxes a `supervision.Classifications`.

        Example:
            >>> result = pdx.load_model("detector/best_model")("photo.jpg")
            >>> detections = result.to_supervision()
        """
        if not stack.is_installed("supervision"):
            raise MissingDependencyError("This needs supervision. Run: pip install supervision")
        import supervision

        if (boxes := self.boxes) is None:
            return supervision.Classifications(self.class_ids, self.scores)
        data = {"class_name": self.class_names.astype(str), **self.fields}
        masks = data.pop("masks") if "masks" in data else self.masks
        if "corners" in data:
            data["xyxyxyxy"] = data.pop("corners")
        return supervision.Detections(
            boxes, masks, self.scores, self.class_ids, self.track_ids, data
        )

    def _findings(self) -> list[str]:
        return [f"{count} {name}" for name, count in self.counts().items()]

    def summary(self) -> str:
        """What was found, in a few words."""
        return checks.first_few(self._findings(), _MOST_CLASSES_PRINTED) or "nothing"

    def __repr__(self) -> str:
        name = self.path.name if self.path else "an image"
        frame = "" if self.frame is None else f" #{self.frame}"
        return f"<Result of {name}{frame}, {self.size[0]}x{self.size[1]}: {self.summary()}>"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        side = _NOTEBOOK_SIDE if max(self.size) > _NOTEBOOK_SIDE else self._legible_side()
        return cv2.imencode(".png", self.plot(side, legend=True))[1].tobytes()


def entries_of(columns: Columns) -> list[Entry]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def paddlex_entries(result: Result) -> list[Entry]:
    """The dictionaries that PaddleX's `predict` gives, one for each row."""
    columns = result._common_columns()
    for field, values in result._fields().items():
        columns.update(field.to_paddlex(values, result.size))
    return entries_of(columns)


def legible_plot(result: Result) -> np.ndarray:
    """The drawing that is saved for people to look at. It has its legend, and is never tiny."""
    return result.plot(result._legible_side(), legend=True)


def drawing_of(result: Result, long_side: int | None) -> Plot:
    """The picture and its legend apart, for a page that writes the legend itself."""
    return result._drawing(long_side, True)


def plot_again(result: Result, long_side: int, kept: dict[object, np.ndarray | None]) -> np.ndarray:
    """Plots a result whose image is drawn often. `kept` caches the decoded image."""
    if result.path not in kept:
        kept[result.path] = result._reduced(long_side)
    return replace(result, _small=kept[result.path]).plot(long_side)


def with_source(result: Result, source: ImageSource, reading: DecodeOptions) -> Result:
    """A copy of `result` that knows its image. For a stack of images, that is the last one."""
    if isinstance(source, tuple):
        if len(source) == 2 and isinstance(source[0], str | os.PathLike):
            result = replace(result, reference=Path(source[0]))
        source = source[-1]
    if isinstance(source, str | os.PathLike):
        result, source = replace(result, path=Path(source)), Path(source).absolute()
    return replace(result, _source=source, _reading=reading._replace(channels=None))
