"""Points whose names were typed in several ways."""

import json
from pathlib import Path

import pytest
from data_support import photo
from keypoint_support import poses, read

import paddlekit as pdx
from paddlekit.errors import DataError


def gauges(*odd_ones, root="data", usual=("centre", "tip")):
    """LabelMe's files, of which the last ones have other names."""
    for number, names in enumerate([usual] * 10 + list(odd_ones)):
        photo(f"{root}/{number}.png")
        shapes = [
            {"label": name, "shape_type": "point", "points": [[10 + 9 * place, 10 + number]]}
            for place, name in enumerate(names)
        ]
        content = {"shapes": shapes, "imagePath": f"{number}.png"}
        Path(root, f"{number}.json").write_text(json.dumps(content))
    return root


def test_another_letter_case_is_the_same_point():
    found = read(gauges(("Centre", "tip"), ("centre", "TIP")))
    assert found.skeletons["object"].names == ("centre", "tip")
    assert poses(found)["11"] == [("object", {"centre": (10, 21), "tip": (19, 21)})]


def test_several_folders_share_their_spellings():
    found = read([gauges(), gauges(root="other", usual=("Centre", "Tip"))])
    assert len(found.skeletons["object"].names) == 2


def test_a_mistyped_name_stops_with_its_file():
    gauges(("center", "tip"), ("centre", "tpi"))
    with pytest.raises(
        DataError, match=r"10\.json has the keypoint 'center', where 11 .* 'centre'"
    ):
        read()
    errors = [problem.message for problem in pdx.check("data").errors]
    assert [any(name in error for error in errors) for name in ("10.json", "11.json")] == [True] * 2


@pytest.mark.parametrize(
    "usual,rare",
    [
        (("a", "paw_1"), ("a", "paw_2")),
        (("a", "left_ear"), ("a", "right_ear")),
        (("a", "tip"), ("a", "tip", "top")),
        (("a", "tip"), ("a", "tail")),
    ],
)
def test_a_rare_point_of_its_own_is_no_slip(usual, rare):
    assert {*read(gauges(rare, usual=usual)).skeletons["object"].names} == {*usual, *rare}
