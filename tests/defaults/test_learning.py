"""A run with no options learns every class, changes course, or says that it has failed."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import Recorder, Smooth, StopAt, distance, paddle

import paddlekit as pdx
from paddlekit.errors import TrainingError
from paddlekit.inference import learning
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.cls.metrics import score_classes
from paddlekit.tasks.det import trial
from paddlekit.tasks.multilabel.metrics import score_tags
from paddlekit.tasks.seg.metrics import score_pixels
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

QUICK = {"image_size": 32, "pretrain_weights": None, "use_vdl": False}


def put(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image)


def texture(rng, side=32):
    return cv2.resize(rng.integers(60, 200, (6, 6, 3), "u1"), (side, side))


def plan(data, **choices):
    usual = {"save_dir": "output", "devices": "cpu", "settings": {}}
    return make_plan(FolderRequest(data=data, **usual, **choices))


@pytest.fixture
def no_downloads(monkeypatch):
    monkeypatch.setattr(Weights, "fetch", lambda record: None)


# Detectors.


@pytest.mark.parametrize(
    "build",
    [
        lambda **shape: pdx.det.FCOS(6, assigner="aligned", **shape),
        lambda **shape: pdx.det.RotatedFCOS(6, **shape),
    ],
)
def test_scores_start_near_their_mean_target_where_objects_are_few_and_large(build):
    """From far above it, the classes' weights all turn negative and the scores never recover."""
    model = build(backbone="PPLCNet_x0.75", levels=3, fpn_channels=32, head_convs=1)
    rng = np.random.default_rng(0)
    corners = np.float32([[[30, 40], [290, 40], [290, 280], [30, 280]]])
    objects = Instances(corners[:, ::2].reshape(1, 4), np.array([2]), corners=corners)
    sample = Sample.of(rng.normal(size=(320, 320, 3)).astype("f"), instances=objects)
    batch = model.collate([sample], rng, None)
    model.fit_priors([sample] * 32)
    scores = model.decode(model.net(paddle.to_tensor(batch.images)))[1].numpy()[0].sum(axis=0)
    assert 1.5 < scores[2] < 7 and np.delete(scores, 2).max() < 0.2
    fitted = model.net.head.classes.bias.numpy()
    model.fit_priors([replace(sample, instances=Instances.none())])  # as in fine-tuning
    assert (model.net.head.classes.bias.numpy() == fitted).all()


def boxed_things(root, is_varied, side=40):
    """Two classes, which are either two colours or look different in each image."""
    rng = np.random.default_rng(0)
    for number in range(30):
        image, (x, y) = texture(rng, 128), rng.integers(128 - side, size=2)
        thing = texture(rng, side) if is_varied else (0, 0, 255) if number % 2 else (255, 0, 0)
        image[y : y + side, x : x + side] = thing
        put(f"{root}/images/{number}.png", image)
        Path(root, "labels").mkdir(exist_ok=True)
        row = np.array([x + side / 2, y + side / 2, side, side]) / 128
        Path(root, f"labels/{number}.txt").write_text(f"{number % 2} {' '.join(map(str, row))}")
    Path(root, "classes.txt").write_text("apple\npear\n")
    return root


@pytest.mark.parametrize(
    ("is_varied", "side", "does_dinov2_know", "backbone"),
    [
        (True, 40, True, "DINOv2_small"),
        (True, 40, False, "ResNet18"),
        (False, 40, True, "ResNet18"),
        (True, 5, True, "ResNet18"),
    ],
)
def test_dinov2_is_for_large_things_that_only_it_tells_apart(
    is_varied, side, does_dinov2_know, backbone, monkeypatch, narrow_dinov2, no_downloads
):
    def features(examples, size):
        marks = trial.marks_of(examples)[1] * 9 * does_dinov2_know
        return marks + np.random.default_rng(0).normal(size=marks.shape)

    monkeypatch.setattr(trial, "_patch_features", features)
    assert plan(boxed_things("data", is_varied, side)).model.backbone == backbone


