"""Heat maps: what they learn, and how each object gets its own points back from them."""

import dataclasses

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from pose_support import NAMES, decoder, perfect_maps, sample_with
from support import paddle

from paddlekit.errors import ModelError
from paddlekit.export import end_to_end
from paddlekit.inference.decoder import Tiles
from paddlekit.inference.result import drawing_of, with_source
from paddlekit.io.imaging.images import DecodeOptions
from paddlekit.preprocessing import geometry
from paddlekit.structures.sample import Sample
from paddlekit.tasks.keypoints.field import HIDDEN
from paddlekit.tasks.keypoints.heat_maps import heat_losses, heat_targets
from paddlekit.tasks.keypoints.pose_prior import PosePrior

UNLABELLED = np.nan, np.nan, 0
POINTS = np.array(
    [
        [(10.3, 12.6, 1), (20.2, 30.9, 1), (27.5, 9.1, HIDDEN)],
        [(44.7, 14.2, 1), (38.4, 35.5, 1), (56.1, 20.8, 1)],
    ],
    np.float32,
)
BOXES = np.array([(4, 4, 34, 40), (30, 8, 62, 44)], np.float32)
SAMPLE = sample_with(POINTS, BOXES)


def outputs_for(sample, scores=((0.9,), (0.8,)), shift=(4, -3)):
    rough = np.add(POINTS, (*shift, 0)).astype(np.float32)
    return [BOXES, np.array(scores, np.float32), rough, perfect_maps(sample)]


def gradient(sample, has_one_object=False):
    maps = paddle.zeros([1, 6, 12, 16]) - 3
    maps.stop_gradient = False
    targets = heat_targets([sample], np.zeros((1, 3, 48, 64)), 3, has_one_object)
    sum(heat_losses(maps, targets).values()).backward()
    return maps.grad.numpy()[0]


def test_each_object_gets_its_own_points_and_a_hidden_one_says_so():
    result = decoder().result(outputs_for(SAMPLE), SAMPLE)
    assert result.keypoint_names == list(NAMES) and result.keypoints.shape == (2, 3, 3)
    np.testing.assert_allclose(result.keypoints[..., :2], POINTS[..., :2], atol=0.4)
    assert (result.keypoints[..., 2] > 0.5).tolist() == [[True, True, False], [True] * 3]
    assert result[1].keypoints.shape == (1, 3, 3) and result[:0].keypoints.shape == (0, 3, 3)
    row, entry = result.to_rows()[0], result.to_json()[0]
    assert row["left_ear_y"] == entry["keypoints"][1][1] == pytest.approx(30.9, abs=0.2)
    assert entry["keypoint_names"] == list(NAMES)


def test_a_point_that_no_map_shows_is_at_its_guess_and_has_no_score():
    points = POINTS.copy()
    points[:, 0, 2] = 0
    result = decoder().result(outputs_for(sample_with(points, BOXES)), SAMPLE)
    np.testing.assert_allclose(result.keypoints[:, 0, :2], POINTS[:, 0, :2] + (4, -3), atol=0.01)
    assert result.keypoints[:, 0, 2].max() < 1e-3


def test_objects_on_one_box_are_two_only_if_their_poses_differ():
    boxes = np.array([(0, 0, 48, 48), (16, 0, 64, 48), (4, 4, 40, 34)], np.float32)
    _, _, rough, maps = outputs_for(SAMPLE, shift=(1, 1))
    scores = np.array([[0.9], [0.8], [0.7]], np.float32)
    result = decoder().result([boxes, scores, rough[[0, 1, 0]], maps], SAMPLE)
    assert result.scores.tolist() == pytest.approx([0.9, 0.8])


def test_a_point_between_two_equal_peaks_is_not_sure():
    boxes, scores, rough, maps = outputs_for(SAMPLE, shift=(0, 0))
    rough[0, 0] = *POINTS[:, 0, :2].mean(axis=0), 20
    boxes = np.array([(4, 4, 60, 44)], np.float32)
    ((nose, ear, _),) = decoder().result([boxes, scores[:1], rough[:1], maps], SAMPLE).keypoints
    assert 0.05 < nose[2] < 0.5 < ear[2]


def test_a_class_has_only_its_own_points():
    own = decoder(2, [NAMES[:1], NAMES[1:]])
    result = own.result(outputs_for(SAMPLE, ((0.9, 0), (0, 0.8))), SAMPLE)
    assert (result.keypoints[..., 2] > 0).tolist() == [[True, False, False], [False, True, True]]


