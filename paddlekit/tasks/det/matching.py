"""Pairs one image's predicted objects with its true ones, and says why the others have no pair."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.tasks.det.causes import MATCH as MATCH
from paddlekit.tasks.det.causes import MOST, Contact, Leftovers, Pair
from paddlekit.tasks.det.keypoint_similarity import similarities
from paddlekit.tasks.review import Cause

Record = Mapping[str, Any]

SECOND_CLASS = "second_class"
"""Marks a result that gives a better one's object another class. AP ranks it, and counts don't."""


def is_rotated(records: Sequence[Record]) -> bool:
    return any("corners" in record for record in records)


def box_of(record: Record) -> list[float]:
    x, y, width, height = record["bbox"]
    return [float(x), float(y), float(x + width), float(y + height)]


def corners_in(records: Sequence[Record]) -> np.ndarray:
    """Return each record's four corners. An ignored region gives those of its upright box."""
    upright = box_ops.corners(box_ops.from_xywh([record["bbox"] for record in records]), np.eye(3))
    rows = [record.get("corners", box) for record, box in zip(records, upright, strict=True)]
    return np.reshape(rows, (-1, 4, 2))


def _box_areas(
    guesses: Sequence[Record], truths: Sequence[Record]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the area that each guess shares with each truth, and the areas of both."""
    if is_rotated(guesses):
        found, true = map(corners_in, (guesses, truths))
        return (
            rotated.intersections(found[:, None], true),
            rotated.areas(found),
            rotated.areas(true),
        )
    found, true = (box_ops.from_xywh([r["bbox"] for r in side]) for side in (guesses, truths))
    return box_ops.intersections(found[:, None], true), box_ops.areas(found), box_ops.areas(true)


def box_overlaps(
    guesses: Sequence[Record], truths: Sequence[Record]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoUs, and the share of each guess inside each true box, as [guesses, truths].

    A guess with the right keypoints fits whatever its box is, as many labels have no drawn box.
    """
    shared, own, true = _box_areas(guesses, truths)
    overlaps = shared / (own[:, None] + true - shared).clip(1e-9)
    if any("sigmas" in record for record in truths):
        overlaps = np.maximum(overlaps, similarities(guesses, truths))
    return overlaps, shared / own[:, None].clip(1e-9)


def has_masks(guesses: Sequence[Record]) -> bool:
    return any("segmentation" in record for record in guesses)


def contact_of(guesses: Sequence[Record], truths: Sequence[Record]) -> Contact:
    """Measure by the objects' own shapes: their masks, rotated boxes or upright boxes."""
    from faster_coco_eval.core import mask as coco

    if not (truths and has_masks(guesses)):
        return Contact.of(*_box_areas(guesses, truths))
    found, true = ([record["segmentation"] for record in side] for side in (guesses, truths))
    own, areas = (np.array(coco.area(side), float) for side in (found, true))
    inside = np.asarray(coco.iou(found, true, [1] * len(true)))  # as it is defined for a crowd
    return Contact.of(inside * own[:, None], own, areas)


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

    def with_guesses(self, rows: Sequence[int]) -> "Scene":
        guesses, kept = [self.guesses[row] for row in rows], np.array(rows, int)
        return self._replace(guesses=guesses, classes=self.classes[kept], scores=self.scores[kept])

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


def hits_in(scene: Scene, is_meant: np.ndarray) -> tuple[list[Pair], list[int]]:
    """Return the hits among the guesses that `is_meant` marks, and the rows of the false alarms.

    A guess on a crowd or a difficult object of its class is neither.
    """
    rows, is_open = np.flatnonzero(is_meant).tolist(), scene.is_required.copy()
    overlaps = scene.with_guesses(rows).overlaps()
    overlaps *= scene.classes[rows, None] == scene.true_classes
    is_near, hits = overlaps >= MATCH, []
    is_false = ~(is_near & ~scene.is_required).any(axis=1)
    for place in np.flatnonzero((is_near & is_open).any(axis=1)).tolist():
        left = overlaps[place] * is_open
        if left[truth := int(left.argmax())] >= MATCH:
            hits.append(Pair(None, truth, rows[place], (truth,), float(left[truth])))
            is_open[truth] = is_false[place] = False
    return hits, [row for row, is_kept in zip(rows, is_false, strict=True) if is_kept]


def pairs_in(scene: Scene, is_meant: np.ndarray) -> list[Pair]:
    """Pair off the required truths and the guesses that `is_meant` marks, bar those on crowds."""
    pairs, false = hits_in(scene, is_meant)
    is_open = scene.is_required.copy()
    is_open[[pair.under[0] for pair in pairs]] = False
    if false:
        guesses = [scene.guesses[row] for row in false]
        contact = Contact(*(part * ~scene.is_crowd for part in contact_of(guesses, scene.truths)))
        boxes = None
        if has_masks(guesses):
            boxes = box_overlaps(guesses, scene.truths)[0] * ~scene.is_crowd
        is_alike = scene.classes[false, None] == scene.true_classes
        leftovers = Leftovers(false, contact, boxes, is_alike, is_open)
        pairs += leftovers.pairs()
        is_open = leftovers.is_open
    return pairs + _misses(scene, is_meant, np.flatnonzero(is_open).tolist(), pairs)


def faint_scores(scene: Scene, is_meant: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """Return, for those truths, the best score of a guess that would be a hit if it counted."""
    faint = scene.with_guesses(np.flatnonzero(~is_meant & scene.is_first_class).tolist())
    fits = box_overlaps(faint.guesses, [scene.truths[row] for row in rows])[0] >= MATCH
    fits &= faint.classes[:, None] == scene.true_classes[list(rows)]
    return (fits * faint.scores[:, None]).max(axis=0, initial=0)


def _misses(scene: Scene, is_meant: np.ndarray, rows: list[int], pairs: list[Pair]) -> list[Pair]:
    """Tell the truths that lie in a box over several, or scored too low, from those not seen."""
    if not rows:
        return []
    merged = {row for pair in pairs if pair.cause is Cause.MERGED for row in pair.under}
    meant = scene.with_guesses(np.flatnonzero(is_meant).tolist())
    is_in_one = contact_of(meant.guesses, [scene.truths[row] for row in rows]).covered >= MOST
    is_in_one &= meant.classes[:, None] == scene.true_classes[rows]
    is_faint, causes = faint_scores(scene, is_meant, rows) > 0, []
    for place, row in enumerate(rows):
        if row in merged or (is_in_one[:, place].any() and not is_faint[place]):
            causes.append(Cause.MERGED)
        else:
            causes.append(Cause.FAINT if is_faint[place] else Cause.MISSED)
    return [Pair(cause, row, None) for cause, row in zip(causes, rows, strict=True)]
