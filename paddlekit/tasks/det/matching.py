"""Pairs one image's predicted objects with its true ones, and says why the others have no pair."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.tasks.review import Cause

Record = Mapping[str, Any]

MATCH, NEAR = 0.5, 0.1  # IoUs: of a hit, and of a box that is at least on the object
SECOND_CLASS = "second_class"
"""Marks a result that gives a better one's object another class. AP ranks it, and counts don't."""


def is_rotated(records: Sequence[Record]) -> bool:
    return any("corners" in record for record in records)


def corners_in(records: Sequence[Record]) -> np.ndarray:
    """Return each record's four corners. An ignored region gives those of its upright box."""
    upright = box_ops.corners(box_ops.from_xywh([record["bbox"] for record in records]), np.eye(3))
    rows = [record.get("corners", box) for record, box in zip(records, upright, strict=True)]
    return np.reshape(rows, (-1, 4, 2))


def box_overlaps(
    guesses: Sequence[Record], truths: Sequence[Record]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoUs, and the share of each guess inside each true box, as [guesses, truths]."""
    if is_rotated(guesses):
        found, true = map(corners_in, (guesses, truths))
        shared, own = rotated.intersections(found[:, None], true), rotated.areas(found)[:, None]
        union = own + rotated.areas(true) - shared
    else:
        found, true = (box_ops.from_xywh([r["bbox"] for r in side]) for side in (guesses, truths))
        shared, own = box_ops.intersections(found[:, None], true), box_ops.areas(found)[:, None]
        union = own + box_ops.areas(true) - shared
    return shared / union.clip(1e-9), shared / own.clip(1e-9)


class Scene(NamedTuple):
    """COCO's records of one image, the predictions best first. Classes are ids from 0."""

    truths: Sequence[Record]
    guesses: Sequence[Record]
    true_classes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    is_crowd: np.ndarray
    is_required: np.ndarray  # neither a crowd nor difficult

    @property
    def is_scored(self) -> np.ndarray:
        """Which true objects AP counts. COCO knows no difficult ones, and DOTA leaves them out."""
        return self.is_required if is_rotated(self.truths) else ~self.is_crowd

    @property
    def is_first_class(self) -> np.ndarray:
        """Which guesses prediction would give, if they pass their thresholds."""
        return np.array([SECOND_CLASS not in record for record in self.guesses], bool)

    def overlaps(self, field: str = "bbox") -> np.ndarray:
        """Return [guesses, truths] IoUs. For a crowd, that is the share of the guess inside it."""
        from faster_coco_eval.core import mask as coco

        if not (self.guesses and self.truths):
            return np.zeros((len(self.guesses), len(self.truths)))
        if field == "bbox":
            iou, inside = box_overlaps(self.guesses, self.truths)
            return np.where(self.is_crowd, inside, iou)
        shapes = [[record[field] for record in side] for side in (self.guesses, self.truths)]
        return np.asarray(coco.iou(*shapes, self.is_crowd.astype(int).tolist()))


def scenes_of(details: Record) -> list[Scene]:
    """Split an evaluation's details by image. A guess's record includes any mask that it has."""
    truth, results = details["gt"], details["bbox"]
    if "mask" in details:
        results = [box | mask for box, mask in zip(results, details["mask"], strict=True)]
    ids = {category["id"]: number for number, category in enumerate(truth["categories"])}
    known, found = collections.defaultdict(list), collections.defaultdict(list)
    for record in truth["annotations"]:
        known[record["image_id"]].append(record)
    for record in sorted(results, key=lambda record: -record["score"]):
        found[record["image_id"]].append(record)
    return [
        Scene(
            truths := known[image["id"]],
            guesses := found[image["id"]],
            np.array([ids[record["category_id"]] for record in truths], np.int64),
            np.array([ids[record["category_id"]] for record in guesses], np.int64),
            np.array([record["score"] for record in guesses]),
            np.array([record.get("iscrowd") for record in truths], bool),
            np.array([not (r.get("iscrowd") or r.get("difficult")) for r in truths], bool),
        )
        for image in truth["images"]
    ]


class Pair(NamedTuple):
    """Rows of a Scene, either of which may be None. A hit has no cause."""

    cause: Cause | None
    truth: int | None
    guess: int | None


def _nearest(overlaps: np.ndarray, is_allowed: np.ndarray, least: float) -> int | None:
    allowed = np.where(is_allowed, overlaps, 0)
    return int(allowed.argmax()) if allowed.max(initial=0) >= least else None


def pairs_in(scene: Scene, is_meant: np.ndarray) -> list[Pair]:
    """Pair off the required truths and the guesses that `is_meant` marks, bar those on crowds."""
    overlaps, is_open = scene.overlaps(), scene.is_required.copy()
    is_alike = scene.classes[:, None] == scene.true_classes
    pairs, waiting = [], np.flatnonzero(is_meant).tolist()

    def pair_off(cause: Cause | None, fits: np.ndarray, least: float) -> None:
        may_pair = (fits & is_open & (overlaps >= least)).any(axis=1).tolist()
        for guess in [guess for guess in waiting if may_pair[guess]]:
            if (truth := _nearest(overlaps[guess], fits[guess] & is_open, least)) is not None:
                pairs.append(Pair(cause, truth, guess))
                waiting.remove(guess)
                is_open[truth] = False

    pair_off(None, is_alike, MATCH)
    is_excused = ((overlaps >= MATCH) & is_alike & ~scene.is_required).any(axis=1)
    waiting[:] = [guess for guess in waiting if not is_excused[guess]]
    pair_off(Cause.CONFUSED, ~is_alike, MATCH)
    pair_off(Cause.LOOSE, is_alike, NEAR)
    is_second = ((overlaps >= MATCH) & scene.is_required).any(axis=1)
    pairs += [Pair(Cause.DOUBLE if is_second[n] else Cause.FALSE, None, n) for n in waiting]
    return pairs + [Pair(Cause.MISSED, truth, None) for truth in np.flatnonzero(is_open).tolist()]
