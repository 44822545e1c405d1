"""PaddleDetection's checkpoints: where they are published, and their tensors under our names."""

import re
from dataclasses import replace

import numpy as np
from paddle import nn

from paddlekit.weights.pretrained import Steps, Weights
from paddlekit.weights.renaming import HRNET, MOBILE_LAYERS, Rules, block_names, from_zero, renamed
from paddlekit.weights.state import State
from paddlekit.weights.training_data import COCO, PASCAL_VOC

HOST = "https://paddledet.bj.bcebos.com/models"
_YOLO_BLOCK = {"conv0": 0, "conv1": 1, "conv2": 3, "spp": 4, "conv3": 5, "route": 7}
_MOBILENET_V1_BLOCKS = ["2_1", "2_2", "3_1", "3_2", "4_1", "4_2"]
_MOBILENET_V1_BLOCKS += [f"5_{number}" for number in range(1, 7)] + ["6"]

_SIDE_BINS = 4 * 8

# A constant, and layers that PicoDet's head inherits and never runs.
_UNUSED = r"head\.(distribution_project|p\d_feat|gfl_head_)"

_YOLO: Rules = (
    (
        r"^neck\.yolo_block\.(\d)\.conv_module\.(\w+)\.",
        lambda m: f"neck.blocks.{m[1]}.{_YOLO_BLOCK.get(m[2], m[2])}.",
    ),
    (r"^neck\.yolo_block\.(\d)\.tip\.", r"neck.tips.\1."),
    (r"^neck\.yolo_transition\.", "neck.transitions."),
    (r"^(neck\.(blocks\.\d|tips)\.\d)\.conv\.(conv|norm)\.", r"\1.\3."),
    (r"^yolo_head\.yolo_output\.", "head.outputs."),
)

_TINY_BLOCK = {"0": 2, "1": 3, "2": 4, "route": 5}
_YOLO_TINY: Rules = (
    (r"^neck\.spp\.", "neck.blocks.0.0."),
    (
        r"^neck\.yolo_block\.(\d)\.conv_module\.yolo_block\.\d\.(\w+)\.",
        lambda m: f"neck.blocks.{m[1]}.{_TINY_BLOCK.get(m[2], m[2])}.",
    ),
)

_CROSS_STAGE = {"conv1": "entry", "conv2": "bypass", "conv3": "merge"}
_CROSS_STAGE |= {"main_conv": "entry", "short_conv": "bypass", "final_conv": "merge"}
_V2_BLOCK = {"0.0": 0, "0.1": 1, "1.0": 2, "1.1": 3, "spp.conv": 3, "2.0": 5, "2.1": 6}
_YOLO_V2: Rules = (
    (r"^(neck\.(?:fpn|pan)\.\d)\.(conv[123])\.", lambda m: f"{m[1]}.{_CROSS_STAGE[m[2]]}."),
    (
        r"^(neck\.(?:fpn|pan)\.\d)\.conv_module\.(\w+\.\w+)\.",
        lambda m: f"{m[1]}.blocks.{_V2_BLOCK.get(m[2], m[2])}.",
    ),
    (r"^neck\.fpn\.", "neck.blocks."),
    (r"^neck\.pan\.", "neck.bottom_up."),
    (r"^neck\.fpn_transition\.", "neck.transitions."),
    (r"^neck\.pan_transition\.", "neck.downsamples."),
)

_FCOS: Rules = (
    (r"^neck\.fpn_([67])\.", lambda m: f"neck.extras.{int(m[1]) - 6}."),
    (r"^fcos_head\.fcos_feat\.fcos_head_cls_tower_conv_", "head.class_tower."),
    (r"^fcos_head\.fcos_feat\.fcos_head_reg_tower_conv_", "head.box_tower."),
    (r"^fcos_head\.fcos_head_cls\.", "head.classes."),
    (r"^fcos_head\.fcos_head_reg\.", "head.sides."),
    (r"^fcos_head\.fcos_head_centerness\.", "head.centerness."),
    (r"^fcos_head\.p(\d)_feat\.scale_reg", lambda m: f"head.scales.{int(m[1]) - 3}"),
)

