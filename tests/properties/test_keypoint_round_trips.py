"""Keypoints come back from each format that holds them, and drafts of them stay drafts."""

import contextlib
import dataclasses
import io
import json
from pathlib import Path

import pytest
from data_support import boxes, photo, write
from hypothesis import given
from hypothesis import strategies as st
from keypoint_support import coco, poses, read
from property_support import examples, in_a_new_folder
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import paddlekit as pdx
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.errors import UsageError
from paddlekit.workflows.labelling.destination import Destination

FORMATS = [name for name, writer in WRITERS.items() if writer.skeleton_fields]
_AWKWARD = ["nose", "no", "010", "<b>&amp;", "猫 1", "a: 'b' #c", "x,y", 'say "hi"', "x", "1"]
_NAMES = st.lists(st.sampled_from(_AWKWARD), min_size=1, max_size=3, unique=True)
_PLACE = st.tuples(st.integers(0, 400), st.integers(0, 320), st.sampled_from([0, 1, 2]))
BOTH = {"keypoints": [20, 30, 2, 40.5, 50, 1]}


@st.composite
def files(draw):
    """Overlapping objects of up to two classes. The first has a visible point."""
    names = [draw(_NAMES) for _ in range(draw(st.integers(1, 2)))]
    records = []
    for number in range(draw(st.integers(1, 5))):
        kind = draw(st.integers(0, len(names) - 1))
        rows = [[x / 4, y / 4, flag] for x, y, flag in (draw(_PLACE) for _ in names[kind])]
        rows[0][2] = rows[0][2] if number else 2
        has_box = draw(st.booleans()) or not any(flag for _, _, flag in rows)
        box = {"bbox": [5, 5, 80 + number, 70]} if has_box else {}
        records.append({"image_id": number % 2, "category_id": kind, "keypoints": rows, **box})
    return {
        "images": [{"id": number, "file_name": f"图, {number}.png"} for number in range(2)],
        "annotations": records,
        "categories": [
            {"id": n, "name": f"kind {n}", "keypoints": own, "skeleton": [[1, len(own)]]}
            for n, own in enumerate(names)
        ],
    }


def comparable(found, to):
    """Leaves out what the format is said to lose. A tool lists objects without a box last."""
    held = {}
    for image, annotation in found.entries:
        objects = []
        for item in annotation.objects:
            points = sorted((p.name, round(p.x, 3), round(p.y, 3), p[3]) for p in item.keypoints)
            if to == "deeplabcut":
                objects += [[point[:3] for point in points]] if points else []
            else:
                has_box = item.has_own_box or to in ("coco", "yolo")
                objects.append((item.name, [round(side, 3) for side in item.box], points, has_box))
        held.update({image.name: sorted(objects)} if objects or to != "deeplabcut" else {})
    return held


@pytest.mark.parametrize("to", FORMATS)
@examples(25)
@given(files())
def test_keypoints_come_back(to, content):
    with in_a_new_folder():
        for image in content["images"]:
            photo(f"data/{image['file_name']}")
        write("data/annotations.json", content)
        found = read()
        pdx.tools.convert_folder("data", "copy", to)
        copy = read("copy")
    assert copy.format == to and comparable(copy, to) == comparable(found, to)
    if "edges" in WRITERS[to].skeleton_fields:
        before, after = ({e for s in f.skeletons.values() for e in s.edges} for f in (found, copy))
        assert before == after


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_the_whole_skeleton_comes_back(to):
    coco(BOTH, skeleton=[[2, 1]], sigmas=[0.03, 0.1], flip_idx=[1, 0])
    pdx.tools.convert_folder("data", "copy", to)
    assert read("copy").skeletons == read().skeletons and read().skeletons["mouse"].mirrored


@pytest.mark.parametrize("to", FORMATS)
def test_splits_come_back(to):
    coco(BOTH, root="data/train"), coco({"keypoints": [1, 2, 2, 3, 4, 2]}, root="data/val")
    pdx.tools.convert_folder("data", "copy", to)
    first = {s: part[0][1].objects[0].keypoints[0].x for s, part in read("copy").splits.items()}
    assert first == pytest.approx({"train": 20, "val": 1})


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("bbox", [[10, 10, 50, 50], None])
def test_a_draft_is_one_until_a_point_moves(to, bbox):
    coco({**BOTH, "bbox": bbox}, {})
    found = read()
    (item, plain), size = found.entries[0][1].objects, found.entries[0][1].size
    # A model's box is not the one that a reader lays around the points.
    objects = [item._replace(box=(10, 10, 60, 60)), plain]
    found = found.with_targets(lambda _, own: dataclasses.replace(own, size=size, objects=objects))
    with Destination(Path("drafts"), to, Path("data")).writing(found, "model", {}):
        pass
    drafts = read("drafts")
    assert len(with_drafts_marked(drafts).drafts) == 1

    def moved(item):
        return item._replace(keypoints=tuple(p._replace(x=p.x + 2) for p in item.keypoints))

    edited = drafts.with_targets(
        lambda _, own: dataclasses.replace(own, objects=[*map(moved, own.objects)])
    )
    assert not with_drafts_marked(edited).drafts


def test_pycocotools_scores_our_file():
    coco({**BOTH, "bbox": None}, {"keypoints": [0] * 6})
    pdx.tools.convert_folder("data", "copy", "coco")
    found = json.loads(Path("copy/annotations.json").read_text())["annotations"][0]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO("copy/annotations.json")
        truth.dataset.setdefault("info", {})
        scoring = COCOeval(truth, truth.loadRes([{**found, "score": 1}]), "keypoints")
        scoring.params.kpt_oks_sigmas = scoring.params.kpt_oks_sigmas[:2]
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_what_is_lost_is_said(caplog):
    coco(BOTH, skeleton=[[1, 2]])
    for to, said in (("voc", "has no keypoints"), ("labelme", "loses the keypoints' lines")):
        pdx.tools.convert_folder("data", to, to)
        assert said in caplog.text and boxes(to) == boxes("data")
    pdx.tools.convert_folder("data", "plain", "yolo", task="det")
    assert poses(read("plain")) == {"a": [("mouse", {})]}
    with pytest.raises(UsageError, match="gives no keypoints"):
        pdx.tools.convert_folder("plain", "table", "deeplabcut")
