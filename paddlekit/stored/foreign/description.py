"""Joins what a tool's own file says with what its program shows."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from paddlekit.errors import ModelError
from paddlekit.io.text.encodings import read_text
from paddlekit.runtime import logging
from paddlekit.stored.foreign import steps
from paddlekit.stored.foreign.programs import Program, read_program
from paddlekit.stored.foreign.steps import Entry, UnsupportedError

FORMAT = "foreign"
NAMES_FILE = "labels.txt"

Gives = Literal["classes", "tags", "objects", "label maps"]

_MODEL_TYPES = {
    "classes": "classifier",
    "tags": "multilabel_classifier",
    "objects": "detector",
    "label maps": "segmenter",
}
# By the number of axes that each output has. A count may be a scalar, which is taken for one.
_OBJECT_DECODINGS = {
    (2, 1): "foreign_boxes",
    (2, 1, 3): "foreign_masks",
    (1, 1, 1, 3): "foreign_masks_alone",
}
_ROW, _ROTATED_ROW = 6, 10  # a class, a score and the corners
_MOST_BYTES_OF_NAMES = 16 << 20


@dataclass(frozen=True)
class Description:
    """What an export's own file says."""

    tool: str
    model: str
    gives: Gives
    transforms: list[Entry]
    labels: list[str] | None = None
    names_file: str = NAMES_FILE
    """The name of a file in the folder that may hold the labels."""
    to_rgb: bool = True
    more: dict[str, object] = field(default_factory=dict)
    """Further keys of model.yml."""


def as_model_yml(said: Description, folder: Path) -> dict[str, object]:
    program = read_program(folder)
    decoding, count = _decoding(said.gives, program)
    labels = _labels(said, folder, count)
    if not (count := count or len(labels or ())):
        raise UnsupportedError(
            f"the names of its classes. Put them in {folder / NAMES_FILE}, one to a line, in the "
            "order of their ids"
        )
    transforms, size = said.transforms, program.fixed_size
    if size and all("Normalize" in entry for entry in transforms):
        transforms = [steps.resize("stretch", size), *transforms]  # or it would take no photo
    batch, channels = program.image.shape[:2]
    attributes = {
        "model_type": _MODEL_TYPES[said.gives],
        "num_classes": count,
        "labels": labels,
        "input_channel": channels if channels > 0 else 3,
        # Paddle does not hold a program to its size, and some exports rely on that.
        "fixed_input_shape": size if size == steps.final_size(transforms) else None,
    }
    return {
        "Model": said.model,
        "status": "Infer",
        "written_by": said.tool,
        "_Attributes": attributes,
        "Transforms": transforms,
        "TransformsMode": "RGB" if said.to_rgb else "BGR",
        "decoding": decoding,
        "export": {"format": FORMAT, "file": program.path.name},
        "variant": {"one_image": True} if batch == 1 else {},
        **said.more,
    }


def _decoding(gives: Gives, program: Program) -> tuple[str | None, int | None]:
    """The `decoding` that reads the program's outputs, and how many classes those show."""
    last, ranks = program.outputs[-1], tuple(len(output.shape) or 1 for output in program.outputs)
    if gives == "objects":
        return _object_decoding(program, ranks), None
    is_probability, decoding, count = last.made_by == "softmax", None, None
    if gives in ("classes", "tags") and ranks == (2,):
        decoding, count = (
            None if is_probability or gives == "tags" else "foreign_logits",
            last.shape[1],
        )
    elif gives == "label maps" and ranks == (4,) and last.is_float:
        decoding, count = None if is_probability else "foreign_logits", last.shape[1]
    elif gives == "label maps" and ranks == (3,) and not last.is_float:
        decoding, count = "foreign_ids", last.source_shape[1] if len(last.source_shape) == 4 else -1
    elif gives == "label maps" and [own.is_float for own in program.outputs] == [False, True]:
        decoding, count = "foreign_ids_and_scores", last.shape[-1]
    if count is None or (count == 1 and gives != "tags"):
        raise UnsupportedError(f"outputs of the shapes {program.shapes} to be read as {gives}")
    return decoding, count if count > 0 else None


def _object_decoding(program: Program, ranks: tuple[int, ...]) -> str:
    columns = program.outputs[0].shape[1] if ranks[0] == 2 else _ROW
    if columns == _ROTATED_ROW:
        raise UnsupportedError("rotated boxes to be read from another tool's network")
    if set(ranks) == {3}:
        raise UnsupportedError(
            "its own tool's post-processing, as it was exported without that or without NMS"
        )
    if ranks not in _OBJECT_DECODINGS or columns not in (_ROW, -1):
        raise UnsupportedError(f"outputs of the shapes {program.shapes} to be read as objects")
    return _OBJECT_DECODINGS[ranks]


def _labels(said: Description, folder: Path, count: int | None) -> list[str] | None:
    """A user's own list comes first, since a tool stores its default names unless told others."""
    if said.labels and count in (None, len(said.labels)) and not (folder / NAMES_FILE).is_file():
        return said.labels
    for path in (folder / name for name in (NAMES_FILE, said.names_file, "class_names.txt")):
        if path.is_file():
            names = _names_in(path)
            if count not in (None, len(names)):
                raise ModelError(
                    f"{path} has {len(names)} names. List the network's {count} there."
                )
            return names
    if said.labels:
        logging.warning_once(
            f"{folder} lists {len(said.labels)} names for a network of {count} classes, so its "
            f"classes go by their ids. {NAMES_FILE} in that folder would name them."
        )
    return None


def _names_in(path: Path) -> list[str]:
    """One to a line, either alone or, as PaddleClas has them, after its id."""
    lines = [line.strip() for line in read_text(path, _MOST_BYTES_OF_NAMES).splitlines()]
    lines = [line for line in lines if line and line != "__ignore__"]  # which LabelMe lists first
    parts = [line.split(maxsplit=1) for line in lines]
    by_id = {part[0]: part[1] for part in parts if len(part) == 2}
    ids = [str(number) for number in range(len(lines))]
    return [by_id[number] for number in ids] if by_id.keys() == set(ids) else lines
