"""The contract that every detector keeps."""

from pathlib import Path

import numpy as np
import pytest
from det_support import (
    SMALL,
    UNLIKE_BACKBONES,
    assert_same_objects,
    fit_detector,
    lively,
    scene_set,
    small,
)
from support import KeepWeights, Recorder, StopAt, assert_finite, distance, paddle, weights

import paddlekit as pdx
from paddlekit.det import transforms as T
from paddlekit.errors import UsageError
from paddlekit.models.backbones import BACKBONES
from paddlekit.nn.programs import Decoded, Program, image_spec
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.families.yolo_network import DropBlock
from paddlekit.tasks.zoo import model_classes

FAMILIES = list(model_classes("detector"))


def each_family(slow, without=()):
    """The `slow` ones share most of their code with a quick one."""
    names = [name for name in FAMILIES if name not in without]
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


ALIKE = "PPYOLO", "PicoDet", "FasterRCNN", "PPYOLOE", "DETR", "DFINE"
ALIKE += "PPYOLOv2", "PPYOLOTiny", "PicoDetV1"


@pytest.fixture
def scenes(request, scenes, instances):
    """With masks, for a family that learns them."""
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("name")
    return instances if name in FAMILIES and getattr(pdx.det, name).has_masks else scenes


def test_every_family_has_a_small_form():
    assert set(SMALL) == set(FAMILIES)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.usefixtures("shallow_backbone")
def test_eager_steps_also_on_background_and_a_reload(name, scenes):
    train_set, recorder = scene_set(scenes, "train"), Recorder()
    train_set.file_list, train_set.shuffle = [train_set.file_list[i] for i in (0, 1, 3, 3)], False
    model = fit_detector(
        small(name), scenes, 2, train_set, train_batch_size=2, callbacks=[recorder]
    )
    assert_finite(recorder, model, 4)
    loaded, image = pdx.load_model("output/epoch_2"), scenes / "JPEGImages/val_000.png"
    assert distance(model, loaded) == 0
    np.testing.assert_equal(loaded.predict(image), model.predict(image))
    assert "val_loss" in Path("output/metrics.csv").read_text("utf-8")


@pytest.mark.parametrize("name", each_family([*ALIKE, "SOLOv2", "FCOS"]))
@pytest.mark.usefixtures("shallow_backbone")
def test_a_compiled_step_equals_an_eager_one(name, scenes):
    eager, compiled = Recorder(), Recorder()
    changes = {"use_drop_block": False} if "PPYOLO" in name and name != "PPYOLOE" else {}
    fit_detector(small(name, **changes), scenes, callbacks=[eager])
    model = fit_detector(small(name, **changes), scenes, callbacks=[compiled], compile=True)
    assert_finite(compiled, model, 2)
    assert compiled.steps[0] == pytest.approx(eager.steps[0], rel=1e-3)


def test_drop_block_compiles_and_acts_only_in_training():
    spec, ones = image_spec(8, None), np.ones((2, 8, 30, 41), np.float32)
    dropped = Program(Decoded(DropBlock()), True, spec)(ones).numpy()
    assert 0.05 < (dropped == 0).mean() < 0.15 and dropped.mean() == pytest.approx(1, abs=1e-3)
    assert (Program(Decoded(DropBlock()), False)(ones).numpy() == 1).all()


@pytest.mark.parametrize("name", each_family(ALIKE))
@pytest.mark.ranks
def test_two_ranks_of_which_one_has_no_boxes(name, scenes):
    train_set, recorder = scene_set(scenes, "train"), KeepWeights()
    train_set.file_list, train_set.shuffle = [train_set.file_list[i] for i in (0, 3, 2, 3)], False
    model = fit_detector(small(name), scenes, 2, train_set, devices=2, callbacks=[recorder])
    assert_finite(recorder, model, 2)
    assert (np.load("rank_0.npy") == np.load("rank_1.npy")).all()


