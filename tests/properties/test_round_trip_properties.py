"""What a writer writes, its reader reads. A new writer is tried for each kind that it holds."""

import cv2
import numpy as np
import pytest
from data_support import masks as masks_of
from data_support import photo, write
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from property_support import boxes, examples, in_a_new_folder, masks, rotated_boxes

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.labels.folder_data import LabelKind
from paddlekit.structures.rle import RLE, Patch

SIZE = 48, 32
_AWKWARD = ["cat", "no", "010", "<b>&amp;", "猫 1", "a: 'b' #c", "x,y", 'say "hi"', "big dog", "é"]
NAMES = st.lists(st.sampled_from(_AWKWARD), min_size=1, max_size=3, unique=True)


def formats(kind, outlines=False):
    able = {n: w for n, w in WRITERS.items() if kind in w.kinds and not w.needs_keypoints}
    return [name for name, writer in able.items() if writer.holds_outlines or not outlines]


@st.composite
def scenes(draw, shapes):
    """The class names, and each image's (name, shape) pairs. Only the first must have any."""
    names = draw(NAMES)
    objects = st.tuples(st.sampled_from(names), shapes)
    first = draw(st.lists(objects, min_size=1, max_size=3, unique_by=repr))
    return names, [
        first,
        *draw(st.lists(st.lists(objects, max_size=3, unique_by=repr), max_size=2)),
    ]


def through(to, scene, fields, task):
    """Writes a COCO folder with the `fields` of each shape, converts it, and reads the copy."""
    names, images = scene
    assume(to != "dota" or "010" not in names)  # DOTA's writer refuses a number for a name.
    records = [
        {"image_id": number, "category_id": names.index(name) + 1, **fields(shape)}
        for number, objects in enumerate(images)
        for name, shape in objects
    ]
    files = [{"id": number, "file_name": f"图 {number}.png"} for number in range(len(images))]
    categories = [{"id": number + 1, "name": name} for number, name in enumerate(names)]
    with in_a_new_folder():
        for file in files:
            photo(f"data/{file['file_name']}", SIZE)
        coco = {"images": files, "annotations": records, "categories": categories}
        write("data/annotations.json", coco)
        pdx.tools.convert_folder("data", "copy", to, task=task)
        found = read_folder("copy")
    assert found.format == to
    by_image = {image.stem: annotation for image, annotation in found.entries}
    assert by_image.keys() == {f"图 {number}" for number in range(len(images))}
    for number, objects in enumerate(images):
        annotation = by_image[f"图 {number}"]
        assert [item.name for item in annotation.objects] == [name for name, _ in objects]
        yield annotation, [shape for _, shape in objects]


def bbox(box):
    return {"bbox": [float(side) for side in (box[0], box[1], box[2] - box[0], box[3] - box[1])]}


@pytest.mark.parametrize("to", formats(LabelKind.OBJECTS))
@examples(20)
@given(scenes(boxes((4 * SIZE[0], 4 * SIZE[1]), least=8).map(lambda box: [n / 4 for n in box])))
def test_boxes(to, scene):
    for annotation, expected in through(to, scene, bbox, "det"):
        for item, box in zip(annotation.objects, expected, strict=True):
            assert item.box == pytest.approx(box, abs=0.02)


def _blob(cells):
    cells[1, 2] = 1
    return np.kron(cells, np.ones((8, 8), np.uint8))


@pytest.mark.parametrize("to", sorted(set(formats(LabelKind.OBJECTS, outlines=True)) - {"dota"}))
@examples(12)
@given(scenes(masks((4, 6)).map(_blob)))
def test_masks_with_holes_and_several_parts(to, scene):
    def fields(mask):
        patch = Patch(0, 0, mask).trimmed()
        return {**bbox(patch.box), "segmentation": RLE.of_patch(patch, SIZE).to_coco()}

    for annotation, expected in through(to, scene, fields, "ins"):
        np.testing.assert_array_equal(masks_of(annotation), expected)


@pytest.mark.parametrize("to", formats(LabelKind.OBJECTS, outlines=True))
@examples(10)
@given(scenes(rotated_boxes(centres=(14, 18), sides=(4, 18))))
def test_rotated_boxes(to, scene):
    def fields(corners):
        extent = [*corners.min(axis=0), *corners.max(axis=0)]
        return {**bbox(extent), "segmentation": [corners.ravel().tolist()]}

    for annotation, expected in through(to, scene, fields, "obb"):
        for item, corners in zip(annotation.objects, expected, strict=True):
            found = np.reshape(item.segmentation, (4, 1, 2))
            assert np.abs(found - corners).max(axis=2).min(axis=0).max() < 0.06


@pytest.mark.parametrize("to", formats(LabelKind.CLASS))
@examples(8)
@given(
    st.lists(
        st.sampled_from(["cat", "no", "010", "猫 1", "x,y", "a&b"]), min_size=2, max_size=4
    ).filter(lambda names: len(set(names)) > 1)
)
def test_classes(to, classes):
    with in_a_new_folder():
        for number, name in enumerate(classes):
            photo(f"data/{name}/{number}.png", SIZE)
        pdx.tools.convert_folder("data", "copy", to)
        found = read_folder("copy")
    read = {image.stem: found.labels[target] for image, target in found.entries}
    assert read == {str(number): name for number, name in enumerate(classes)}


@pytest.mark.parametrize("to", [*formats(LabelKind.LABEL_MAP), "coco", "labelme", "cvat"])
@examples(8)
@given(st.lists(arrays(np.uint8, (4, 6), elements=st.integers(0, 2)), min_size=1, max_size=2))
def test_label_maps(to, coarse):
    coarse[0][0, :3] = 0, 1, 2
    maps = [np.kron(cells, np.ones((8, 8), np.uint8)) for cells in coarse]
    with in_a_new_folder():
        for number, label_map in enumerate(maps):
            photo(f"data/images/{number}.png", SIZE)
            write(f"data/masks/{number}.png", cv2.imencode(".png", label_map)[1].tobytes())
        write("data/labels.txt", "background\nroad\nroof")
        pdx.tools.convert_folder("data", "copy", to)
        copy = pdx.datasets.load("copy", task="seg")
        assert copy.labels == ["background", "road", "roof"]
        read = [copy.label_map(entry[0]) for entry in copy.file_list]
    np.testing.assert_array_equal(read, maps)
