"""timm's MobileNetV3-small, which differs from Paddle's. The weights choose one of the two forms.

Its first block has no widening layer. Its gates are wider, and have a slope of 1/6 in place of 1/5.
Its classifier has 1024 features in place of 1280, with a bias, and dropout scales them in training.
"""

from collections.abc import Mapping

import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import ModelError
from paddlekit.models.backbones.widths import rounded_width
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.layers import ConvNorm, SqueezeExcite
from paddlekit.nn.programs import device_of, on_device
from paddlekit.weights.pretrained import Weights, centre_crop
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State

BACKBONE = "MobileNetV3_small"
_VARIANT = {"form": "timm"}
_USUAL_LENGTH, _EPSILON = 2**0.5, 1e-5  # of a filter after He's initialisation; BatchNorm's
SGD_FACTOR = 0.1
"""The backbone's share of SGD's rate. Many of its BatchNorm layers magnify a very faint input, so
its gradients are unusually large. Adam takes steps of one size whatever the gradients are."""
_FIRST_BLOCK = "backbone.stages.0.0."
# timm begins a group at each new width. For each group, this is our stage and its first position.
_GROUPS = (0, 0), (1, 0), (2, 0), (2, 3), (3, 0)
_PARTS = {
    "conv_pw": "expand.conv",
    "bn1": "expand.norm",
    "conv_dw": "depthwise.conv",
    "bn2": "depthwise.norm",
    "conv_pwl": "project.conv",
    "bn3": "project.norm",
}
_FROM_TIMM: Rules = (
    (r"^conv_stem\.", "backbone.stem.conv."),
    (r"^bn1\.", "backbone.stem.norm."),
    (r"^blocks\.5\.0\.conv\.", "neck.conv."),
    (r"^blocks\.5\.0\.bn1\.", "neck.norm."),
    (r"^conv_head\.", "embedding.0."),
    (r"^classifier\.", "head."),
    (r"^blocks\.0\.0\.bn(\d)", lambda m: f"blocks.0.0.bn{int(m[1]) + 1}"),
    (r"^blocks\.0\.0\.conv_pw\.", "blocks.0.0.conv_pwl."),
    (
        r"^blocks\.([0-4])\.(\d)\.",
        lambda m: "backbone.stages.{}.{}.".format(*np.add(_GROUPS[int(m[1])], (0, int(m[2])))),
    ),
    (r"\.se\.conv_", ".attention."),
    (rf"\.({'|'.join(_PARTS)})\.", lambda m: f".{_PARTS[m[1]]}."),
    (r"running_mean", "_mean"),
    (r"running_var", "_variance"),
)


def is_timms(state: State) -> bool:
    return "conv_stem.weight" in state


def from_timm(state: State) -> State:
    state = {n: array.T if n == "classifier.weight" else array for n, array in state.items()}
    return _at_usual_scale(renamed(state, _FROM_TIMM, unused=r".*num_batches_tracked$"))


def _at_usual_scale(state: State) -> State:
    """Lengthens the filters, and changes each BatchNorm's statistics so that no output changes.

    Their training left them about a tenth as long as new ones. A step of SGD would then turn them
    a hundred times as far as usual, and the rates of PaddleX's scripts would erase them.
    """
    state = dict(state)
    for name in [name for name in state if name.endswith(".conv.weight")]:
        mean, variance = (name.replace("conv.weight", f"norm.{n}") for n in ("_mean", "_variance"))
        factor = np.float32(
            _USUAL_LENGTH / np.sqrt(np.square(state[name]).sum(axis=(1, 2, 3)).mean())
        )
        if factor > 1:
            state[name], state[mean] = state[name] * factor, state[mean] * factor
            state[variance] = (state[variance] + _EPSILON) * factor**2 - _EPSILON
    return state


def variant_of(state: State) -> dict[str, str]:
    """Paddle's form has no variant, as in every model that was stored before there were two."""
    has_block, widens = (f"{_FIRST_BLOCK}{n}.conv.weight" in state for n in ("depthwise", "expand"))
    return dict(_VARIANT) if has_block and not widens else {}


def _resize(parameter: paddle.Tensor, axis: int, size: int) -> None:
    """It stays the same parameter, since a user's optimizer may hold it already."""
    values = np.take(parameter.numpy(), range(size), axis, mode="wrap")
    resized = paddle.to_tensor(np.ascontiguousarray(values), place=parameter.place)
    parameter.get_tensor()._share_data_with(resized.get_tensor())


def _set_outputs(conv: nn.Conv2D, count: int) -> None:
    conv._out_channels = count
    for parameter in conv.parameters():
        _resize(parameter, 0, count)


def set_variant(network: nn.Layer, variant: Mapping[str, object]) -> None:
    """Change the form in place, for weights that are about to be loaded."""
    if variant not in ({}, _VARIANT):
        raise ModelError(f"model.yml has the unknown variant {variant}. Restore the file.")
    first, to_timm = network.backbone.stages[0][0], bool(variant)
    if to_timm == isinstance(first.expand, nn.Identity):
        return
    dropped, width = first.expand, network.backbone.stem.out_channels
    with on_device(device_of(network)):
        first.expand = nn.Identity() if to_timm else ConvNorm(width, width, 1, activation=relu)
    for gate in network.backbone.sublayers():
        if isinstance(gate, SqueezeExcite):
            quarter = gate.expand.weight.shape[0] // 4
            gate.slope, hidden = (1 / 6, rounded_width(quarter)) if to_timm else (0.2, quarter)
            _set_outputs(gate.reduce, hidden)
            _resize(gate.expand.weight, 1, hidden)
            gate.expand._in_channels = hidden
    if isinstance(network, ClassifierNetwork) and isinstance(network.embedding, nn.Sequential):
        (conv, _, dropout), features = network.embedding, 1024 if to_timm else 1280
        conv.bias = dropped.norm.bias if to_timm else None  # which an optimizer holds too
        _set_outputs(conv, features)
        _resize(network.head.weight, 0, features)
        dropout.mode = "upscale_in_train" if to_timm else "downscale_in_infer"


WEIGHTS = Weights(
    "timm/mobilenetv3_small_100.lamb_in1k",
    "Apache-2.0",
    from_timm,
    sizing=centre_crop(256, 224, "CUBIC"),
    revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    sha256="46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
)
