"""PP-YOLOE's checkpoints: where they are published, and their tensors under our names."""

import dataclasses
import re

from paddlekit.weights import training_data
from paddlekit.weights.paddledet import HOST, coco_weights, squashed
from paddlekit.weights.pretrained import Steps, Weights
from paddlekit.weights.renaming import Rules, from_zero, renamed
from paddlekit.weights.state import State

_CONSTANTS = r"yolo_head\.(\w*proj|anchor_points|stride_tensor|half_pi)"
_STAGE_PARTS = {"conv1": "bypass", "conv2": "entry", "conv3": "merge", "attn.fc": "gate"}
_HEAD_PARTS = {"c": "classes", "r": "sides", "a": "angles"}  # by the official part's first letter

_HEAD_ENDINGS = {"stem": "_stem", "pred": ""}
_RULES: Rules = (
    (r"\.bn\.", ".norm."),
    (r"\.(\d+)\.conv2\.conv1\.", r".\1.second.wide."),
    (r"\.(\d+)\.conv2\.conv2\.", r".\1.second.narrow."),
    (r"\.conv2\.alpha$", ".second.gain"),
    (r"\.(?:blocks|convs)\.(\d+)\.", r".blocks.\1."),
    (r"(\.blocks\.\d+)\.conv1\.", r"\1.first."),
    (r"^backbone\.stem\.conv(\d)\.", from_zero("backbone.stem.{}.")),
    (r"^(backbone\.stages\.\d)\.(?!conv_down)", r"\1.1."),
    (r"\.conv_down\.", ".0."),
    (r"^neck\.fpn_stages\.(\d)\.0\.", r"neck.top_down.\1."),
    (r"^neck\.fpn_routes\.", "neck.narrowings."),
    (r"^neck\.pan_stages\.(\d)\.0\.", lambda m: f"neck.bottom_up.{1 - int(m[1])}."),
    (r"^neck\.pan_routes\.(\d)\.", lambda m: f"neck.downsamples.{1 - int(m[1])}."),
    (r"\.(conv[123]|attn\.fc)\.", lambda m: f".{_STAGE_PARTS[m[1]]}."),
    (
        r"^yolo_head\.(stem|pred)_(cls|reg|angle)\.(\d)\.",
        lambda m: f"head.levels.{2 - int(m[3])}.{_HEAD_PARTS[m[2][0]]}{_HEAD_ENDINGS[m[1]]}.",
    ),
    (r"_stem\.fc\.", "_stem.gate."),
    (r"_stem\.conv\.", "_stem.gated."),
)
_TOP_BLOCK = r"^(neck\.top_down\.0\.blocks)\.(\d)\."


def is_official(state: State) -> bool:
    return any(name.endswith("stages.0.conv_down.conv.weight") for name in state)


def from_official(state: State) -> State:
    """Rename the tensors of a whole detector, or of a backbone that classified ImageNet."""
    if not any(name.startswith("neck.") for name in state):
        bare = {name.removeprefix("backbone."): array for name, array in state.items()}
        state = {f"backbone.{n}": a for n, a in bare.items() if n.startswith(("stem.", "stages."))}
    ours = renamed(state, _RULES, _CONSTANTS)
    # The pooling sits amid the top level's blocks, and has a name there in place of a number.
    last = max((int(found[2]) for name in ours if (found := re.match(_TOP_BLOCK, name))), default=0)
    place = last // 2 + 1
    pooling: Rules = (
        (_TOP_BLOCK, lambda m: f"{m[1]}.{int(m[2]) + (int(m[2]) >= place)}."),
        (r"\.convs\.spp\.conv\.", f".blocks.{place}.merge."),
    )
    return renamed(ours, pooling)


def backbone_weights(size: str) -> Weights:
    file = f"CSPResNetb_{size.lower()}_pretrained.pdparams"
    return Weights("PaddleDetection", "Apache-2.0", from_official, file, host=f"{HOST}/pretrained")


def plus_weights(size: str, ap: float) -> Weights:
    return dataclasses.replace(
        coco_weights(f"ppyoloe_plus_crn_{size.lower()}_80e_coco", ap, squashed(640)),
        mean=(0.0, 0.0, 0.0),
        std=(1.0, 1.0, 1.0),
        data=training_data.OBJECTS365_AND_COCO,
    )


def rotated_weights(size: str, ap: float) -> Weights:
    sizing: Steps = ({"CubicResizeByShort": {"short_size": 1024, "max_size": 1024}},)
    return dataclasses.replace(
        coco_weights(f"ppyoloe_r_crn_{size.lower()}_3x_dota", None, sizing),
        accuracy=f"rotated AP50 {ap}",
        data=training_data.DOTA,
        padding=32,
    )
