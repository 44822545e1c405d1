"""Tiling, with a stand-in network that boxes bright patches of 4 pixels or more."""

import cv2
import numpy as np
import pytest

from paddlekit.det import transforms as T
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.paddlex.methods import predict_batch
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.tiling import uncovered


def bright_patches(images):
    boxes, scores = np.zeros((len(images), 99, 4), "f4"), np.zeros((len(images), 99, 1), "f4")
    for number, image in enumerate(images):
        statistics = cv2.connectedComponentsWithStats((image[0] > 127).astype(np.uint8))[2][1:]
        for row, (x, y, width, height, _) in enumerate(statistics):
            boxes[number, row], scores[number, row] = (
                (x, y, x + width, y + height),
                0.9 * (min(width, height) >= 4),
            )
    return [boxes, scores]


def pipeline():
    nms = {
        "method": "greedy",
        "score_threshold": 0.1,
        "topk": -1,
        "keep_topk": -1,
        "iou_threshold": 0.5,
    }
    card = ModelCard("Patches", "detector", 1, postprocess=nms)
    return Pipeline(Detection(card), bright_patches, T.Compose([T.ResizeByLong(128)]))


def picture(boxes):
    image = np.zeros((1500, 2100, 3), np.uint8)
    for x, y, width, height in boxes:
        image[y : y + height, x : x + width] = 255
    return image


@pytest.mark.parametrize("seed", range(3))
def test_each_small_object_is_found_once(seed):
    rng = np.random.default_rng(seed)
    boxes = [
        [x + int(rng.integers(100)), y + int(rng.integers(100)), *rng.integers(5, 30, 2).tolist()]
        for x in range(0, 2000, 150)
        for y in range(0, 1400, 150)
    ]
    assert predict_batch(pipeline(), [picture(boxes)], None, Query()) == [[]]
    found = pipeline().tiled(picture(boxes), 96, 16, 8, Query()).to_json()
    assert sorted(entry["bbox"] for entry in found) == sorted(boxes)


@pytest.mark.parametrize("box", [[300, 300, 700, 500], [150, 200, 200, 20], [2090, 1490, 10, 10]])
def test_objects_over_several_tiles_or_at_the_edge(box):
    (found,) = pipeline().tiled(picture([box]), 96, 16, 8, Query()).to_json()
    assert found["bbox"] == pytest.approx(box, abs=17 if box[2] > 500 else 0)


@pytest.mark.parametrize(
    ("piece", "is_kept"),
    [((546, 204, 573, 223), False), ((555, 195, 562, 202), True), ((570, 204, 600, 230), True)],
)
def test_a_slice_of_an_object_is_no_object_of_another_class(piece, is_kept):
    def one(box, number):
        return Instances(np.float32([box]), np.array([number]), scores=np.float32([0.8]))

    assert len(uncovered(one(piece, 1), one((544, 185, 576, 217), 0))) == is_kept
