"""What PaddleX 1.3's tutorials and examples do with a model, beyond calling its methods."""

from unittest import mock

import numpy as np
import pytest
import tifffile
from seg_support import Local, fit_segmenter, map_set
from sklearn import metrics
from support import TESTS, Tiny, distance, fit, shape_set

import paddlekit as pdx
from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import read_image
from paddlekit.io.imaging.label_maps import read_mask_file
from paddlekit.weights.pretrained import Weights

SSLD = "MobileNetV3_large_x1_0_ssld"
STORED = TESTS / "stored/release-3d08261/models"
T = pdx.cls.transforms


def lists_of(root, split="val"):
    return root, root / f"{split}_list.txt", root / "labels.txt"


def names_of(chain):
    return [type(step).__name__ for step in chain.transforms]


def confusion_matrix(*arguments, **keywords):
    from paddlekit.cv.models.utils.seg_eval import ConfusionMatrix

    return ConfusionMatrix(*arguments, **keywords)


def test_eval_transforms_give_the_scores_of_training(shapes):
    fit(Tiny, shapes, 1)
    model = pdx.load_model("output/best_model")
    assert names_of(model.eval_transforms) == ["ResizeByShort", "Normalize"]
    dataset = pdx.datasets.ImageNet(*lists_of(shapes), transforms=model.eval_transforms)
    found = model.evaluate(dataset, return_details=True)
    assert found[0]["acc1"] == pytest.approx(model.eval_metrics["acc1"])
    expected = model.evaluate(shape_set(shapes, "val"), return_details=True)
    assert found[1]["pred_scores"] == expected[1]["pred_scores"]


@pytest.mark.parametrize(
    "folder", ["det/pruned", "cls/onnx", "cls/paddle", "det/onnx", "ins/onnx", "seg/onnx"]
)
def test_every_kind_of_folder_has_the_attributes(folder):
    model, image = pdx.load_model(STORED / folder), STORED / folder[:3] / "image.png"
    info = model.get_model_info()
    assert (model.model_name, model.input_channel) == (info["Model"], 3)
    assert model.completed_epochs == info["completed_epochs"]
    assert model.fixed_input_shape == info["_Attributes"]["fixed_input_shape"]
    assert names_of(model.eval_transforms) == [next(iter(entry)) for entry in info["Transforms"]]
    usual = model(image, score_threshold=0).to_json()
    for chain in (model.eval_transforms, model.test_transforms):
        assert model(image, score_threshold=0, transforms=chain).to_json() == usual


def test_eval_transforms_keep_edits_apart_and_follow_new_transforms():
    model = Tiny(3)
    assert model.eval_transforms is None
    model.test_transforms = T.Compose([T.CenterCrop(20), T.Normalize()])
    model.eval_transforms.transforms[0].crop_size = 10
    assert model.eval_transforms.transforms[0].crop_size == 10
    assert model.test_transforms.transforms[0].crop_size == 20
    model.test_transforms = T.Compose([T.ResizeByShort(16)])
    assert names_of(model.eval_transforms) == ["ResizeByShort"]


def test_an_export_predicts_with_the_transforms_that_it_is_given():
    model, image = pdx.load_model(STORED / "cls/onnx"), STORED / "cls/image.png"
    usual, chain = model.predict(image), model.eval_transforms
    chain.add_augmenters([lambda pixels: 255 - pixels])
    model.test_transforms = chain
    assert model.predict(image) == model.predict(image, chain) != usual


def test_alexnet_takes_its_shape_after_the_constructor(shapes):
    late, early = pdx.cls.AlexNet(num_classes=3), pdx.cls.AlexNet(3, [64, 96])
    with pytest.raises(UsageError, match=r"input_shape=.*fixed_input_shape"):
        fit(late, shapes, 1)
    with pytest.raises(UsageError, match="at least 63"):
        late.fixed_input_shape = [32, 32]
    late.fixed_input_shape = [64, 96]
    assert late.get_model_info() == early.get_model_info()  # so it is loaded as the other is
    assert late.net.hidden[0][1].weight.shape == [2 * 256, 4096]
    with pytest.raises(UsageError, match=r"weights are for \[64, 96\]"):
        late.fixed_input_shape = [224, 224]


def test_a_fixed_shape_is_stored_and_held_to():
    model = Tiny(3)
    model.fixed_input_shape = (20, 20)
    model.test_transforms = T.Compose([T.CenterCrop(20)])
    model.save_model("saved")
    loaded = pdx.load_model("saved")
    assert loaded.fixed_input_shape == [20, 20]
    with pytest.raises(UsageError, match=r"takes \(20, 20, 3\)"):
        loaded.predict(np.zeros((30, 30, 3), np.uint8), T.Compose([T.Normalize()]))
    export = pdx.load_model(STORED / "seg/onnx", fixed_input_shape=[64, 64])
    with pytest.raises(UsageError, match="export its checkpoint again"):
        export.fixed_input_shape = [32, 32]


def test_ignore_index_can_be_read_and_set(label_maps):
    assert pdx.load_model(STORED / "seg/onnx").ignore_index == Local(4).ignore_index == 255
    late = Local(4)
    late.ignore_index = 2
    early, usual = Local(4, ignore_index=2), Local(4)
    for name, model in {"late": late, "early": early, "usual": usual}.items():
        fit_segmenter(model, label_maps, save_dir=name)
    assert distance(late, early) == 0 < distance(late, usual)
    assert pdx.load_model("late/best_model").ignore_index == 2


def test_a_subclass_may_keep_attributes_of_those_names():
    class Own(Local):
        def __init__(self, num_classes=2):
            self.input_channel, self.model_name = 5, "mine"
            super().__init__(num_classes)
            self.fixed_input_shape = self.eval_metrics = self.eval_transforms = None
            self.ignore_index = 7

    model = Own()
    assert (model.input_channel, model.model_name, model.ignore_index) == (5, "mine", 7)


