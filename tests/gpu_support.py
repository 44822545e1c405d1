"""Watches a CPU's real calls for what a GPU would refuse, copy or wait for. It is not a GPU."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import det_support
import numpy as np
import pytest
import seg_support
from support import paddle

import paddlekit as pdx
from paddlekit.nn import losses
from paddlekit.runtime import cpu
from paddlekit.structures.sample import Instances, Sample

MOST_BOXES_ON_GPU = 4096  # multiclass_nms3 hands larger limits to the CPU's kernel
# Their GPU kernels copy a count to the host, and reading a tensor copies all of it.
WAITING = ("multiclass_nms3", "roi_align", "nonzero", "masked_select", "unique", "numpy", "item")


def _suppression(boxes, scores, counts, threshold, before, after, *rest):
    assert boxes.dtype == scores.dtype == paddle.float32 and boxes.shape[2] == 4
    if 0 <= before <= MOST_BOXES_ON_GPU and after >= 0:
        assert 1 <= after <= before <= boxes.shape[1], "multiclass_nms3 refuses these limits"


def _pooling(level, boxes, counts, *rest):
    assert level.dtype == boxes.dtype == paddle.float32 and counts.dtype == paddle.int32
    assert counts.shape == level.shape[:1] and counts.numpy().sum() == boxes.shape[0] > 0


def _ranking(values, count, axis, *rest):
    assert 1 <= count <= values.shape[axis]


def _gathering(values, index, axis=0):
    """The GPU's kernel checks no bounds."""
    assert index.size and 0 <= index.numpy().min() <= index.numpy().max() < values.shape[axis]


def _scattering(values, index, *rest):
    """Its threads write in any order."""
    _gathering(values, index)
    assert len(np.unique(index.numpy())) == index.shape[0]


DEMANDS = {
    "multiclass_nms3": _suppression,
    "roi_align": _pooling,
    "topk": _ranking,
    "gather": _gathering,
    "scatter_": _scattering,
}


@dataclass
class Traffic:
    calls: Counter = field(default_factory=Counter)
    uploaded: int = 0  # bytes
    downloaded: int = 0

    @property
    def waits(self):
        return sum(self.calls[name] for name in WAITING)


@contextlib.contextmanager
def as_on_gpu(checks=True):
    """Takes the paths that a GPU takes, and yields the Traffic so far."""
    traffic, inside = Traffic(), []

    def watch(owner, name, note):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            if inside:
                return original(*arguments, **options)
            inside.append(name)
            try:
                if checks and name in DEMANDS:
                    DEMANDS[name](*arguments)
                traffic.calls[name] += 1
                result = original(*arguments, **options)
                note(result)
                return result
            finally:
                inside.pop()

        patch.setattr(owner, name, watched)

    def upload(tensor):
        traffic.uploaded += int(np.prod(tensor.shape)) * tensor.element_size()

    def download(array):
        traffic.downloaded += np.asarray(array).nbytes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "tuning_enabled", lambda: False)
        patch.setattr(losses, "is_on_host", lambda values: False, raising=False)
        for name in {*DEMANDS, *WAITING} - {"numpy", "item"}:
            watch(paddle._C_ops, name, lambda result: None)
        for name in ("to_tensor", "assign"):
            watch(paddle, name, upload)
        for name in ("numpy", "item"):
            watch(paddle.Tensor, name, download)
        yield traffic


def built(name, classes=3, **changes):
    if name in seg_support.SMALL:
        model = seg_support.small(name, num_classes=classes, **changes)
    else:
        options = {**det_support.SMALL[name], **changes}
        model = getattr(pdx.det, name)(classes + name.endswith("RCNN"), **options)
    model.net_initialize(seed=1)
    return model


def batch_for(model, counts, side=64):
    """Noise, with this many objects in each image."""
    rng, samples = np.random.default_rng(0), []
    for count in counts:
        corners = rng.uniform(0, side / 2, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(6, side / 2, (count, 2))])
        masks = np.zeros((count, side, side), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int), strict=True):
            mask[top:bottom, left:right] = 1
        objects = Instances(boxes.astype(np.float32), rng.integers(3, size=count), masks)
        image = rng.normal(size=(side, side, 3)).astype(np.float32)
        labels = rng.integers(2, size=(side, side)).astype(np.uint8)
        samples.append(Sample.of(image, instances=objects, label_map=labels))
    return model.collate(samples, rng, None)


def step_of(model, batch, checks=True):
    """The Traffic of a forward pass and its loss, apart from the images, and the loss's values."""
    program, images = model.build_program(False).train, paddle.to_tensor(batch.images)
    with program.active(), as_on_gpu(checks) as traffic:
        values = model.loss(program(images), batch)
    return traffic, values