def test_a_detector_on_patches_resumes_exactly_and_exports(narrow_dinov2, monkeypatch):
    monkeypatch.setattr(trial, "_LEAST_GAIN", -1)  # Generated weights would win no trial.
    monkeypatch.setattr(trial, "_LEAST_CURED", -1e9)
    data, quick = boxed_things("data", True), {"epochs": 2, "image_size": 64, "use_vdl": False}
    pdx.train(data, save_dir="whole", **quick)
    pdx.train(data, callbacks=[StopAt(8)], **quick)
    model = pdx.train(data, resume=True)
    assert model.strides == (16, 32, 64) and distance("whole/epoch_2", "output/epoch_2") == 0
    model.export_onnx_model("exported")  # An export checks its results against the model's.
    assert pdx.deploy.Predictor("exported").labels == ["apple", "pear"]
    tuned = make_plan(
        FolderRequest(
            data=data,
            save_dir="tuned",
            devices="cpu",
            settings={"pretrain_weights": "whole/best_model"},
        )
    )
    assert tuned.model.strides == (16, 32, 64)


# Segmenters.


def lines(root, side, width):
    rng = np.random.default_rng(0)
    for number in range(20):
        mask = np.zeros((side, side), np.uint8)
        for _ in range(6):
            cv2.line(mask, *rng.integers(side, size=(2, 2)).tolist(), 1, width)
        put(f"{root}/images/{number}.jpg", texture(rng, side) >> mask[..., None])
        put(f"{root}/masks/{number}.png", mask)
    return root


