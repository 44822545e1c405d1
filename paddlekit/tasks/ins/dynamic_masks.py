"""SOLOv2's post-processing: each likely cell's kernel turns shared features into a mask."""

import contextlib

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.preprocessing.geometry import to_source
from paddlekit.stored.card import ModelCard
from paddlekit.structures.boxes import affine
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.nms import is_within, reaches
from paddlekit.tasks.ins.decoder import WithMasks
from paddlekit.tasks.ins.grid_targets import MASK_STRIDE

_LARGEST_LOGIT = 30.0
DECAYED_SHARE = 0.5  # of the score threshold, for a score that Matrix NMS has lowered


class DynamicMasks(WithMasks):
    decoding = "dynamic_masks"
    output_names = ("scores", "kernels", "features")

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.grids, self.least_areas = (card.postprocess.get(k) for k in ("grids", "least_areas"))

    def rivals(self) -> tuple[np.ndarray, np.ndarray]:
        """[4, cells]: each cell, and those above it and to its left. Also its least mask area."""
        sides = np.array(self.grids, np.int64)
        counts = np.square(sides)
        levels = zip(np.split(np.arange(counts.sum()), counts.cumsum()[:-1]), sides, strict=True)
        around = [np.pad(level.reshape(side, side), (1, 0), "edge") for level, side in levels]
        shifts = np.s_[1:, 1:], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[:-1, :-1]
        rivals = [np.concatenate([level[shift].ravel() for level in around]) for shift in shifts]
        return np.array(rivals), np.repeat(np.array(self.least_areas, float), counts)

    def _peaks(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores that none of their rivals beats, and each cell's least mask area."""
        with contextlib.suppress(TypeError, ValueError):
            if np.square(np.array(self.grids, float)).sum() == len(scores):
                rivals, least_areas = self.rivals()
                return scores * (scores == scores[rivals].max(axis=0)), least_areas
        raise ModelError(
            "model.yml's grids and least_areas don't fit the network. Restore the file."
        )

    def detections(self, outputs: list[np.ndarray], sample: Sample) -> Instances:
        self.check_outputs(outputs, outputs[0])
        (peaks, least_areas), kernels, features = self._peaks(outputs[0]), *outputs[1:]
        settings = self.suppress
        cells, classes = np.nonzero(peaks > settings.score_threshold)
        best = np.argsort(-peaks[cells, classes], kind="stable")
        is_spared = reaches(peaks[cells, classes][best], classes[best], self.spared)
        best = best[is_within(settings.topk, np.arange(len(best))) | is_spared]
        cells, classes = cells[best], classes[best]

        logits = kernels[cells] @ features.reshape(len(features), -1)
        chances = 1 / (1 + np.exp(-logits.clip(-_LARGEST_LOGIT)))
        inside = (logits > 0).astype(np.float32)
        areas = inside.sum(axis=1)
        scores = peaks[cells, classes] * np.einsum("ij,ij->i", chances, inside) / areas.clip(1)

        rows = np.flatnonzero(areas > least_areas[cells])
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        scores[rows] *= _decay(inside[rows], classes[rows], settings.sigma or 0.5)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        rows = rows[scores[rows] >= settings.score_threshold * DECAYED_SHARE]
        is_spared = reaches(scores[rows], classes[rows], self.spared)
        rows = rows[is_within(settings.keep_topk, np.arange(len(rows))) | is_spared]

        placed = [_on_source(chances[row].reshape(features.shape[1:]), sample) for row in rows]
        boxes = np.array([box for box, _ in placed], np.float32).reshape(-1, 4)
        masks = mask_array(mask for _, mask in placed)
        found = Instances(boxes, classes[rows], masks, scores=scores[rows])
        return found[boxes[:, 2] > 0]  # not those that lie in the padding


def _decay(masks: np.ndarray, classes: np.ndarray, sigma: float) -> np.ndarray:
    """Matrix NMS (Wang et al., 2020), Gaussian, for flat masks that come best first."""
    shared, areas = masks @ masks.T, masks.sum(axis=1)
    overlaps = shared / (areas[:, None] + areas - shared).clip(1)
    squares = np.triu(overlaps * (classes[:, None] == classes), 1) ** 2
    spared = squares.max(axis=0, initial=0)[:, None]  # a suppressed mask suppresses less
    return np.exp(-(squares - spared).max(axis=0, initial=0) / sigma)


def _on_source(chances: np.ndarray, sample: Sample) -> tuple[np.ndarray, Mask]:
    x1, y1, x2, y2 = Patch(0, 0, chances > 0.5).trimmed().box
    # A rim of one cell, so that the outline is interpolated, also at the image's border.
    around = Patch(x1 - 1, y1 - 1, np.pad(chances, 1, mode="edge")[y1 : y2 + 2, x1 : x2 + 2])
    matrix = to_source(sample) @ affine(MASK_STRIDE, MASK_STRIDE)
    patch = Mask(around, matrix).patch(sample.source_size)
    return patch.box, Mask(RLE.of_patch(patch, sample.source_size))
