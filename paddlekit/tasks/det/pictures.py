"""Draws a detector's hits and mistakes on an image, with close-ups of the small ones."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.causes import MOST, NEAR, Pair
from paddlekit.tasks.det.matching import Record, Scene, box_of, corners_in, is_rotated
from paddlekit.tasks.review import Cause, Error
from paddlekit.viz import zoom
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.pages import FALSE_ALARM, HIT, IGNORED, MISS, PICTURE_SIDE
from paddlekit.viz.predictions import displayable

_FRAME = (255, 255, 255)


class Outcome(NamedTuple):
    """What a model made of one image, whose `shape` is its height and width."""

    scene: Scene
    pairs: Sequence[Pair]
    errors: Sequence[Error]
    labels: Sequence[str]
    shape: tuple[int, int] | None

    def marked(self) -> tuple[Instances, list[Mark]]:
        """Hits get no caption, which leaves room for the errors'."""
        scene = self.scene
        optional = {
            tuple(r["bbox"]): r for r in itertools.compress(scene.truths, ~scene.is_required)
        }
        drawn = [(record, Mark(IGNORED.bgr)) for record in optional.values()]
        for cause, truth, guess, *_ in sorted(self.pairs, key=lambda pair: bool(pair.cause)):
            if cause and truth is not None:
                number = scene.true_classes[truth]
                name = self.labels[number] if guess is None else ""
                drawn.append((scene.truths[truth], Mark(MISS.bgr, name, f"class {number}")))
            if guess is not None:
                number, score = scene.classes[guess], f" {scene.scores[guess]:.2f}"
                false = Mark(FALSE_ALARM.bgr, self.labels[number], f"class {number}", score)
                drawn.append((scene.guesses[guess], false if cause else Mark(HIT.bgr)))
        return as_instances([record for record, _ in drawn]), [mark for _, mark in drawn]

    def places(self) -> list[tuple[Error, list[float]]]:
        """List each error with a box around all that it concerns, with the causes in turns."""
        by_cause: dict[Cause, list[tuple[Error, list[float]]]] = {}
        wrong = (pair for pair in self.pairs if pair.cause)
        for pair, error in zip(wrong, self.errors, strict=True):
            under = (box_of(self.scene.truths[row]) for row in pair.under)
            around = zoom.around([error.box, *under])
            by_cause.setdefault(error.cause, []).append((error, around))
        turns = itertools.zip_longest(*sorted(by_cause.values(), key=len, reverse=True))
        return [place for turn in turns for place in turn if place]


def as_instances(records: Sequence[Record]) -> Instances:
    boxes = box_ops.from_xywh([record["bbox"] for record in records])
    corners, masks = corners_in(records) if is_rotated(records) else None, None
    if records and all(isinstance(record.get("segmentation"), dict) for record in records):
        masks = mask_array(Mask(RLE.of_coco(record["segmentation"])) for record in records)
    return Instances(boxes, np.arange(len(records)), masks, corners=corners)


def _close_up(
    image: np.ndarray, box: Sequence[float], objects: Instances, marks: Sequence[Mark]
) -> np.ndarray:
    """Only what is in `box` keeps its caption, so that it stands out from other mistakes."""
    is_meant = box_ops.share_inside(objects.boxes, np.array([box])) >= MOST
    marks = [m if own else m._replace(name="") for m, own in zip(marks, is_meant, strict=True)]
    return zoom.close_up(image, zoom.window_around(box, image.shape[1::-1]), objects, marks)


def with_close_ups(source: ImageSource, outcome: Outcome, most: int) -> dict[str, np.ndarray]:
    """Draw the whole image, and at `most` so many of the errors that are too small to see in it."""
    image, (objects, marks) = displayable(source, outcome.shape), outcome.marked()
    size, windows, close = image.shape[1::-1], list[zoom.Window](), {}
    for error, box in outcome.places():
        if len(windows) < most and zoom.is_too_small(error.box, size):
            is_shown = box_ops.share_inside(np.array([box]), np.reshape(windows, (-1, 4))) >= MOST
            if not is_shown[0]:
                windows.append(zoom.window_around(box, size))
                title = f"{len(windows)}. {error.why}, {zoom.place_of(error.box)}"
                close[title] = _close_up(image, box, objects, marks)
    if not windows:
        return {"": draw_marks(image, objects, marks, PICTURE_SIDE)}
    # On the whole image, a small object's caption would hide it and its neighbours.
    marks = [
        mark._replace(name="") if zoom.is_too_small(box, size) else mark
        for box, mark in zip(objects.boxes.tolist(), marks, strict=True)
    ]
    picture = draw_marks(image, objects, marks, PICTURE_SIDE)
    frames = np.array(windows) * PICTURE_SIDE / max(size)
    numbers = [Mark(_FRAME, str(number)) for number, _ in enumerate(frames, 1)]
    picture = draw_marks(picture, Instances(frames, np.arange(len(frames))), numbers, PICTURE_SIDE)
    return {"The whole image": picture, **close}


def compared(source: ImageSource, outcomes: Mapping[str, Outcome]) -> dict[str, np.ndarray]:
    """Draw each model's outcome. If they differ in something small, all zoom to that one place."""
    fewest, *_, most = sorted(outcomes.values(), key=lambda outcome: len(outcome.errors))
    image, shared = (
        displayable(source, most.shape),
        np.reshape([e.box for e in fewest.errors], (-1, 4)),
    )
    size, places = image.shape[1::-1], most.places()
    own = [p for p in places if box_ops.iou(np.array(p[0].box), shared).max(initial=0) < NEAR]
    for error, box in (own or places)[:1]:
        if zoom.is_too_small(error.box, size):
            return {
                f"{title}. Close-up {zoom.place_of(error.box)}": _close_up(
                    image, box, *one.marked()
                )
                for title, one in outcomes.items()
            }
    return {
        title: draw_marks(image, *one.marked(), PICTURE_SIDE) for title, one in outcomes.items()
    }
