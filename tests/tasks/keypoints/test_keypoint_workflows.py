"""A folder of keypoints, from the recipe's choices to drafts, audits and tracks."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from backbone_support import REPLACED, replace_backbone
from pose_support import FIELD, NAMES, sample_with, write_coco

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.result import with_source
from paddlekit.inference.tracking.tracker import Tracker
from paddlekit.io.imaging.images import DecodeOptions, write_image
from paddlekit.structures.sample import Instances
from paddlekit.tasks.keypoints.datasets import KeypointDataset
from paddlekit.tasks.keypoints.decoder import KeypointDetection
from paddlekit.tasks.keypoints.field import HIDDEN, field_in
from paddlekit.tasks.keypoints.transforms import CoverParts, TiltedWindow
from paddlekit.workflows.saved_results import Sheet

TASK = tasks.named("keypoints")
UPRIGHT = [30, 10, 2, 40, 30, 2, 20, 30, 2]


def one(**record):
    return lambda number: [{"keypoints": UPRIGHT, **record}]


def turning(number):
    places = 32 + 24j + np.array([15, -10 + 8j, -10 - 8j]) * np.exp(2.4j * number)
    return [{"keypoints": [v for p in places for v in (p.real, p.imag, 2)]}]


def recipe_for(objects_of, augment=None, **options):
    found = read_folder(write_coco("data", objects_of, **options), None, None, None)
    return TASK.recipe(found, "cpu", augment=augment)


@pytest.mark.parametrize(
    "objects_of,model",
    [
        (one(), "HeatMapPose"),
        (one(bbox=[10, 5, 40, 35]), "KeypointFCOS"),
        (lambda number: one()(0) * (1 + (number == 3)), "KeypointFCOS"),
    ],
)
def test_one_object_without_a_box_needs_no_detector(objects_of, model):
    recipe = recipe_for(objects_of)
    assert tasks.of_data(recipe.data) is TASK and recipe.model_name() == model


def test_a_flip_needs_names_that_pair_left_with_right():
    assert "flip" in recipe_for(one()).augmentation(64)
    assert "flip" not in recipe_for(one(), names=("a", "b", "c")).augmentation(64)
    lopsided = recipe_for(one(), frozenset({"flip"}), names=("nose", "left_ear", "tail"))
    with pytest.raises(UsageError, match="left_ear on the wrong side"):
        lopsided.train_transforms(64)


def test_objects_are_turned_as_far_as_the_training_ones_are():
    steady, any_way = recipe_for(one()), recipe_for(turning)
    assert "turn" not in steady.augmentation(64) and "turn" in any_way.augmentation(64)
    tilts = [own.train_transforms(64).transforms[0].degrees for own in (steady, any_way)]
    assert tilts == [15, 45]


def test_a_turned_box_keeps_its_margins():
    dataset = pdx.datasets.load(write_coco("data", one(bbox=[18, 8, 24, 24])), "val")
    sample, rng = dataset.labels_alone(0), np.random.default_rng(0)
    for _ in range(5):
        objects = TiltedWindow(64, (128, 128), [1.0], 1, 1, 45).apply(sample, rng).objects
        (points,) = objects.fields[field_in(objects)][..., :2]
        assert objects.boxes[0] == pytest.approx([*(points.min(0) - 2), *(points.max(0) + 2)])


def test_a_covered_point_is_hidden_and_keeps_its_place():
    places = np.random.default_rng(0).uniform(1, 47, (4, 3, 2))
    points = np.dstack([places, np.ones((4, 3))])
    points[0, 0] = np.nan, np.nan, 0
    image = np.arange(48 * 64 * 3, dtype=np.float32).reshape(48, 64, 3)
    sample = sample_with(points, [(0, 0, 48, 48)] * 4, image=image)
    hidden = 0
    for seed in range(20):
        covered = CoverParts().apply(sample, np.random.default_rng(seed))
        found = covered.objects.fields[FIELD]
        np.testing.assert_equal(found[..., :2], sample.objects.fields[FIELD][..., :2])
        assert found[0, 0, 2] == 0
        for x, y, score in found.reshape(-1, 3)[1:]:
            is_painted = (covered.image != image)[int(y), int(x)].any()
            assert score == (HIDDEN if is_painted else 1)
            hidden += is_painted
    assert 10 < hidden < 110


def test_a_dataset_takes_the_models_order_and_still_mirrors_by_name():
    dataset = pdx.datasets.load(write_coco("data", one()), "val")
    assert isinstance(dataset, KeypointDataset)
    ordered = dataset.with_points(["Right Ear", "tail", "nose", "Left Ear"])
    (points,) = ordered.targets(0)["instances"].fields[ordered.field]
    np.testing.assert_equal(points[:, 0], [20, np.nan, 30, 40])
    assert ordered.field.mirrored == (3, 1, 2, 0)
    with pytest.raises(DataError, match="but the model has head, tail"):
        dataset.with_points(["head", "tail"])


def test_boxes_alone_are_refused_and_points_still_give_boxes(scenes):
    with pytest.raises(DataError, match=r"has no keypoints .* --task det"):
        pdx.train(scenes, task="keypoints")
    boxes = pdx.datasets.load(write_coco("data", one(bbox=[18, 8, 24, 24])), "val", task="det")
    assert boxes.targets(0)["instances"].boxes.tolist() == [[18, 8, 42, 32]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"keypoints": 0},
        {"keypoints": 10**9},
        {"keypoints": "nose"},
        {"keypoints": ["a", "a"]},
        {"keypoints": ["a", "b"], "skeleton": [["a", "c"]]},
        {"keypoints": ["a", "b"], "class_keypoints": [["a"], ["b"]]},
    ],
)
def test_wrong_points_are_refused(arguments):
    with pytest.raises(UsageError, match="keypoints"):
        pdx.det.KeypointFCOS(1, **arguments)


def result_at(points, path=None):
    card = pdx.det.KeypointFCOS(1, keypoints=NAMES).card
    card.labels, card.score_threshold = ["mouse"], 0.3
    decoder, points = KeypointDetection(card), np.array([points], np.float32).reshape(1, 3, 3)
    box = np.hstack([points[:, :, :2].min(1) - 2, points[:, :, :2].max(1) + 2])
    found = Instances(box, np.zeros(1, int), scores=np.ones(1), fields={decoder.field: points})
    result = decoder._result_of(found, (64, 48))
    return decoder, with_source(result, path, DecodeOptions(None)) if path else result


def test_a_draft_marks_hidden_points_and_leaves_out_absent_ones():
    _, result = result_at([(30, 10, 0.9), (40, 30, 0.25), (20, 30, 0.01)])
    (item,) = TASK.data.labels_from(result, Path("x.png")).objects
    assert [tuple(point) for point in item.keypoints] == [
        ("nose", 30, 10, False),
        ("left_ear", 40, 30, True),
    ]


def test_tracking_carries_the_points():
    tracker = Tracker(30, None, None, False)
    for frame in range(8):
        points = np.reshape(UPRIGHT, (3, 3)) * (1, 1, 0.5) + (frame, 0, 0)
        tracked = tracker(dataclasses.replace(result_at(points)[1], frame=frame))
    assert tracked.track_ids.tolist() == [1] and tracked.keypoints.tolist() == [points.tolist()]
    assert {"track_id": 1, "nose_x": 37}.items() <= tracked.to_rows()[0].items()


def test_an_audit_finds_swapped_points():
    swapped = [30, 10, 2, 20, 30, 2, 40, 30, 2]
    root = write_coco("data", lambda number: [{"keypoints": swapped if number == 5 else UPRIGHT}])
    auditor = TASK.data.auditor(found := read_folder(root, None, None, None))
    for index, (image, _) in enumerate(found.entries):
        decoder, result = result_at(np.reshape(UPRIGHT, (3, 3)) * (1, 1, 0.5) + (0.3, 0, 0), image)
        auditor.judge(index, result, decoder)
    (suspect,) = auditor.suspects()
    assert Path(found.entries[suspect.image_index][0]).name == "train_5.png"
    assert "_ear is labelled where" in suspect.reason and auditor.picture(suspect).ndim == 3


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A DeepLabCut project of a red and a green spot, and a model that has learned it."""
    folder, rng = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    rows = ["scorer,me,me,me,me", "bodyparts,red,red,green,green", "coords,x,y,x,y"]
    ys, xs = np.indices((64, 64)) + 0.5
    for number in range(60):
        image, places = rng.integers(40, size=(64, 64, 3)), rng.uniform(8, 56, (2, 2))
        for channel, (x, y) in zip((2, 1), places, strict=True):
            image[..., channel] += (200 * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 18)).astype(int)
        write_image(folder / f"data/frames/{number}.png", image.astype(np.uint8))
        rows.append(f"frames/{number}.png," + ",".join(map(str, places.ravel())))
    (folder / "data/CollectedData.csv").write_text("\n".join(rows))
    brief = {"epochs": 6, "augment": "none", "learning_rate": 2e-2, "image_size": 64}
    plain = {"backbone": REPLACED, "pretrain_weights": None, "use_vdl": False, "amp": False}
    with pytest.MonkeyPatch.context() as patch:
        replace_backbone(patch)
        model = pdx.train(folder / "data", save_dir=folder / "output", **brief, **plain)
        model.export_inference_model(folder / "paddle")
    pdx.load_model(folder / "paddle").export_onnx_model(folder / "file", end_to_end=True)
    return folder, model


