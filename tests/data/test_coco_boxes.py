"""A COCO bbox is held against its own mask, its area and its image."""

import numpy as np
import pytest
from data_support import boxes, photo, write

from paddlekit.data.labels.annotations import box_outline
from paddlekit.errors import DataError

TRUE = [(10 + 4 * n, 8 + 3 * n, 40 + 5 * n, 30 + 4 * n) for n in range(12)]
FORMS = {
    "sizes": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "corners": lambda *box: list(box),
    "centres": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
    "shares": lambda *box: (np.array(FORMS["sizes"](*box)) / [100, 80, 100, 80]).tolist(),
}


def records(form, *evidence):
    found = []
    for number, box in enumerate(TRUE):
        known = {"segmentation": box_outline(box), "area": (box[2] - box[0]) * (box[3] - box[1])}
        found.append({"id": number, "image_id": 1, "category_id": 1, "bbox": FORMS[form](*box)})
        found[-1] |= {key: known[key] for key in evidence}
    return found


def read(annotations):
    photo("data/a.png")
    images = [{"id": 1, "file_name": "a.png", "width": 100, "height": 80}]
    content = {"images": images, "annotations": annotations}
    write("data/annotations.json", content | {"categories": [{"id": 1, "name": "bolt"}]})
    return [box[1:] for box in boxes("data")["a"]]


@pytest.mark.parametrize("evidence", [(), ("area",), ("segmentation", "area")])
def test_right_boxes_pass_without_a_word(evidence, caplog):
    assert read(records("sizes", *evidence)) == TRUE
    assert not caplog.text


@pytest.mark.parametrize(
    ("form", "evidence"),
    [("corners", "area"), *((form, "segmentation") for form in ("corners", "centres", "shares"))],
)
def test_a_form_that_the_file_proves_is_read(form, evidence, caplog):
    assert read(records(form, evidence)) == TRUE
    assert "annotations.json writes each bbox as" in caplog.text


@pytest.mark.parametrize(("form", "reason"), [("corners", "x1 y1 x2 y2"), ("shares", "shares")])
def test_a_form_that_is_only_likely_is_refused(form, reason):
    with pytest.raises(DataError, match=reason):
        read(records(form))


def test_one_box_in_another_form_is_its_masks(caplog):
    mixed = records("sizes", "segmentation")
    mixed[5]["bbox"] = list(TRUE[5])
    assert read(mixed) == TRUE
    assert "annotation 5" in caplog.text


@pytest.mark.parametrize(
    "denial", [{"area": 7000, "segmentation": []}, {"segmentation": [[0, 0, 5, 0, 5, 5]]}]
)
def test_a_box_that_is_denied_is_named(denial, caplog):
    mixed = records("sizes", "segmentation", "area")
    mixed[5] |= denial
    assert read(mixed) == TRUE
    assert "disagrees with its own mask or area" in caplog.text
    assert "annotation 5" in caplog.text