@pytest.mark.parametrize(
    ("side", "width", "model", "long_side"),
    [(900, 2, "DINOv2Seg", 896), (900, 60, "DINOv2Seg", 448), (128, 2, "DINOv2Seg", 256)],
)
def test_few_images_get_enough_steps_at_a_size_that_keeps_their_regions(
    side, width, model, long_side, narrow_dinov2, no_downloads
):
    made = plan(lines("data", side, width))
    assert (made.model.card.model, max(made.val_set[0].size)) == (model, long_side)
    chosen = made.start.choices.values
    assert chosen["num_epochs"] * (len(made.train_set) // chosen["train_batch_size"]) >= 550


def test_a_new_segmenter_starts_at_the_shares_of_its_classes():
    model, labels = pdx.seg.UNet(3, width=4), np.repeat(np.uint8([0, 1, 2, 255]), [45, 4, 1, 14])
    image = np.zeros((8, 8, 3), np.float32)
    model.fit_priors([Sample.of(image, label_map=labels.reshape(8, 8))])
    scores = model.decode(model.net(paddle.zeros([1, 3, 32, 32])))[0].numpy().mean(axis=(0, 2, 3))
    assert scores == pytest.approx([0.9, 0.08, 0.02], abs=0.005)


def test_a_weighed_class_counts_more_until_the_weight_is_taken_back():
    model, labels = pdx.seg.UNet(3, width=4), np.uint8([[[0, 1, 2]]])
    usual = model._loss.targets(labels)["by_class"]
    model.weigh_classes({2: 4})
    assert (model._loss.targets(labels)["by_class"] / usual).tolist() == [1, 1, 4]
    model.weigh_classes({})
    assert (model._loss.targets(labels)["by_class"] == usual).all()


# A change of course.


def rare_defects(root):
    """One image in twenty is a little redder than the others."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 120), ("val", 60)):
        for number in range(count):
            is_defect = number % 20 == 0
            image = rng.normal((120, 120, 120 + 3 * is_defect), 6, (16, 16, 3))
            put(
                f"{root}/{split}/{'defect' if is_defect else 'good'}/{number}.png",
                image.astype("u1"),
            )
    return root


def test_a_class_that_is_missed_early_is_found_in_the_end(caplog):
    data, options = rare_defects("data"), {"epochs": 15, "learning_rate": 0.02, **QUICK}
    with pytest.raises(TrainingError, match="takes everything in val for 'good'"):
        pdx.train(data, Smooth, rebalance=False, save_dir="plain", **options)
    pdx.train(data, Smooth, save_dir="whole", **options)
    assert "has not found defect yet" in caplog.text
    assert pdx.load_details("whole/best_model")["recall"] == [1, 1]
    pdx.train(data, Smooth, callbacks=[StopAt(75)], **options)
    pdx.train(data, Smooth, resume=True)
    assert distance("whole/epoch_15", "output/epoch_15") == 0


# Nothing learned.


def arbitrary_classes(root):
    rng = np.random.default_rng(1)
    for split in ("train", "val"):
        for number in range(60):
            put(
                f"{root}/{split}/{'ab'[number % 2]}/{number}.png",
                rng.integers(0, 255, (16, 16, 3), "u1"),
            )
    return root


def test_a_run_that_learns_nothing_ends_in_an_error_and_keeps_its_files():
    with pytest.raises(TrainingError, match=r"learned nothing.*kept in output"):
        pdx.train(arbitrary_classes("data"), Smooth, learning_rate=1e-7, **QUICK)
    assert pdx.load_model("output/best_model").labels == ["a", "b"]
    assert Path("output/report.html").is_file()


def test_a_run_that_the_user_has_cut_short_is_no_error(caplog):
    steps = Recorder()
    pdx.train(arbitrary_classes("data"), Smooth, epochs=1, callbacks=[steps], **QUICK)
    assert len(steps.steps) < 100 and "learned nothing yet" in caplog.text


def classified(truths, answers, classes):
    labels = [str(number) for number in range(classes)]
    return score_classes(np.array(truths), np.eye(classes)[np.array(answers)], labels)[1]


def test_guessing_is_told_from_learning_at_any_balance_of_classes():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        classes = rng.integers(2, 9)
        truths = rng.choice(classes, 200, p=rng.dirichlet([5] * classes))
        guesses = rng.permutation(truths)
        half_right = np.where(rng.random(200) < 0.5, truths, guesses)
        verdicts.append(
            [
                learning.is_guessing(classified(truths, own, classes))
                for own in (guesses, half_right)
            ]
        )
    of_guesses, of_learned = np.mean(verdicts, axis=0)
    assert of_guesses >= 0.9 and of_learned == 0


def test_one_learned_tag_among_many_is_not_guessing():
    rng = np.random.default_rng(0)
    truth, scores, names = (
        rng.random((80, 30)) < 0.4,
        rng.random((80, 30)),
        list(map(str, range(30))),
    )
    assert learning.is_guessing(score_tags(truth, scores, names, None)[1])
    scores[:, 3] = truth[:, 3]
    assert not learning.is_guessing(score_tags(truth, scores, names, None)[1])


@pytest.mark.parametrize(
    ("confusion", "is_empty", "unfound"),
    [
        ([[937, 0], [63, 0]], True, [1]),
        ([[930, 7], [20, 43]], False, []),
        ([[900, 0, 0], [0, 90, 0], [10, 0, 0]], False, [2]),
        ([[1000, 0], [0, 0]], False, []),
    ],
)
def test_a_map_of_only_background_is_empty(confusion, is_empty, unfound):
    details = score_pixels(np.array(confusion), list("abc")[: len(confusion)])[1]
    assert (learning.is_empty(details), learning.unfound_classes(details)) == (is_empty, unfound)


@pytest.mark.slow
def test_large_everyday_objects_are_learned(reference):
    pdx.train(reference / "data/fruits_det", keep_checkpoints=1)
    assert pdx.load_details("output/best_model")["summary"]["bbox_ap50"] >= 0.27


@pytest.mark.slow
def test_cracks_are_learned_from_twenty_images(reference):
    source = reference / "data/solarcells_seg"
    shutil.copytree(source, "data", copy_function=shutil.copyfile)
    rows = (source / "train_list.txt").read_text().splitlines()
    Path("data/train_list.txt").write_text("\n".join(rows[::10]))
    model = pdx.train("data", keep_checkpoints=1)
    assert pdx.load_details("output/best_model")["iou"][model.labels.index("crack")] >= 0.35


def test_of_equal_epochs_a_recipe_keeps_the_last():
    """A small val set is all right long before the model has finished learning."""
    for number in range(20):
        colour = (200, 40, 40) if number % 2 else (40, 40, 200)
        put(
            f"data/{'ab'[number % 2]}/{number}.png",
            texture(np.random.default_rng(number)) // 4 + np.uint8(colour),
        )
    model = pdx.train("data", Smooth, epochs=8, learning_rate=0.05, **QUICK)
    assert (model.card.eval_metrics["acc1"], model.completed_epochs) == (1, 8)