def test_the_picture_has_the_skeleton_and_a_ring_for_a_hidden_point():
    result = decoder().result(outputs_for(SAMPLE), SAMPLE)
    picture = with_source(result, SAMPLE.image, DecodeOptions(None)).plot(640).any(axis=2)
    legend = drawing_of(with_source(result, SAMPLE.image, DecodeOptions(None)), None).legend
    assert [entry.name for entry in legend.entries][1:] == list(NAMES)
    nose, ear, hidden = (POINTS[0, :, :2] * 10).round().astype(int)
    middle = (nose + ear) // 2
    assert picture[ear[1], ear[0]] and picture[middle[1], middle[0]]
    assert not picture[hidden[1], hidden[0]] and picture[hidden[1], hidden[0] :][:8].any()


def test_a_point_is_guessed_from_the_clear_ones_that_move_with_it():
    rng, prior = np.random.default_rng(0), PosePrior(3)
    places = paddle.to_tensor([[(10.0, 10.0), (90.0, 90.0), (40.0, 70.0)]])
    clarity = paddle.to_tensor([[[1.0], [0.1], [1.0]]])
    np.testing.assert_allclose(prior(places, clarity)[..., :2], places)
    poses = rng.uniform(0, 100, (30, 3, 2))
    poses[:, 1], poses[:5, 0] = np.add(poses[:, 0], (5, -3)), np.nan
    prior.fit(poses)
    ((_, tied, free),) = prior(places, clarity).numpy()
    assert tied == pytest.approx([15, 7, 0.4], abs=0.01) and free[2] > 25


def test_an_unlabelled_point_gives_no_loss():
    one = sample_with([POINTS[0, 0], UNLABELLED, POINTS[0, 2]], BOXES[:1])
    slopes = gradient(one, has_one_object=True)
    assert not slopes[[1, 4]].any() and slopes[0].min() < 0 < slopes[0].max()


def test_an_unlabelled_point_leaves_its_neighbours_to_be_learned():
    points = POINTS.copy()
    points[0, 0] = UNLABELLED
    slopes = gradient(sample_with(points, BOXES))[0]
    assert not slopes[1:10, 1:7].any() and slopes[3, 11] < 0


def test_a_point_that_was_cut_off_is_learned_as_absent():
    cut = geometry.place(geometry.crop(SAMPLE, 0, 0, (64, 24)), 0, 0, (64, 48))
    assert (gradient(cut)[1] > 0).all()


def test_a_batch_without_objects_has_a_loss():
    assert (gradient(sample_with([], []))[:3] > 0).all()


def test_tiles_put_the_points_in_their_places():
    def run(windows):
        blank = [BOXES, np.zeros((2, 1), np.float32), *outputs_for(SAMPLE)[2:]]
        is_marked = [window.shape[:2] == (48, 64) and window.all() for window in windows]
        return [(outputs_for(SAMPLE) if own else blank, SAMPLE) for own in is_marked]

    photo = np.zeros((96, 192, 3), np.uint8)
    photo[48:, 128:] = 1
    tiles = Tiles(np.array([64, 48]), np.zeros(2, int), 4, run)
    result = decoder().result_of_tiles(photo, tiles, False)
    np.testing.assert_allclose(result.keypoints[..., :2], POINTS[..., :2] + (128, 48), atol=0.4)


@pytest.mark.parametrize("seed", range(3))
def test_the_graph_locates_points_as_numpy_does(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-5, 45, (30, 2))
    arrays = {
        "boxes": np.hstack([corners, corners + rng.uniform(6, 70, (30, 2))]),
        "scores": rng.random((30, 2)) * (seed > 0),
        "rough_keypoints": rng.uniform(-20, 80, (30, 3, 3)) * (1, 1, 0.1),
        "heat_maps": rng.normal(-7, 2, (6, 12, 16)),
    }
    arrays = {name: values.astype(np.float32) for name, values in arrays.items()}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values[None]))
        for name, values in arrays.items()
    ]
    ends = [helper.make_tensor_value_info(name, 1, None) for name in ("image", *arrays)]
    network = helper.make_model(
        helper.make_graph(nodes, "fixed", ends[:1], ends[1:]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    own, photo = decoder(2, [NAMES, NAMES[1:]]), np.zeros((90, 130, 3), np.uint8)
    whole = end_to_end.end_to_end(network, own).SerializeToString()
    found = onnxruntime.InferenceSession(whole).run(None, {"image": photo})[3]
    sample = geometry.resize(Sample.of(photo), (64, 48))
    expected = own.select(own.result(list(arrays.values()), sample), 1, "model").keypoints
    assert found.shape == expected.shape and (len(found) > 5) == (seed > 0)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_card_with_other_points_is_refused():
    card = decoder().card
    with pytest.raises(ModelError, match="keypoints are wrong"):
        type(decoder())(dataclasses.replace(card, postprocess={**card.postprocess, "keypoints": 3}))
    with pytest.raises(ModelError, match="does not give 3 keypoints"):
        decoder().result([*outputs_for(SAMPLE)[:3], np.zeros((4, 12, 16), np.float32)], SAMPLE)
