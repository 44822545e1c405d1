"""A class that nobody labelled in an image gives no loss there, and no false alarm."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from data_support import photo
from det_support import small
from support import paddle

import paddlekit as pdx
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.det import transforms as T
from paddlekit.inference.evaluator import evaluator_for
from paddlekit.nn import unannotated
from paddlekit.structures.masks import mask_array
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.multilabel.families.class_maps import MultiLabelClassifier
from paddlekit.tasks.seg.metrics import known_truth
from paddlekit.tasks.zoo import model_classes

pytestmark = pytest.mark.usefixtures("shallow_backbone")
IMAGE = np.random.default_rng(0).normal(size=(64, 64, 3)).astype(np.float32)
BACKBONE = "PPLCNet_x0.75"
ROTATED = {
    "RotatedFCOS": {"fpn_channels": 32, "head_convs": 1},
    "PPYOLOE_R": {"neck_channels": 16},
}


def sure_of_class_2(model):
    """Makes every output say that it has found an object of the last of three classes."""
    tensors, has_objectness = model.net.state_dict(), "YOLOv3" in str(type(model).__mro__)
    for name in model.head_names():
        if name.endswith("bias") and "deltas" not in name:
            rows, bias = model.head_rows(name, 3), tensors[name].numpy()
            bias[[row is not None for row in rows]] = -12
            bias[[row == 2 for row in rows]] = 8
            if has_objectness:
                bias[4::8] = 8
            tensors[name].set_value(bias)
    return model


def losses_on(model, *samples):
    batch = model.collate(list(samples), np.random.default_rng(0), None)
    found = model.loss(model.net(paddle.to_tensor(batch.images)), batch)
    found["loss"].backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.net.parameters())
    return {name: float(value) for name, value in found.items()}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((n, {}) for n in ("FCOS", "YOLOv3", "FasterRCNN", "SOLOv2", "DETR", "RotatedFCOS")),
        ("FCOS", {"assigner": "aligned"}),
        ("PPYOLOE", {}),
        *(
            pytest.param(name, {}, marks=pytest.mark.slow)
            for name in ("DFINE", "PicoDet", "MaskRCNN", "PPYOLOE_R")
        ),
    ],
)
def test_finding_an_unannotated_class_costs_a_detector_nothing(name, changes):
    if name in ROTATED:
        model = model_classes()[name](3, backbone=BACKBONE, **ROTATED[name])
    else:
        model = small(name, **changes)
    empty = Instances(np.zeros((0, 4), np.float32), np.zeros(0, np.int64), mask_array([]))
    plain, key = Sample.of(IMAGE, instances=empty), "loss_obj" if "YOLOv" in name else "loss_cls"
    spared, wrong = (
        losses_on(sure_of_class_2(model), replace(plain, unannotated=gaps))[key]
        for gaps in ((2,), (1,))
    )
    assert wrong > 1 and abs(spared) < 1e-3 * wrong


def test_only_the_samples_that_lack_a_class_are_spared_and_not_their_objects():
    samples = [Sample.of(IMAGE), Sample.of(IMAGE, unannotated=(1,))]
    logits = unannotated.silenced(paddle.ones([2, 3, 2]), samples, np.array([0, 4, 4])).numpy()
    assert np.argwhere(logits != 1).tolist() == [[1, 0, 1], [1, 2, 1]] and logits.min() == -30


def test_an_unannotated_tag_gets_no_gradient():
    model, marks = MultiLabelClassifier(3, BACKBONE), np.array([1, 0, 0], np.float32)
    losses_on(model, Sample.of(IMAGE, label=marks, unannotated=(2,)))
    assert np.sign(model.net.classes.bias.grad.numpy()).tolist() == [-1, 1, 0]


@pytest.mark.parametrize("use_dice_loss", [False, True])
def test_an_unannotated_class_may_lie_in_a_maps_background_but_not_in_a_class(use_dice_loss):
    model = pdx.seg.FastSCNN(3, use_dice_loss=use_dice_loss)
    logits = paddle.zeros([1, 3, 64, 64]) + paddle.to_tensor([0.0, -20.0, 20.0]).reshape([3, 1, 1])

    def loss(label, gaps):
        sample = Sample.of(IMAGE, label_map=np.full((64, 64), label, np.uint8), unannotated=gaps)
        return float(model.loss(logits, model.collate([sample], None, None))["loss"])

    assert loss(0, (2,)) == pytest.approx(0, abs=1e-3)
    assert min(loss(0, ()), loss(0, (1,)), loss(1, (2,))) > 19


def test_a_map_is_not_scored_where_an_unannotated_class_is_found_in_its_background():
    truth, found = np.array([[0, 0, 1, 0]], np.uint8), np.array([[2, 1, 2, 0]], np.uint8)
    assert known_truth(truth, found, (2,)).tolist() == [[255, 0, 1, 0]]


def two_sets_of_labels(transforms):
    objects = {name: [Object(name, (2, 2, 30, 20))] for name in "ab"}
    entries = []
    for number, name in enumerate("abab"):
        photo(path := Path(f"{number}.png"), (40, 30))
        entries.append((path, Annotation((40, 30), objects[name])))
    dataset = DetectionDataset(entries, ["a", "b"], transforms, shuffle=True)
    dataset.unannotated = {f"{n}.png": frozenset(name) for n, name in enumerate("baba")}
    return dataset


@pytest.mark.parametrize("step", [T.Mosaic(), T.MixupImage(mixup_epoch=9), T.Cutmix(prob=1)])
def test_mixed_and_cropped_images_have_labels_for_the_same_classes(step):
    dataset = two_sets_of_labels(chain := T.Compose([step, T.RandomCrop(), T.Resize(32)]))
    for seed in range(8):
        sample = dataset.load(seed % 2, chain, np.random.default_rng(seed), epoch=1)
        assert sample.unannotated == (1 - seed % 2,)
        assert set(sample.objects.classes.tolist()) <= {seed % 2}


def test_the_classes_that_an_image_lacks_follow_their_names():
    dataset = two_sets_of_labels(T.Compose([T.Resize(32)])).with_labels(["c", "b", "d", "a"])
    assert [dataset[number].unannotated for number in (0, 1)] == [(1,), (3,)]


def test_an_image_is_still_rejected_for_a_box_of_an_unannotated_class():
    dataset, model = two_sets_of_labels(T.Compose([T.Normalize()])), pdx.det.FCOS(2, BACKBONE)
    model.card.labels, model.card.class_thresholds = ["a", "b"], [0.5, 0.5]
    evaluator, box = evaluator_for(model.pipeline().decoder), np.float32([[31, 21, 39, 29]])
    scored = [
        (index, evaluator.score_outputs([box, np.float32([[0, score]])], dataset[index]))
        for index, score in ((0, 0.9), (2, 0.4))
    ]
    details = evaluator.summarise(dataset, scored)[1]
    assert details["has_predictions"] == [True, False] and not details["bbox"]


def test_a_box_of_an_unannotated_class_is_no_false_alarm():
    dataset, model = two_sets_of_labels(T.Compose([T.Normalize()])), pdx.det.FCOS(2, BACKBONE)
    model.card.labels = ["a", "b"]
    evaluator, scored = evaluator_for(model.pipeline().decoder), []
    boxes = np.array([[2, 2, 30, 20], [31, 21, 39, 29]], np.float32)
    for index in range(4):  # the right box, and a surer one of the other class
        scores = np.array([[0.6, 0], [0, 0.9]], np.float32)[:, :: -1 if index % 2 else 1]
        scored.append((index, evaluator.score_outputs([boxes, scores], dataset[index])))
    metrics, details = evaluator.summarise(dataset, scored)
    assert metrics["bbox_mmap"] == 1 and details["precision"] == details["recall"] == [1, 1]
    assert max(details["class_thresholds"]) <= 0.6
