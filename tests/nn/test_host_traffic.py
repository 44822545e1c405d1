"""What a training step would copy to a GPU, and how often the host would wait for one."""

import numpy as np
import pytest
from det_support import lively
from gpu_support import batch_for, built, step_of
from support import paddle

from paddlekit.nn import losses, regions
from paddlekit.tasks.det.families.rcnn_network import FirstStage

SIDE, COUNTS = 128, [3, 0]


@pytest.mark.parametrize(
    ("name", "changes", "waits", "kilobytes"),
    [
        ("FCOS", {}, 0, 4),
        ("FCOS", {"assigner": "aligned"}, 1, 32),
        ("PicoDet", {}, 0, 8),
        ("PicoDet", {"static_assigner_epoch": 0}, 1, 24),
        ("YOLOv3", {}, 0, 4),
        ("SOLOv2", {}, 0, 6),
        ("FastSCNN", {}, 0, 66),  # two bytes for each pixel, for all three heads
        ("UNet", {"class_weight": "dynamic"}, 0, 66),
    ],
)
def test_only_matches_and_labels_travel(name, changes, waits, kilobytes):
    model = built(name, 80, **changes)
    traffic = step_of(model, batch_for(model, COUNTS, SIDE), checks=False)[0]
    assert traffic.waits == waits
    assert 0 < traffic.uploaded + traffic.downloaded < kilobytes * 1000


@pytest.mark.parametrize(("name", "poolings"), [("FasterRCNN", 1), ("MaskRCNN", 2)])
def test_an_rcnn_waits_no_more_often_for_more_images(name, poolings):
    model = built(name)
    for images in (1, 4):
        traffic = step_of(model, batch_for(model, [3] * images), checks=False)[0]
        # Suppression, reading its result, and RoIAlign on the one level that boxes this small use.
        assert traffic.waits == 2 + poolings


@pytest.mark.parametrize(("before", "after"), [(50, 50), (2000, 2000), (600, 20), (5, 40)])
def test_a_batchs_proposals_are_those_of_each_image(before, after, instances):
    from paddlekit.tasks.det.families.rcnn_proposals import batch_proposals

    model = lively("FasterRCNN", instances)
    stage = FirstStage.of(model.net(paddle.to_tensor(batch_for(model, [0] * 3).images)))
    stage.deltas[1] = stage.deltas[1] - 9  # a level of boxes that are all too small
    for number, found in enumerate(batch_proposals(model.net, stage, (64, 64), before, after)):
        wanted = model.net.proposals(stage, number, before, after).numpy()
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_batch_is_pooled_as_each_image_is():
    rng, strides = np.random.default_rng(0), (4, 8, 16, 32)
    levels = [losses.tensor(rng.normal(size=(3, 2, 512 // n, 512 // n))) for n in strides]
    sides = [500, 20, 112, 111, 224], [30], [448, 130]
    boxes = [np.array([[1, 2, 1 + n, 2 + n] for n in own], np.float32) for own in sides]
    wanted = [
        regions.pooled([level[n : n + 1] for level in levels], strides, losses.tensor(own), 3)
        for n, own in enumerate(boxes)
    ]
    found = regions.pooled_batch(levels, strides, boxes, 3)
    np.testing.assert_array_equal(found.numpy(), paddle.concat(wanted).numpy())


@pytest.mark.parametrize("counts", [[70, 0, 2], [0]])
def test_yolo_excuses_the_same_outputs_on_either_device(counts):
    def objectness(threshold):
        model = built("YOLOv3", ignore_threshold=threshold)
        batch = batch_for(model, counts)
        on_host = model.loss(model.build_program(False).train(batch.images), batch)["loss_obj"]
        assert step_of(model, batch)[1]["loss_obj"].item() == pytest.approx(on_host.item(), 1e-5)
        return on_host.item()

    assert (objectness(0.3) < objectness(1.0)) == any(counts)


def test_focal_loss_follows_its_formula():
    logits, weights = np.random.default_rng(0).normal(0, 3, (2, 5, 3)), np.array([1, 0.5, 0])
    places, chances = np.array([4, 29, 7]), 1 / (1 + np.exp(-logits.ravel()))
    each = -0.75 * chances**2 * np.log(1 - chances)
    each[places[:2]] = (-0.25 * (1 - chances) ** 2 * np.log(chances))[places[:2]] * weights[:2]
    found = losses.focal_loss(losses.tensor(logits), places, weights)
    assert found.item() == pytest.approx(each.sum(), 1e-5)
