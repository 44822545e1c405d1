"""PaddleClas's checkpoints: where they are published, and their tensors under our names."""

import re
from collections.abc import Callable

from paddle import nn

from paddlekit.weights.pretrained import Weights, centre_crop
from paddlekit.weights.renaming import MOBILE_LAYERS, Rules, block_names, from_zero, renamed
from paddlekit.weights.state import State

# The short side and the crop at which these are scored.
_SIZES = {"DarkNet53": (292, 256), "Xception": (320, 299), "PPHGNetV2": (232, 224)}
_HOST = "https://paddle-imagenet-models-name.bj.bcebos.com/dygraph"
_LEGENDARY = "ResNet", "MobileNetV1", "MobileNetV3", "HRNet", "PPLCNet", "PPHGNetV2"
_LAST_LAYER = r"^_?(fc|fc8|out|exit_flow\._out)\."
_MOBILENET_V2_FIRST_BLOCKS = (0, 1, 3, 6, 10, 13, 16)


def _numbered(blocks: list[str], pattern: str, number: Callable[..., int] = int) -> Rules:
    """Build the rule for numbered blocks. `number` turns the pattern's groups into a position."""
    known = dict(enumerate(blocks))
    return ((pattern, lambda match: known.get(number(*match.groups()), match[0])),)


def _resnet(blocks: list[str], is_tweaked: bool) -> Rules:
    pooled = [(r"(stages\.[123]\.0)\.short\.", r"\1.shortcut.1.")] if is_tweaked else []
    return (
        (r"^stem\.", "backbone.stem."),
        *_numbered(blocks, r"^blocks\.(\d+)\."),
        (r"\.conv(\d)\.", r".convs.\1."),
        *pooled,
        (r"\.short\.", ".shortcut."),
    )


def _mobilenet(blocks: list[str]) -> Rules:
    """Build the rules for all three versions of MobileNet, and for PP-LCNet."""
    return (
        (r"^conv1?\.", "backbone.stem."),
        *_numbered(blocks, r"^blocks\.(\d+)\."),
        (r"^blocks(\d)\.", lambda m: f"backbone.stages.{int(m[1]) - 2}."),
        *_numbered(
            blocks,
            r"^conv([2-8])\.(?:_first_block|conv\d_(\d))\.",
            lambda group, place: _MOBILENET_V2_FIRST_BLOCKS[int(group) - 2] + int(place or 1) - 1,
        ),
        (r"\._?(expand|bottleneck|linear|depthwise|pointwise)_conv\.", r"._\1_conv."),
        (r"\._(expand|bottleneck|linear)_conv\.", r".\1_conv."),
        (r"^(conv9|last_second_conv)\.", "neck."),
        (r"^last_conv\.", "embedding.0."),
    )


_ALEXNET: Rules = (
    (r"^_conv1\._conv\.", "backbone.stem."),
    (r"^_conv2\._conv\.", "backbone.stages.1.0.convs.0."),
    (r"^_conv([345])\.(_conv\.)?", lambda m: f"backbone.stages.2.0.convs.{int(m[1]) - 3}."),
    (r"^_fc([67])\.", lambda m: f"hidden.{int(m[1]) - 6}.1."),
)
_DARKNET: Rules = (
    (r"^_conv1\.", "backbone.stem."),
    (r"^_conv2\.", "backbone.stages.0.0."),
    (r"^_downsample_(\d)\.", lambda m: f"backbone.stages.{int(m[1]) + 1}.0."),
    (r"^_basic_block_(\d)(\d)\._conv1\.", r"backbone.stages.\1.\2.narrow."),
    (r"^_basic_block_(\d)(\d)\._conv2\.", r"backbone.stages.\1.\2.widen."),
)
_DENSENET: Rules = (
    (r"^conv1_func\.", "backbone.stem.0."),
    (
        r"^db_conv_(\d)\.conv\d_(\d+)\.bn_ac_func(\d)\.",
        lambda m: (
            f"backbone.stages.{int(m[1]) - 2}.{int(m[2]) - (m[1] == '2')}.convs.{int(m[3]) - 1}."
        ),
    ),
    (r"^tr_conv(\d)_blk\.conv_ac_func\.", from_zero("backbone.stages.{}.0.narrow.")),
    (r"^batch_norm\.", "neck.0."),
)
_SHUFFLENET: Rules = (
    (r"^_conv1\.", "backbone.stem."),
    (r"^(\d)_(\d)\.", from_zero("backbone.stages.{}.{}.")),
    (r"\._conv_dw_1\.", ".side.0."),
    (r"\._conv_linear_1\.", ".side.1."),
    (r"\._conv_(pw|dw|linear)(_2)?\.", lambda m: f".convs.{['pw', 'dw', 'linear'].index(m[1])}."),
    (r"^_last_conv\.", "neck."),
)


def _xception(blocks: list[str]) -> Rules:
    firsts = {"entry": 0, "middle": 3, "exit": len(blocks) - 2}
    return (
        (r"^_conv(\d)\.", from_zero("backbone.stem.{}.")),
        *_numbered(
            blocks,
            r"^(?:xception_\d+/|_)([a-z]+)_flow(?:/block|_)(\d+)\.",
            lambda flow, place: firsts.get(flow, len(blocks)) + int(place) - 1,
        ),
        (r"\._conv(\d)\._conv(\d)\.", from_zero(".convs.{}.{}.conv.")),
        (r"\._conv(\d)\._bn(\d)\.", from_zero(".convs.{}.{}.norm.")),
        (r"\._short\.", ".shortcut."),
    )