def test_a_confusion_matrix_of_predictions_gives_what_evaluate_does(label_maps):
    model = fit_segmenter(Local(4, ignore_index=2), label_maps)
    dataset, matrix = map_set(label_maps, "val"), confusion_matrix(4, streaming=True)
    for image, mask in dataset.file_list:
        found, truth = model.predict(image)["label_map"], read_mask_file(mask).codes[None, None]
        matrix.calculate(found[None, :, :, None], truth, truth != model.ignore_index)
    scores, details = model.evaluate(dataset, return_details=True)
    assert matrix.confusion_matrix.tolist() == details["confusion_matrix"]
    assert (matrix.mean_iou()[1], matrix.kappa()) == (scores["miou"], scores["kappa"])


@pytest.mark.parametrize("seed", range(5))
def test_a_confusion_matrix_scores_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([3, 20, 200]))  # products of the larger ids overflow uint8
    truth = rng.choice([*range(count - 1), 255], (2, 3, 1, 7, 9)).astype(np.uint8)
    noise = rng.integers(count - 1, size=truth.shape, dtype=np.uint8)
    found = np.where((rng.random(truth.shape) < 0.5) | (truth == 255), noise, truth)
    summed, last = confusion_matrix(count, streaming=True), confusion_matrix(count)
    for labels, predictions in zip(truth, found, strict=True):
        for matrix in (summed, last):
            matrix.calculate(predictions.transpose(0, 2, 3, 1), labels, labels != 255)
    assert last.confusion_matrix.sum() == (truth[-1] != 255).sum()
    pair = truth[truth != 255], found[truth != 255]
    each = {"labels": range(count), "average": None, "zero_division": 0}
    iou = metrics.jaccard_score(*pair, **each)
    np.testing.assert_allclose(np.append(*summed.mean_iou()), [*iou, iou.mean()])
    precision = [*metrics.precision_score(*pair, **each), metrics.accuracy_score(*pair)]
    np.testing.assert_allclose(np.append(*summed.accuracy()), precision)
    np.testing.assert_allclose(summed.f1_score(), metrics.f1_score(*pair, **each))
    assert summed.kappa() == pytest.approx(metrics.cohen_kappa_score(*pair))


def test_a_confusion_matrix_refuses_what_it_would_miscount():
    matrix, labels = confusion_matrix(2), np.array([[[[0, 1, 255]]]])
    found = np.zeros((1, 1, 3, 1), int)
    with pytest.raises(UsageError, match="label holds 255"):
        matrix.calculate(found, labels)
    with pytest.raises(UsageError, match="pred holds 2"):
        matrix.calculate(found + 2, labels, labels != 255)
    with pytest.raises(UsageError, match=r"\[N, H, W, 1\]"):
        matrix.calculate(found[0, :, :, 0], labels, labels != 255)


def test_boxes_are_drawn_with_any_number_as_their_score():
    """The meter reader shows each dial's value so, and a failed reading is negative."""
    image = np.zeros((60, 60, 3), np.uint8)
    box = {"category_id": 0, "category": "dial", "bbox": [5, 20, 30, 30]}
    pictures = [
        pdx.det.visualize(image, [{**box, "score": score}], -1, save_dir=None)
        for score in (12.5, -0.05, -2)
    ]
    assert [picture.any() for picture in pictures] == [True, True, False]


def test_read_img_gives_what_a_model_reads():
    read, photo = pdx.seg.transforms.Compose.read_img, STORED / "seg/image.png"
    assert np.array_equal(read(photo), read_image(photo))
    bands = np.arange(8 * 9 * 10, dtype=np.uint16).reshape(8, 9, 10)
    tifffile.imwrite("scene.tif", bands, photometric="minisblack", planarconfig="contig")
    assert np.array_equal(read("scene.tif"), bands) and read("scene.tif").dtype == np.uint16


@pytest.mark.parametrize(
    ("model", "form", "name", "loaded"),
    [
        (pdx.seg.DeepLabv3p, "Xception65", "COCO", "IMAGENET for Xception65"),
        (pdx.seg.DeepLabv3p, "MobileNetV2_x1.0", "CITYSCAPES", "IMAGENET for MobileNetV2_x1.0"),
        (pdx.seg.DeepLabv3p, SSLD, "CITYSCAPES", f"IMAGENET for {SSLD}"),
        (pdx.seg.DeepLabv3p, "ResNet50_vd", "CITYSCAPES", "CITYSCAPES for ResNet50_vd"),
        (pdx.seg.HRNet, 18, "COCO", "IMAGENET for HRNet_W18"),
        (pdx.seg.HRNet, 18, "CITYSCAPES", "CITYSCAPES for HRNet_W18"),
        (pdx.seg.HRNet, 32, "CITYSCAPES", "IMAGENET for HRNet_W32"),
        (pdx.det.FasterRCNN, "ResNet18", "COCO", "IMAGENET for ResNet18"),
        (pdx.det.FasterRCNN, "HRNet_W18", "COCO", "COCO for HRNet_W18"),
        (pdx.det.MaskRCNN, "HRNet_W18", "coco", "IMAGENET for HRNet_W18"),
    ],
)
def test_weights_that_paddlex_had_lead_to_the_nearest(model, form, name, loaded, capsys):
    with (
        mock.patch.object(Weights, "load", autospec=True, side_effect=InterruptedError) as load,
        pytest.raises(InterruptedError),
    ):
        model(3, form).net_initialize(name)
    load.assert_called_once_with(model.weights[loaded])
    assert ("nearest: IMAGENET" in capsys.readouterr().err) == loaded.startswith("IMAGENET")
