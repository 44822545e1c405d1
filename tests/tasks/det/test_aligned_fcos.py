"""FCOS with the aligned assigner, which the recipe chooses."""

import numpy as np
import pytest
from det_support import fit_detector, scene_set, small
from support import Recorder, assert_finite, paddle

from paddlekit.nn import detection
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.assignment import sides_from


def batch_of(model, boxes, classes):
    objects = Instances(np.array(boxes, np.float32).reshape(-1, 4), np.array(classes, np.int64))
    sample = Sample.of(np.zeros((64, 96, 3), np.float32), instances=objects)
    return model.collate([sample, sample], np.random.default_rng(0), None)


def free_outputs(model, batch):
    """Maps that are parameters themselves, so that only the loss decides what they become."""
    start = np.array([2, 2, 2, 2, *[detection.RARE] * 3], np.float32)[:, None, None]
    shapes = model.grid_of(batch.images).shapes
    maps = [np.broadcast_to(start, (2, 7, *shape)) for shape in shapes]
    return [paddle.to_tensor(own.copy(), stop_gradient=False) for own in maps]


def test_its_loss_is_least_where_the_decoded_boxes_are_the_true_ones():
    model = small("FCOS", assigner="aligned", levels=3)
    boxes, classes = [[4, 6, 44, 50], [60, 20, 90, 34], [66.5, 50.5, 69.5, 54.5]], [2, 0, 1]
    batch = batch_of(model, boxes, classes)
    outputs = free_outputs(model, batch)
    for rate in np.linspace(0.3, 0.002, 150):
        loss = model.loss(outputs, batch)["loss"]
        moved = zip(outputs, paddle.grad(loss, outputs), strict=True)
        stepped = [own.numpy() - np.float32(rate) * np.sign(slope.numpy()) for own, slope in moved]
        for own in stepped:
            own[:, :4] = own[:, :4].clip(0.01)  # as the head's ReLU does
        outputs = [paddle.to_tensor(own, stop_gradient=False) for own in stepped]
    found, scores = (output.numpy()[0] for output in model.decode(outputs))
    for box, number in zip(boxes, classes, strict=True):
        best = scores[:, number].argmax()
        assert scores[best, number] > 0.4
        np.testing.assert_allclose(found[best], box, atol=0.6)
    points = model.grid_of(batch.images).points
    is_outside = (sides_from(points, np.array(boxes)[:, None]).min(axis=2) < 0).all(axis=0)
    assert scores[is_outside].max() < 0.01


@pytest.mark.parametrize("level", range(3))
def test_the_box_loss_is_zero_for_exact_boxes_on_each_level(level):
    """The other levels predict tiny boxes, so this level's cells are chosen."""
    model, box = small("FCOS", assigner="aligned", levels=3), np.array([2, 3, 93, 62], np.float32)
    batch = batch_of(model, [box], [0])
    grid, maps = model.grid_of(batch.images), [own.numpy() for own in free_outputs(model, batch)]
    stride = grid.strides[level]
    sides = sides_from(grid.points[grid.cell_strides == stride], box) / stride
    for own in maps:
        own[:, :4] = 0.01
    maps[level][:, :4] = sides.T.reshape(4, *grid.shapes[level])

    def box_loss():
        return model.loss([paddle.to_tensor(own) for own in maps], batch)["loss_bbox"].item()

    exact = box_loss()
    maps[level][:, :4] *= 0.8
    assert exact < 0.05 and box_loss() > 0.5


def test_background_alone_only_lowers_the_scores():
    model = small("FCOS", assigner="aligned", levels=3)
    batch = batch_of(model, [], [])
    outputs = free_outputs(model, batch)
    for slope in paddle.grad(model.loss(outputs, batch)["loss"], outputs):
        assert not slope.numpy()[:, :4].any() and (slope.numpy()[:, 4:] > 0).all()


@pytest.mark.usefixtures("shallow_backbone")
def test_a_compiled_step_equals_an_eager_one(scenes):
    eager, compiled = Recorder(), Recorder()
    for recorder in (eager, compiled):
        model, data = small("FCOS", assigner="aligned"), scene_set(scenes, "train")
        fit_detector(model, scenes, 1, data, callbacks=[recorder], compile=recorder is compiled)
        assert_finite(recorder, model, len(eager.steps))
    assert compiled.column("loss")[0] == pytest.approx(eager.column("loss")[0], rel=1e-3)
