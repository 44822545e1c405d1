"""SOLOv2's post-processing: each likely cell's kernel turns shared features into a mask."""

from typing import Any

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.inference.decoder import score_mismatch
from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.geometry import to_source
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.structures.boxes import affine
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.graph import Found, iou
from paddlekit.tasks.det.nms import is_within, reaches
from paddlekit.tasks.ins import graph
from paddlekit.tasks.ins.decoder import WithMasks
from paddlekit.tasks.ins.grid_targets import MASK_STRIDE

_LARGEST_LOGIT = 30.0
_DECAYED_SHARE = 0.5  # of the score threshold, for a score that Matrix NMS has lowered


class DynamicMasks(WithMasks):
    decoding = "dynamic_masks"
    output_names = ("scores", "kernels", "features")
    box_leeway = 1.0  # its boxes are whole pixels

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self._grids, self._least_areas = (card.postprocess.get(k) for k in ("grids", "least_areas"))

    def _peaks(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores that no cell above or to the left beats, and each cell's least mask area."""
        try:
            counts = np.square(np.array(self._grids, np.int64))
            levels = zip(np.split(scores, counts.cumsum()[:-1]), self._grids or (), strict=True)
            peaks = []
            for level, side in levels:
                around = np.pad(level.reshape(side, side, -1), ((1, 0), (1, 0), (0, 0)))
                rows = np.maximum(around[1:], around[:-1])
                best = np.maximum(rows[:, 1:], rows[:, :-1]).reshape(level.shape)
                peaks.append(level * (level == best))
            return np.concatenate(peaks), np.repeat(np.array(self._least_areas, float), counts)
        except (TypeError, ValueError) as error:
            raise ModelError(
                "model.yml's grids and least_areas don't fit the network. Restore the file."
            ) from error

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
        rows = rows[scores[rows] >= settings.score_threshold * _DECAYED_SHARE]
        is_spared = reaches(scores[rows], classes[rows], self.spared)
        rows = rows[is_within(settings.keep_topk, np.arange(len(rows))) | is_spared]

        placed = [_on_source(chances[row].reshape(features.shape[1:]), sample) for row in rows]
        boxes = np.array([box for box, _ in placed], np.float32).reshape(-1, 4)
        masks = mask_array(mask for _, mask in placed)
        found = Instances(boxes, classes[rows], masks, scores=scores[rows])
        return found[boxes[:, 2] > 0]  # not those that lie in the padding

    def _rivals(self) -> tuple[np.ndarray, np.ndarray]:
        """[4, cells]: each cell, and those above it and to its left. Also its least mask area."""
        sides = np.array(self._grids, np.int64)
        levels = np.split(np.arange(np.square(sides).sum()), np.square(sides).cumsum()[:-1])
        around = [
            np.pad(level.reshape(side, side), (1, 0), "edge")
            for level, side in zip(levels, sides, strict=True)
        ]
        shifts = np.s_[1:, 1:], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[:-1, :-1]
        rivals = [np.concatenate([level[shift].ravel() for level in around]) for shift in shifts]
        return np.array(rivals), np.repeat(np.array(self._least_areas, float), np.square(sides))

    def finish(self, outputs: list[Value], picture: GraphPicture) -> dict[str, Value]:
        scores, kernels, features = outputs
        (rivals, least_areas), constant = self._rivals(), scores.graph.constant
        peaks = (scores >= scores.take(rivals).max(0)).where(scores, 0)
        # A cell's score only falls from here, so one below its threshold can't be in the results.
        peaks, settings = self.limits_in_graph(peaks)
        found = Found.passing(peaks, settings.score_threshold).best(settings.topk)
        logits = kernels.take(found.rows) @ features.reshape(features.side(0), -1)
        chances, inside = logits.op("Sigmoid"), (logits > 0).real
        areas = inside.sum(1)
        scores = found.scores * (chances * inside).sum(1) / areas.at_least(1)
        scores = (areas > constant(least_areas).take(found.rows)).where(scores, 0)
        found = Found(scores.graph.arange(0, scores.side(0)), found.classes, scores).best()

        inside, areas = inside.take(found.rows), areas.take(found.rows)
        shared = inside @ inside.transpose(1, 0)
        overlaps = shared / (areas.expand(1) + areas - shared).at_least(1)
        overlaps = found.classes.expand(1).equals(found.classes).where(overlaps, 0).op("Trilu", 1)
        squares = overlaps * overlaps
        worst = (squares - squares.max(0).expand(1)).max(0).at_least(0)
        scores = found.scores * (worst / -(settings.sigma or 0.5)).op("Exp")
        scores = (scores >= settings.score_threshold * _DECAYED_SHARE).where(scores, 0)
        found = (
            found._replace(scores=scores).best(settings.keep_topk).meant(self.own_thresholds(), 0)
        )

        rows, columns = features.side(1), features.side(2)
        planes = chances.reshape(-1, rows, columns).op("Pad", [0, 1, 1, 0, 1, 1], mode="edge")
        factors = picture.to_source() * MASK_STRIDE
        frame = scores.graph.vector(-1, -1, columns + 1, rows + 1).real * scores.graph.concat(
            factors, factors
        )
        frames = (found.scores * 0).expand(1) + frame
        masks, boxes = graph.painted(planes.take(found.rows), frames, picture, finds_boxes=True)
        seen = (boxes.take(2, 1) > 0).positions()  # not those that lie in the padding
        results = {
            "boxes": boxes,
            "scores": found.scores,
            "class_ids": found.classes,
            "masks": masks,
        }
        rest = {name: values.take(seen) for name, values in results.items() if name != "masks"}
        kept = seen.take(self.first_classes_in_graph(rest, iou))
        return {name: values.take(kept) for name, values in results.items()}

    def mismatch(self, expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
        for name, wanted, got in zip(self.output_names[1:], expected[1:], actual[1:], strict=True):
            axes = (0, 1) if name == "kernels" else (0, 2, 3)  # channels have scales of their own
            errors, sizes = np.abs(wanted - got).max(axis=axes), np.abs(wanted).max(axis=axes)
            if not (errors <= 3e-3 * np.maximum(sizes, np.median(sizes)) + 1e-6).all():
                return f"{name} that are off by {errors.max():.2g}"
        return score_mismatch(expected[0], actual[0])


def _decay(masks: np.ndarray, classes: np.ndarray, sigma: float) -> Any:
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
