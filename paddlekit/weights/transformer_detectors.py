"""DETR's and D-FINE's checkpoints on the Hub, and their tensors under our names."""

from collections.abc import Callable, Sequence

import numpy as np

from paddlekit.errors import ModelError
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import Rules, from_zero, renamed
from paddlekit.weights.state import State
from paddlekit.weights.training_data import COCO

_DETR_BACKBONE = "model.backbone.conv_encoder.model."
_IDS_WITHOUT_A_CLASS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # among COCO's 91
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "mix", "out": "mix"}

_LAYERS: Rules = (
    (r"^model\.", ""),
    (r"\.(q|k|v|o|out)_proj\.", lambda m: f".{_PROJECTIONS[m[1]]}."),
    (r"_attn_layer_norm\.", "_attn.norm."),
    (r"\.self_attn\.", ".attention."),
    (r"\.encoder_attn\.", ".looking."),
    (r"\.fc(\d)\.", from_zero(".mlp.layers.{}.")),
    (r"\.mlp\.", ".feed_forward.dense."),
    (r"\.final_layer_norm\.", ".feed_forward.norm."),
    (r"^(encoder|decoder)\.layers\.", r"\1."),
    (r"\.running_mean$", "._mean"),
    (r"\.running_var$", "._variance"),
)
_DETR: Rules = (
    (r"^input_projection\.", "projection."),
    (r"^query_position_embeddings\.weight", "slots"),
    (r"^decoder\.layernorm\.", "norm."),
    (r"^class_labels_classifier\.", "classes."),
    (r"^bbox_predictor\.", "boxes."),
)
_HGNET: Rules = (
    (r"^backbone\.model\.embedder\.stem", "backbone.stem.part"),
    (r"^backbone\.model\.encoder\.", "backbone."),
    (r"^(backbone\.stages\.\d)\.downsample\.", r"\1.0."),
    (
        r"^(backbone\.stages\.(\d))\.blocks\.(\d)\.",
        lambda m: f"{m[1]}.{int(m[3]) + (m[2] != '0')}.",
    ),
    (r"^(backbone\..*)\.conv(\d)\.", lambda m: f"{m[1]}.{int(m[2]) - 1}."),
    (r"\.aggregation\.", ".merge."),
    (r"\.convolution\.", ".conv."),
    (r"\.normalization\.", ".norm."),
    (r"\.lab\.", ".activation."),
)
_MERGER = {"conv1": "entry", "conv2": "first.exit", "conv3": "second.exit", "conv4": "merge"}
_MERGER |= {"csp_rep1": "first", "csp_rep2": "second"}
_HEADS = {"class_embed": "classes", "bbox_embed": "sides", "lqe_layers": "quality"}
_DFINE: Rules = (
    (
        r"^encoder_input_proj\.(\d)\.(\d)\.",
        lambda m: f"neck.entries.{m[1]}.{('conv', 'norm')[int(m[2])]}.",
    ),
    (r"^encoder\.(encoder|aifi)\.0\.layers\.0\.", "neck.encoder."),
    (r"^encoder\.lateral_convs\.", "neck.laterals."),
    (
        r"^encoder\.downsample_convs\.(\d)\.conv(\d)\.",
        lambda m: f"neck.downsamples.{m[1]}.{int(m[2]) - 1}.",
    ),
    (
        r"^encoder\.fpn_blocks\.(\d)\.(\w+)",
        lambda m: f"neck.top_down.{m[1]}.0.{_MERGER.get(m[2], m[2])}",
    ),
    (
        r"^encoder\.pan_blocks\.(\d)\.(\w+)",
        lambda m: f"neck.bottom_up.{m[1]}.0.{_MERGER.get(m[2], m[2])}",
    ),
    (r"\.bottlenecks\.(\d)\.conv1\.", r".blocks.\1.wide."),
    (r"\.bottlenecks\.(\d)\.conv2\.", r".blocks.\1.narrow."),
    (r"\.conv1\.", ".entry."),
    (r"\.conv2\.", ".bypass."),
    (r"^enc_output\.", "proposer."),
    (r"^enc_score_head\.", "classes."),
    (r"^enc_bbox_head\.", "boxes."),
    (r"^denoising_class_embed\.", "hints."),
    (r"^decoder\.query_pos_head\.", "positions."),
    (r"^decoder\.pre_bbox_head\.", "first_boxes."),
    (
        r"^(?:decoder\.)?(class_embed|bbox_embed|lqe_layers)\.(\d)\.(reg_conf\.)?",
        lambda m: f"decoder.{m[2]}.{_HEADS[m[1]]}.",
    ),
    (r"\.gateway\.", "."),
    (r"\.sampling_offsets\.", ".shifts."),
    (r"\.attention_weights\.", ".shares."),
)
_POINT_SHARES = "model.decoder.layers.0.encoder_attn.num_points_scale"
_CONSTANTS = r".*(num_batches_tracked|num_points_scale|\.up|\.reg_scale|\.anchors|\.valid_mask)$"


def _transposed(state: State, table: str) -> State:
    """Transpose PyTorch's linear weights to Paddle's layout, but not the embedding `table`."""
    return {n: array.T if array.ndim == 2 and n != table else array for n, array in state.items()}


def is_detr(state: State) -> bool:
    return "model.query_position_embeddings.weight" in state


def from_detr(state: State, convert_backbone: Callable[[State], State]) -> State:
    inner = {n.removeprefix(_DETR_BACKBONE): a for n, a in state.items() if _DETR_BACKBONE in n}
    ours = _transposed(renamed(state, [*_LAYERS, *_DETR], _DETR_BACKBONE), "slots")
    if len(ours.get("classes.bias", ())) == len(COCO.classes) + len(_IDS_WITHOUT_A_CLASS) + 1:
        for name in ("classes.weight", "classes.bias"):
            ours[name] = np.delete(ours[name], _IDS_WITHOUT_A_CLASS, axis=-1)
    return {**convert_backbone(inner), **ours}


def is_dfine(state: State) -> bool:
    return "model.decoder.pre_bbox_head.layers.0.weight" in state


def from_dfine(state: State, points: Sequence[int]) -> State:
    """Rename D-FINE's tensors, after checking that they sample as many `points` as we do."""
    ours = np.repeat([1 / count for count in points], points)
    theirs = state.get(_POINT_SHARES, ours)
    if theirs.shape != ours.shape or not np.allclose(theirs, ours):
        raise ModelError("Those D-FINE weights are for another size, or sample other points.")
    # The heads may be stored twice. Those within the decoder are the ones that run, so they win.
    ordered = dict(sorted(state.items(), key=lambda pair: pair[0].startswith("model.")))
    return _transposed(renamed(ordered, [*_LAYERS, *_HGNET, *_DFINE], _CONSTANTS), "hints.weight")


DETR = Weights(
    "facebook/detr-resnet-50",
    "Apache-2.0",
    dict,
    accuracy="box AP 42.0",
    revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    sha256="830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    data=COCO,
    sizing=({"SmoothResize": {"size": 800, "max_size": 1333}},),
)
DFINE = {
    name[0].upper(): Weights(
        f"ustc-community/dfine-{name}-coco",
        "Apache-2.0",
        dict,
        mean=(0.0, 0.0, 0.0),
        std=(1.0, 1.0, 1.0),
        accuracy=f"box AP {ap}",
        data=COCO,
        sizing=({"SmoothResize": {"size": [640, 640]}},),
    )
    for name, ap in (("nano", 42.8), ("small", 48.5), ("medium", 52.3))
}
