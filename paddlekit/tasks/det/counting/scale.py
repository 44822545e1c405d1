"""Whether a large image is a larger scene than the training images, or has only more pixels.

A larger scene shows its objects in tiles, and a camera with more pixels shows them in the whole
image. At the wrong scale a detector finds little, and is barely sure of what it finds.
"""

from dataclasses import dataclass

import numpy as np

from paddlekit.inference.decoder import LargeImage, Tiles
from paddlekit.inference.scales import spread_order
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.nms import merged, reaches
from paddlekit.tasks.det.tiling import Detect, joined_looks, looks_at, uncovered, windows_of

_Looks = dict[int, tuple[Instances, Instances]]  # by window, its whole and its cut objects

# A row's sureness is the log of how far its odds exceed those of its threshold. False alarms lie
# just above 0, and objects at the learned scale far above it.
SURE, DOUBTFUL = 1.5, 0.3
NEARLY_AS_SURE = 0.7
PIECES_OF_AN_OBJECT = 3  # about how many tiles see an object that none of them holds
# How many tiles are tried against a whole image that shows sure objects, or only less sure ones.
TRIAL_WHEN_SURE, TRIAL_WHEN_UNSURE = 2, 8
SAME_OBJECT, INSIDE = 0.3, 0.8  # an IoU, and a share of a box's area


@dataclass(frozen=True)
class ScaleChoice:
    """Chooses between the whole image and tiles.

    `thresholds` are the model's own, so that no caller's threshold changes the choice.
    """

    detect: Detect
    thresholds: np.ndarray
    iou_threshold: float

    def in_tiles(self, whole: Instances, scene: LargeImage) -> tuple[Instances, Tiles] | None:
        """The objects and the tiles that showed them, or None if the `whole` image is right."""
        best, choice = whole, None
        for tiles in scene.tilings:
            passing, windows = self._passing(best), windows_of(np.array(scene.size), tiles)
            order = _most_promising_first(windows, whole)
            # A few tiles can confirm a result. Objects that nothing has shown yet may be anywhere,
            # so only all the tiles can rule those out.
            count = len(order)
            if len(passing):
                is_sure = self._sureness(passing).mean() >= SURE
                count = TRIAL_WHEN_SURE if is_sure else TRIAL_WHEN_UNSURE
            looks = self._looks(scene, tiles, windows, order[:count])
            if count < len(order):
                if not self._shows_surer_objects(self._uncut(looks), passing):
                    continue
                looks.update(self._looks(scene, tiles, windows, order[count:]))
            seen = self._uncut(looks)
            if self._are_tiles_right(seen, passing, looks):
                in_order = [looks[number] for number in range(len(windows))]
                overview = _unexplained(whole, seen)
                best = joined_looks(in_order, overview, tiles, scene.size, self.iou_threshold)
                choice = best, tiles
        return choice

    def _looks(
        self, scene: LargeImage, tiles: Tiles, windows: np.ndarray, numbers: list[int]
    ) -> _Looks:
        looks = looks_at(scene.pixels(), windows[numbers], tiles, self.detect)
        return dict(zip(numbers, looks, strict=True))

    def _uncut(self, looks: _Looks) -> Instances:
        """A piece at a tile's edge is no evidence, since enlarged objects are all in pieces."""
        return merged([self._passing(uncut) for uncut, _ in looks.values()], self.iou_threshold)

    def _passes(self, found: Instances) -> np.ndarray:
        return reaches(found.confidence, found.classes, self.thresholds)

    def _passing(self, found: Instances) -> Instances:
        return found[self._passes(found)]

    def _sureness(self, passing: Instances) -> np.ndarray:
        both = np.clip([passing.confidence, self.thresholds[passing.classes]], 0.01, 0.999)
        own, least = np.log(both / (1 - both))
        return own - least

    def _shows_surer_objects(self, seen: Instances, known: Instances) -> bool:
        """Whether tiles have `seen` new objects, and are about as sure as of those `known`."""
        new = self._sureness(_unlike(seen, known))
        usual = self._sureness(known).mean() if len(known) else 0.0
        return len(new) > 0 and new.mean() >= max(DOUBTFUL, NEARLY_AS_SURE * usual)

    def _are_tiles_right(self, seen: Instances, known: Instances, looks: _Looks) -> bool:
        """Whether the objects that only tiles show outweigh those too large for them.

        Those are the ones that only the whole image shows, and those that tiles show in pieces.
        """
        pieces = self._passing(Instances.joined([cut for _, cut in looks.values()]))
        strays = self._sureness(uncovered(pieces, seen))
        if not len(known) and len(strays) and strays.mean() >= SURE:
            return True  # the scene's few objects happen to lie on the tiles' edges
        gained, lost = (self._sureness(_unlike(*pair)) for pair in ((seen, known), (known, seen)))
        outweighs = gained.sum() > lost.sum() + strays.sum() / PIECES_OF_AN_OBJECT
        return bool(outweighs) and self._shows_surer_objects(seen, known)


def _unlike(found: Instances, others: Instances) -> Instances:
    """The objects that are none of the `others`, of any class, nor a detail of a surer one."""
    is_new = np.ones(len(found), bool)
    for own, other in box_ops.meeting_pairs(found.boxes, others.boxes):
        first, second = found.boxes[own], others.boxes[other]
        is_detail = box_ops.intersections(first, second) > INSIDE * box_ops.areas(first)
        is_detail &= found.confidence[own] < others.confidence[other]
        is_new[own[is_detail | (box_ops.iou(first, second) > SAME_OBJECT)]] = False
    return found[is_new]


def _unexplained(whole: Instances, seen: Instances) -> Instances:
    """Drops the whole image's boxes that overlap a surer object which the tiles have `seen`."""
    is_left = np.ones(len(whole), bool)
    for own, other in box_ops.meeting_pairs(whole.boxes, seen.boxes):
        is_left[own[whole.confidence[own] < seen.confidence[other]]] = False
    return whole[is_left]


def _most_promising_first(windows: np.ndarray, whole: Instances) -> list[int]:
    """The windows' numbers. Objects too small to be found still leave some scores behind."""
    promise = np.zeros(len(windows))
    for window, row in box_ops.meeting_pairs(windows, whole.boxes):
        np.add.at(promise, window, whole.confidence[row])
    spread = spread_order(len(windows))  # for those that tie
    return spread[np.argsort(-promise[spread], kind="stable")].tolist()
