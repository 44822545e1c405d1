"""An R-CNN's losses. The second stage runs here, on regions that are sampled against the truth."""

from dataclasses import dataclass

import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.nn import losses, regions, unannotated
from paddlekit.structures.masks import compact
from paddlekit.structures.sample import Batch
from paddlekit.tasks.det.families.rcnn_network import DELTA_UNITS, FirstStage, RegionNetwork
from paddlekit.tasks.det.families.rcnn_proposals import batch_proposals
from paddlekit.tasks.det.families.rcnn_targets import Picks, box_deltas, pick_regions

Losses = dict[str, paddle.Tensor]
_SMOOTH_BELOW, _CIOU_WEIGHT = 1 / 9, 10.0
_SPARE_BOX = np.array([[0, 0, 8, 8]], np.float32)  # of weight 0, where an image has no objects


def _smooth_l1(found: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
    error = (found.astype("float32") - losses.tensor(wanted)).abs()
    inner = error.clip(max=_SMOOTH_BELOW)
    return (inner * inner * (0.5 / _SMOOTH_BELOW) + error - inner).sum(axis=1)


def _or_spare(boxes: np.ndarray) -> np.ndarray:
    return boxes if len(boxes) else _SPARE_BOX


@dataclass(frozen=True)
class RegionLosses:
    focal: tuple[float, float] | None  # the first stage's alpha and gamma
    uses_ciou: bool
    balanced: bool
    regions_per_image: int
    proposals: tuple[int, int]  # before and after suppression

    def __call__(self, network: RegionNetwork, stage: FirstStage, batch: Batch) -> Losses:
        rng, picks = np.random.default_rng(batch.targets["seed"]), []
        size = batch.images.shape[3], batch.images.shape[2]
        found = batch_proposals(network, stage, size, *self.proposals)
        for proposals, sample in zip(found, batch.samples, strict=True):
            proposals = proposals[(proposals[:, 2:] > proposals[:, :2]).all(axis=1)]
            boxes, most = sample.objects.boxes, self.regions_per_image
            chosen = pick_regions(_or_spare(proposals), boxes, most, self.balanced, rng)
            picks.append(chosen.outside(sample.ignored))
        levels = [level.astype("float32") for level in stage.levels[:4]]
        parts = self._boxes(network, levels, picks, batch)
        if hasattr(network, "mask_head"):
            parts["loss_mask"] = self._masks(network, levels, picks, batch)
        return losses.with_total(**parts, **self._anchors(stage, batch))

    def _anchors(self, stage: FirstStage, batch: Batch) -> Losses:
        targets = batch.targets
        slots, is_object, weights = targets["slots"], targets["is_object"], targets["weights"]
        logits = losses.rows_at(paddle.concat(stage.logits, axis=1).unsqueeze(2), slots)
        logits = logits.flatten().astype("float32")
        if unannotated.has_gaps(batch.samples):
            # This stage knows no classes, so what it takes for an object may be an unannotated one.
            anchors = sum(level.shape[1] for level in stage.logits)
            has_gaps = np.array([bool(sample.unannotated) for sample in batch.samples])
            may_be_object = losses.tensor(has_gaps[slots // anchors] & ~is_object.astype(bool))
            logits = losses.muted(logits, may_be_object * (logits > 0).astype("float32"))
        if self.focal is None:
            each = losses.cross_entropy(logits, losses.tensor(is_object))
            objectness = (each * losses.tensor(weights)).sum() / len(slots)
        else:
            places = np.flatnonzero(is_object)
            objectness = losses.focal_loss(logits, places, weights[places], *self.focal)
            objectness = objectness / max(1, int(is_object.sum()))
        deltas = losses.rows_at(paddle.concat(stage.deltas, axis=1), slots)
        misses = _smooth_l1(deltas, targets["deltas"]) * losses.tensor(is_object * weights)
        return {"loss_rpn_cls": objectness, "loss_rpn_bbox": misses.sum() / len(slots)}

    def _boxes(
        self, network: RegionNetwork, levels: list, picks: list[Picks], batch: Batch
    ) -> Losses:
        pooled = network.pooled_batch(levels, [pick.boxes for pick in picks])
        logits, deltas = (part.astype("float32") for part in network.classify(pooled))
        background, starts = logits.shape[1] - 1, np.concatenate([p.boxes for p in picks])
        classes, weights = np.full(len(starts), background), np.ones(len(starts))
        goals, first = starts.copy(), 0
        for sample, pick in zip(batch.samples, picks, strict=True):
            objects, rows = sample.objects[pick.objects], np.s_[first : first + len(pick.objects)]
            classes[rows], goals[rows] = objects.classes, objects.boxes
            weights[rows] = objects.shares
            first += len(pick.boxes)
        if unannotated.has_gaps(batch.samples):
            gaps = unannotated.marks(batch.samples, background + 1)
            gaps = gaps.repeat([len(pick.boxes) for pick in picks], axis=0)
            logits = losses.muted(logits, losses.tensor(gaps & (classes == background)[:, None]))
        places = np.arange(len(starts)) * (background + 1) + classes
        cross_entropy = -losses.values_at(functional.log_softmax(logits), places)
        own = np.arange(len(starts)) * background + classes.clip(max=background - 1)
        deltas = paddle.gather(deltas, paddle.to_tensor(own))
        if self.uses_ciou:
            found = regions.moved_boxes(
                losses.tensor(starts), deltas * regions.constant(DELTA_UNITS)
            )
            misses = _CIOU_WEIGHT * (1 - losses.complete_iou(found, losses.tensor(goals)))
        else:
            misses = _smooth_l1(deltas, box_deltas(starts, goals) / DELTA_UNITS)
        return {
            "loss_cls": (cross_entropy * losses.tensor(weights)).mean(),
            "loss_bbox": (misses * losses.tensor(weights * (classes < background))).mean(),
        }

    @staticmethod
    def _masks(
        network: RegionNetwork, levels: list, picks: list[Picks], batch: Batch
    ) -> paddle.Tensor:
        side, chosen, planes, classes, weights = 2 * network.mask_head.side, [], [], [], []
        for pick, sample in zip(picks, batch.samples, strict=True):
            boxes = _or_spare(pick.boxes[: len(pick.objects)])
            objects = sample.objects[pick.objects]
            chosen.append(boxes)
            planes.append(np.zeros((len(boxes), side, side), bool))
            masks = () if objects.masks is None else compact(objects.masks)
            for number in np.unique(pick.objects):
                rows = np.flatnonzero(pick.objects == number)
                planes[-1][rows] = masks[rows[0]].within(boxes[rows], (side, side)) >= 0.5
            classes.append(objects.classes if len(objects) else np.zeros(1, np.int64))
            weights.append(objects.shares if len(objects) else np.zeros(1))
        pooled = network.pooled_batch(levels, chosen, for_masks=True)
        logits = network.masks(pooled, paddle.to_tensor(np.concatenate(classes)))
        each = losses.cross_entropy(logits.astype("float32"), losses.tensor(np.concatenate(planes)))
        shares = np.concatenate(weights)
        return (each.flatten(1).mean(axis=1) * losses.tensor(shares)).sum() / max(
            1.0, float(shares.sum())
        )
