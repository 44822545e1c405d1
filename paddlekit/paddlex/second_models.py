"""PaddleX 2.1's model classes as ours: their names, arguments and defaults.

Its scripts and its checkpoints both go through `native_form`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from paddlekit.errors import UsageError
from paddlekit.runtime import checks, logging

Arguments = dict[str, Any]
Form = tuple[str, Arguments]

_HRNETS = [f"HRNet_W{width}" for width in (18, 30, 32, 40, 44, 48, 64)]
_SAME_CLASSIFIERS = """
    AlexNet DarkNet53 DenseNet121 DenseNet161 DenseNet169 DenseNet201 DenseNet264 MobileNetV1
    MobileNetV2 MobileNetV3_large MobileNetV3_large_ssld MobileNetV3_small MobileNetV3_small_ssld
    PPLCNet PPLCNet_ssld ResNet101 ResNet101_vd ResNet101_vd_ssld ResNet152 ResNet152_vd ResNet18
    ResNet18_vd ResNet200_vd ResNet34 ResNet34_vd ResNet50 ResNet50_vd ResNet50_vd_ssld ShuffleNetV2
"""
_CLASSIFIERS: dict[str, Form] = {
    **{name: (name, {}) for name in _SAME_CLASSIFIERS.split()},
    **{f"{name}_C": (name, {}) for name in _HRNETS},
    **{f"Xception{depth}": ("PlainXception", {"depth": depth}) for depth in (41, 65, 71)},
    "AlexNet": ("AlexNet", {"input_shape": [224, 224]}),
    # Despite its name, this is the network that 2.1 builds, and so that its checkpoints hold.
    "ShuffleNetV2_swish": ("ShuffleNetV2", {"scale": 1.5}),
}


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# Each class's backbones under our names, with its default first.
_BACKBONES = {
    "YOLOv3": {
        **_same("MobileNetV1 MobileNetV1_ssld DarkNet53 ResNet34"),
        "MobileNetV3": "MobileNetV3_large",
        "MobileNetV3_ssld": "MobileNetV3_large_ssld",
        "ResNet50_vd_dcn": "ResNet50_vd_ssld",
    },
    "PPYOLO": {
        "ResNet50_vd_dcn": "ResNet50_vd_ssld",
        "ResNet18_vd": "ResNet18_vd",
        "MobileNetV3_large": "MobileNetV3_large_ssld",
        "MobileNetV3_small": "MobileNetV3_small_ssld",
    },
    "PPYOLOv2": {"ResNet50_vd_dcn": "ResNet50_vd_ssld", "ResNet101_vd_dcn": "ResNet101_vd_ssld"},
    "PPYOLOTiny": {"MobileNetV3": "MobileNetV3_large_x0.5"},
    "PicoDet": {
        **{f"ESNet_{size}": f"ESNet_{size.upper()}" for size in "msl"},
        "LCNet": "PPLCNet_x1.5",
        "MobileNetV3": "MobileNetV3_large_ssld",
        "ResNet18_vd": "ResNet18_vd",
    },
    "FasterRCNN": _same(
        "ResNet50 ResNet50_vd ResNet50_vd_ssld ResNet34 ResNet34_vd ResNet101 ResNet101_vd "
        "HRNet_W18"
    ),
    "MaskRCNN": _same("ResNet50_vd ResNet50 ResNet50_vd_ssld ResNet101 ResNet101_vd"),
    "DeepLabV3P": _same("ResNet50_vd ResNet101_vd"),
}
_WITHOUT_FPN = {"FasterRCNN": ("ResNet50", "ResNet50_vd"), "MaskRCNN": ("ResNet50",)}
_MOBILE_ANCHORS = [[11, 18], [34, 47], [51, 126], [115, 71], [120, 195], [254, 235]]
_RESNET18_ANCHORS = [[10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]]


def _yolo(name: str, given: Arguments) -> Form:
    usual: Arguments = {"train_random_shapes": None}  # only a transform varies the size
    if name in ("PPYOLO", "PPYOLOv2"):
        usual["nms_topk"] = -1
    if name != "PPYOLOTiny":
        usual["with_dcn_v2"] = given["backbone"].endswith("_vd_ssld")
    if name == "PPYOLO":
        if (given.get("anchors") is None) != (given.get("anchor_masks") is None):
            raise UsageError("Give PPYOLO both anchors and anchor_masks, or neither.")
        if not usual["with_dcn_v2"]:
            usual.update(light_neck=True, neck_channels=256)
        if not usual["with_dcn_v2"] and given.get("anchors") is None:
            is_mobile = given["backbone"].startswith("MobileNet")
            given["anchors"] = _MOBILE_ANCHORS if is_mobile else _RESNET18_ANCHORS
            given["anchor_masks"] = [[3, 4, 5], [0, 1, 2]]
    return name, usual | given


def _rcnn(name: str, given: Arguments) -> Form:
    given["num_classes"] = checks.whole_number("num_classes", given.get("num_classes", 80)) + 1
    backbone = given["backbone"]
    if not given.get("with_fpn", True) and backbone not in _WITHOUT_FPN[name]:
        logging.warning_once(f"PaddleX 2's {name} on {backbone} has FPN, so with_fpn is on.")
        given["with_fpn"] = True
    has_fpn = given.get("with_fpn", True)
    if given.get("with_dcn") and (backbone == "HRNet_W18" or not has_fpn):
        logging.warning_once(f"PaddleX 2's {name} has DCN only on a ResNet with FPN, so it is off.")
        given["with_dcn"] = False
    levels = given.get("anchor_sizes")
    if isinstance(levels, list | tuple) and all(isinstance(own, list | tuple) for own in levels):
        if has_fpn and any(len(own) != 1 for own in levels):
            raise UsageError(f"With FPN each level has one anchor size here, unlike {levels}.")
        given["anchor_sizes"] = [size for own in levels for size in own]
    return name, given


def _deeplab(name: str, given: Arguments) -> Form:
    if list(given.pop("backbone_indices", (0, 3))) not in ([0, 3], [0, -1]):
        raise UsageError("DeepLabV3P reads the first and the last stage: backbone_indices=(0, 3).")
    ratios = list(given.pop("aspp_ratios", (1, 12, 24, 36)))
    if ratios[:1] != [1] or 1 in ratios[1:]:
        raise UsageError(f"aspp_ratios must be 1 and then larger numbers, not {ratios}.")
    given.update(aspp_rates=ratios[1:], head_channels=given.pop("aspp_out_channels", 256))
    return "DeepLabv3p", {"output_stride": 8, "multi_grid": False} | given


def _unet(name: str, given: Arguments) -> Form:
    mode = "deconv" if given.pop("use_deconv", False) else "bilinear"
    return name, given | {"upsample_mode": mode}


def _as(form: Form) -> Callable[[str, Arguments], Form]:
    return lambda _, given: (form[0], form[1] | given)


_TRANSLATIONS: dict[str, Callable[[str, Arguments], Form]] = {
    **{name: _as(form) for name, form in _CLASSIFIERS.items()},
    **dict.fromkeys(("YOLOv3", "PPYOLO", "PPYOLOv2", "PPYOLOTiny"), _yolo),
    **dict.fromkeys(_WITHOUT_FPN, _rcnn),
    "PicoDet": _as(("PicoDetV1", {})),
    "UNet": _unet,
    "DeepLabV3P": _deeplab,
    "FastSCNN": _as(("FastSCNN", {"multi_loss_weight": [1.0, 0.4]})),
    "HRNet": _as(("HRNet", {"width": 48})),
    "BiSeNetV2": _as(("BiSeNetV2", {})),
}
NAMES = tuple(_TRANSLATIONS)


def native_form(name: str, arguments: Mapping[str, Any]) -> Form:
    """Name our class, and give its arguments, for a class of 2.1's and arguments by its names.

    An absent argument has 2.1's default. `use_mixed_loss` is dropped, as it shapes no network.
    """
    name = checks.one_of("PaddleX 2's model", name, NAMES)
    given = {k: v for k, v in arguments.items() if k not in ("with_net", "use_mixed_loss")}
    if known := _BACKBONES.get(name):
        chosen = given.get("backbone", next(iter(known)))
        given["backbone"] = known[checks.one_of("backbone", chosen, known)]
    return _TRANSLATIONS[name](name, given)
