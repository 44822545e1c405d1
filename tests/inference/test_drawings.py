"""Legends, counts and captions tell the truth, and hide nothing."""

from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from drawing_support import (
    GREY,
    anomaly_result,
    map_result,
    numbered,
    object_result,
    patchwork,
    plain,
    scattered,
)
from PIL import ImageDraw

import paddlekit as pdx
from paddlekit.inference.result import Totals, drawing_of, legible_plot
from paddlekit.io.video.videos import writing_video
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.standard_fields import CORNERS
from paddlekit.viz import captions, legends
from paddlekit.viz.colours import class_colour
from paddlekit.workflows import filming


@pytest.fixture
def written(monkeypatch):
    """Every text that is rendered."""
    texts, text = [], ImageDraw.ImageDraw.text

    def noted(pen, place, words, *rest, **options):
        texts.append(words)
        text(pen, place, words, *rest, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", noted)
    legends._kept_word.cache_clear()
    captions._kept_picture.cache_clear()
    return texts


def has(picture, colour):
    return cv2.inRange(picture, tuple(colour), tuple(colour)) > 0


def amounts(result):
    return {entry.name: entry.amount for entry in drawing_of(result, None).legend.entries}


# Label maps.


@pytest.mark.parametrize("count", [2, 13, 150])
@pytest.mark.parametrize("size", [(26, 13), (64, 64), (40, 900), (900, 40), (1500, 1000)])
def test_a_legend_lists_every_class_in_its_colour_and_covers_nothing(count, size, written):
    labels = patchwork(count, size)
    result = map_result(labels, numbered(count))
    sheet, picture = result.plot(), result.plot(legend=False)
    assert picture.shape == (size[1], size[0], 3)
    np.testing.assert_array_equal(sheet[: size[1], : size[0]], picture)
    assert set(numbered(count)) <= set(written)
    colours = picture.reshape(-1, 3)[np.unique(labels, return_index=True)[1]].tolist()
    gaps = np.abs(np.array(colours)[:, None] - colours).max(axis=2) + 255 * np.eye(count)
    assert gaps.min() >= 10
    assert all(has(sheet[size[1] :], colour).sum() >= 100 for colour in colours)
    assert sheet.size < 2 * picture.size + 3 * 1000**2


def test_a_swatch_is_the_mean_of_its_class_as_blended_with_the_photo():
    photo, labels = plain((900, 600)), np.zeros((600, 900), np.uint8)
    photo[:, 450:], labels[:, 450:] = (10, 200, 240), 1
    photo[301, :40], labels[301, :40] = 0, 2  # a dark crack, which falls between the samples
    picture, legend = drawing_of(map_result(labels, numbered(3), _source=photo), None)
    for number, entry in enumerate(legend.entries):
        assert entry.colour == pytest.approx(picture[labels == number].mean(axis=0), abs=1)
    assert [entry.amount for entry in legend.entries] == ["50.0%", "50.0%", "<0.1%"]


def test_a_thin_line_stays_in_a_shrunken_picture_with_its_true_share():
    labels = np.zeros((2000, 3000), np.uint8)
    labels[1001:1003] = 1
    picture, legend = drawing_of(map_result(labels, ["wall", "crack"]), 300)
    assert has(picture, legend.entries[1].colour).any(axis=0).all()
    assert legend.entries[1].amount == "0.1%"


def test_absent_classes_are_listed_only_for_a_model_with_few():
    labels = patchwork(2, (40, 40))
    assert amounts(map_result(labels, numbered(3)))["kind 2"] == "0%"
    assert list(amounts(map_result(labels, numbered(150)))) == numbered(2)
    assert amounts(map_result(labels, numbered(2))["kind 1"])["no class"] == ""


def test_classes_of_one_name_and_long_names_keep_their_own_entries(written):
    long = "a scratch on the outer housing, " * 9
    result = map_result(patchwork(4, (300, 200)), ["tree", "tree", long + "left", long + "top"])
    assert len(drawing_of(result, None).legend.entries) == 4 and result.plot().shape[1] == 300
    assert [text[-4:] for text in written if "..." in text] == ["left", " top"]


def test_visualize_keeps_paddlexs_colours_and_puts_them_in_its_legend():
    labels = patchwork(2, (200, 100))
    sheet = pdx.seg.visualize(plain((200, 100)), {"label_map": labels}, save_dir=None)
    red = np.rint(0.6 * GREY + 0.4 * np.array([0, 0, 128])).tolist()
    assert (has(sheet[:100], red) == labels).all() and has(sheet[100:], red).any()


# Videos.


@pytest.mark.parametrize("count", [2, 40])
def test_all_frames_of_a_video_get_one_size(count):
    names, size, rng = (
        [f"kind {'x' * n}" for n in range(count)],
        (320, 240),
        np.random.default_rng(0),
    )
    maps, objects, tracked = set(), set(), set()
    for frame, present in enumerate([1, count, 2]):
        maps.add(map_result(patchwork(present, size), names, frame=frame).plot().shape)
        classes = np.arange(60 * frame) % present
        boxes = scattered(rng, len(classes), size, 8)
        found = object_result(boxes, classes, names, size, frame=frame)
        seen = dict.fromkeys(found.counts(), 50**frame)
        objects.add(legible_plot(found).shape)
        tracked.add(legible_plot(replace(found, totals=Totals(seen))).shape)
    assert len(maps) == len(objects) == len(tracked) == 1


def test_a_drawn_video_has_the_legend_under_its_frames(monkeypatch):
    frames = [map_result(patchwork(n, (320, 240)), numbered(20), frame=n) for n in (1, 20)]
    with writing_video(Path("a.mp4"), 25) as add:
        for _ in frames:
            add(plain((320, 240)))
    monkeypatch.setattr(
        filming,
        "tracked_frames",
        lambda _, video, *rest: (pair for pair in zip(video, frames, strict=True)),
    )
    assert len(list(filming.drawn_results(None, Path("a.mp4"), None, None, Path("b.mp4"), 0))) == 2
    with av.open("b.mp4") as file:
        drawn = [frame.to_ndarray(format="bgr24") for frame in file.decode(video=0)]
    for picture, result in zip(drawn, frames, strict=True):
        wanted = result.plot()
        assert np.abs(picture[: len(wanted), : wanted.shape[1]] - np.int16(wanted)).mean() < 8


def test_tracked_totals_stand_beside_the_frames_own_counts():
    totals = Totals({"a": 7}, {"a": {"in": 3, "out": 1}}, np.array([[9.0, 0], [9, 50]]))
    result = object_result([0, 0, 5, 5], [0], ["a", "b"], (64, 64), frame=0, totals=totals)
    assert amounts(result) == {"a": "1 now, 7 seen, 3 in, 1 out", "b": "0"}


# Objects.


def test_counts_are_under_a_saved_drawing_and_plot_keeps_the_images_size(written):
    boxes = scattered(np.random.default_rng(0), 5, (400, 300), 40)
    result = object_result(boxes, [2, 2, 1, 2, 1], ["background", "a", "b", "c"], (400, 300))
    saved = cv2.imread(str(result.save("a.png")))
    np.testing.assert_array_equal(saved[:300], result.plot())
    assert amounts(result) == {"a": "2", "b": "3", "c": "0"} and "5 found" in written
    assert all(has(saved[300:], class_colour(number)).any() for number in (1, 2, 3))
    assert drawing_of(result[:0], None).legend.heading == "0 found"


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize(
    ("size", "side", "count"),
    [((64, 64), 7, 6), ((64, 64), 4, 30), ((3000, 2000), 30, 600), ((6000, 3000), 30, 12)],
)
def test_nothing_covers_a_small_object_and_each_is_outlined(size, side, count, is_rotated):
    boxes = scattered(np.random.default_rng(count), count, size, side)
    classes = np.arange(count) % 3
    fields = {CORNERS: box_ops.corners(np.float32(boxes), np.eye(3))} if is_rotated else None
    picture = object_result(boxes, classes, ["short", "spur", "open"], size, fields).plot()
    assert picture.shape[1::-1] == size
    for (x1, y1, x2, y2), number in zip(boxes.tolist(), classes, strict=True):
        assert (picture[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1] == GREY).all()
        around = picture[max(0, y1 - 3) : y2 + 3, max(0, x1 - 3) : x2 + 3]
        assert has(around, class_colour(number)).sum() >= 2 * side


@pytest.mark.parametrize("long_side", [None, 720])
def test_specks_of_a_large_photo_can_be_found_at_a_phones_width(long_side, written):
    boxes = scattered(np.random.default_rng(1), 5, (100, 60), 2)[:, [0, 1, 0, 1]] * 50 + 150
    boxes[:, 2:] += 30
    picture = object_result(boxes, [0] * 5, ["short"], (5400, 3400)).plot(long_side)
    small = cv2.resize(picture, (360, 227), interpolation=cv2.INTER_AREA)
    for x, y in boxes[:, :2] // 15 + 1:
        ring = small[y - 6 : y + 7, x - 9 : x + 10]
        assert (ring[..., 2] > np.int16(ring[..., 0]) + 60).sum() >= 20
    assert len([text for text in written if text.startswith("short 0.")]) == 5


def test_in_a_crowd_the_rare_class_gets_the_captions(written):
    boxes = scattered(np.random.default_rng(0), 1500, (3000, 3000), 12)
    picture = object_result(boxes, [0] * 1499 + [1], ["pad", "spur"], (3000, 3000)).plot()
    assert written[0].startswith("spur") and (picture == GREY).all(axis=2).mean() > 0.8


def test_a_tiny_image_is_saved_large_enough_for_its_captions(written):
    result = object_result([[8, 20, 28, 40], [36, 20, 56, 40]], [0, 1], ["bolt", "nut"], (64, 64))
    saved = cv2.imread(str(result.save("a.png")))
    assert saved.shape[1] == 320 and {"bolt 0.95", "nut 0.55"} <= set(written)
    assert (saved[104:196, 44:136] == GREY).all()


# Heat maps.


def test_a_heat_maps_verdict_heads_its_legend_and_is_not_on_the_image(written):
    result = anomaly_result(0.16, size=(400, 300))
    sheet = legible_plot(result)
    assert (sheet[4:296, 4:396] == GREY).all()
    assert any(text.startswith("good") and "0.16" in text for text in written)
    assert result.plot().shape == (300, 400, 3) and (result.plot()[4:296, 4:396] != GREY).any()