_PICODET: Rules = (
    (r"^neck\.conv_t\.convs\.", "neck.laterals."),
    (r"^neck\.(top_down|bottom_up)_blocks\.", r"neck.\1."),
    (r"\.((main|short|final)_conv)\.", lambda m: f".{_CROSS_STAGE[m[1]]}."),
    (r"^(neck\.\w+\.\d\.blocks)\.0\.conv([12])\.", lambda m: f"{m[1]}.{int(m[2]) - 1}."),
    (r"^neck\.first_top_conv\.", "neck.top_from_input."),
    (r"^neck\.second_top_conv\.", "neck.top_from_output."),
    (r"^head\.conv_feat\.cls_conv_dw(\d)\.(\d)\.", r"head.levels.\1.tower.\2.depthwise."),
    (r"^head\.conv_feat\.cls_conv_pw(\d)\.(\d)\.", r"head.levels.\1.tower.\2.pointwise."),
    (r"^head\.conv_feat\.se\.(\d)\.fc\.", r"head.levels.\1.gate."),
    (r"^head\.conv_feat\.se\.(\d)\.conv\.", r"head.levels.\1.gated."),
    (r"^head\.head_cls(?:_list\.)?(\d)\.", r"head.levels.\1.classes."),
    (r"^head\.head_reg(?:_list\.)?(\d)\.", r"head.levels.\1.sides."),
    (r"^head\.cls_align\.(\d)\.depthwise\.", r"head.levels.\1.quality.0."),
    (r"^head\.cls_align\.(\d)\.pointwise\.", r"head.levels.\1.quality.1."),
)


_RCNN: Rules = (
    (r"^rpn_head\.rpn_feat\.rpn_conv\.", "proposer.conv."),
    (r"^rpn_head\.rpn_rois_score\.", "proposer.logits."),
    (r"^rpn_head\.rpn_rois_delta\.", "proposer.deltas."),
    (r"^bbox_head\.head\.res5\.", "backbone.res5."),
    (r"^bbox_head\.head\.fc([67])\.", lambda m: f"box_head.hidden.{int(m[1]) - 6}.0."),
    (r"^bbox_head\.bbox_score\.", "box_head.classes."),
    (r"^bbox_head\.bbox_delta\.", "box_head.deltas."),
    (r"^mask_head\.head\.upsample\.mask_inter_feat_(\d)\.", from_zero("mask_head.convs.{}.")),
    (r"^mask_head\.head\.upsample\.conv5_mask\.", "mask_head.quarters."),
    (r"^mask_head\.mask_fcn_logits\.", "mask_head.logits."),
    (r"^neck\.fpn_conv_(\d)\.", r"neck.outputs.\1."),
)
_SOLO: Rules = (
    (r"^solov2_head\.bbox_head\.kernel_convs\.", "head.kernel_tower."),
    (r"^solov2_head\.bbox_head\.cate_convs\.", "head.class_tower."),
    (r"^solov2_head\.(bbox_head\.)?solo_kernel\.", "head.kernels."),
    (r"^solov2_head\.(bbox_head\.)?solo_cate\.", "head.classes."),
    (r"^mask_head\.conv_pre_feat(\d)\.[\w.]+\.conv(\d)\.", r"head.features.levels.\1.\2."),
    (r"^mask_head\.(mask_feat_head\.conv_pred\.0|conv_pred)\.", "head.features.output."),
)


def _pyramid_rules(state: State) -> Rules:
    first = 2 if "neck.fpn_res2_sum.weight" in state else 3
    return (
        (
            r"^neck\.fpn_inner_res(\d)_sum(_lateral)?\.",
            lambda m: f"neck.laterals.{int(m[1]) - first}.",
        ),
        (r"^neck\.fpn_res(\d)_sum\.", lambda m: f"neck.outputs.{int(m[1]) - first}."),
    )


def _resnet_block(match: re.Match[str]) -> str:
    # Blocks go a, b, c; or a, b1, b2 in long stages.
    position = int(match[3]) if match[3] else ord(match[2]) - ord("a")
    return f"backbone.stages.{int(match[1]) - 2}.{position}."


_RESNET: Rules = (
    (r"^backbone\.conv1\.conv1(?:_(\d))?\.", lambda m: f"backbone.stem.{int(m[1] or 1) - 1}."),
    (r"^backbone\.res(\d)\.res\d([a-z])(\d*)\.", _resnet_block),
    (r"\.branch2([abc])\.", lambda m: f".convs.{'abc'.index(m[1])}."),
    (r"\.short\.conv\.(conv|norm)\.", r".shortcut.1.\1."),
    (r"\.short\.", ".shortcut."),
    (r"\.conv_offset\.", ".conv.offsets."),
)

_DARKNET: Rules = (
    (r"^backbone\.conv0\.", "backbone.stem."),
    (r"^backbone\.downsample0\.conv_bn_layer\.", "backbone.stages.0.0."),
    (
        r"^backbone\.stage\.(\d)\.downsample\.conv_bn_layer\.",
        lambda m: f"backbone.stages.{int(m[1]) + 1}.0.",
    ),
    (
        r"^backbone\.stage\.(\d)\.(?:basicblock|stage\.\d\.)(\d)\.conv([12])\.",
        lambda m: f"backbone.stages.{m[1]}.{int(m[2]) + 1}.{'narrow' if m[3] == '1' else 'widen'}.",
    ),
)


