"""YOLO's rows with more numbers than a shape, and splits that data.yaml names in vain."""

from pathlib import Path

import numpy as np
import pytest
from data_support import boxes, photo, write

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import yolo
from paddlekit.data.formats.yolo_rows import Row, keep_shapes
from paddlekit.errors import DataError

BOX, CORNERS = "0.5 0.5 0.4 0.5", ("bolt", 30, 20, 70, 60)
TRIANGLE = "0.3 0.25 0.7 0.25 0.5 0.75"


def dataset(rows, settings=""):
    photo("data/images/a.png")
    write("data/labels/a.txt", rows)
    write("data/data.yaml", "names: [bolt]\n" + settings)


def has_masks():
    return all(o.segmentation for _, found in read_folder("data").entries for o in found.objects)


@pytest.mark.parametrize(
    ("numbers", "said"),
    [
        (f"{BOX} 0.87", "confidence"),
        (f"{BOX} 12", "track id"),
        (f"7 {BOX}", "before each box for a track id"),
        (f"{BOX} 0.87 1", "a confidence and a track id"),
        (f"{BOX} 41 0.87", "a confidence and a track id"),
        (f"{BOX} 0.87 41", "a confidence and a track id"),
        (f"{BOX} 0.5 0.3 0.65 0.6 0.35 0.7", "keypoints"),
        (f"{BOX} 0.4 0.4 2 0 0 0", "keypoints"),
        (f"{BOX} 0.4 0.4 0.93 0.6 0.6 0.71 0.5 0.3 0.2", "keypoints"),
        (f"{BOX} 0.4 0.4 2 0.6 0.6 1 0.5 0.3 2 0.87 9", "keypoints"),
    ],
)
def test_numbers_beside_a_box_make_no_polygon(numbers, said, caplog):
    dataset(f"0 {numbers}")
    assert boxes("data") == {"a": [CORNERS]}
    assert said in caplog.text
    assert not has_masks()


@pytest.mark.parametrize("ending", ["", " 0.87", " 12", " 0.87 12"])
def test_numbers_after_a_polygon_make_no_point(ending):
    dataset(f"0 {TRIANGLE}{ending}")
    assert boxes("data") == {"a": [CORNERS]}
    assert has_masks()


def test_data_yaml_decides_between_polygons_and_keypoints():
    row = f"0 {BOX} 0.55 0.42 0.59 0.5 0.55 0.58"
    dataset(row)
    with pytest.raises(DataError, match=r"`task: segment` or `kpt_shape: \[3, 2\]`"):
        read_folder("data")
    dataset(row, "task: segment")
    assert has_masks()
    dataset(row, "kpt_shape: [3, 2]")
    assert boxes("data") == {"a": [CORNERS]}


def test_an_outline_may_start_in_a_hollow():
    dataset("0 .45 .45 .4 .3 .5 .3 .6 .3 .6 .45 .6 .6 .5 .6 .4 .6 .35 .55")
    assert has_masks()


def test_nothing_but_triangles_is_doubted():
    dataset(f"0 {BOX} 0.87 0.93")
    with pytest.raises(DataError, match="triangles, or boxes with two more numbers"):
        read_folder("data")
    write("data/classes.txt", "bolt")
    write("data/data.yaml", "task: segment")
    assert has_masks() and read_folder("data").labels == ["bolt"]


def test_decimal_commas():
    dataset(f"0 {BOX}".replace(".", ","))
    assert boxes("data") == {"a": [CORNERS]}


@pytest.mark.parametrize("angles", [(-0.3, 1.2), (45, 45), (12.5, 170)])
def test_an_angle_is_refused(angles):
    dataset("".join(f"0 {BOX} {angle}\n" for angle in angles))
    with pytest.raises(DataError, match="rotated box as its four corners"):
        read_folder("data")


def test_corners_are_not_taken_for_centres():
    dataset("".join(f"0 {n / 50} 0.1 {0.7 + n / 50} 0.9\n" for n in range(12)))
    with pytest.raises(DataError, match="none would as `x1 y1 x2 y2`"):
        read_folder("data")


def kept_counts(shapes):
    rows = [
        Row(Path(f"{n}.txt"), 1, 0, shape.ravel().tolist(), []) for n, shape in enumerate(shapes)
    ]
    keep_shapes(ReadContext(), rows, are_polygons=False)
    return {len(row.values) for row in rows}


@pytest.mark.parametrize("count", [3, 4, 5, 8, 17])
@pytest.mark.parametrize("seed", range(4))
def test_outlines_stay_whole_and_keypoints_go(count, seed):
    rng, outlines, poses = np.random.default_rng(seed), [], []
    for _ in range(30):
        centre, size = rng.uniform(0.3, 0.7, 2), rng.uniform(0.05, 0.6, 2)
        turns = 2 * np.pi * ((np.arange(count) + rng.uniform(0, 0.8, count)) / count + rng.random())
        outlines.append(centre + np.stack([np.cos(turns), np.sin(turns)], 1) * size / 2)
        poses.append(np.vstack([centre, size, centre + rng.uniform(-0.5, 0.5, (count, 2)) * size]))
    assert kept_counts(outlines) == {2 * count}
    assert kept_counts(poses) == {4}


def test_an_uploads_prefix_does_not_part_a_label_from_its_image():
    dataset(f"0 {BOX}")
    Path("data/labels/a.txt").rename("data/labels/0a1b2c3d-a.txt")
    assert boxes("data") == {"a": [CORNERS]}


def test_rows_without_images_are_named():
    for n in range(3):
        photo(f"data/b{n}_test.png")
        write(f"data/notes/b{n}.txt", "30 20 70 60 1")
    assert "look like boxes in pixels" in str(
        yolo.Yolo().near_miss(Survey(Path("data"), ReadContext()))
    )


@pytest.mark.parametrize(
    "path",
    ["../{}/images", "{}/images", "images/{}", "/content/set/{}/images", "C:\\set\\images\\{}"],
)
@pytest.mark.parametrize("absent", ["valid", "holdout"])
def test_an_absent_split_matches_no_image(path, absent, caplog):
    for split, count in (("train", 3), ("test", 1)):
        folder = f"{split}/images" if path.endswith("images") else f"images/{split}"
        for n in range(count):
            photo(f"data/{folder}/{split}{n}.png")
            write(f"data/{folder.replace('images', 'labels')}/{split}{n}.txt", f"0 {BOX}")
    places = {"train": "train", "val": absent, "test": "test"}
    lines = [f"{key}: {path.format(folder)}" for key, folder in places.items()]
    write("data/data.yaml", "\n".join(["names: [bolt]", *lines]))
    splits = read_folder("data").splits
    assert {name: len(part) for name, part in splits.items()} == {"train": 3, "test": 1}
    assert absent in caplog.text
