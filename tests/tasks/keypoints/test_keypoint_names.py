"""What the names of points decide: flips, spreads, and which of a model's points a label is."""

import pytest

from paddlekit.errors import DataError
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks.keypoints import names

PERSON = ["nose"] + [
    f"{side}_{part}"
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]
COCO_SIGMAS = [26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]


@pytest.mark.parametrize(
    "left,right",
    [
        ("left_eye", "right_eye"),
        ("LEye", "REye"),
        ("eyeL", "eyeR"),
        ("L_F_Paw", "R_F_Paw"),
        ("leftear", "rightear"),
        ("Left Wing 2", "right-wing-2"),
        ("paw_LF", "paw_RF"),
        ("top_left", "top_right"),
        ("左眼", "右眼"),
    ],
)
def test_sides_pair_up_however_they_are_spelt(left, right):
    assert names.mirror_by_names(["nose", left, right]) == {
        "nose": "nose",
        left: right,
        right: left,
    }


@pytest.mark.parametrize(
    "points",
    [
        ["head", "tail"],
        ["0", "1", "2"],
        ["left_eye", "right_eye", "left_ear"],
        ["paw1LH", "paw4RH"],
        ["left_eye", "right_eye", "wing_1", "wing_2"],
        ["lever", "rever"],
    ],
)
def test_names_that_leave_a_doubt_give_no_mirror(points):
    assert names.mirror_by_names(points) is None


def test_the_datas_own_mirror_comes_before_the_names():
    own = Skeleton(("left", "right"), mirrored={"left": "left", "right": "right"})
    assert names.completed(own) == own


def test_cocos_person_has_cocos_spreads_by_name_or_by_its_mirror():
    expected = pytest.approx([sigma / 1000 for sigma in COCO_SIGMAS])
    assert names.sigmas_of(Skeleton(tuple(PERSON))) == expected
    assert names.sigmas_of(Skeleton(tuple(PERSON[::-1])))[::-1] == expected
    numbers, mirror = tuple(map(str, range(17))), names.mirror_by_names(PERSON)
    flips = {str(n): str(PERSON.index(mirror[name])) for n, name in enumerate(PERSON)}
    assert names.sigmas_of(Skeleton(numbers, mirrored=flips)) == expected
    assert set(names.sigmas_of(Skeleton(numbers))) == {names.USUAL_SIGMA}
    assert names.sigmas_of(Skeleton(("nose", "tip"), sigmas={"tip": 0.2})) == [0.05, 0.2]


def test_a_datasets_points_find_the_models_by_name_or_else_by_order():
    known = ["head", "Left Ear", "tail"]
    assert names.namesakes(["tail", "left_ear"], known, "x") == {
        "tail": "tail",
        "left_ear": "Left Ear",
    }
    assert names.namesakes(["0", "1", "2"], known, "x") == dict(zip("012", known, strict=True))
    for own, model in ((["head", "paw"], known), (["0", "1"], known), (["0", "1"], list("012"))):
        with pytest.raises(DataError, match=r"folder has the keypoints .* but the model has"):
            names.namesakes(own, model, "folder")
