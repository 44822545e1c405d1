"""What PaddleX 2's scripts do: train, prune, export and predict, without that version's defects."""

from pathlib import Path

import numpy as np
import pytest
from paddlex2_support import Tiny, first_job, listed, picture, quick_steps, untrained

import paddlekit
import paddlekit.v2 as pdx
from paddlekit.cli import main
from paddlekit.datasets.generated import generate_label_maps, generate_scenes
from paddlekit.errors import ModelError, UsageError
from paddlekit.io.imaging.images import write_image
from paddlekit.paddlex.second_models import NAMES
from paddlekit.paddlex.v2.command_line import paddlex2_flags
from paddlekit.pruning import sensitivity
from paddlekit.v2 import transforms as T
from paddlekit.weights.state import state_of

BOX = {"gt_bbox": np.array([[10, 4, 30, 24]], np.float32), "gt_class": np.array([[0]])}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Sixteen training images, of which two have no objects."""
    return generate_scenes(tmp_path_factory.mktemp("scenes"), 16, 2, 64)


def flags(*arguments):
    return main(list(arguments), paddlex2_flags)


# The defects that are not copied.


def test_a_probability_of_one_always_distorts_and_brightness_multiplies():
    np.random.seed(0)
    off = {f"{name}_prob": 0 for name in ("contrast", "saturation", "hue")}
    grey = {"image": np.full((2, 2, 3), 100, np.uint8)}
    levels = [T.RandomDistort(0.5, 1, **off)(grey)["image"].mean() for _ in range(40)]
    assert 100 not in levels and min(levels) < 65 and max(levels) > 135
    assert T.RandomDistort(0.5, 0, **off)(grey)["image"].mean() == 100
    assert T.RandomDistort(0.5, 1, count=0)(grey)["image"].mean() == 100


def test_normalize_heeds_is_scale():
    step = T.Normalize([100] * 3, [10] * 3, is_scale=False)
    assert step({"image": np.full((1, 1, 3), 150, np.uint8)})["image"] == pytest.approx(5, rel=1e-5)


def test_cropping_does_not_fade():
    np.random.seed(0)
    crop = T.RandomCrop()
    shapes = [crop({"image": picture(), **BOX})["image"].shape for _ in range(120)]
    assert shapes[60:].count((40, 60, 3)) < 30 and len(crop.thresholds) == 6


# Transforms.


def test_a_batch_takes_one_size_and_evaluation_refuses_to_draw_one(scenes):
    steps = T.Compose([T.BatchRandomResize([32, [64, 96]], "RANDOM"), T.Normalize()])
    dataset = listed(pdx.datasets.VOCDetection, scenes, steps)
    model = pdx.det.PPYOLOTiny(3)
    loader = model.native.build_train_data_loader(dataset, 2)
    assert {batch.images.shape[2:] for batch in loader} == {(32, 32), (64, 96)}
    assert loader.largest_batch().images.shape[2:] == (64, 96)
    with pytest.raises(UsageError, match="at random"):
        model.evaluate(dataset)


def test_a_step_of_ones_own_gets_the_dictionary(scenes):
    class Mirror(T.Transform):
        def apply_im(self, image):
            assert image.dtype == np.uint8
            return image[:, ::-1]

        def apply_bbox(self, bbox):
            return np.abs(bbox[:, [2, 1, 0, 3]] - [64, 0, 64, 0])

    own, ours = (
        listed(pdx.datasets.VOCDetection, scenes, T.Compose([step]))[0]
        for step in (Mirror(), T.RandomHorizontalFlip(1))
    )
    assert all(np.array_equal(own[key], ours[key]) for key in ("image", "gt_bbox", "gt_class"))


def test_a_function_may_change_a_mask_or_a_label():
    steps = T.Compose([lambda sample: {**sample, "mask": sample["mask"] + 1}])
    assert steps({"image": picture(), "mask": np.zeros((40, 60), np.uint8)})["mask"].min() == 1
    steps = T.Compose([lambda sample: {**sample, "label": 5}])
    assert steps({"image": picture(), "label": 1})["label"] == 5


def test_an_override_that_would_never_run_is_refused():
    class Darker(T.Resize):
        def apply_im(self, image):
            return image // 2

    with pytest.raises(UsageError, match="apply_im"):
        T.Compose([Darker(8)])({"image": picture()})


@pytest.mark.parametrize(
    ("mode", "offsets", "corner"),
    [(0, None, (0, 0)), (1, None, (10, 5)), (2, None, (20, 10)), (-1, [3, 1], (3, 1))],
)
def test_padding_places_the_image_and_its_boxes(mode, offsets, corner):
    padded = T.Padding([50, 80], mode, offsets)({"image": picture(), **BOX})
    assert np.array_equal(padded["image"][corner[1] :, corner[0] :][:40, :60], picture())
    assert np.array_equal(padded["gt_bbox"], BOX["gt_bbox"] + corner * 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.Resize([1, 2, 3]),
        lambda: T.Resize(8, "SMOOTH"),
        lambda: T.BatchRandomResize(320),
        lambda: T.Padding(pad_mode=-1),
        lambda: T.Compose([T.Normalize]),
        lambda: T.Compose([T.Normalize()])(picture()),
        lambda: pdx.seg.UNet(2, [("FocalLoss", 1)]),
        lambda: pdx.det.YOLOv3(2, "VGG"),
        lambda: Tiny(3).prune(0.2),
        lambda: Tiny(3).quant_aware_train(1, None, quant_config={"weight_bits": 4}),
    ],
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(UsageError):
        make()


# Datasets.


def test_images_without_objects(scenes):
    def count(**options):
        return len(listed(pdx.datasets.VOCDetection, scenes, None, **options))

    assert [count(), count(allow_empty=True)] == [14, 16]
    assert [count(allow_empty=True, empty_ratio=ratio) for ratio in (0, 0.1, 0.5)] == [14, 15, 16]
    for number in range(20):
        write_image(Path(f"empty/{number}.png"), picture(8, 8 + number))
    dataset = listed(pdx.datasets.VOCDetection, scenes, None)
    dataset.add_negative_samples("empty", 0.3)
    assert (len(dataset), dataset.pos_num) == (20, 14)


def test_anchors_take_height_and_width(scenes):
    dataset = listed(pdx.datasets.VOCDetection, scenes, None)
    assert pdx.tools.YOLOAnchorCluster(3, dataset, 64)() == paddlekit.det.cluster_anchors(
        dataset, 3, 64
    )
    assert all(height > 2 * width for width, height in dataset.cluster_yolo_anchor(3, [256, 64]))


# Training.


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("det.PPYOLO", {"train_batch_size": 64, "learning_rate": 0.001, "use_ema": False}),
        ("det.YOLOv3", {"warmup_steps": 0, "weight_decay": 1e-4, "save_interval_epochs": 1}),
        ("det.MaskRCNN", {"warmup_start_lr": 0, "lr_schedule": "piecewise"}),
        ("det.PicoDet", {"lr_schedule": "cosine", "weight_decay": 4e-5}),
        ("cls.PPLCNet", {"lr_schedule": "cosine", "learning_rate": 0.1}),
        ("cls.ResNet50_vd", {"pretrain_weights": "IMAGENET", "use_vdl": True}),
        ("seg.HRNet", {"pretrain_weights": "CITYSCAPES", "weight_decay": 4e-5}),
    ],
)
def test_the_defaults_of_training(model, expected, monkeypatch):
    task, name = model.split(".")
    settings = first_job(monkeypatch, getattr(getattr(pdx, task), name)(), 1, None)
    assert {key: getattr(settings, key) for key in expected} == expected


@pytest.mark.parametrize("name", NAMES)
def test_each_class_has_its_default_weights_and_is_known_again(name, monkeypatch):
    model = getattr(pdx.models, name)()
    assert model.native.published_weights(first_job(monkeypatch, model, 1, None).pretrain_weights)
    monkeypatch.setattr(paddlekit.loading, "load_model", lambda folder: model.native)
    twin = "ShuffleNetV2" if name == "ShuffleNetV2_swish" else name  # which is the same network
    assert pdx.load_model("folder").model_name == twin


def test_a_resumed_run_keeps_its_own_options(shapes, monkeypatch):
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps())
    options = {"learning_rate": 0.003, "label_smoothing": True, "use_vdl": False}
    Tiny(3).train(1, dataset, 12, pretrain_weights=None, **options)
    settings = first_job(monkeypatch, Tiny(3), 2, dataset, resume_checkpoint="output/epoch_1")
    assert (settings.learning_rate, settings.label_smoothing) == (0.003, 0.1)
    assert settings.train_batch_size == 12


def test_the_default_optimizer_trains_as_train_itself_does(shapes):
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps())
    first, second = (pdx.load_model(untrained(Path(name))) for name in "ab")
    schedule = {"warmup_steps": 1, "warmup_start_lr": 0.01, "lr_decay_epochs": [1]}
    schedule.update(learning_rate=0.1, lr_decay_gamma=0.5)
    common = {"seed": 0, "use_vdl": False}
    first.train(2, dataset, 12, **schedule, **common)
    own = second.default_optimizer(second.net.parameters(), num_steps_each_epoch=2, **schedule)
    second.train(2, dataset, 12, None, own, save_dir="second", **common)
    for name, array in state_of(first.net).items():
        np.testing.assert_allclose(state_of(second.net)[name], array, atol=1e-6)


def test_a_segmenter_trains_on_the_mixed_loss_and_predicts_a_list():
    folder = generate_label_maps("maps", 4, 2, 32)
    train, val = (
        listed(pdx.datasets.SegDataset, folder, quick_steps(), s) for s in ("train", "val")
    )
    model = pdx.seg.UNet(4, True, width=4)
    model.train(1, train, 2, val, pretrain_weights=None, use_vdl=False)
    again = pdx.load_model("output/best_model")
    assert type(again) is pdx.seg.UNet and again.native.card.loss_mix["lovasz"] == 0.2
    both = again.predict([picture(), picture(20, 30)])
    assert [one["label_map"].shape for one in both] == [(40, 60), (20, 30)]
    assert np.array_equal(
        again.predict(picture(), again.test_transforms)["label_map"], both[0]["label_map"]
    )
    assert np.array_equal(
        paddlekit.load_model("output/best_model").predict(picture())["score_map"],
        model.predict(picture(), quick_steps())["score_map"],
    )


# Pruning.


@pytest.mark.parametrize("criterion", ["l1_norm", "fpgm"])
def test_pruning_removes_that_share_of_the_flops_and_little_more(shapes, criterion):
    model = pdx.load_model(untrained(Path("first")))
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps(), "val")
    model.analyze_sensitivity(dataset, criterion=criterion, save_dir="analysis")
    other = "fpgm" if criterion == "l1_norm" else "l1_norm"
    with pytest.raises(ModelError, match="another criterion"):
        model.analyze_sensitivity(dataset, criterion=other, save_dir="analysis")
    with pytest.raises(UsageError, match=r"At most \d+%"):
        model.prune(0.99)
    model.prune(0.3)
    before, after = model.native.card.pruning["flops"]
    assert 0.45 < after / before <= 0.7


def test_the_least_sensitive_group_is_cut_and_fpgm_takes_a_filter_that_has_a_twin():
    native = pdx.load_model(untrained(Path("first"))).native
    channels, state = native.channels(), state_of(native.net)
    first, second = channels.groups
    curves = {first: {0.25: 0.5, 0.5: -1.0}, second: {0.25: 0.01, 0.5: 0.02}}
    removed = sensitivity.within_flops(channels, state, curves, 0.7)
    assert len(removed) == 16 and np.isin(removed, channels.groups[second]).all()
    state["0.weight"][8:] = 9
    for criterion, is_a_twin in (("fpgm", True), ("l1_norm", False)):
        chosen = sensitivity.weakest(channels, state, first, 0.25, criterion)
        assert np.isin(chosen, channels.groups[first][8:]).all() == is_a_twin


# The command line.


def test_an_export_lands_in_inference_model_and_predicts_alike():
    model = pdx.load_model(untrained(Path("first")))
    assert flags("--export_inference", "-m", "first", "-s", "out", "-fs", "[1,3,32,32]") == 0
    exported = pdx.load_model("out/inference_model")
    assert (exported.status, exported.fixed_input_shape) == ("Infer", [None, 3, 32, 32])
    found = pdx.deploy.Predictor("out/inference_model").predict([picture()], repeats=2)
    assert found[0][0]["score"] == pytest.approx(model.predict(picture())[0]["score"], abs=1e-5)
    with pytest.raises(UsageError, match="export can't be trained"):
        exported.train(1, None)


@pytest.mark.slow
def test_a_quantized_model_is_exported_as_int8(shapes):
    model = pdx.load_model(untrained(Path("first")))
    dataset = listed(pdx.datasets.ImageNet, shapes, quick_steps())
    model.quant_aware_train(1, dataset, 12, dataset, use_vdl=False)
    assert flags("--export_inference", "--model_dir=output/best_model", "--save_dir=out") == 0
    assert paddlekit.load_model("out/inference_model").status == "Quant"
    found = pdx.deploy.Predictor("out/inference_model").predict(picture(), topk=3)
    expected = model.predict(picture(), topk=3)
    assert [one["score"] for one in found] == pytest.approx(
        [e["score"] for e in expected], abs=0.02
    )


def test_the_other_flags(capsys):
    folder = generate_scenes("boxes", 8, 2, 32)
    for name in ("train_list.txt", "val_list.txt"):
        (folder / name).unlink()
    assert flags("--split_dataset", "--format", "VOC", "-dd", "boxes", "--val_value", "0.2") == 0
    assert len((folder / "val_list.txt").read_text("utf-8").splitlines()) == 2
    assert flags("--data_conversion", "--source", "labelme") == 2
    assert flags("-e", "-m", "a", "-s", "b", "-fs", "[1,1,32,32]") == flags("-m", "a") == 2
    errors = capsys.readouterr().err
    assert "needs --to" in errors and "[n,3,w,h]" in errors and "Give one of" in errors
