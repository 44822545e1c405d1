"""The contract that every segmenter keeps, and what their options do."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import UNLIKE_BACKBONES
from seg_support import SMALL, Local, assert_same_maps, fit_segmenter, lively, map_set, small
from sklearn import metrics as scikit
from support import KeepWeights, Recorder, StopAt, assert_finite, distance, nn, paddle, weights

import paddlekit as pdx
from paddlekit.errors import ModelError, UsageError
from paddlekit.models.backbones import BACKBONES
from paddlekit.seg import transforms as T
from paddlekit.structures.sample import Sample
from paddlekit.tasks.seg.families.context import binned_average, dilate
from paddlekit.tasks.zoo import model_classes

FAMILIES = list(model_classes("segmenter"))
SLOW = "BiSeNetV2", "DINOv2Seg", "HRNet", "PPLiteSeg"
EACH_FAMILY = [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in FAMILIES]
PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (160, 128))


def test_every_family_has_a_small_form():
    assert set(SMALL) == set(FAMILIES)


@pytest.mark.parametrize("name", EACH_FAMILY)
def test_compiled_steps_equal_eager_ones_and_reload(name, label_maps):
    def run(**settings):
        model, recorder = small(name), Recorder()
        for layer in model.net.sublayers():
            layer.p = 0.0  # compiled dropout draws other numbers
        fit_segmenter(model, label_maps, callbacks=[recorder], **settings)
        assert_finite(recorder, model, 2)
        return model, recorder.steps[0]

    (_, eager), (model, compiled) = run(), run(compile=True)
    assert compiled == pytest.approx(eager, rel=1e-3)
    np.testing.assert_equal(
        pdx.load_model("output/best_model").predict(PHOTO), model.predict(PHOTO)
    )
    assert "val_miou" in Path("output/metrics.csv").read_text("utf-8")


@pytest.mark.parametrize("name", EACH_FAMILY)
@pytest.mark.ranks
def test_two_ranks_of_one_image_each(name, label_maps):
    train_set, recorder = map_set(label_maps, "train"), KeepWeights()
    train_set.set_num_samples(4)
    settings = {"train_batch_size": 2, "devices": 2, "callbacks": [recorder]}
    assert_finite(recorder, fit_segmenter(small(name), label_maps, 1, train_set, **settings), 2)
    assert (np.load("rank_0.npy") == np.load("rank_1.npy")).all()


@pytest.mark.parametrize("name", EACH_FAMILY)
def test_live_paddle_and_onnx_agree_at_two_sizes_in_a_row(name, label_maps):
    model, images = lively(small(name), label_maps), [PHOTO, PHOTO[:77, :101], PHOTO]
    expected = model.batch_predict(images)
    assert len(np.unique(expected[1]["label_map"])) > 1
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx")
    for kind in ("paddle", "onnx"):
        predictor = pdx.deploy.Predictor(kind)
        for image, wanted in zip(images, expected, strict=True):
            assert_same_maps(predictor.predict(image), wanted)


def test_resume_is_exact(label_maps):
    def run(**settings):
        train_set = map_set(label_maps, "train", T.RandomRotate(), T.RandomPaddingCrop(48))
        return fit_segmenter(small("DeepLabv3p"), label_maps, 2, train_set, **settings)

    whole = run(save_dir="whole", use_vdl=True)
    run(callbacks=[StopAt(1)])
    assert distance(whole, run(resume_checkpoint="latest")) == 0


def test_metrics_are_scikit_learns_at_source_size(label_maps):
    model = lively(small("UNet", ignore_index=3), label_maps)
    dataset = map_set(label_maps, "val", T.Resize([40, 48]), T.Padding(56))
    metrics, details = model.evaluate(dataset, 2, return_details=True)
    results = model.batch_predict([image for image, _ in dataset.file_list], dataset.transforms)
    truth = np.ravel([dataset.targets(index)["label_map"] for index in range(5)])
    found = np.ravel([result["label_map"] for result in results])[truth != 3]
    truth, each = truth[truth != 3], {"labels": range(4), "average": None, "zero_division": 0}
    expected = {
        "miou": scikit.jaccard_score(truth, found, **each).mean(),
        "category_iou": scikit.jaccard_score(truth, found, **each),
        "oacc": scikit.accuracy_score(truth, found),
        "category_acc": scikit.precision_score(truth, found, **each),
        "kappa": scikit.cohen_kappa_score(truth, found),
        "category_F1-score": scikit.f1_score(truth, found, **each),
    }
    assert list(metrics) == list(expected) and len(set(found)) > 2
    for key, value in expected.items():
        assert metrics[key] == pytest.approx(value, abs=1e-12)
    assert (
        details["confusion_matrix"]
        == scikit.confusion_matrix(truth, found, labels=range(4)).tolist()
    )
    assert model.evaluate(dataset, 5)["miou"] == metrics["miou"] and json.dumps(details)


def test_restoring_invents_no_class():
    scores = np.zeros((3, 4, 8), np.float32)
    scores[0, :, :2], scores[2, :, 2:4], scores[1, :, 4:] = 1, 1, 1  # class 1 is in the padding
    chain = T.Compose([T.Resize(4), T.Padding([8, 4])])
    sample = chain.load(np.zeros((37, 50, 3), np.uint8), None)
    decoder = Local(3).pipeline().decoder
    result = decoder.to_paddlex(decoder.result([scores], sample, score_map=True))
    assert (result["label_map"] == [0] * 25 + [2] * 25).all() and result["label_map"].dtype == "u1"
    assert result["score_map"].shape == (37, 50, 3) and np.allclose(result["score_map"].sum(2), 1)


@pytest.mark.parametrize(("tile", "margin"), [(32, 3), ([50, 17], [4, 9]), (64, 32), (999, 0)])
def test_tiled_equals_whole(tile, margin):
    model, chain, image = Local(3), T.Compose([T.Normalize()]), PHOTO[:121, :157]
    whole = model.predict(image, chain)
    assert_same_maps(model.overlap_tile_predict(image, tile, margin, 3, chain), whole)
    lean = model.overlap_tile_predict(image, tile, margin, transforms=chain, score_map=False)
    assert list(lean) == ["label_map"] and (lean["label_map"] == whole["label_map"]).mean() > 0.999


def test_tiles_without_a_margin_show_seams():
    model, chain = Local(3), T.Compose([T.Normalize()])
    tiled = model.overlap_tile_predict(PHOTO, 32, 0, transforms=chain)
    assert np.abs(tiled["score_map"] - model.predict(PHOTO, chain)["score_map"]).max() > 0.01


def test_fixed_input_shape(label_maps):
    lively(small("UNet"), label_maps).save_model("saved")
    pdx.load_model("saved", [96, 64]).export_inference_model("fixed")
    for shape in ((50, 300), (300, 50)):
        result = pdx.load_model("fixed").predict(np.zeros((*shape, 3), np.uint8))
        assert result["label_map"].shape == shape


LOGITS = np.random.default_rng(0).normal(size=(1, 2, 4, 6)).astype(np.float32)
TRUTH = np.array([[0, 0, 0, 0, 1, 255]] * 3 + [[7] * 6], np.uint8)


def loss_of(truth=TRUTH, **options):
    model = Local(2, ignore_index=7, **options)
    batch = model.collate([Sample.of(np.zeros((4, 6, 3)), label_map=truth)], None, None)
    return model.loss(paddle.to_tensor(LOGITS), batch)["loss"].item()


def test_losses_follow_their_formulas():
    chances = (np.exp(LOGITS) / np.exp(LOGITS).sum(1))[0, 1, :3, :5]
    surprises = [-np.log(1 - chances[:, :4]), -np.log(chances[:, 4])]
    plain = sum(part.sum() for part in surprises) / 15
    dice = 1 - (2 * chances[:, 4].sum() + 1) / (chances.sum() + 3 + 1)
    assert loss_of() == pytest.approx(plain) == pytest.approx(loss_of(use_bce_loss=True))
    assert loss_of(use_dice_loss=True) == pytest.approx(dice)
    assert loss_of(use_dice_loss=True, use_bce_loss=True) == pytest.approx(plain + dice)
    assert loss_of(class_weight=[1, 3]) == pytest.approx(plain + 2 * surprises[1].sum() / 15)
    assert loss_of(class_weight="dynamic") == pytest.approx(np.mean([p.mean() for p in surprises]))
    for options in ({}, {"use_dice_loss": True}, {"class_weight": "dynamic"}):
        assert loss_of(np.full_like(TRUTH, 255), **options) == 0


def test_auxiliary_heads_learn_by_their_weights(label_maps):
    def first_step(*shares):
        recorder = Recorder()
        fit_segmenter(small("FastSCNN", multi_loss_weight=shares), label_maps, callbacks=[recorder])
        return recorder.steps[0]

    one, two = first_step(1.0, 0.5), first_step(1.0, 1.0)
    assert two["loss_aux"] == pytest.approx(2 * one["loss_aux"])
    assert two["loss"] - one["loss"] == pytest.approx(one["loss_aux"], rel=1e-4)
    pdx.seg.FastSCNN(2).net_initialize("output/best_model")


@pytest.mark.parametrize(
    "option", ["aspp_with_sep_conv", "decoder_use_sep_conv", "encoder_with_aspp", "enable_decoder"]
)
def test_each_deeplab_switch_changes_the_network(option):
    usual, other = small("DeepLabv3p"), small("DeepLabv3p", **{option: False})
    assert weights(usual).keys() != weights(other).keys()
    assert other.predict(PHOTO, T.Compose([T.Normalize()]))["label_map"].shape == (128, 160)


@pytest.mark.parametrize(
    "name", [name for name in UNLIKE_BACKBONES if not name.startswith(("HRNet", "DINOv2"))]
)
def test_any_backbone_dilates(name, constant_weights):
    backbone = BACKBONES[name](3)
    dilate(backbone, 8)
    maps = backbone(paddle.ones([1, 3, 33, 17]))
    assert backbone.strides[-4:] == [4, 8, 8, 8] and maps[-1].shape[2:] == [5, 3]


@pytest.mark.parametrize("size", [(16, 16), (5, 13), (2, 1)])
def test_binned_average_is_adaptive_pooling(size):
    x = paddle.rand([2, 3, *size])
    np.testing.assert_allclose(binned_average(x, 6), nn.functional.adaptive_avg_pool2d(x, 6), 1e-5)


@pytest.mark.parametrize(
    "normalize", [T.Normalize(), T.Normalize([0.1, 0.6, 0.3], [0.9, 0.2, 0.4])]
)
def test_bgr_scripts_get_the_full_benefit_of_rgb_weights(normalize, label_maps):
    classifier, model = pdx.cls.ResNet18(), pdx.seg.PPLiteSeg(4, "ResNet18")
    classifier.net_initialize("IMAGENET")
    dataset = map_set(label_maps, "train")
    dataset.transforms = T.Compose([normalize])
    settings = {"eval_dataset": dataset, "pretrain_weights": "IMAGENET", "freeze": "backbone"}
    fit_segmenter(model, label_maps, 1, dataset, save_optimizer=False, **settings)

    def features(owner, chain):
        owner.net.eval()
        image = paddle.to_tensor(chain(PHOTO)[0].transpose(2, 0, 1)[None])
        return owner.net.backbone.stem(image).numpy()[..., 2:-2, 2:-2]

    wanted = features(classifier, pdx.cls.transforms.Compose([pdx.cls.transforms.Normalize()]))
    np.testing.assert_allclose(features(model, dataset.transforms), wanted, atol=1e-3)
    # Its checkpoint, in turn, says what it expects.
    other = pdx.seg.PPLiteSeg(4, "ResNet18")
    fit_segmenter(
        other, label_maps, pretrain_weights="output/best_model", freeze="backbone", save_dir="next"
    )
    np.testing.assert_allclose(features(other, T.Compose([T.Normalize()])), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("UNet", {"use_bce_loss": True}, "two classes"),
        ("UNet", {"class_weight": [1, 2]}, "4 numbers"),
        ("UNet", {"num_classes": 1}, "counts the background"),
        ("UNet", {"upsample_mode": "bilnear"}, "Did you mean"),
        ("HRNet", {"width": 20}, "18_small_v1"),
        ("DeepLabv3p", {"output_stride": 4}, "8, 16 or 32"),
        ("FastSCNN", {"multi_loss_weight": [1] * 4}, "1 to 3"),
    ],
)
def test_wrong_arguments(name, changes, words):
    with pytest.raises(UsageError, match=words):
        small(name, **changes)


def test_a_classifiers_weights_are_refused_without_a_backbone():
    pdx.cls.MobileNetV3_small(2).save_model("classifier")
    with pytest.raises(ModelError, match="does not fit"):
        small("UNet").net_initialize("classifier")


def test_visualize_blends_and_names_the_classes():
    model = Local(2)
    model.card.labels = ["sky", "sea"]
    result = model.predict(PHOTO, T.Compose([T.Normalize()]))
    result["label_map"][:64], result["label_map"][64:] = 0, 1
    plain = pdx.seg.visualize(PHOTO, result, 0.25, None, [0, 0, 0, 10, 200, 30], legend=False)
    assert np.abs(plain[100] - (PHOTO[100] * 0.25 + [7.5, 150, 22.5])).max() <= 1
    named, numbered = (pdx.seg.visualize(PHOTO, r, save_dir=None) for r in (result, dict(result)))
    rows = len(PHOTO)  # only the legends differ, and they lie under the image
    assert (named[:rows] == numbered[:rows]).all() and not np.array_equal(named, numbered)
    cv2.imwrite("a.png", PHOTO)
    pdx.seg.visualize("a.png", result, save_dir="drawn")
    assert (cv2.imread("drawn/visualize_a.png") == named).all()


@pytest.mark.parametrize("seed", range(3))
def test_dice_for_many_classes_is_the_mean_over_those_present(seed):
    from paddlekit.nn.pixel_losses import PixelLoss

    rng = np.random.default_rng(seed)
    logits = rng.standard_normal((2, 4, 5, 6)).astype(np.float32)
    labels = rng.choice([0, 1, 3, 255], (2, 5, 6), p=[0.6, 0.2, 0.1, 0.1]).astype(np.uint8)

    def loss(use_dice):
        own = PixelLoss.checked(4, False, use_dice, None, 255)
        return own(paddle.to_tensor(logits), own.on_device(own.targets(labels))).item()

    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    fits = [
        (2 * chances[:, n][labels == n].sum() + 1)
        / (chances[:, n][labels < 255].sum() + (labels == n).sum() + 1)
        for n in np.unique(labels[labels < 255])
    ]
    assert loss(True) - loss(False) == pytest.approx(1 - np.mean(fits), rel=1e-4)
