"""Keypoints in COCO's, YOLO's and DeepLabCut's files, and through all that moves objects."""

from pathlib import Path

import pytest
import yaml
from data_support import boxes, photo, write
from keypoint_support import coco, poses, read
from PIL import Image

import paddlekit as pdx
from paddlekit.data.discovery.spellings import renamed
from paddlekit.data.labels.ignoring import with_ignored
from paddlekit.data.labels.keypoints import distinct_names
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import read_image

BOTH = {"keypoints": [20, 30, 2, 40.5, 50, 1]}
POSE = {"nose": (20, 30), "tail": (40.5, 50, True)}

# COCO.


@pytest.mark.parametrize("lines", [[[1, 2]], [[0, 1]], [["nose", "tail"]], [[1.0, 2.0]]])
def test_a_skeleton_is_read_however_it_counts(lines):
    coco(BOTH, skeleton=lines, sigmas=[0.03, 0.1], flip_idx=[1.0, 0.0])
    found = read()
    assert poses(found) == {"a": [("mouse", POSE)]}
    assert found.skeletons["mouse"].edges == (("nose", "tail"),)
    assert found.skeletons["mouse"].flip_indices == [1, 0]
    assert found.skeletons["mouse"].sigmas == {"nose": 0.03, "tail": 0.1}


@pytest.mark.parametrize("bbox", [None, [], [0, 0, 0, 0]])
def test_one_point_without_a_box_gets_an_area(bbox):
    coco({"bbox": bbox, "keypoints": [20, 30, 2, 0, 0, 0]}, {"bbox": bbox, "keypoints": [0] * 6})
    (item,) = read().entries[0][1].objects
    assert (item.box, item.has_own_box) == ((16, 26, 24, 34), False)


def test_crowds_and_objects_without_points_stay():
    coco(BOTH, {"keypoints": [0] * 6, "iscrowd": 1}, {"keypoints": [7, 7, 0] * 2}, {})
    found = read()
    assert [points for _, points in poses(found)["a"]] == [POSE, {}, {}, {}]
    assert [item.crowd for item in found.entries[0][1].objects] == [False, True, False, False]


def test_each_category_has_its_own_points():
    parent = {"id": 0, "name": "mouse", "supercategory": "none"}  # as Roboflow adds one
    others = parent, {"id": 2, "name": "dial", "keypoints": ["hub"]}, {"id": 3, "name": "cage"}
    coco(BOTH, {"category_id": 2, "keypoints": [[15, 16, 2]]}, {"category_id": 3}, more=others)
    found = read()
    assert poses(found)["a"] == [("mouse", POSE), ("dial", {"hub": (15, 16)}), ("cage", {})]
    assert list(found.skeletons) == ["mouse", "dial"]


def test_flags_of_0_and_1_alone_hide_nothing():
    coco({"keypoints": [20, 30, 1, 0, 0, 0]}, keypoints=None)
    assert poses(read()) == {"a": [("mouse", {"0": (20, 30)})]}


def test_check_names_each_flaw_with_its_file():
    coco(BOTH, {"keypoints": [1, 2, 2]}, {"keypoints": [20, 30, 2, 300, 5, 2]}, keypoints=["a"] * 2)
    text = str(pdx.check("data"))
    for flaw in ("outside the image", "the same name", "not three numbers"):
        assert flaw in text
    assert "annotations.json, annotation 2" in text
    assert [list(points) for _, points in poses(read())["a"]] == [["a", "a_2"], [], ["a"]]


def test_repeated_names_never_take_a_given_one():
    assert distinct_names(["a", "a", "a_2", "a"])[0] == ("a", "a_3", "a_2", "a_4")


def test_wrong_counts_throughout_stop_all_but_a_detector():
    coco({"keypoints": [20, 30, 2]})
    with pytest.raises(DataError, match="or pass --task det"):
        read()
    assert poses(read(wants=False)) == {"a": [("mouse", {})]}


def test_the_task_chooses_among_cocos_own_files():
    coco(BOTH, name="person_keypoints_train2017.json")
    assert read().skeletons
    coco({}, {}, name="instances_train2017.json")
    assert len(poses(read())["a"]) == 2
    assert poses(read(wants=True)) == {"a": [("mouse", POSE)]}


# What moves or rebuilds objects.


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_point_stays_on_its_pixel_through_an_exif_turn(orientation):
    coco({"keypoints": [20.5, 30.5, 2, 0, 0, 0]})
    image, exif = Image.new("RGB", (100, 80)), Image.Exif()
    image.putpixel((20, 30), (255, 255, 255))
    exif[274] = orientation
    Path("data/a.png").unlink()
    image.save("data/a.jpg", exif=exif, quality=100)
    text = Path("data/annotations.json").read_text()
    write("data/annotations.json", text.replace("a.png", "a.jpg"))
    ((path, annotation),) = read().entries
    (point,) = annotation.objects[0].keypoints
    assert read_image(path)[int(point.y), int(point.x)].min() > 200
    assert annotation.as_stored.objects[0].keypoints[0][1:3] == (20.5, 30.5)


