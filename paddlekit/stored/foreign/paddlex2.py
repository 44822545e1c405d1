"""The model.yml of PaddleX 2, for its exports and its checkpoints."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from paddlekit.stored.foreign import steps
from paddlekit.stored.foreign.description import Description, Gives, as_model_yml
from paddlekit.stored.foreign.paddlex2_checkpoints import native_model
from paddlekit.stored.foreign.steps import Entry, Size, Values

TOOL = "PaddleX 2"

_VERSION = re.compile(r"^version: *['\"]?2\.", re.MULTILINE)
_OURS = re.compile(r"^format_version:", re.MULTILINE)
_STATUSES = {"Pruned": "Prune", "Quantized": "Quant"}
_GIVES: dict[str, Gives] = {
    "classifier": "classes",
    "detector": "objects",
    "segmenter": "label maps",
}
_STRIDE, _USUAL_THRESHOLD = 32, 0.5


class _Attributes(msgspec.Struct):
    model_type: Literal["classifier", "detector", "segmenter"]
    num_classes: int
    labels: list[object] | None = None
    eval_metrics: dict[str, float] = {}


class _File(msgspec.Struct):
    model: str = msgspec.field(name="Model")
    status: str
    attributes: _Attributes = msgspec.field(name="_Attributes")
    arguments: dict[str, object] = msgspec.field(name="_init_params", default_factory=dict)
    transforms: object = msgspec.field(name="Transforms", default=None)
    completed_epochs: int = 0


def _resize(target_size: Size, interp: str = "LINEAR", keep_ratio: bool = False) -> Entry:
    size = steps.pair(target_size, height_first=True)
    return steps.resize("fit" if keep_ratio else "stretch", size, steps.opencv_filter(interp))


def _by_short_side(short_size: int = 256, max_size: float = -1, interp: str = "LINEAR") -> Entry:
    return steps.by_short_side(short_size, max_size, steps.opencv_filter(interp))


def _by_long_side(long_size: int = 256, interp: str = "LINEAR") -> Entry:
    return steps.resize("long", [long_size, long_size], steps.opencv_filter(interp))


def _crop(crop_size: int = 224) -> Entry:
    return steps.crop(crop_size)


def _pad(
    target_size: Size | None = None,
    pad_mode: int = 0,
    offsets: list[int] | None = None,
    im_padding_value: Values = steps.GREY,
    label_padding_value: int = 255,
    size_divisor: int = _STRIDE,
) -> Entry:
    size = steps.pair(target_size, height_first=True) if target_size else None
    return steps.pad(size, size_divisor, im_padding_value, pad_mode, offsets)


def _normalize(
    mean: list[float] = steps.IMAGENET_MEAN,
    std: list[float] = steps.IMAGENET_STD,
    min_val: Values = 0,
    max_val: Values = 255,
    is_scale: bool = True,
) -> Entry:
    """PaddleX 2 scales whatever `is_scale` says, so that is what its models have learned."""
    levels = {"min_val": steps.listed(min_val), "max_val": steps.listed(max_val)}
    return {"Normalize": {"mean": mean, "std": std, **levels}}


STEPS: steps.Translations = {
    "Resize": _resize,
    "ResizeByShort": _by_short_side,
    "ResizeByLong": _by_long_side,
    "CenterCrop": _crop,
    "Padding": _pad,
    "Normalize": _normalize,
}


def wrote(text: str) -> bool:
    return bool(_VERSION.search(text)) and not _OURS.search(text)


def _transforms(file: _File) -> list[Entry]:
    entries = steps.translated(steps.by_name(file.transforms), STEPS)
    has_pyramid = file.model.endswith("RCNN") and file.arguments.get("with_fpn", True)
    # These models pad each batch, which their stored transforms leave out.
    return (
        [*entries, steps.pad(None, _STRIDE)] if has_pyramid or file.model == "PicoDet" else entries
    )


def _as_checkpoint(file: _File, labels: list[str] | None, folder: Path) -> dict[str, object]:
    native = native_model(file.model, file.arguments, folder, file.status == "Normal")
    file.arguments = native.arguments  # in which with_fpn is what the network has
    return {
        "Model": native.model,
        "status": _STATUSES.get(file.status, file.status),
        "written_by": TOOL,
        "decoding": native.decoding,
        "completed_epochs": file.completed_epochs,
        "_init_params": native.arguments,
        "_Attributes": {
            **msgspec.structs.asdict(file.attributes),
            "num_classes": len(native.background) + file.attributes.num_classes,
            "labels": labels and native.background + labels,
        },
        "Transforms": _transforms(file) if file.transforms else None,
    }


def as_our_model_yml(document: object, folder: Path) -> dict[str, object]:
    file = msgspec.convert(document, _File)
    attributes, labels = file.attributes, list(map(str, file.attributes.labels or ())) or None
    if file.status != "Infer":
        return _as_checkpoint(file, labels, folder)
    transforms = _transforms(file) if file.transforms else None
    if not transforms:
        raise ValueError("it has no Transforms, as its model was trained without an eval_dataset")
    gives = _GIVES[attributes.model_type]
    more: dict[str, object] = {"score_threshold": _USUAL_THRESHOLD} if gives == "objects" else {}
    return as_model_yml(Description(TOOL, file.model, gives, transforms, labels, more=more), folder)
