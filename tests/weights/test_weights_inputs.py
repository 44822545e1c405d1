"""Pretrained weights get the input that their publishers' configs give them."""

from pathlib import Path

import numpy as np
import pytest
from support import Tiny, fit, paddle, shape_set, weights

import paddlekit as pdx
from paddlekit.io import pickles
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.first_layer import InputForm
from paddlekit.weights.inputs import expected_input, fit_to_transforms

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HALF = [0.5] * 3, [0.5] * 3
PLAIN = [0] * 3, [1] * 3
# All take RGB divided by 255. docs/weights.md names the configs.
OFFICIAL = {
    ("timm/resnet18.a1_in1k", "IMAGENET"): IMAGENET,
    ("timm/resnet50.a1_in1k", "IMAGENET"): IMAGENET,
    ("timm/mobilenetv3_small_100.lamb_in1k", "IMAGENET"): IMAGENET,
    ("facebook/dinov2-small", "IMAGENET"): IMAGENET,
    ("facebook/dinov2-base", "IMAGENET"): IMAGENET,
    ("google/vit-base-patch16-224", "IMAGENET"): HALF,
    ("PaddleClas", "IMAGENET"): IMAGENET,
    ("PaddleClas", "IMAGENET_SSLD"): IMAGENET,
    ("PaddleClas", "PADDLECLAS"): IMAGENET,
    ("PaddleDetection", "COCO"): IMAGENET,
    ("PaddleDetection", "IMAGENET"): IMAGENET,
    ("PaddleDetection", "DOTA"): IMAGENET,
    ("facebook/detr-resnet-50", "COCO"): IMAGENET,
    **{
        (f"ustc-community/dfine-{size}-coco", "COCO"): PLAIN for size in ("nano", "small", "medium")
    },
    ("PaddleDetection", "PASCALVOC"): IMAGENET,
    ("PaddleSeg", "CITYSCAPES"): HALF,
    ("PaddleSeg", "PASCALVOC"): HALF,
    ("PaddleSeg", "IMAGENET"): IMAGENET,
}
PHOTO = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def test_each_record_has_its_official_values():
    for table in (ALL_WEIGHTS, *(model.weights for model in model_classes().values())):
        for name, record in table.items():
            found = record.colour_order, list(record.mean), list(record.std)
            usual = OFFICIAL[record.repository, name.split()[0]]
            wanted = PLAIN if record.file.startswith("ppyoloe_plus") else usual
            assert found == ("RGB", *wanted), record.name


@pytest.mark.parametrize("normalisation", [HALF, ([0.1, 0.6, 0.3], [0.9, 0.2, 0.4])])
@pytest.mark.parametrize("backbone", ["AlexNet", "MobileNetV3_small_ssld"])
def test_a_segmenters_first_layer_gives_what_the_official_input_would(
    backbone, normalisation, monkeypatch
):
    def stem(model, image):
        model.net.eval()
        batch = paddle.to_tensor(image.transpose(2, 0, 1)[None].astype(np.float32))
        return model.net.backbone.stem(batch).numpy()[..., 2:-2, 2:-2]

    monkeypatch.setattr(pdx, "pretrain_dir", "cache")
    source, model = (pdx.seg.PPLiteSeg(2, backbone) for _ in range(2))
    path = model.published_weights("IMAGENET").manual_path
    path.parent.mkdir(parents=True)
    pickles.write(path, {n: a for n, a in weights(source).items() if n.startswith("backbone.")})
    chain = pdx.seg.transforms.Compose([pdx.seg.transforms.Normalize(*normalisation)])
    model.net_initialize("IMAGENET")
    model.fit_inputs(chain)
    official = (PHOTO[..., ::-1] / 255 - IMAGENET[0]) / IMAGENET[1]
    np.testing.assert_allclose(stem(model, chain(PHOTO)[0]), stem(source, official), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "tensor", "expected"),
    [
        (pdx.cls.ViT_B16, "vit.layernorm.weight", (True, *HALF)),
        (pdx.cls.ResNet18, "bn1.running_mean", (True, *IMAGENET)),
        (pdx.cls.ResNet18, "fc.weight", (True, *IMAGENET)),
        (pdx.det.FCOS, "backbone.conv1.conv1.conv.weight", (True, *IMAGENET)),
        (pdx.cls.ResNet18, "head.weight", None),
        (Tiny, "fc.weight", None),
        (pdx.seg.PPLiteSeg, "fc.weight", None),
    ],
)
def test_a_file_given_by_path_expects_its_librarys_input(model, tensor, expected):
    pickles.write(Path("file.pdparams"), {tensor: np.ones(3)})
    assert expected_input(model(3), "file.pdparams") == expected
    assert expected_input(model(3), "absent.pdparams") is None


def test_the_recipe_and_the_warning_follow_a_checkpoints_input(shapes, capsys):
    transforms, source = pdx.cls.transforms, Tiny(3)
    source.test_transforms = transforms.Compose([transforms.Normalize(*HALF)])
    source.save_model("half")
    model = pdx.train(shapes, Tiny, epochs=1, image_size=32, pretrain_weights="half")
    normalize = model.card.transforms[-1]["Normalize"]
    assert (normalize["mean"], normalize["std"]) == HALF
    assert "weights expect" not in capsys.readouterr().err
    in_bgr = shape_set(shapes, "train")
    in_bgr.transforms.to_rgb = False
    fit(Tiny, shapes, 1, in_bgr, eval_dataset=None, pretrain_weights="half", save_dir="other")
    said = capsys.readouterr().err
    assert "expect Normalize(mean=[0.5, 0.5, 0.5]" in said and "on RGB" in said


@pytest.mark.parametrize("to_rgb", [True, False])
@pytest.mark.parametrize(
    ("build", "name"),
    [(pdx.cls.ShuffleNetV2, "HALF"), (pdx.cls.DINOv2_small, "HALF"), (pdx.det.PPYOLOE, "PLAIN")],
)
def test_the_first_layer_is_fitted_to_the_default_normalize(build, name, to_rgb, narrow_dinov2):
    model, (mean, std) = build(3), {"HALF": HALF, "PLAIN": PLAIN}[name]
    transforms = model.decoder_class.transforms.plain()
    transforms.to_rgb = to_rgb
    layer_name, layer = next(
        pair for pair in model.net.named_sublayers() if isinstance(pair[1], paddle.nn.Conv2D)
    )
    if layer.bias is None:  # its BatchNorm takes up the mean
        layer = dict(model.net.named_sublayers())[layer_name.removesuffix(".conv")]
    model.net.eval()

    def inner_outputs(image):
        batch = paddle.to_tensor(np.float32(image).transpose(2, 0, 1)[None].copy())
        return layer(batch).numpy()[..., 1:-1, 1:-1]

    expected = inner_outputs((PHOTO[..., ::-1] / 255 - mean) / std)
    fit_to_transforms(model, InputForm(True, mean, std), transforms)
    np.testing.assert_allclose(inner_outputs(transforms(PHOTO)[0]), expected, atol=2e-4)


def test_a_mean_of_the_users_own_is_left_to_act():
    model, T = pdx.cls.ShuffleNetV2(3), pdx.cls.transforms
    before, own = weights(model), T.Compose([T.Normalize([0.1] * 3, [0.05] * 3)])
    fit_to_transforms(model, InputForm(True, *IMAGENET), own)
    np.testing.assert_equal(weights(model), before)