@pytest.mark.usefixtures("shallow_backbone")
def test_resume_is_exact_with_mixing_and_multi_scale(scenes):
    def run(**settings):
        train_set = scene_set(
            scenes, "train", T.Mosaic(mosaic_epoch=1), T.MixupImage(mixup_epoch=2)
        )
        return fit_detector(small("YOLOv3"), scenes, 2, train_set, save_optimizer=True, **settings)

    whole = run(save_dir="whole")
    run(callbacks=[StopAt(1)])
    assert distance(whole, run(resume_checkpoint="latest")) == 0
    with pytest.raises(UsageError, match="VOC metric"):
        run(resume_checkpoint="latest", metric="COCO")


def test_each_batch_takes_one_of_the_random_shapes(scenes):
    loader = small("YOLOv3").build_train_data_loader(scene_set(scenes, "train"), 1)
    assert {batch.images.shape[2:] for batch in loader} == {(64, 64), (96, 96)}


@pytest.mark.parametrize("name", each_family(ALIKE, without=["SOLOv2"]))
@pytest.mark.usefixtures("shallow_backbone")
def test_live_paddle_and_onnx_agree_on_many_one_and_no_objects(name, scenes):
    model, images = lively(name, scenes), sorted((scenes / "JPEGImages").iterdir())
    # Choose images and a threshold that give those three cases.
    scores = [[entry["score"] for entry in result] for result in model.batch_predict(images)]
    one = max(
        range(len(images)),
        key=lambda n: min(
            scores[n][0] - max(scores[n][1], min(s[0] for s in scores)),
            max(s[2] for s in scores) - max(scores[n][1], min(s[0] for s in scores)),
        ),
    )
    none, many = np.argmin([s[0] for s in scores]), np.argmax([s[2] for s in scores])
    model.card.postprocess["score_threshold"] = max(scores[one][1], scores[none][0]) + 1e-3
    batch = [images[many], images[none], images[one]]
    expected = model.batch_predict(batch)
    assert len(expected[0]) > 2 and [len(result) for result in expected[1:]] == [0, 1]
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx")
    for kind in ("paddle", "onnx"):
        for found, wanted in zip(
            pdx.deploy.Predictor(kind).batch_predict(batch), expected, strict=True
        ):
            assert_same_objects(found, wanted)


@pytest.mark.usefixtures("shallow_backbone")
def test_metrics_ignore_batch_size_and_follow_the_metric(scenes):
    model, val = lively("FCOS", scenes), scene_set(scenes, "val")
    metrics, details = model.evaluate(val, return_details=True)
    assert list(metrics) == ["bbox_map"] and len(details["bbox"]) > 50
    for size in (2, 5):
        other = model.evaluate(val, size, metric="coco", return_details=True)
        assert other[0] == {"bbox_mmap": details["summary"]["bbox_mmap"]}
        assert other[1]["summary"] == details["summary"] and len(other[1]["bbox"]) == len(
            details["bbox"]
        )


@pytest.mark.usefixtures("shallow_backbone")
def test_fixed_input_shape(scenes):
    lively("FCOS", scenes).save_model("saved")
    pdx.load_model("saved", [96, 64]).export_inference_model("fixed")
    for shape in ((50, 300, 3), (300, 50, 3)):
        result = pdx.load_model("fixed").predict(np.full(shape, 99, np.uint8))
        assert result and all(e["bbox"][0] + e["bbox"][2] <= shape[1] + 1e-3 for e in result)


@pytest.mark.parametrize("name", UNLIKE_BACKBONES)
def test_backbones_declare_their_maps(name, constant_weights):
    backbone = BACKBONES[name](4)
    maps = backbone(paddle.ones([2, 4, 65, 33]))[-3:]
    assert backbone.strides[-3:] == [8, 16, 32]
    assert [m.shape[1] for m in maps] == backbone.channels[-3:]
    assert [m.shape[2:] for m in maps] == [[9, 5], [5, 3], [3, 2]]


