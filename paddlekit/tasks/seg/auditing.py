"""Finds regions whose class in a mask is probably wrong."""

from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.result import Result
from paddlekit.structures.sample import IGNORE_LABEL, Instances
from paddlekit.tasks.auditing import LISTED, SUGGESTED, Auditor, Suspect
from paddlekit.tasks.seg.datasets import SegmentationDataset
from paddlekit.tasks.seg.transforms.steps import TRANSFORMS
from paddlekit.viz import zoom
from paddlekit.viz.detections import Mark, draw_marks
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import PICTURE_SIDE
from paddlekit.viz.predictions import displayable

_SIDE = 512  # larger maps are compared at this size
_EDGE = np.ones((5, 5), np.uint8)  # a thinner difference is only about where an outline runs
_NOTABLE = 0.005  # of an image: the area at which a region's size gives half of the full score
_MOST_IN_AN_IMAGE = 3
_LEAST_SHOWN = 0.0005  # A smaller share would read 0.0%.


class _Region(NamedTuple):
    image_index: int
    given: int
    seen: int
    share: float
    weight: float  # its share of the image, or in a tiled image of a part that is `_SIDE` wide
    box: tuple[float, ...]


def _near(is_marked: np.ndarray) -> np.ndarray:
    return cv2.dilate(is_marked.view(np.uint8), _EDGE) > 0


class MapAuditor(Auditor):
    legend = (SUGGESTED._replace(name="where the model sees another class"),)

    def __init__(self, found: FolderData) -> None:
        super().__init__(found)
        masks = SegmentationDataset(self.entries, self.labels, TRANSFORMS.plain())
        self._masks = masks.for_model(self.labels, IGNORE_LABEL)
        self._confusion = np.zeros((len(self.labels), len(self.labels)))
        self._regions: list[_Region] = []

    def judge(self, index: int, result: Result, decoder: Decoder) -> None:
        ids, count = {name: n for n, name in enumerate(self.labels)}, len(self.labels)
        to_ours = np.full(256, IGNORE_LABEL, np.uint8)
        to_ours[: len(result.names)] = [ids.get(name, IGNORE_LABEL) for name in result.names]
        assert result.label_map is not None
        # A model with tiles was made for details, which shrinking the maps would erase.
        has_tiles = bool(decoder.card.recipe.get("tile"))
        step = 1 if has_tiles else -(-max(result.size) // _SIDE)
        truth, seen = (
            self._masks.truth(index)[::step, ::step],
            to_ours[result.label_map[::step, ::step]],
        )
        if truth.shape != seen.shape:  # a model of PaddleX's ignores a photo's EXIF turn
            return
        is_judged = np.isin(truth, to_ours[to_ours < count]) & (seen < count)
        pairs = np.where(is_judged, truth.astype(np.int32) * count + seen, -1)
        codes, pixels = np.unique(pairs[is_judged], return_counts=True)
        self._confusion.ravel()[codes] += pixels
        regions = list[_Region]()
        for code in codes[(codes % (count + 1) > 0) & (pixels >= _EDGE.size)].tolist():
            solid = cv2.morphologyEx((pairs == code).view(np.uint8), cv2.MORPH_OPEN, _EDGE)
            given, found = divmod(code, count)
            if has_tiles:  # A thin difference counts too, if it runs along no outline of both maps.
                is_outline = _near(truth == found) & _near(seen == given)
                solid |= (pairs == code) & ~is_outline
            facts = cv2.connectedComponentsWithStats(solid)[2][1:]
            if len(facts):
                x, y, width, height, area = facts[facts[:, 4].argmax()].tolist()
                box = np.minimum(np.array([x, y, x + width, y + height]) * step, result.size * 2)
                shares = (
                    area / truth.size,
                    area / (min(truth.size, _SIDE**2) if has_tiles else truth.size),
                )
                regions.append(_Region(index, given, found, *shares, tuple(box.tolist())))
        self._regions += sorted(regions, key=lambda region: -region.share)[:_MOST_IN_AN_IMAGE]

    def suspects(self) -> list[Suspect]:
        """A large region counts most, between classes that the model mostly gets right."""
        right = self._confusion.diagonal()
        precision, recall = (right / self._confusion.sum(axis).clip(1) for axis in (0, 1))
        found = []
        for index, given, seen, share, weight, box in self._regions:
            score = float(weight / (weight + _NOTABLE) * precision[seen] * recall[given])
            if score >= LISTED:
                names = self.labels[given], self.labels[seen]
                reason = "{} of the image is labelled {}, but looks like {}".format(
                    f"{share:.1%}" if share >= _LEAST_SHOWN else "A small part", *names
                )
                found.append(Suspect(index, *names, score, reason, box))
        return found

    def label_file(self, index: int) -> Path | None:
        return cast(Path, self.entries[index][1].path)

    def picture(self, suspect: Suspect) -> np.ndarray:
        truth = self._masks.truth(suspect.image_index)
        image, size = (
            displayable(self.entries[suspect.image_index][0], truth.shape),
            truth.shape[::-1],
        )
        window = zoom.window_for(suspect.box, size)
        image, truth = zoom.cut_out(image, window), zoom.cut_out(truth, window)
        labelled = draw_label_map(image, truth, self.labels, 0.75, long_side=PICTURE_SIDE)
        box = np.subtract([suspect.box], window[:2] * 2) * PICTURE_SIDE / max(truth.shape)
        marks = [Mark(SUGGESTED.bgr, str(suspect.suggested))]
        return draw_marks(labelled, Instances(box, np.zeros(1, int)), marks, max(labelled.shape))
