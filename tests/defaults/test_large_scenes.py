"""A far larger scene is tiled at the learned scale, and the same scene with more pixels is not."""

import cv2
import numpy as np
import pytest
from counts_support import (
    Model,
    boxes_around,
    decoder,
    disc_finder,
    discs,
    grid,
    patches_in,
    sorted_rows,
    write_yolo,
)

import paddlekit as pdx
from paddlekit.datasets.generated import draw_scene, generate_scenes
from paddlekit.inference import scales
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.ins.decoder import MaskedRegions
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.seg.decoder import Segmentation

SIDE = 64
RECORD = {"training_data": scales.training_record([(SIDE, SIDE)])}


def detector(kind=Detection, **fields):
    def run(images):
        boxes, scores = disc_finder(80)(images)
        if kind is RotatedDetection:
            upright = np.broadcast_to(np.float32([1, 0]), boxes[..., :2].shape)
            return [np.dstack([box_ops.centres(boxes), box_ops.sizes(boxes), upright]), scores]
        masks = [np.ones((*boxes.shape[:2], 4, 4), np.float32)] if kind is MaskedRegions else []
        return [boxes, scores, *masks]

    return Model(decoder(kind, SIDE, **(fields or RECORD)), run)


def segmenter():
    def run(images):
        maps = []
        for image in images:
            ids, _, scores = patches_in(image[0])
            disc = np.append(0.01, scores)[ids]
            maps.append([1 - disc, disc])
        return [np.float32(maps)]

    return Model(decoder(Segmentation, SIDE, 2, postprocess={}, **RECORD), run)


def enlarged(image, times):
    return cv2.resize(image, None, fx=times, fy=times, interpolation=cv2.INTER_NEAREST)


# The discs across and down, and how many times the camera's pixels it has along a side.
SCENES = [(12, 12, 1), (4, 4, 1), (24, 2, 1), (2, 24, 1), (2, 2, 5), (2, 2, 2), (16, 2, 3)]


@pytest.mark.parametrize("kind", [Detection, MaskedRegions, RotatedDetection])
@pytest.mark.parametrize(("columns", "rows", "times"), SCENES)
def test_each_object_is_found_once(kind, columns, rows, times):
    centres, size = grid(columns, rows, step=32)
    found = detector(kind)(enlarged(discs(centres, size), times))
    assert sorted_rows(found.boxes / times) == sorted_rows(boxes_around(centres))


@pytest.mark.parametrize(("columns", "rows", "times"), SCENES)
def test_a_segmenter_finds_each_too(columns, rows, times):
    image = enlarged(discs(*grid(columns, rows, step=32)), times)
    found, wanted = segmenter()(image).label_map == 1, image[..., 0] > 127
    assert (found & wanted).sum() / (found | wanted).sum() > 0.8


@pytest.mark.parametrize("make", [detector, segmenter])
def test_one_object_in_a_large_scene_is_found(make):
    found = make()(discs([(301, 77)], (480, 480)))
    assert found.counts() == {"0": 1} or found.counts().get("1") == 49


def test_an_object_that_every_tile_cuts_is_found():
    bar = discs([], (320, 320))
    bar[90:130, 100:140] = 255

    def run(images):
        boxes = disc_finder(4)(images)[0]
        return [boxes, 0.9 * (box_ops.sizes(boxes).min(axis=2, keepdims=True) > 10)]

    found = Model(decoder(Detection, SIDE, **RECORD), run)(bar)
    assert found.boxes.tolist() == [[100, 90, 140, 130]]


def test_more_pixels_cost_few_looks_and_a_usual_size_only_one():
    model, image = detector(), discs(*grid(2, 2, step=32))
    assert len(model(image)) == 4 and model.looks == 1
    assert len(model(enlarged(image, 12))) == 4 and model.looks == 1 + 3


def test_a_result_does_not_depend_on_the_images_before_it(caplog):
    scales.announce_tiles.cache_clear()
    scene, photo = discs(*grid(12, 12, step=32)), enlarged(discs(*grid(2, 2, step=32)), 6)
    counts = [len(result) for result in pdx.predict(detector(), [scene, photo, scene, photo])]
    assert counts == [144, 4, 144, 4]
    assert caplog.text.count("384x384 is predicted in tiles of 64x64") == 1


def test_who_is_tiled():
    scene = discs(*grid(12, 12, step=32))
    assert (
        len(detector(recipe={"source_side": SIDE})(scene)) == 144
    )  # as the last release stored it
    assert len(detector()(scene, tile=None)) == 0
    sizes = [(SIDE, SIDE)] * 5 + [(400, 400)] * 2
    assert len(detector(training_data=scales.training_record(sizes))(scene)) == 0


def test_evaluation_tiles_as_prediction_does():
    folder = write_yolo("large", [grid(12, 12, 32, seed) for seed in range(2)])
    model = detector(labels=["disc"], **RECORD)
    assert pdx.evaluate(model, folder, split="all")["bbox_ap50"] == 1


@pytest.mark.slow
def test_a_trained_detector_counts_large_scenes_and_gives_one_class_each():
    settings = pdx.tasks.named("det").recipe.demo_arguments()
    pdx.train(generate_scenes("shapes"), save_dir="run", pretrain_weights=None, **settings)
    model, rng = pdx.load_model("run/best_model"), np.random.default_rng(2)
    scene = np.vstack([np.hstack([draw_scene(96, 4, rng)[0] for _ in range(6)]) for _ in range(6)])
    assert len(model(scene)) == pytest.approx(144, abs=6)
    assert len(model(enlarged(scene[:96, :96], 6))) == 4
    for _ in range(150):
        boxes = model(cv2.GaussianBlur(draw_scene(96, 4, rng)[0], (0, 0), 2.0)).boxes
        assert np.triu(box_ops.iou(boxes[:, None], boxes), 1).max(initial=0) <= 0.7
