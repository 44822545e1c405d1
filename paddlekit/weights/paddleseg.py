"""PaddleSeg's checkpoints: where they are published, and their tensors under our names."""

import re
from dataclasses import replace

from paddle import nn

from paddlekit.runtime import logging
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import HRNET, Rules, block_names, from_zero, renamed, without_biases
from paddlekit.weights.state import State
from paddlekit.weights.training_data import CITYSCAPES, PASCAL_VOC

_HOST = "https://bj.bcebos.com/paddleseg/dygraph/cityscapes"
_OWN_NAMES = (
    "encode.",
    "head.cls.",
    "head.aspp.",
    "learning_to_downsample.",
    "ppseg_head.",
    "db.convs.",
)
_UNUSED = r"conv\.|.*\._scale$"  # a second name for UNet's last layer, and a constant
# In PaddleSeg 2.5, STDC had a layer that it never ran, and a second name for each block.
_OLD_STDC = re.compile(r"backbone\.(conv_last|x(2|4|8|16|32))\.")

_LAYERS: Rules = (
    (r"\._conv\.", ".conv."),
    (r"\.(_batch_norm|bn)\.", ".norm."),
    (r"\.depthwise_conv\.", ".0."),
    (r"\.piontwise_conv\.", ".1."),
)
_UNET: Rules = (
    (r"^encode\.double_conv\.", "down.0."),
    (
        r"^encode\.down_sample_list\.(\d)\.(\d)\.",
        lambda m: f"down.{int(m[1]) + 1}.{int(m[2]) - 1}.",
    ),
    (r"^decode\.up_sample_list\.(\d)\.double_conv\.", r"up.\1."),
    (r"^decode\.up_sample_list\.(\d)\.deconv\.", r"enlargers.\1."),
    (r"^cls\.", "classes."),
)
_DEEPLAB: Rules = (
    (r"^backbone\.conv1_(\d)\.", lambda m: f"backbone.stem.{int(m[1]) - 1}."),
    (r"^backbone\.bb_(\d)_(\d+)\.conv(\d)\.", r"backbone.stages.\1.\2.convs.\3."),
    (r"^backbone\.bb_0_0\.short\.", "backbone.stages.0.0.shortcut."),
    (r"^backbone\.bb_(\d)_0\.short\.", r"backbone.stages.\1.0.shortcut.1."),
    (r"^head\.aspp\.aspp_blocks\.", "pyramid.branches."),
    (r"^head\.aspp\.global_avg_pool\.1\.", "pyramid.pooled."),
    (r"^head\.aspp\.conv_bn_relu\.", "pyramid.merge."),
    (r"^head\.decoder\.conv_bn_relu1\.", "detail."),
    (r"^head\.decoder\.conv_bn_relu(\d)\.", lambda m: f"refine.{int(m[1]) - 2}."),
    (r"^head\.(decoder\.conv|cls)\.", "classes."),
    (r"^head\.conv_1\.", "merge."),
)
_PARTS = ("expand", "depthwise", "project")
_FAST_SCNN: Rules = (
    (r"^learning_to_downsample\.conv_bn_relu\.", "detail.0."),
    (r"^learning_to_downsample\.dsconv_bn_relu(\d)\.", r"detail.\1."),
    (
        r"^global_feature_extractor\.bottleneck(\d)\.(\d)\.block\.(\d)\.",
        lambda m: f"context.{3 * int(m[1]) - 3 + int(m[2])}.{_PARTS[int(m[3])]}.",
    ),
    (r"^global_feature_extractor\.ppm\.stages\.(\d)\.1\.", r"binned.\1."),
    (r"^global_feature_extractor\.ppm\.conv_bn_relu2\.", "merge."),
    (r"^feature_fusion\.dwconv\.", "from_context.0."),
    (r"^feature_fusion\.conv_low_res\.", "from_context.1."),
    (r"^feature_fusion\.conv_high_res\.", "from_detail."),
    (r"^classifier\.dsconv(\d)\.", lambda m: f"refine.{int(m[1]) - 1}."),
    (r"^classifier\.conv\.", "classes."),
    (r"^auxlayer\.conv_bn_relu\.", "auxiliary.0.hidden."),
    (r"^auxlayer\.conv\.", "auxiliary.0.classes."),
)
_LITESEG: Rules = (
    (r"^ppseg_head\.cm\.stages\.(\d)\.1\.", r"binned.\1."),
    (r"^ppseg_head\.cm\.conv_out\.", "merge."),
    (r"^ppseg_head\.arm_list\.(\d)\.conv_x\.", r"fusions.\1.entry."),
    (r"^ppseg_head\.arm_list\.(\d)\.conv_xy_atten\.", r"fusions.\1.gate."),
    (r"^ppseg_head\.arm_list\.(\d)\.conv_out\.", r"fusions.\1.exit."),
    (r"^seg_heads\.(\d)\.", lambda m: f"auxiliary.{int(m[1]) - 1}." if int(m[1]) else "head."),
    (r"^(head|auxiliary\.\d)\.conv\.", r"\1.hidden."),
    (r"^(head|auxiliary\.\d)\.conv_out\.", r"\1.classes."),
)
_BISENET: Rules = (
    (r"^((sb|bga)\..*)\.depthwise_conv\.", r"\1."),
    (r"^db\.convs\.", "detail."),
    (r"^sb\.stem\.conv\.", "stem.entry."),
    (r"^sb\.stem\.left\.", "stem.convs."),
    (r"^sb\.stem\.fuse\.", "stem.merge."),
    (
        r"^sb\.stage(\d)(?:_4)?\.(\d)\.(\w+)\.",
        lambda m: f"stages.{int(m[1]) - 3}.{m[2]}.{'shortcut' if m[3] == 'branch_2' else 'convs'}.",
    ),
    (r"^sb\.ce\.bn\.", "context.norm."),
    (r"^sb\.ce\.conv_1x1\.", "context.pooled."),
    (r"^sb\.ce\.conv_3x3\.", "context.exit."),
    (r"^bga\.db_branch_keep\.", "guidance.detail_kept."),
    (r"^bga\.db_branch_down\.", "guidance.detail_down."),
    (r"^bga\.sb_branch_keep\.", "guidance.semantic_kept."),
    (r"^bga\.sb_branch_up\.", "guidance.semantic_up."),
    (r"^bga\.conv\.", "guidance.merge."),
    (r"^aux_head(\d)\.", from_zero("auxiliary.{}.")),
    (r"^(head|auxiliary\.\d)\.conv_3x3\.0\.", r"\1.hidden."),
    (r"^(head|auxiliary\.\d)\.conv_1x1\.", r"\1.classes."),
)


