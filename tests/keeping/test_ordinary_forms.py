"""Names, comments, class lists and videos in the less usual forms that people do have."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from paddlekit.data.formats.yolo_settings import name_same_classes
from paddlekit.io.archives import _encoding_of_names
from paddlekit.io.video import videos
from paddlekit.workflows.labelling.metadata import without_metadata


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp852", "jabłko śliwka"),
        ("cp857", "sağlam çürük"),
        ("cp874", "ดี เสีย"),
        ("cp862", "תקין פגום"),
        ("cp720", "سليم تالف"),
        ("cp737", "καλό σπασμένο"),
        ("cp1125", "яблука груші"),
        ("gbk", "猫 狗"),
    ],
)
def test_an_archives_names_are_right_wherever_they_are_sure(encoding, names):
    guess, is_sure = _encoding_of_names(names.encode(encoding).split())
    assert not is_sure or names.encode(encoding).decode(guess) == names


def test_a_jpeg_2000_draft_loses_its_comment():
    pixels = np.random.default_rng(0).integers(255, size=(32, 32, 3), dtype="u1")
    Image.fromarray(pixels).save("a.jp2", comment="Taken by OWNER")
    assert b"OWNER" in Path("a.jp2").read_bytes()
    Path("b.jp2").write_bytes(clean := without_metadata(Path("a.jp2")))
    assert b"OWNER" not in clean and (np.array(Image.open("b.jp2")) == pixels).all()


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "serves"),
    [
        ("labels.txt", "a\nb\n", "a\nb\nbolt\n", True),
        ("labels.txt", "a\nb\n", "bolt\na\nb\n", False),
        ("data.yaml", "names: {0: a, 1: b}", "names: [a, b, bolt]", True),
        ("data.yaml", "names: {0: a, 1: b}", "names: [b, a]", False),
    ],
)
def test_drafting_goes_on_after_a_class_is_added_at_the_end(name, ours, theirs, serves):
    Path("theirs").mkdir()
    Path(name).write_text(ours), Path("theirs", name).write_text(theirs)
    assert name_same_classes(Path(name), Path("theirs", name)) == serves


def test_a_video_keeps_the_shape_of_its_pixels():
    with videos.writing_video(Path("a.mp4"), 25, pixel_aspect=Fraction(4, 3)) as add:
        add(np.zeros((48, 48, 3), np.uint8))
    assert videos.Video(Path("a.mp4")).pixel_aspect == Fraction(4, 3)
    with av.open("a.mp4") as file:
        assert file.streams.video[0].display_aspect_ratio == Fraction(4, 3)
