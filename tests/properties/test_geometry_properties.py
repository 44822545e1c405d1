"""Boxes, rotated boxes and transforms, against counted pixels and their own inverses."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from property_support import boxes, examples, rotated_boxes

from paddlekit.preprocessing import geometry
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.sample import Instances, Sample

SIZE = 24, 16


def painted(box, size=SIZE):
    plane = np.zeros(size[::-1], np.uint8)
    plane[box[1] : box[3], box[0] : box[2]] = 1
    return plane


@examples(60)
@given(boxes(SIZE), boxes(SIZE))
def test_iou_is_a_share_of_pixels(first, second):
    shared = (painted(first) & painted(second)).sum() / (painted(first) | painted(second)).sum()
    first, second = np.array([first], float), np.array([second], float)
    assert box_ops.iou(first, second) == pytest.approx(shared)
    assert -1 < box_ops.generalised_iou(first, second)[0] <= shared + 1e-9
    as_corners = [box_ops.corners(box, np.eye(3)) for box in (first, second)]
    assert rotated.iou(*as_corners) == pytest.approx(shared, abs=1e-5)
    np.testing.assert_array_equal(box_ops.from_xywh(box_ops.to_xywh(first)), first)


@examples(30)
@given(st.lists(boxes(), max_size=8), st.lists(boxes(), max_size=8))
def test_meeting_pairs_are_all_that_overlap(first, second):
    first, second = (np.array(rows, float).reshape(-1, 4) for rows in (first, second))
    found = [
        pair
        for rows in box_ops.meeting_pairs(first, second)
        for pair in np.transpose(rows).tolist()
    ]
    assert sorted(found) == np.argwhere(box_ops.iou(first[:, None], second) > 0).tolist()


@examples(100)
@given(rotated_boxes((-9, 9)), rotated_boxes((-9, 9)), st.floats(-180, 180), st.booleans())
def test_rotated_iou_is_symmetric_and_survives_turns_and_mirrors(first, second, degrees, mirrors):
    matrix = np.vstack([cv2.getRotationMatrix2D((3, 5), degrees, 1.5), [0, 0, 1]])
    matrix = matrix @ box_ops.affine(-1 if mirrors else 1, 1)
    first, second = first[None], second[None]
    overlap = rotated.iou(first, second)[0]
    assert -1e-6 <= overlap <= 1 + 1e-5
    assert rotated.iou(first, first) == pytest.approx(1, abs=1e-4)
    assert rotated.iou(second, first) == pytest.approx(overlap, abs=1e-4)
    moved = [rotated.moved(corners, matrix) for corners in (first, second)]
    assert rotated.iou(*moved) == pytest.approx(overlap, abs=1e-4)


@examples(60)
@given(rotated_boxes())
def test_a_rotated_box_follows_from_its_description_and_from_its_corners(corners):
    ((x, y, long, short, degrees),) = rotated.described(corners[None])
    assert long >= short - 1e-4 and -90 <= degrees <= 90
    axes = rotated.half_axes(np.array([[long, short]]), np.radians([degrees]))
    for again in (
        rotated.from_axes(np.array([[x, y]]), *axes)[0],
        rotated.least_rectangle(corners),
    ):
        assert np.abs(again[:, None] - corners).max(axis=2).min(axis=0).max() < 1e-3


@examples(60)
@given(rotated_boxes((0, 30)))
def test_a_cut_rotated_box_keeps_what_is_visible(corners):
    frame = box_ops.corners(np.array([[0, 0, *SIZE]]), np.eye(3))
    cut, extent = rotated.cut_to(corners[None], SIZE)
    visible = rotated.intersections(corners[None], frame)[0]
    assert rotated.intersections(cut, frame)[0] == pytest.approx(visible, abs=0.01)
    assert rotated.areas(cut)[0] <= rotated.areas(corners) + 0.01
    assert visible - 0.01 <= box_ops.areas(extent)[0] <= SIZE[0] * SIZE[1]


def enlarged(sample, across, down):
    return geometry.resize(
        sample, (sample.size[0] * across, sample.size[1] * down), cv2.INTER_NEAREST_EXACT
    )


def padded(sample, left, top):
    return geometry.place(
        sample, left, top, (sample.size[0] + left + 1, sample.size[1] + top + 2), label_fill=0
    )


def cropped(sample, left, top):
    """It cuts off at most the margin before the object."""
    left, top = np.minimum((left, top), sample.objects.boxes[0, :2].round().astype(int)).tolist()
    return geometry.crop(sample, left, top, (sample.size[0] - left, sample.size[1] - top))


_FACTORS, _MARGINS = st.integers(1, 3), st.integers(0, 9)
STEPS = st.one_of(
    st.tuples(st.just(enlarged), _FACTORS, _FACTORS),
    st.tuples(st.sampled_from([padded, cropped]), _MARGINS, _MARGINS),
    st.tuples(st.just(geometry.flip), st.booleans()),
    st.tuples(st.just(geometry.transpose)),
    st.tuples(
        st.just(geometry.rotate_whole), st.sampled_from([90, 180, 270]), st.just((0,)), st.just(0)
    ),
)
"""Steps that take whole pixels to whole pixels, so that the result is known exactly."""


def sample_with(box):
    plane = painted(box)
    objects = Instances(np.array([box], np.float32), np.array([0]), masks=plane[None])
    return Sample.of(plane[..., None] * np.uint8(255), instances=objects, label_map=plane)


@examples(100)
@given(boxes(SIZE), st.lists(STEPS, min_size=1, max_size=4))
def test_targets_move_with_the_image_and_boxes_map_back(box, steps):
    sample = sample_with(box)
    for step, *arguments in steps:
        sample = step(sample, *arguments)
    (moved,) = sample.objects.boxes
    expected = painted(moved.round().astype(int), sample.size)
    for plane in (sample.image[..., 0] > 127, sample.label_map, sample.objects.masks[0]):
        np.testing.assert_array_equal(plane, expected)
    assert geometry.boxes_to_source(sample, moved[None])[0] == pytest.approx(box, abs=1e-3)


@examples(50)
@given(boxes(SIZE), st.floats(0.3, 3), st.floats(-180, 180), _MARGINS)
def test_any_scale_and_turn_is_undone(box, factor, degrees, margin):
    sample = geometry.scale(padded(sample_with(box), margin, 0), factor)
    sample = geometry.rotate_whole(sample, degrees, (0,), 0)
    centre = geometry.to_source(sample) @ [*box_ops.centres(sample.objects.boxes)[0], 1]
    assert centre[:2] == pytest.approx(box_ops.centres(np.array(box)), abs=1e-3)