def test_imagenet_weights_fill_the_backbone_also_a_deformable_one():
    classifier, detector = pdx.cls.ResNet18(), small("PPYOLO")
    for model in (classifier, detector):
        model.net_initialize("IMAGENET")
    ours = weights(detector)
    assert all((ours[k] == array).all() for k, array in weights(classifier).items() if k[0] == "b")


def losses_of(model):
    model.net_initialize(seed=1)
    image = np.random.default_rng(0).normal(size=(96, 96, 3))
    objects = Instances(np.array([[8, 8, 40, 44], [50, 50, 70, 66]], np.float32), np.array([0, 2]))
    batch = model.collate([Sample.of(image, instances=objects)] * 2, None, None)
    paddle.seed(1)
    values = model.loss(model.build_program(False).train(batch.images), batch)
    return {name: value.item() for name, value in values.items()}


@pytest.fixture(scope="module")
def usual():
    return losses_of(small("PPYOLO"))


@pytest.mark.parametrize(
    ("option", "value", "changed"),
    [
        ("ignore_threshold", 0.1, {"loss_obj"}),
        ("label_smooth", True, {"loss_cls"}),
        ("use_iou_loss", False, {"loss_iou"}),
        ("scale_x_y", 1.0, {"loss_xy", "loss_iou", "loss_iou_aware"}),
        *((name, False, None) for name in ("with_dcn_v2", "use_coord_conv", "use_iou_aware")),
        *((name, False, None) for name in ("use_spp", "use_drop_block")),
        ("anchor_iou_threshold", 0.5, None),
        ("anchor_masks", [[4, 5, 6, 7, 8], [0, 1, 2, 3]], None),
    ],
)
def test_each_yolo_option_acts(option, value, changed, usual):
    other = losses_of(small("PPYOLO", **{option: value}))
    differing = {name for name in usual if usual[name] != other.get(name)} - {"loss"}
    assert differing == changed if changed else differing


def test_suppression_options_reach_the_card():
    model = small("PPYOLO", use_matrix_nms=False, nms_keep_topk=7, nms_iou_threshold=0.3)
    assert small("PPYOLO").card.postprocess["method"] == "matrix"
    assert model.get_model_info()["postprocess"] == {
        "method": "greedy",
        "score_threshold": 0.01,
        "topk": 1000,
        "keep_topk": 7,
        "iou_threshold": 0.3,
    }


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("YOLOv3", {"backbone": "Darknet35"}, "Did you mean 'DarkNet53'"),
        ("YOLOv3", {"anchors": [[1, 2]] * 6}, "share the 6 anchors"),
        ("YOLOv3", {"anchors": [10, 13]}, "pairs"),
        ("PPYOLO", {"backbone": "MobileNetV1"}, "with_dcn_v2=False"),
        ("FCOS", {"levels": 4}, "3 or 5"),
        ("PicoDet", {"size": "XL"}, "choices are S, M, L"),
    ],
)
def test_wrong_arguments(name, changes, words):
    with pytest.raises(UsageError, match=words):
        small(name, **changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PPYOLOE", "DFINE", "DETR"])
def test_the_newer_families_tile_prune_and_quantize(name, scenes):
    options = {"epochs": 1, "image_size": 64, "batch_size": 4, "pretrain_weights": None}
    model, photo = pdx.train(scenes, small(name), **options), np.zeros((150, 200, 3), np.uint8)
    tiled = model(photo, tile=96, score_threshold=0)
    assert len(tiled) and (tiled.boxes <= (200, 150, 200, 150)).all()
    before, after = pdx.prune("output/best_model", scenes, 0.85, epochs=1).card.pruning["flops"]
    assert after <= 0.85 * before
    with pytest.raises(pdx.errors.UsageError, match="FLOPs"):
        pdx.prune("output/best_model", scenes, 0.01, save_dir="too_far")
    calibration = pdx.datasets.load(scenes, "train")
    model.export_quant_model(calibration, "int8", 1, 4, max_drop=100, end_to_end=True)
    assert len(pdx.deploy.Predictor("int8/model.onnx")(photo, score_threshold=0))