def stdc_rules(backbone: nn.Layer) -> Rules:
    blocks = dict(enumerate(["backbone.stem.", *block_names(backbone)]))
    return (
        (r"^backbone\.features\.(\d+)\.", lambda m: blocks.get(int(m[1]), m[0])),
        (r"\.conv_list\.", ".convs."),
        (r"\.avd_layer\.0\.", ".shrink.conv."),
        (r"\.avd_layer\.1\.", ".shrink.norm."),
        (r"\.bn\.", ".norm."),
    )


def is_official(state: State) -> bool:
    return any(name.startswith(_OWN_NAMES) for name in state)


def from_official(state: State, network: nn.Layer) -> State:
    """Rename a checkpoint's tensors. Unknown names stay, for the strict loader to report."""
    rules = [*_UNET, *_DEEPLAB, *HRNET, *_FAST_SCNN, *_LITESEG, *_BISENET, *_LAYERS]
    if hasattr(network, "backbone"):
        rules += stdc_rules(network.backbone)
    if old := set(filter(_OLD_STDC.match, state)):
        logging.info(f"{len(old)} tensors that PaddleSeg's STDC no longer has are left out.")
        state = {name: array for name, array in state.items() if name not in old}
    ours = without_biases(renamed(state, rules, _UNUSED))
    for name, tensor in network.state_dict().items():
        if name.endswith("classes.bias") and re.sub("bias$", "weight", name) in ours:
            ours.setdefault(name, tensor.numpy() * 0)  # some are published without one
    return ours


def cityscapes_weights(name: str, miou: float | None, host: str = _HOST) -> Weights:
    return Weights(
        "PaddleSeg",
        "Apache-2.0",
        dict,
        f"{name}/model.pdparams",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        host=host,
        accuracy=None if miou is None else f"mIoU {miou}",
        data=CITYSCAPES,
        sizing=(),
    )


def voc_weights(network: str) -> Weights:
    host = _HOST.replace("cityscapes", "pascal_voc12")
    return replace(
        cityscapes_weights(f"{network}_voc12aug_512x512_40k", None, host), data=PASCAL_VOC
    )


def stdc_weights(size: int) -> Weights:
    return Weights(
        "PaddleSeg", "Apache-2.0", dict, f"PP_STDCNet{size}.tar.gz", host=_HOST.rpartition("/")[0]
    )


def is_stdc(state: State) -> bool:
    return "features.2.avd_layer.0.weight" in state


def from_stdc(state: State, backbone: nn.Layer) -> State:
    """Rename STDC's backbone tensors, and drop the layers that classified ImageNet."""
    features = {f"backbone.{n}": array for n, array in state.items() if n.startswith("features.")}
    return renamed(features, stdc_rules(backbone))
