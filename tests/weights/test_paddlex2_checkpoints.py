"""What PaddleX 2's checkpoint folders mean here. test_against_paddlex2.py proves their networks.

These hold our own tensors, which need no renaming, under a model.yml as PaddleX 2.1 writes it.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml
from det_support import fit_detector
from support import distance, paddle, weights

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.errors import ModelError, UsageError
from paddlekit.paddlex.second_models import NAMES, native_form
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.inputs import expected_input

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TYPES = {"UNet": "segmenter", "HRNet": "segmenter", "DeepLabV3P": "segmenter"}
TYPES |= {"BiSeNetV2": "segmenter", "FasterRCNN": "detector", "PPYOLOTiny": "detector"}
TYPES |= {"MaskRCNN": "detector", "PicoDet": "detector"}


def saved(name, state=(), status="Normal", labels="abc", mean=MEAN, **arguments):
    kind = TYPES.get(name, "classifier")
    resize = {"Resize": {"target_size": (64, 96), "interp": "CUBIC", "keep_ratio": False}}
    card = {
        "Model": name,
        "version": "2.1.0",
        "status": status,
        "completed_epochs": 1,
        "_init_params": {"num_classes": 3, **arguments},
        "_Attributes": {"model_type": kind, "num_classes": 3, "labels": list(labels)},
        "Transforms": [resize, {"Normalize": {"mean": mean, "std": STD, "is_scale": True}}],
    }
    (folder := Path("saved")).mkdir()
    (folder / "model.yml").write_text(yaml.dump(card), "utf-8")
    (folder / "model.pdparams").write_bytes(pickle.dumps(dict(state)))
    return folder


def built(name, **arguments):
    ours, given = native_form(name, {"num_classes": 3, **arguments})
    return model_classes()[ours](**given)


@pytest.mark.parametrize("name", NAMES)
def test_each_class_has_a_form_here_with_first_weights(name):
    model = built(name)
    assert model.published_weights("IMAGENET") and model.num_classes == 3 + name.endswith("RCNN")


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("PicoDet", {"backbone": "ResNet50"}, "ESNet_m"),
        ("PPYOLO", {"anchors": [[1, 2]]}, "both anchors and anchor_masks"),
        ("FasterRCNN", {"anchor_sizes": [[8, 16]] * 5}, "one anchor size"),
        ("DeepLabV3P", {"backbone_indices": (1, 3)}, "backbone_indices"),
        ("DeepLabV3P", {"aspp_ratios": (6, 12)}, "aspp_ratios"),
        ("MobileNetV3_large_ssld", {"scale": 0.5}, "_x0.5"),
    ],
)
def test_arguments_without_a_network_are_named(name, arguments, words):
    with pytest.raises(UsageError, match=words):
        built(name, **arguments)


@pytest.mark.parametrize(
    ("name", "tensor", "shape", "wanted"),
    [
        ("MobileNetV3_small_ssld", "last_conv", (1280, 200, 1, 1), {"scale": 0.35}),
        ("ShuffleNetV2", "_last_conv._conv", (512, 128, 1, 1), {"scale": 0.33}),
        ("HRNet", "head.cls", (3, 270, 1, 1), {"width": 18}),
        ("HRNet", "head.cls", (3, 720, 1, 1), {"width": 48}),
        ("UNet", "decode.up_sample_list.0.deconv", (1,), {"upsample_mode": "deconv"}),
        ("DeepLabV3P", "backbone.bb_2_22.conv0._conv", (1,), {"backbone": "ResNet101_vd"}),
    ],
)
def test_the_weights_show_what_the_card_leaves_out(name, tensor, shape, wanted):
    card = ModelCard.read(saved(name, {f"{tensor}.weight": np.zeros(shape, np.float32)}))
    assert wanted.items() <= card.init_params.items()


def test_an_rcnn_gains_a_background_and_is_padded_for_the_pyramid_that_it_has():
    card = ModelCard.read(saved("MaskRCNN", with_fpn=False))  # which its ResNet50_vd overrules
    assert (card.labels, card.num_classes) == (["background", "a", "b", "c"], 4)
    assert tasks.of_card(card).name == "ins" and "ExactPad" in card.transforms[-1]


def test_without_fpn_a_checkpoint_has_the_anchors_of_one_size_and_a_new_model_of_all():
    arguments = {"with_fpn": False, "anchor_sizes": [[16], [32], [64]]}
    assert ModelCard.read(saved("FasterRCNN", **arguments)).init_params["anchor_sizes"] == [16]
    assert built("FasterRCNN", **arguments).card.init_params["anchor_sizes"] == [16, 32, 64]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("MobileNetV1", {"status": "Pruned"}, "a pruned MobileNetV1"),
        ("UNet", {"status": "Quantized"}, "a quantized UNet"),
        ("FasterRCNN", {"backbone": "ResNet50_vd", "with_fpn": False}, "ResNet50_vd without FPN"),
        ("LeNet", {}, "LeNet"),
    ],
)
def test_a_network_that_we_lack_is_refused_by_name(name, arguments, words):
    folder = saved(name, **arguments)
    with pytest.raises(ModelError, match=words):
        pdx.load_model(folder)
    for source in (folder, folder / "model.pdparams") if name in NAMES else ():
        with pytest.raises(ModelError, match=f"{words}.*paddlex --export_inference"):
            built(name).net_initialize(source)


def test_the_weights_file_expects_the_input_of_its_card():
    file = saved("MobileNetV1", mean=[0.1, 0.2, 0.3]) / "model.pdparams"
    assert expected_input(built("MobileNetV1"), file) == (True, [0.1, 0.2, 0.3], STD)


def test_a_segmenter_that_learned_from_rgb_goes_on_with_any_input(capsys):
    folder = saved("BiSeNetV2", weights(built("BiSeNetV2")))
    photo = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    loaded, other = pdx.load_model(folder), built("BiSeNetV2")
    assert "stores no align_corners" in capsys.readouterr().err
    expected = (photo[..., ::-1] / 255 - MEAN) / STD
    np.testing.assert_allclose(
        loaded.test_transforms(photo)[0].T, expected.swapaxes(0, 1), 1e-3, 1e-5
    )
    other.net_initialize(folder / "model.pdparams")
    other.test_transforms = pdx.seg.transforms.Compose([pdx.seg.transforms.Normalize()])

    def first_maps(model):  # Both of its branches read the image.
        model.net.eval()
        image = paddle.to_tensor(model.test_transforms(photo)[0][None])
        return [
            first(image).numpy()[..., :-1, :-1]
            for first in (model.net.detail[0], model.net.stem.entry)
        ]

    for ours, theirs in zip(first_maps(other), first_maps(loaded), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_both_branches_of_bisenet_take_more_bands():
    built("BiSeNetV2").save_model("photos")
    (model := pdx.seg.BiSeNetV2(3, input_channel=6)).net_initialize("photos")
    assert model.net.stem.entry.conv.weight.shape[1] == 6


def test_a_detector_trains_on_and_is_then_one_of_ours(scenes):
    labels = (scenes / "labels.txt").read_text("utf-8").split()
    first = built("PPYOLOTiny")
    model = pdx.load_model(saved("PPYOLOTiny", weights(first), labels=labels))
    assert distance(model, first) == 0 and model.labels == labels
    fit_detector(built("PPYOLOTiny"), scenes, 2, resume_checkpoint="saved")
    card = pdx.load_model("output/epoch_2").card
    assert not Path("output/epoch_1").exists()
    assert (card.model, card.written_by, card.format_version) == ("PPYOLOTiny", None, 1)
