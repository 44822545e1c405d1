"""Which object the points belong to that people draw in LabelMe, CVAT and Label Studio."""

import pytest
from data_support import photo, write
from keypoint_support import poses, read


def point(name, x, y, group=None, **more):
    return {"label": name, "shape_type": "point", "points": [[x, y]], "group_id": group, **more}


def box(name, x1, y1, x2, y2, group=None):
    corners = [[x1, y1], [x2, y2]]
    return {"label": name, "shape_type": "rectangle", "points": corners, "group_id": group}


def labelme(*images):
    for number, shapes in enumerate(images):
        photo(f"data/{number}.png")
        write(f"data/{number}.json", {"shapes": shapes})


LEFT, RIGHT = box("dog", 0, 0, 60, 60), box("dog", 40, 0, 99, 60)
CASES = {
    "by group": (
        [box("dog", 0, 0, 60, 60, 1), box("cat", 0, 0, 60, 60, 2), point("a", 70, 5, 2)],
        [("dog", {}), ("cat", {"a": (70, 5)})],
    ),
    "by the rectangle that holds them": (
        [LEFT, RIGHT, point("a", 90, 5), point("a", 5, 5, flags={"occluded": True})],
        [("dog", {"a": (5, 5, True)}), ("dog", {"a": (90, 5)})],
    ),
    "to the one that lacks it": (
        [LEFT, RIGHT, point("a", 50, 5), point("a", 5, 5)],
        [("dog", {"a": (5, 5)}), ("dog", {"a": (50, 5)})],
    ),
    "to the one it was drawn with": (
        [LEFT, point("a", 55, 5), RIGHT, point("a", 45, 5)],
        [("dog", {"a": (55, 5)}), ("dog", {"a": (45, 5)})],
    ),
    "to neither of two alike": (
        [LEFT, RIGHT, point("a", 50, 5), point("b", 5, 5)],
        [("dog", {"b": (5, 5)}), ("dog", {})],
    ),
    "not to a part of the object": (
        [LEFT, box("head", 0, 0, 20, 20), point("a", 5, 5), point("b", 50, 50)],
        [("dog", {"a": (5, 5), "b": (50, 50)}), ("head", {})],
    ),
    "a group that spans two boxes": (
        [LEFT, RIGHT, point("a", 5, 5, 2), point("a", 90, 5, 2)],
        [("dog", {"a": (5, 5)}), ("dog", {"a": (90, 5)})],
    ),
    "corners of one name": (
        [LEFT, point("c", 5, 5), point("c", 9, 5)],
        [("dog", {"c": (5, 5), "c_2": (9, 5)})],
    ),
    "one object": ([point("a", 5, 5), point("b", 9, 9)], [("object", {"a": (5, 5), "b": (9, 9)})]),
    "groups alone": (
        [point("a", 5, 5, 0), point("a", 7, 7, 1), point("b", 9, 9, 0)],
        [("object", {"a": (5, 5), "b": (9, 9)}), ("object", {"a": (7, 7)})],
    ),
    "things that are counted": (
        [point("a", 5, 5), point("a", 7, 7), point("b", 9, 9)],
        [("a", {"a": (5, 5)}), ("a", {"a": (7, 7)}), ("b", {"b": (9, 9)})],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_whose_points(name):
    labelme(CASES[name][0])
    assert poses(read()) == {"0": CASES[name][1]}


def test_a_stray_point_makes_no_keypoints():
    labelme([LEFT, point("a", 5, 5)], [LEFT], [LEFT])
    assert not read().skeletons and read().labels == ["dog"]
    assert read(wants=True).skeletons["dog"].names == ("a",)


def test_things_that_are_counted_within_a_box_are_not_its_keypoints():
    labelme(*([LEFT, *(point("cell", 5 + n, 5) for n in range(count))] for count in (2, 3, 5)))
    assert not read().skeletons
    assert [name for name, _ in poses(read(wants=True))["0"]] == ["dog", "cell", "cell"]


def test_an_object_that_is_added_to_drafts_has_their_class():
    labelme([point("a", 5, 5, 0, keypoint_of="dog"), point("a", 7, 7, 1), point("b", 9, 9, 1)])
    assert [name for name, _ in poses(read())["0"]] == ["dog", "dog"]


def test_a_name_that_slipped_in_twice(caplog):
    sound = [point("a", 5, 5), point("b", 9, 9)]
    labelme([point("a", 5, 5), point("a", 9, 9)], *[sound] * 10)
    assert "0" not in poses(read()) and read().labels == ["object"]
    labelme([LEFT, *sound, point("a", 7, 7)], *[[LEFT, *sound]] * 10)
    assert poses(read())["0"] == [("dog", {"b": (9, 9)})]
    assert "comes twice in one object: 0.png in" in caplog.text


def test_a_detector_gets_only_the_drawn_boxes():
    labelme([box("car", 0, 0, 20, 20), point("ant", 70, 70)], [point("ant", 5, 5)])
    assert read(wants=True).labels == ["ant", "car"] and not read().skeletons
    found = read(wants=False)
    assert poses(found) == {"0": [("car", {})]} and found.labels == ["car"]


def cvat(shapes, labels=""):
    photo("data/a.png")
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    text = f'<annotations>{meta}<image name="a.png">{shapes}</image></annotations>'
    write("data/annotations.xml", text)


def test_cvats_skeleton():
    svg = '<line data-node-from="1" data-node-to="2"/><circle data-node-id="1" data-label-name="c"'
    svg += '/><circle data-label-name="b" data-node-id="2"/>'
    labels = f"<label><name>dog</name><svg>{svg.replace('<', '&lt;')}</svg></label>"
    labels += "".join(f"<label><name>{n}</name><parent>dog</parent></label>" for n in "abc")
    labels += "<label><name>car</name></label>"
    cvat(
        '<box label="car" xtl="0" ytl="0" xbr="90" ybr="70"/><skeleton label="dog">'
        '<points label="c" points="5,6" occluded="1"/><points label="a" points="7,8" outside="1"/>'
        '<points label="b" points="9,10" outside="0"/></skeleton>',
        labels,
    )
    found = read()
    assert poses(found) == {"a": [("car", {}), ("dog", {"c": (5, 6, True), "b": (9, 10)})]}
    assert found.skeletons["dog"].names == ("a", "b", "c")
    assert found.skeletons["dog"].edges == (("c", "b"),)


def test_cvats_lists_of_points():
    cvat('<points label="face" points="1,2;3,4"/><points label="face" points="5,6;7,8"/>')
    assert poses(read())["a"][1] == ("face", {"0": (5, 6), "1": (7, 8)})
    cvat('<points label="ant" points="1,2;3,4"/><points label="ant" points="5,6"/>')
    assert poses(read())["a"] == [("ant", {"ant": at}) for at in ((1, 2), (3, 4), (5, 6))]


@pytest.mark.parametrize("link", ["parent", "relation", "place"])
def test_label_studios_points(link):
    def region(key, kind, name, **value):
        size = {"original_width": 100, "original_height": 80}
        return {"id": key, "type": kind, **size, "value": {**value, kind: [name]}}

    start = 50 if link == "place" else 0
    results = [
        region("p", "rectanglelabels", "cat", x=start, y=0, width=50, height=50),
        region("q", "rectanglelabels", "dog", x=0, y=0, width=50, height=50),
        region("r", "keypointlabels", "nose", x=20, y=25, width=0.4),
    ]
    results[2].update({"parentID": "q"} if link == "parent" else {})
    results += [{"type": "relation", "from_id": "q", "to_id": "r"}] * (link == "relation")
    photo("data/a.png")
    write("data/export.json", [{"data": {"image": "a.png"}, "annotations": [{"result": results}]}])
    assert poses(read()) == {"a": [("cat", {}), ("dog", {"nose": (20, 20)})]}
