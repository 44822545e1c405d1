"""`label SAM DATA`, with a stand-in that outlines the colour under each box or point."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import sam_support
from PIL import Image

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.errors import DataError, UsageError
from paddlekit.structures import rotated

RED, GREEN = (0, 0, 250), (0, 250, 0)
DISC, BAR = [[10, 20], [51, 61]], [[70, 10], [121, 66]]
BAR_CORNERS = [[70, 18], [78, 10], [120, 57], [112, 65]]


@pytest.fixture(autouse=True)
def network(monkeypatch, tmp_path):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
    return sam_support.stand_in(monkeypatch)


def photo(seed=0):
    image = np.random.default_rng(seed).integers(0, 4, (80, 128, 3), np.uint8)
    cv2.circle(image, (30, 40), 20, RED, cv2.FILLED)
    return cv2.fillPoly(image, [np.array(BAR_CORNERS)], GREEN)


TRUTH = {"disc": photo()[..., 2] > 99, "bar": photo()[..., 1] > 99}


def shape(name, kind, points, **more):
    return {"label": name, "shape_type": kind, "points": points, **more}


BOXES = shape("disc", "rectangle", DISC), shape("bar", "rectangle", BAR)


def save(path, *shapes, image=None):
    (path := Path("data", path)).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), photo(len(list(Path("data").rglob("*")))) if image is None else image)
    path.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))


def masks_of(folder="drafts"):
    """The first image's objects, each as its class and its pixels."""
    _, annotation = read_folder(folder).entries[0]
    objects = with_read_masks(annotation, "", Repairs()).objects
    return [(o.name, o.segmentation.patch().dense(annotation.size) > 0) for o in objects]


def assert_outlined(least=0.9):
    found = masks_of()
    assert sorted(name for name, _ in found) == ["bar", "disc"]
    for name, mask in found:
        assert (mask & TRUTH[name]).sum() / (mask | TRUTH[name]).sum() > least


