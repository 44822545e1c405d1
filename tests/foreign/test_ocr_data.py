"""PaddleOCR's and PaddleX 3's text datasets are refused, and lists that look like them are not."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.errors import DataError

COUNT = 24
REGION = json.dumps([{"transcription": "出口", "points": [[0, 0], [5, 0], [5, 5], [0, 5]]}])
WORDS = [f"word{chr(97 + n)}" for n in range(COUNT)]
DIGITS = {"dict.txt": "\n".join("0123456789")}


def folder_with(name, texts, others=(), encoding="utf-8"):
    Path("data/images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(len(texts)):
        cv2.imwrite(f"data/images/{number}.png", rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
    lines = (f"images/{number}.png\t{text}\r\n" for number, text in enumerate(texts))
    for file, content in {name: "".join(lines), **dict(others)}.items():
        Path("data", file).write_text(content, encoding)
    return "data"


@pytest.mark.parametrize(
    ("name", "texts", "others", "encoding", "task"),
    [
        ("train.txt", [REGION] * 3, {}, "utf-8", "detection"),
        ("images/Label.txt", [REGION] * 3, {}, "utf-8-sig", "detection"),
        ("train_icdar2015_label.txt", [REGION] * 3, {}, "utf-16", "detection"),
        ("rec_gt_train.txt", ["出口", "入口", "出口"], {}, "gbk", "recognition"),
        ("train.txt", ["0412", "7731", "0098"], DIGITS, "utf-8", "recognition"),
        ("train_list.txt", WORDS, {}, "utf-8", "recognition"),
    ],
)
@pytest.mark.parametrize("kind", [None, LabelKind.OBJECTS])
def test_text_labels_are_paddleocrs_job(name, texts, others, encoding, task, kind):
    with pytest.raises(DataError, match=f"labels for text {task}.*PaddleOCR's job"):
        read_folder(folder_with(name, texts, others, encoding), kind)


def test_class_ids_after_a_tab_are_no_text():
    others = {"labels.txt": "upright\nturned", **DIGITS}
    found = read_folder(folder_with("train_list.txt", ["0", "1"] * (COUNT // 2), others))
    assert (found.labels, len(found.entries)) == (["upright", "turned"], COUNT)


def test_a_fault_in_a_list_of_masks_is_not_blamed_on_text():
    with pytest.raises(DataError) as caught:
        read_folder(folder_with("train_list.txt", [f"masks/{word}.png" for word in WORDS]))
    assert "OCR" not in str(caught.value)
