"""The second look at a dense detector's boxes, and the cut backbone and fine level beside it."""

from dataclasses import replace

import numpy as np
import pytest
from det_support import small
from support import paddle

import paddlekit as pdx
from paddlekit.errors import UsageError
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.sample import Batch, Instances, Sample
from paddlekit.structures.standard_fields import CORNERS
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.families import second_look
from paddlekit.tasks.det.families.second_look import SecondLook
from paddlekit.tasks.obb.families.second_look import RotatedSecondLook
from paddlekit.weights.state import state_of

GRID, BOX = Grid((64, 64), [8]), np.array([[16, 20, 44, 40]], np.float32)
NO_MATCHES = {"slots": np.zeros(1, np.int64), "weights": np.zeros(1)}


def cells(rng, count, images=2):
    corners = rng.uniform(0, 40, (images, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(4, 24, corners.shape)], axis=2)
    scores = rng.uniform(0, 1, (images, count, 3)) ** 8
    features = rng.normal(size=(images, 4, 8, 8))
    return [paddle.to_tensor(array, "float32") for array in (features, boxes, scores)]


def lively_look():
    paddle.seed(1)
    look = SecondLook(4, 8, 3)
    for layer in (look.shifts, look.classes):
        layer.weight.set_value(layer.weight.numpy() * 20)
    return look


def test_each_cell_gets_the_look_at_its_own_box_in_its_own_image():
    look, (features, boxes, scores) = lively_look(), cells(np.random.default_rng(0), 30)
    moved, logits = (part.numpy() for part in look(features, boxes))
    found, new_scores = (part.numpy() for part in look.revised(features, boxes, scores))
    assert np.abs(moved - boxes.numpy()).mean() > 0.5
    np.testing.assert_allclose(found, moved, atol=1e-3)
    np.testing.assert_allclose(new_scores**2, scores.numpy() / (1 + np.exp(-logits)), atol=1e-5)


def test_in_a_crowd_the_fainter_cells_keep_their_boxes_and_a_tie_changes_nothing(monkeypatch):
    monkeypatch.setattr(second_look, "MOST_SEEN", 10)
    look, (features, boxes, _) = lively_look(), cells(np.random.default_rng(1), 30, images=1)
    ranked = np.random.default_rng(2).permutation(30)
    values = np.zeros((1, 30, 3), np.float32)
    values[0, ranked, 1] = [*[0.9] * 9, 0.2, 0.2, *[0.1] * 19]
    results = []
    for winner in ranked[9:11]:
        tipped = values.copy()
        tipped[0, winner, 1] += 1e-6
        results.append(look.revised(features, boxes, paddle.to_tensor(tipped))[0].numpy()[0])
    np.testing.assert_allclose(*results, atol=1e-3)
    moved = look(features, boxes)[0].numpy()[0]
    np.testing.assert_allclose(results[0][ranked[:9]], moved[ranked[:9]], atol=1e-3)
    np.testing.assert_array_equal(results[0][ranked[11:]], boxes.numpy()[0, ranked[11:]])


def scene(objects=None, **more):
    """A batch of one image, and features that show where `BOX` lies."""
    objects = Instances(BOX, np.array([1])) if objects is None else objects
    sample = replace(Sample.of(np.zeros((64, 64, 3), np.float32), instances=objects), **more)
    places = (np.tile(GRID.points, 2) - BOX).T.reshape(1, 4, 8, 8) / 16
    return Batch(np.zeros((1, 3, 64, 64)), [sample]), paddle.to_tensor(places)


def learned(look, shapes, batch, features):
    optimizer = paddle.optimizer.Adam(1e-3, parameters=look.parameters())
    dense = paddle.to_tensor(shapes[None], "float32"), paddle.zeros([1, len(shapes), 3])
    for step in range(80):
        optimizer.set_lr(1e-3 * (1 - step / 80))
        sum(look.losses(features, dense, NO_MATCHES, batch, GRID).values()).backward()
        optimizer.step()
        optimizer.clear_grad()
    moved, logits = look(features, dense[0])
    return moved.numpy()[0], paddle.nn.functional.sigmoid(logits).numpy()[0]


