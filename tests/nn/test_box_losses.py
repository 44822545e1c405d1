"""The overlaps that box losses are made of, on pairs that can be worked out on paper."""

import paddle
import pytest

from paddlekit.nn import losses


@pytest.mark.parametrize(
    ("other", "iou", "generalised"),
    [
        ([0, 0, 2, 2], 1, 1),
        ([0, 0, 1, 1], 1 / 4, 1 / 4),
        ([1, 1, 3, 3], 1 / 7, 1 / 7 - 2 / 9),
        ([6, 0, 8, 2], 0, -1 / 2),
    ],
)
def test_the_generalised_iou_falls_with_the_empty_part_of_the_hull(other, iou, generalised):
    pair = paddle.to_tensor([[0, 0, 2, 2], other], "float32")
    plain, found = losses.overlaps(pair, pair.flip(0))
    assert plain.tolist() == pytest.approx([iou] * 2, abs=1e-5)
    assert found.tolist() == pytest.approx([generalised] * 2, abs=1e-5)