@pytest.mark.parametrize(
    ("to", "task", "learned"),
    [
        *((to, None, "ins") for to in ("labelme", "cvat", "labelstudio", "coco", "yolo")),
        ("masks", None, "seg"),
        ("dota", None, "obb"),
        ("yolo", "obb", "obb"),
    ],
)
def test_each_format_keeps_the_splits_and_is_marked_as_drafts(to, task, learned):
    save("train/a.png", *BOXES), save("train/empty.png"), save("val/c.png", BOXES[1])
    before = {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    report = pdx.label("SAM", "data", to=to, task=task)
    found = with_drafts_marked(read_folder("drafts"))
    stems = {split: sorted(image.stem for image, _ in part) for split, part in found.splits.items()}
    assert stems == {"train": ["a", "empty"], "val": ["c"]} and len(found.drafts) == 3
    assert tasks.of_data(found).name == learned and report["drafted_by"] == "SAM"
    assert Path(report["sheet"]).read_text("utf-8").count("SAM") == 3
    assert before == {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    if learned == "ins":
        assert_outlined()
    if learned == "obb":
        corners = np.reshape(found.splits["val"][0][1].objects[0].segmentation, (1, 4, 2))
        assert rotated.iou(corners, np.array([BAR_CORNERS]) + 0.5).item() > 0.8
    assert pdx.confirm("drafts") == 3


def test_the_command_needs_no_option(capsys):
    save("a.png", *BOXES)
    assert main(["label", "sam", "data"]) == 0
    assert "SAM drafted 1 image into drafts" in capsys.readouterr().out
    assert "Drafted by the model SAM" in Path("drafts/a.json").read_text()


def write_points(tool):
    points = {"disc": (30, 40), "bar": (95, 38)}
    save("a.png", *(shape(name, "point", [own]) for name, own in points.items()))
    if tool == "labelme":
        return
    Path("data/a.json").unlink()
    if tool == "cvat":
        drawn = "".join(f'<points label="{n}" points="{x},{y}"/>' for n, (x, y) in points.items())
        text = f'<annotations><image name="a.png">{drawn}</image></annotations>'
        Path("data/annotations.xml").write_text(text)
        return
    size = {"original_width": 128, "original_height": 80, "type": "keypointlabels"}
    results = [
        {**size, "value": {"x": x / 1.28, "y": y / 0.8, "keypointlabels": [name]}}
        for name, (x, y) in points.items()
    ]
    regions = [
        {"shape_attributes": {"name": "point", "cx": x, "cy": y}, "region_attributes": {"class": n}}
        for n, (x, y) in points.items()
    ]
    contents = {
        "labelstudio": [{"data": {"image": "a.png"}, "annotations": [{"result": results}]}],
        "via": {"a.png": {"filename": "a.png", "regions": regions}},
        "coco": {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": n, "name": name} for n, name in enumerate(points)],
            "annotations": [
                {"image_id": 1, "category_id": n, "bbox": [*own, 0, 0]}
                for n, own in enumerate(points.values())
            ],
        },
    }
    Path("data/export.json").write_text(json.dumps(contents[tool]))


@pytest.mark.parametrize("tool", ["labelme", "cvat", "labelstudio", "via", "coco"])
def test_points_are_outlined(tool):
    write_points(tool)
    pdx.label(pdx.SAM(), "data")
    assert_outlined()


def test_points_that_belong_to_an_object_make_no_second_one():
    disc = shape("disc", "rectangle", DISC, group_id=1)
    others = shape("eye", "point", [[25, 35]], group_id=1), shape("disc", "point", [[30, 40]])
    clicks = (shape("bar", "point", [own], group_id=2) for own in ([95, 38], [80, 20]))
    save("a.png", disc, *others, *clicks)
    pdx.label("SAM", "data")
    assert_outlined()


def test_what_a_person_drew_is_kept():
    own = shape("bar", "polygon", [[70.5, 18], [78, 10], [120, 57.25]])
    hard, region = {**BOXES[0], "difficult": True}, shape("__ignore__", "rectangle", BAR)
    save("a.png", own, hard, region), save("b.png", own)
    pdx.label("SAM", "data")
    found = with_drafts_marked(read_folder("drafts"))
    (image, mixed), (_, untouched) = found.entries
    assert found.drafts == {image} and mixed.ignored == ((70, 10, 121, 66),)
    assert mixed.objects[1].difficult and len(mixed.objects[1].segmentation[0]) > 12
    for annotation in (mixed, untouched):
        assert annotation.objects[0].segmentation == [np.ravel(own["points"]).tolist()]


def test_a_label_map_has_small_objects_on_top_and_ignores_regions():
    small, large = [[25, 35], [35, 45]], shape("plate", "polygon", [[0, 0], [99, 0], [0, 79]])
    region = shape("__ignore__", "rectangle", [[110, 0], [128, 9]])
    save("a.png", shape("pea", "rectangle", small), BOXES[0], large, region)
    pdx.label("SAM", "data", to="masks")
    plane = np.asarray(Image.open("drafts/Annotations/a.png"))
    names = Path("drafts/labels.txt").read_text().split()
    found = [names[plane[y, x]] for x, y in ((30, 40), (20, 40), (2, 2), (120, 75))]
    assert found == ["pea", "disc", "plate", "background"] and plane[4, 120] == 255


def test_a_box_in_which_sam_finds_nothing_is_filled_and_comes_first():
    empty, sliver = [[2, 66], [22, 76]], [[127.2, 5], [127.6, 9]]
    save("a.png", shape("disc", "rectangle", empty), shape("disc", "rectangle", sliver))
    save("0.png", *BOXES)
    first = pdx.label("SAM", "data", to="coco")["drafts"][0]
    assert (first["file"], first["doubt"]) == ("a.png", 1)
    objects = read_folder("drafts").entries[1][1].objects
    assert [item.box for item in objects] == [(2, 66, 22, 76), (127, 5, 128, 9)]


def test_boxes_written_as_polygons_and_rotated_boxes_are_outlined():
    save("a.png", *BOXES)
    pdx.label("SAM", "data", "turned", "dota")
    pdx.label("SAM", "turned", to="coco")
    assert_outlined(0.85)
    pdx.tools.convert_folder("data", "upright", "dota")
    pdx.label("SAM", "upright", "again", "dota")
    assert read_folder("again").entries[0][1].objects == read_folder("turned").entries[0][1].objects


@pytest.mark.parametrize("is_drawn_upright", [True, False])
def test_a_photo_that_exif_turns(is_drawn_upright):
    def stored(points):
        return points if is_drawn_upright else [[y, 128 - x] for x, y in points]

    drawn = [
        shape("disc", "point", stored([[30, 40]])),
        shape("bar", "polygon", stored(BAR_CORNERS)),
    ]
    size = (128, 80) if is_drawn_upright else (80, 128)
    Path("data").mkdir()
    content = {"shapes": drawn, "imageWidth": size[0], "imageHeight": size[1]}
    Path("data/a.json").write_text(json.dumps(content))
    (exif := Image.Exif()).update({0x0112: 6, 0x013B: "A. Person"})
    sideways = Image.fromarray(np.rot90(photo()[..., ::-1]))
    sideways.save("data/a.jpg", exif=exif, quality=98, subsampling=0)
    pdx.label("SAM", "data", to="coco")
    assert_outlined(0.8)
    assert b"Person" not in Path("drafts/JPEGImages/a.jpg").read_bytes()


def test_an_interrupted_run_goes_on(network, monkeypatch):
    for name in "abc":
        save(f"{name}.png", *BOXES)
    encode = network.encode

    def interrupted(picture):
        if len(network.pictures) == 2:
            raise KeyboardInterrupt
        return encode(picture)

    monkeypatch.setattr(network, "encode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pdx.label("SAM", "data")
    monkeypatch.setattr(network, "encode", encode)
    assert len(pdx.label("SAM", "data")["drafts"]) == len(network.pictures) == 3
    Path("data/a.json").write_text(json.dumps({"shapes": BOXES[:1]}))
    pdx.label("SAM", "data", "second")
    assert len(network.pictures) == 4


def test_a_damaged_image_is_named_and_left_out():
    save("a.png", *BOXES), save("b.png", *BOXES)
    Path("data/b.png").write_bytes(Path("data/b.png").read_bytes()[:2000])
    report = pdx.label("SAM", "data")
    assert [Path(row["file"]).name for row in report["skipped"]] == ["b.png"]
    assert len(read_folder("drafts").entries) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "voc"}, "voc can't hold masks"),
        ({"to": "dota", "task": "ins"}, "dota can't hold masks"),
        ({"to": "masks", "task": "obb"}, "can't hold rotated boxes"),
        ({"task": "det"}, "Choose from ins, seg, obb"),
        ({"most": 3}, "leave --most out"),
        ({"save_dir": "data/inner"}, "is inside"),
        ({"save_dir": "used"}, "is not empty"),
    ],
)
def test_wrong_options_stop_it_before_the_work(options, words, network):
    save("a.png", *BOXES)
    Path("used").mkdir(), Path("used/mine.txt").touch()
    with pytest.raises(UsageError, match=words):
        pdx.label("SAM", "data", **options)
    assert not network.pictures


def test_a_folder_with_nothing_to_outline_is_refused():
    save("a.png", shape("bar", "polygon", BAR_CORNERS[:3]))
    with pytest.raises(DataError, match="nothing to do"):
        pdx.label("SAM", "data")
    Path("data/a.json").unlink()
    with pytest.raises(DataError, match="--find"):
        pdx.label("SAM", "data")