def test_it_learns_to_mend_near_boxes_and_to_refuse_pieces():
    paddle.seed(1)
    near = BOX + np.random.default_rng(0).uniform(-4, 4, (32, 4))
    pieces = np.tile([[16, 20, 24, 40], [36, 20, 44, 40]], (8, 1))
    moved, scores = learned(SecondLook(4, 8, 3), np.vstack([near, pieces]), *scene())
    assert box_ops.iou(near, BOX).mean() < 0.75 and box_ops.iou(moved[:32], BOX).mean() > 0.88
    assert scores[:32, 1].min() > 0.6 and scores[32:].max() < 0.2 and scores[:, [0, 2]].max() < 0.2


def test_it_learns_to_mend_rotated_boxes_and_keeps_their_angles():
    paddle.seed(1)
    corners = rotated.from_axes(np.array([[30.0, 30]]), np.array([[9.0, 9]]), np.array([[-4.0, 4]]))
    objects = Instances(rotated.extents(corners), np.array([1]), fields={CORNERS: corners})
    look = RotatedSecondLook(4, 8, 3)
    wanted = look.true_shapes(objects)
    near = wanted + np.random.default_rng(0).uniform(-3, 3, (48, 6)) * [1, 1, 1, 1, 0, 0]
    moved, scores = learned(look, near, *scene(objects))
    before, after = (look.overlaps(shapes, wanted).mean() for shapes in (near, moved))
    assert before < 0.8 and after > 0.87 and scores[:, 1].min() > 0.5
    np.testing.assert_allclose(moved[:, 4:], near[:, 4:], atol=1e-6)


def test_what_nobody_labelled_is_not_learned_as_background():
    look, nothing = SecondLook(4, 8, 3), Instances(np.zeros((0, 4)), np.zeros(0, np.int64))
    dense = paddle.to_tensor(np.tile(BOX, (1, 64, 1))), paddle.zeros([1, 64, 3])

    def slopes(**more):
        batch, features = scene(nothing, **more)
        loss = sum(look.losses(features, dense, NO_MATCHES, batch, GRID).values())
        return paddle.grad(loss, look.classes.bias)[0].numpy()

    assert (slopes() > 0.1).all()
    assert (slopes(unannotated=(1,)) > 1e-6).tolist() == [True, False, True]
    assert np.abs(slopes(ignored=np.array([[0.0, 0, 64, 64]]))).max() < 1e-6


@pytest.mark.parametrize("family", ["FCOS", "RotatedFCOS"])
def test_a_cut_backbone_takes_a_classifiers_weights_and_gives_the_fine_levels(family):
    shape = {"levels": 3, "first_stride": 4, "fpn_channels": 32, "head_convs": 1}
    model = getattr(pdx.det, family)(2, "PPLCNet_x0.75", cut_backbone=True, **shape)
    whole = state_of(pdx.det.FCOS(2, "PPLCNet_x0.75", fpn_channels=32, head_convs=1).net)
    model.load_pretrained({n: a for n, a in whole.items() if n.startswith("backbone.")}, "it")
    own = {name: array for name, array in state_of(model.net).items() if "backbone." in name}
    assert all(np.array_equal(array, whole[name]) for name, array in own.items())
    assert len(own) < sum("backbone." in name for name in whole)
    maps = model.net(paddle.zeros([1, 3, 70, 100]))
    assert [tuple(level.shape[2:]) for level in maps] == Grid((100, 70), (4, 8, 16)).shapes


def test_shapes_that_can_not_be_built_are_named():
    with pytest.raises(UsageError, match="assigner='aligned'"):
        small("FCOS", second_look=True)
    with pytest.raises(UsageError, match="5 levels or cut_backbone"):
        small("FCOS", levels=3, first_stride=4).build_net()
    with pytest.raises(UsageError, match="Leave cut_backbone out"):
        small("FCOS", backbone="HRNet_W18", cut_backbone=True).build_net()