def test_points_follow_a_resized_image():
    coco({"keypoints": [40, 60, 2, 81, 100, 1], "bbox": [20, 20, 170, 130]}, size=(200, 160))
    assert poses(read()) == {"a": [("mouse", POSE)]}


def test_skeletons_follow_merging_renaming_and_ignoring():
    coco(BOTH, root="one", skeleton=[[1, 2]])
    coco(BOTH, {"category_id": 2}, root="two", keypoints=["tail", "ear"], more=[CAGE])
    found = read(["one", "two"])
    assert found.skeletons["mouse"].names == ("nose", "tail", "ear")
    assert renamed(found, {"mouse": "rat"}).skeletons == {"rat": found.skeletons["mouse"]}
    assert not with_ignored(found, "mouse").skeletons


CAGE = {"id": 2, "name": "cage"}

# YOLO.

BOX = "0 .35 .4375 .5 .625"


def yolo(rows, settings=""):
    photo("data/images/a.png")
    write("data/labels/a.txt", rows)
    write("data/data.yaml", "names: [mouse]\n" + settings)


@pytest.mark.parametrize("names", ["[nose, tail]", "{0: [nose, tail]}"])
@pytest.mark.parametrize("ending", ["", " .9", " .9 12"])
def test_yolo_pose(names, ending):
    settings = f"kpt_shape: [2, 3]\nflip_idx: [1, 0]\nkpt_names: {names}"
    yolo(f"{BOX} .2 .375 2.000 .405 .625 1{ending}", settings)
    found = read()
    assert poses(found) == {"a": [("mouse", POSE)]}
    assert found.skeletons["mouse"].mirrored == {"nose": "tail", "tail": "nose"}
    assert boxes("data") == {"a": [("mouse", 10, 10, 60, 60)]}


@pytest.mark.parametrize("absent", ["0 0", "-1 -1", "nan nan"])
def test_yolo_points_of_two_numbers(absent):
    yolo(f"{BOX} {absent} .2 .375", "kpt_shape: [2, 2]")
    assert poses(read()) == {"a": [("mouse", {"1": (20, 30)})]}


def test_yolo_flags_are_evidence_enough():
    yolo(f"{BOX} .2 .375 2 .405 .625 1")
    assert poses(read()) == {"a": [("mouse", {"0": POSE["nose"], "1": POSE["tail"]})]}


def test_the_task_decides_between_polygons_and_keypoints():
    yolo("0 .5 .5 .4 .5 .55 .42 .59 .5 .55 .58")
    with pytest.raises(DataError, match="polygons, or boxes with keypoints"):
        read()
    assert read(wants=True).skeletons["mouse"].names == ("0", "1", "2")


def test_a_rotated_box_is_no_pose():
    yolo("0 .5 .3 .7 .5 .5 .7 .3 .5")
    assert not read().skeletons


def test_roboflows_default_mirror_says_nothing():
    yolo(f"{BOX} .2 .375 2 .4 .6 2", "kpt_shape: [2, 3]\nflip_idx: [0, 1]\nroboflow: {version: 1}")
    assert read().skeletons["mouse"].mirrored is None


@pytest.mark.parametrize(
    ("points", "shape", "cause"),
    [
        (".2 .3 2", "[2, 3]", r"No row has the 6 numbers.*a\.txt, line 1"),
        (".2 .3 2", "[1, 4]", "kpt_shape must be"),
        ("20 30 2", "[1, 3]", "not pixels"),
    ],
)
def test_yolo_refusals(points, shape, cause):
    yolo(f"{BOX} {points}", f"kpt_shape: {shape}")
    with pytest.raises(DataError, match=cause):
        read()


@pytest.mark.parametrize("settings", ["kpt_shape: [2, 2]", "task: pose"])
def test_a_split_tells_ultralytics_of_the_points(settings):
    yolo(row := f"{BOX} .2 .375 .4 .6", settings)
    for name in "bcde":
        photo(f"data/images/{name}.png"), write(f"data/labels/{name}.txt", row)
    before = poses(read())
    pdx.tools.split_folder("data")
    assert yaml.safe_load(Path("data/split.yaml").read_text())["kpt_shape"] == [2, 2]
    assert poses(read()) == before and len(read().splits["val"]) == 1


# DeepLabCut.

TITLES = "scorer,me,me,me,me\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
WIDE = "scorer,,,me,me,me,me\nbodyparts,,,nose,nose,tail,tail\ncoords,,,x,y,x,y\n"
ROW = "labeled-data/v/a.png,20,30.5,,\n"


