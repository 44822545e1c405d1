"""Fine-tuning a user's model keeps the rows of its head by class name."""

import numpy as np
import pytest
from det_support import SMALL
from support import paddle

from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.own_classes import earlier_ids, rearranged
from paddlekit.weights.state import state_of

pytestmark = pytest.mark.usefixtures("shallow_backbone")
BACKBONE = {"backbone": "PPLCNet_x0.75"}
QUICK = {
    **{name: SMALL[name] for name in ("FCOS", "YOLOv3", "MaskRCNN")},
    "MultiLabelClassifier": BACKBONE,
    "PPLCNet": {},
}
SLOW = {
    **{name: arguments for name, arguments in SMALL.items() if name not in QUICK},
    "BiSeNetV2": {},
    "RotatedFCOS": {**BACKBONE, "fpn_channels": 32, "head_convs": 1},
    "PPYOLOE_R": {**BACKBONE, "neck_channels": 16},
    **{name: {} for name in ("ResNet18", "MobileNetV3_small", "DINOv2_small")},
    **{name: {} for name in ("FastSCNN", "UNet", "HRNet", "DeepLabv3p", "PPLiteSeg", "DINOv2Seg")},
}
OLD = ["ace", "jack", "queen"]


def build(name, labels):
    kind = model_classes()[name]
    background = ["background"] * kind.decoder_class.first_class
    model = kind(num_classes=len(background + labels), **{**QUICK, **SLOW}[name])
    model.card.labels = background + labels
    return model


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_a_head_keeps_its_rows_when_classes_are_added_moved_and_removed(name, capsys):
    old, rng = build(name, OLD), np.random.default_rng(0)
    for key in old.head_names():
        tensor = old.net.state_dict()[key]
        tensor.set_value(rng.normal(size=tensor.shape).astype(np.float32))
    old.save_model("old")
    grown = build(name, labels := ["king", "Queen", "ten", "ace", "jack"])
    grown.net_initialize("old", labels=labels)
    said = capsys.readouterr().err
    assert "keeps its rows for 'Queen', 'ace', 'jack', and gets new ones for 'king', 'ten'." in said
    assert "starts fresh" not in said
    grown.save_model("grown")
    (back := build(name, OLD)).net_initialize("grown", labels=OLD)
    after = state_of(back.net)
    assert all(np.array_equal(array, after[key]) for key, array in state_of(old.net).items())


@pytest.mark.parametrize("name", ["FCOS", "YOLOv3", "MultiLabelClassifier"])
def test_each_class_keeps_its_scores(name):
    image = paddle.to_tensor(np.random.default_rng(0).normal(size=(1, 3, 64, 64)), "float32")

    def scores(model):
        model.net.eval()
        return model.decode(model.net(image))[-1].numpy()

    (old := build(name, OLD)).save_model("old")
    before, new = scores(old), build(name, labels := ["queen", "king", "ten", "ace"])
    assert not np.allclose(before[..., 0], before[..., 2], rtol=1e-4)
    new.net_initialize("old", labels=labels)
    assert scores(new)[..., [3, 0]] == pytest.approx(before[..., [0, 2]], rel=1e-5)
    old.mark_weights_chosen()
    old.net_initialize(labels=OLD[::-1])  # a model that goes on from the weights that it has
    assert scores(old) == pytest.approx(before[..., ::-1], rel=1e-5)


def test_a_new_class_starts_as_the_mean_of_the_others():
    theirs, ours = [None, 0, 1] * 2, [None, 0, 1] * 2
    found = rearranged(np.array([9.0, 1, 3, 8, 10, 30]), [6], theirs, ours, {0: 1})
    assert found.tolist() == [9, 3, 2, 8, 30, 20]


def test_letters_that_differ_in_case_are_other_classes():
    assert earlier_ids(["A", "b", "Dent", "a"], ["a", "dent", "B"]) == {2: 1, 3: 0}
