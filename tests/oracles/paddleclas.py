"""Run as a script beside the paddleclas package: builds the network of an address."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

from parity_support import record
from support import paddle

# Its packages import all of PaddleClas, with search indices and more. The networks need none of it.
root = next(
    Path(path, "paddleclas/ppcls") for path in sys.path if Path(path, "paddleclas").is_dir()
)
for package in (
    "",
    ".arch",
    ".arch.backbone",
    ".arch.backbone.legendary_models",
    ".arch.backbone.model_zoo",
):
    sys.modules[f"ppcls{package}"] = ModuleType(f"ppcls{package}")
    sys.modules[f"ppcls{package}"].__path__ = [str(root.joinpath(*package.split(".")))]
for absent in ("ppcls.utils", "ppcls.utils.save_load", "ppcls.utils.logger"):
    sys.modules[absent] = MagicMock()

# The module that has the address, and the layer that gives the backbone's last map.
HOMES = {
    "ResNet": ("legendary_models.resnet", "blocks"),
    "MobileNetV1": ("legendary_models.mobilenet_v1", "blocks"),
    "MobileNetV2": ("model_zoo.mobilenet_v2", "conv8"),
    "MobileNetV3": ("legendary_models.mobilenet_v3", "blocks"),
    "HRNet": ("legendary_models.hrnet", "st4"),
    "PPLCNet": ("legendary_models.pp_lcnet", "blocks6"),
    "PPHGNet": ("legendary_models.pp_hgnet_v2", "stages.3"),
    "AlexNet": ("model_zoo.alexnet", "_conv5"),
    "DarkNet": ("model_zoo.darknet", "_basic_block_44"),
    "DenseNet": ("model_zoo.densenet", "db_conv_5"),
    "ShuffleNet": ("model_zoo.shufflenet_v2", "4_4"),
    "Xception": ("model_zoo.xception_deeplab", "_exit_flow_2"),
}

address = sys.argv[1]
name = address.rpartition("/")[2].removesuffix("_pretrained.pdparams").removesuffix("_ssld")
home, last_layer = next(value for start, value in HOMES.items() if name.startswith(start))
module = importlib.import_module(f"ppcls.arch.backbone.{home}")
assert address.replace("_ssld", "") == module.MODEL_URLS[name].replace("_ssld", "")
paddle.seed(1)
network, outputs = getattr(module, name)(class_num=10), {}


def keep(layer, inputs, output):
    outputs["features"] = output[-1] if isinstance(output, list) else output


def run(images):
    outputs["logits"] = network(images)
    return outputs


dict(network.named_sublayers())[last_layer].register_forward_post_hook(keep)
record(network, run)