@pytest.mark.parametrize(
    "text",
    [
        TITLES + ROW,
        WIDE + "labeled-data,v,a.png,20,30.5,NaN,nan",
        TITLES + "C:\\me\\labeled-data\\v\\a.png,20,30.5,,",
        TITLES + "labeled-data/renamed/a.png,20,30.5,,",
        "\ufeff" + (TITLES + ROW).replace(",", ";").replace("30.5", "30,5").replace("\n", "\r\n"),
        (TITLES + ROW).replace(",", "\t").encode("utf-16"),
    ],
)
def test_deeplabcut_as_it_is_saved(text):
    photo("data/labeled-data/v/a.png")
    write("data/labeled-data/v/CollectedData_me.csv", text)
    found = read()
    assert poses(found) == {"a": [("object", {"nose": (20, 30.5)})]}
    assert found.skeletons["object"].names == ("nose", "tail")


def test_several_animals_and_unique_parts():
    photo("data/a.png")
    titles = "scorer,,,,,,\nindividuals,m1,m1,m2,m2,single,single\n"
    titles += "bodyparts,nose,nose,nose,nose,food,food\ncoords,x,y,x,y,x,y\n"
    write("data/labels.csv", titles + "a.png,1,2,3,4,5,6")
    animals = [("object", {"nose": (1, 2)}), ("object", {"nose": (3, 4)})]
    assert poses(read()) == {"a": [*animals, ("single", {"food": (5, 6)})]}


def project():
    """Both videos have frames of the same names. In each, 2 has no point and 3 no row."""
    for x, video in ((10, "test"), (20, "walk")):
        for number in range(4):
            photo(f"data/labeled-data/{video}/{number}.png")
        cells = f"{x},5,30,30", f"{x},6,,", ",,,"
        rows = "".join(f"labeled-data,{video},{n}.png,{own}\n" for n, own in enumerate(cells))
        write(f"data/labeled-data/{video}/CollectedData_me.csv", WIDE + rows)
    write("data/config.yaml", "scorer: me\nskeleton:\n- [nose, tail]\n- [bodypart1, objectA]")


def places(found):
    return {
        split: [(image.parent.name, *own.objects[0].keypoints[0][1:3]) for image, own in part]
        for split, part in found.splits.items()
    }


def test_a_whole_project():
    project()
    predicted = "scorer,n,n,n\nbodyparts,nose,nose,nose\ncoords,x,y,likelihood\n3.png,1,1,.9"
    write("data/labeled-data/walk/machinelabels.csv", predicted)
    write("data/labeled-data/walk/CollectedData_you.csv", WIDE + "labeled-data,walk,0.png,1,1,,")
    write("data/training-datasets/it/CollectedData_me.csv", WIDE + "labeled-data,walk,0.png,2,2,,")
    found = read()
    frames = [("test", 10, 5), ("test", 10, 6), ("walk", 20, 5), ("walk", 20, 6)]
    assert places(found) == {"train": frames}
    assert found.skeletons["object"].edges == (("nose", "tail"),)


@pytest.mark.parametrize("name", ["val_frames.txt", "validation images.txt"])
def test_a_list_of_frames_is_honoured(name):
    project()
    write(f"data/{name}", "walk\\1.png\nlabeled-data/walk/2.png")
    assert places(read())["val"] == [("walk", 20, 6)] and len(read().splits["train"]) == 3


def test_a_project_can_be_split():
    project()
    assert pdx.tools.split_folder("data", val=0.25) == {"train": 3, "val": 1, "test": 0}
    assert len(read().splits["val"]) == 1 and len(read().splits["train"]) == 3


def test_a_missing_frame_is_not_taken_from_another_video():
    project()
    Path("data/labeled-data/walk/0.png").unlink()
    with pytest.raises(DataError, match=r"walk/0\.png' \(line 4\)"):
        read()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("CollectedData_me.h5", "HDF", r"read_hdf\('CollectedData_me.h5'\)"),
        ("out.csv", "bodyparts,a,a,a\ncoords,x,y,likelihood\n0,1,1,1", "predictions"),
        ("x.csv", TITLES + "a.png,1,2,three,4", "line 4: 'three' is no number"),
        ("x.csv", TITLES + "a.png,1,2,3", "line 4 has 4 cells"),
        ("x.csv", TITLES + "a.png,1,5,2,5,3,5,4,5", "line 4 has 9 cells"),
        ("labeled-data/CollectedData_me.csv", "scorer,me,me", "must start with the rows"),
        ("x.csv", TITLES.replace("\nbody", "\nanimals,a,a,b,b\nbody"), "must start with the rows"),
        ("x.csv", TITLES + "a.png,,,,", "labels no point"),
        ("x.csv", TITLES + "".join(f"{n}.png,9,9,150,9\n" for n in "abc"), "3 of 6 keypoints"),
    ],
)
def test_deeplabcut_refusals(name, text, cause):
    for stem in "abc":
        photo(f"data/{stem}.png")
    write(f"data/{name}", text)
    with pytest.raises(DataError, match=cause):
        read()