def test_one_pose_is_learned_finer_than_a_cell_and_exported(spots):
    folder, model = spots
    scores = pdx.evaluate(model, folder / "data", require="mean_error<=1.5")
    assert model.card.model == "HeatMapPose" and list(scores.keypoints) == ["red", "green"]
    assert "green" in str(scores) and scores.to_json()["keypoints"]["red"]["mean_error"] < 1.5
    image = folder / "data/frames/0.png"
    expected, found = model(image), pdx.load_model(folder / "file")(image)
    assert len(expected) == 1 and expected.keypoint_names == ["red", "green"]
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.02)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.05)
    ((x1, y1, x2, y2),), places = expected.boxes, expected.keypoints[0, :, :2]
    assert (places > (x1, y1)).all() and (places < (x2, y2)).all()
    assert not len(model(np.full((64, 64, 3), 20, np.uint8)))


def test_a_larger_photo_still_gives_one_pose(spots):
    folder, model = spots
    result = model(folder / "data/frames/0.png")
    large = result.image.repeat(4, axis=0).repeat(4, axis=1)
    with pytest.raises(UsageError, match="each tile would give one"):
        model(large, tile=64)
    for own in (model, pdx.load_model(folder / "file")):
        np.testing.assert_allclose(
            own(large).keypoints[..., :2] / 4, result.keypoints[..., :2], atol=0.3
        )


def test_the_command_prints_the_points_and_a_name_is_no_formula(spots, capsys):
    assert main(["predict", str(spots[0] / "file"), str(spots[0] / "data/frames/0.png")]) == 0
    assert re.search(r"red \(\d+, \d+\), green \(", capsys.readouterr().out)
    assert ",'=1+1_x," in Sheet().lines("a.png", [{"=1+1_x": 2.0}])


def test_drafts_have_the_points_and_train_again(spots):
    folder, model = spots
    image = folder / "data/frames/0.png"
    pdx.label(folder / "file", image, "drafts", "coco")
    found = read_folder("drafts", None, None, None)
    assert found.skeletons["object"].names == ("red", "green")
    ((_, annotation),) = found.entries
    places = [point[1:3] for point in annotation.objects[0].keypoints]
    np.testing.assert_allclose(places, model(image).keypoints[0, :, :2], atol=0.02)
