"""PaddleX's training checkpoints, for the models whose network is the same as ours.

Those of version 2 have the names of PaddleClas and its kin, which a model's `convert_state` knows.
"""

import math
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from paddlekit.errors import ModelError
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.weights.split_tensors import LARGEST_WHOLE
from paddlekit.weights.state import State

if TYPE_CHECKING:
    from paddle import nn

# PaddleX's other networks align their maps or boxes, or scale dropout, in other ways than today's.
_SAME = re.compile(r"(ResNet|MobileNet|DarkNet|DenseNet|ShuffleNet|YOLOv3)\w*")
_WITH_UNSTORED_ARGUMENTS = ("BiSeNetV2", "DeepLabv3p", "FastSCNN", "HRNet", "UNet")
_YOLO_PARTS = ("blocks", "tips", "outputs", "transitions")
_STATISTICS = {"._mean": ("mean",), "._variance": ("variance", "var")}


def check_loadable(card: ModelCard, folder: Path) -> None:
    obstacle = _obstacle_in_version_2(card) if card.written_by else _obstacle(card)
    if obstacle is None:
        return
    places = [
        shlex.quote(f"--{key}_dir={folder}{end}")
        for key, end in (("model", ""), ("save", "_exported"))
    ]
    tool = card.written_by or "PaddleX 1.3"
    raise ModelError(
        f"{folder} is a {tool} checkpoint of a {obstacle}, whose network differs from ours. "
        f"Its export opens here. With {tool}, run: paddlex --export_inference {' '.join(places)}"
    )


def _obstacle(card: ModelCard) -> str | None:
    """What the model is, in words, if it can't be loaded."""
    if card.status == "Normal" and _SAME.fullmatch(card.model):
        return None
    return f"{'pruned ' * (card.status == 'Prune')}{card.model}"


def _obstacle_in_version_2(card: ModelCard) -> str | None:
    if card.status != "Normal":
        return f"{'pruned' if card.status == 'Prune' else 'quantized'} {card.model}"
    # Its last stage, which runs on each region, is that of a plain ResNet50.
    if card.init_params.get("backbone") == "ResNet50_vd" and not card.init_params.get(
        "with_fpn", 1
    ):
        return f"{card.model} on ResNet50_vd without FPN"
    return None


def note_assumptions(card: ModelCard, folder: Path) -> None:
    if card.written_by and card.model in _WITH_UNSTORED_ARGUMENTS:
        logging.info(
            f"{card.written_by} stores no align_corners, output_stride or aspp_ratios, so {folder} "
            "gets their defaults, as it does there. If it was trained with others, make the model "
            "with those and give this folder as its pretrain_weights."
        )


def from_paddlex(state: State, card: ModelCard, network: "nn.Layer", source: object) -> State:
    """Rename PaddleX's tensors to ours. Their names follow no rule, so they are paired by order."""
    tensors = network.state_dict()
    ours = _in_paddlex_order(list(tensors))
    are_large = [array.size > LARGEST_WHOLE for array in state.values()]
    if are_large == sorted(are_large):  # Paddle 2.0 moved the tensors that it split to the end
        ours.sort(key=lambda name: math.prod(tensors[name].shape) > LARGEST_WHOLE)
    if len(ours) != len(state) or not all(map(_is_same_kind, ours, state)):
        raise ModelError(
            f"{source} does not have the {len(ours)} tensors of PaddleX's {card.model}, in its "
            "order. Restore the file, or export it with PaddleX 1.3."
        )
    return dict(zip(ours, state.values(), strict=True))


def _is_same_kind(ours: str, theirs: str) -> bool:
    endings = _STATISTICS.get(ours[ours.rindex(".") :])
    return endings is None or theirs.endswith(endings)


def _in_paddlex_order(names: list[str]) -> list[str]:
    """PaddleX stores a YOLO's neck and head level by level. Other tensors keep their order."""

    def place(name: str) -> tuple[int, ...]:
        part = re.match(rf"(?:neck|head)\.({'|'.join(_YOLO_PARTS)})\.(\d)", name)
        return (1, int(part[2]), _YOLO_PARTS.index(part[1])) if part else (0,)

    return sorted(names, key=place)