_PLAIN_XCEPTION: Rules = (
    (r"^_entry_flow\._conv(\d)\.", from_zero("backbone.stem.{}.")),
    (r"^_exit_flow\._conv_([12])\.", lambda m: f"neck.{int(m[1]) - 1}."),
    (r"(?<=\d)\._conv(_?)(\d)\.", lambda m: f".convs.{int(m[2]) - (not m[1])}."),
    (r"\._pointwise_conv\.", ".0."),
    (r"\._depthwise_conv\.", ".1."),
    (r"\._short\.", ".shortcut."),
)


def _plain_xception(blocks: list[str], entry_blocks: int) -> Rules:
    firsts = {"entry": 0, "middle": entry_blocks, "exit": len(blocks) - 1}
    return (
        (r"^(_exit_flow\._conv_0\._conv)_", r"\1"),  # which counts from 1, as the entry's do
        *_PLAIN_XCEPTION,
        *_numbered(
            blocks, r"^_([a-z]+)_flow\._conv_(\d+)\.", lambda flow, n: firsts[flow] + int(n)
        ),
    )


def _hrnet_link(match: re.Match[str]) -> str:
    """Name one of an exchange's convolutions, which PaddleClas numbers straight through."""
    branches = range(int(match[2]) + 1)
    links = [
        f"{i}_from_{j}." + (f"{step}." if j < i else "")
        for i in branches
        for j in branches
        for step in range(i - j if j <= i else 1)
    ]
    return f"{match[1]}links.{dict(enumerate(links)).get(int(match[3]), match[3])}"


_HRNET: Rules = (
    (r"^conv_layer1_(\d)\.", from_zero("backbone.stem.{}.")),
    (r"^layer1\.", "backbone.stages.0."),
    (r"^conv_tr1_(\d)\.", from_zero("backbone.stages.1.entries.{}.")),
    (r"^conv_tr(\d)\.", r"backbone.stages.\1.entries.\1."),
    (r"^st(\d)\.stage_func_list\.", from_zero("backbone.stages.{}.exchanges.")),
    (r"\.basic_block_list\.", ".branches."),
    (
        r"^(backbone\.stages\.(\d)\.exchanges\.\d\.)fuse_func\.residual_func_list\.(\d+)\.",
        _hrnet_link,
    ),
    (r"^last_cls\.func_list\.", "widen."),
    (r"^cls_head_conv_list\.", "descend."),
    (r"^conv_last\.", "neck."),
    (r"\.conv(\d)\.", from_zero(".convs.{}.")),
    (r"\.conv_down\.", ".shortcut."),
)
_HGNET: Rules = (
    (r"^stem\.stem", "backbone.stem.part"),
    (r"^stages\.(\d)\.downsample\.", r"backbone.stages.\1.0."),
    (
        r"^stages\.(\d)\.blocks\.(\d)\.",
        lambda m: f"backbone.stages.{m[1]}.{int(m[2]) + (m[1] != '0')}.",
    ),
    (r"\.conv(\d)\.", from_zero(".{}.")),
    (r"\.aggregation_squeeze_conv\.", ".merge.0."),
    (r"\.aggregation_excitation_conv\.", ".merge.1."),
    (r"\.lab\.", ".activation."),
    (r"^last_conv\.", "embedding.0."),
    (r"^lab\.", "embedding.1."),
)


def is_official(state: State) -> bool:
    has_head = any(re.match(_LAST_LAYER, name) for name in state)
    return has_head and not any(name.startswith("backbone.") for name in state)


def from_official(state: State, family: str, backbone: nn.Layer) -> State:
    """Rename the tensors of the backbone `family`. Unknown names stay, for the loader to report."""
    blocks = block_names(backbone)
    by_start = {
        "ResNet": _resnet(blocks, "_vd" in family),
        "MobileNet": _mobilenet(blocks),
        "PPLCNet": _mobilenet(blocks),
        "AlexNet": _ALEXNET,
        "DarkNet": _DARKNET,
        "DenseNet": _DENSENET,
        "ShuffleNet": _SHUFFLENET,
        "Xception": _xception(blocks),
        "PlainXception": _plain_xception(blocks, 5 if family.endswith("71") else 3),
        "HRNet": _HRNET,
        "PPHGNet": _HGNET,
    }
    rules = next((rules for start, rules in by_start.items() if family.startswith(start)), ())
    return renamed(state, [(_LAST_LAYER, "head."), *rules, *MOBILE_LAYERS])


def imagenet_weights(name: str, top1: float | None = None) -> Weights:
    """Describe a PaddleClas checkpoint. Its 'legendary' models lie in a folder of their own."""
    host = f"{_HOST}/legendary_models" if name.startswith(_LEGENDARY) else _HOST
    file = f"{name}_pretrained.pdparams"
    sizes = next((sizes for start, sizes in _SIZES.items() if name.startswith(start)), (256, 224))
    sizing, accuracy = centre_crop(*sizes), None if top1 is None else f"top-1 {top1}"
    return Weights(
        "PaddleClas", "Apache-2.0", dict, file, host=host, accuracy=accuracy, sizing=sizing
    )


def scaled_weights(family: str, *scales: float) -> dict[str, Weights]:
    """Describe a family's other widths, under names such as MobileNetV3_small_ssld_x0.35."""
    plain, is_distilled, _ = family.partition("_ssld")
    return {
        f"{family}_x{scale}": imagenet_weights(f"{plain}_x{scale}{is_distilled}".replace(".", "_"))
        for scale in scales
    }
