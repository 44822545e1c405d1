"""The functions whose results differ between PaddleX 1.3 and 2."""

import json
from pathlib import Path

import numpy as np
from data_support import photo

import paddlekit.v2 as pdx


def test_a_converted_box_has_the_corners_that_were_drawn():
    photo("drawn/a.png")
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[2, 6], [32, 29]]}
    Path("drawn/a.json").write_text(json.dumps({"shapes": [shape], "imagePath": "a.png"}))
    pdx.tools.dataset_conversion("labelme", "PascalVOC", "drawn", "drawn", "voc")
    text = Path("voc/Annotations/a.xml").read_text()
    assert all(f">{side}</" in text for side in (2, 6, 32, 29))


def test_a_label_map_is_drawn_at_its_size_in_the_colours_of_paddlex_2():
    image, result = np.zeros((1, 3, 3), np.uint8), {"label_map": np.array([[0, 1, 3]])}
    usual = pdx.seg.visualize(image, result, 0, None)
    assert usual.tolist() == [[[0, 0, 0], [128, 0, 0], [128, 128, 0]]]
    own = pdx.visualize_seg(image, result, 0, None, [9, 9, 9, 1, 2, 3])
    assert own.tolist() == [[[9, 9, 9], [1, 2, 3], [128, 128, 0]]]