_ESNET_LAYERS = {"conv_dw_1": "side.0", "conv_linear_1": "side.1"}
_ESNET_LAYERS |= {"conv_pw_2": "convs.0", "conv_dw_2": "convs.1", "conv_linear_2": "convs.3"}
_ESNET_LAYERS |= {"conv_pw": "convs.0", "conv_dw": "convs.1.depthwise", "conv_linear": "convs.3"}
_ESNET_LAYERS |= {"conv_dw_mv1": "mix.0", "conv_pw_mv1": "mix.1"}
_ESNET_LAYERS |= {"se.conv1": "convs.2.reduce", "se.conv2": "convs.2.expand"}
_ESNET: Rules = (
    (r"^backbone\._conv1\.", "backbone.stem."),
    (
        r"^backbone\.(\d)_(\d)\._(se\.\w+|\w+)\.",
        lambda m: (
            f"backbone.stages.{int(m[1]) - 1}.{int(m[2]) - 1}.{_ESNET_LAYERS.get(m[3], m[3])}."
        ),
    ),
)


def _mobile_rules(backbone: nn.Layer) -> Rules:
    """Build the rules for the MobileNets and LCNet. Some number their blocks straight through."""
    blocks = block_names(backbone)
    by_v1_name = dict(zip(_MOBILENET_V1_BLOCKS, blocks, strict=False))
    by_v3_name = {str(number): block for number, block in enumerate(blocks, 2)}
    return (
        (r"^backbone\.conv1\.", "backbone.stem."),
        (r"^backbone\.blocks(\d)\.", lambda m: f"backbone.stages.{int(m[1]) - 2}."),
        (r"^backbone\.conv(\w+)\.(?=_)", lambda m: by_v1_name.get(m[1], m[0])),
        (r"^backbone\.conv(\d+)\.", lambda m: by_v3_name.get(m[1], m[0])),
    )


def is_official(state: State) -> bool:
    stems = tuple(f"backbone.{stem}." for stem in ("conv0", "conv1", "_conv1", "conv_layer1_1"))
    return any(name.startswith(stems) for name in state)


def from_official(state: State, backbone: nn.Layer) -> State:
    """Rename a checkpoint's tensors. Unknown names stay, for the strict loader to report."""
    rules = [*_RCNN, *_SOLO, *HRNET, *_RESNET, *_DARKNET, *_ESNET, *_mobile_rules(backbone)]
    rules += [*MOBILE_LAYERS, *_pyramid_rules(state), *_YOLO_TINY, *_YOLO, *_YOLO_V2]
    ours = renamed(_with_sides_apart(state), [*rules, *_FCOS, *_PICODET], _UNUSED)
    weight, bias = (f"mask_head.quarters.{part}" for part in ("weight", "bias"))
    if weight in ours and bias in ours:  # stored as a transposed convolution
        ours[weight] = ours[weight].reshape(len(ours[weight]), -1).T[..., None, None]
        ours[bias] = np.repeat(ours[bias], 4)
    return ours


def _with_sides_apart(state: State) -> State:
    """The first PicoDet has one last layer on each level: the classes, and then the sides' bins."""
    if "head.head_reg0.weight" in state:
        return state
    apart = dict(state)
    for name in (name for name in state if re.match(r"head\.head_cls\d\.", name)):
        apart[name], apart[name.replace("_cls", "_reg")] = np.split(state[name], [-_SIDE_BINS])
    return apart


def _esnet_alone(state: State) -> State:
    inner = {name: array for name, array in state.items() if name.startswith("backbone.")}
    return renamed(inner, [*_ESNET, *MOBILE_LAYERS])


def esnet_weights(scale: float) -> Weights:
    file = f"ESNet_x{scale}_pretrained".replace(".", "_") + ".pdparams"
    return Weights("PaddleDetection", "Apache-2.0", _esnet_alone, file, host=f"{HOST}/pretrained")


def squashed(side: int) -> Steps:
    return ({"Resize": {"target_size": side, "interp": "CUBIC"}},)


def coco_weights(name: str, ap: float | None = None, sizing: Steps | None = None) -> Weights:
    """Describe a COCO checkpoint. Without a `sizing`, images are scaled to a short side of 800."""
    kind = "mask" if name.startswith(("mask_", "solo")) else "box"
    resize = "CubicResizeByShort" if "rcnn" in name else "ResizeByShort"
    return Weights(
        "PaddleDetection",
        "Apache-2.0",
        dict,
        f"{name}.pdparams",
        host=HOST,
        accuracy=None if ap is None else f"{kind} AP {ap}",
        data=COCO,
        sizing=sizing or ({resize: {"short_size": 800, "max_size": 1333}},),
        padding=None if sizing else 32,
    )


def voc_weights(name: str) -> Weights:
    return replace(coco_weights(name, None, squashed(608)), data=PASCAL_VOC)
