"""Edits a copy of a saved Paddle program, for a reader that can't take it as it is."""

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from paddlekit.errors import ModelError
from paddlekit.io.native_paths import scratch_folder

Graph = dict[str, Any]  # model.json's content, or any object within it

ANY_NUMBER_OF_BOXES = 4097
"""On a GPU, `multiclass_nms3` refuses fewer boxes than its `nms_top_k`, unless that is at least
this. Then it copies them to the CPU's kernel, which takes any number."""

_INTERPOLATIONS = [f"{k}_interp" for k in ("nearest", "linear", "bilinear", "bicubic", "trilinear")]
DOUBLE_ATTRIBUTE_OPERATORS = frozenset(
    ["leaky_relu", "group_norm", "pad3d", "softplus", "logit", *_INTERPOLATIONS]
)
"""Paddle 3.3 stores their float attributes as doubles, which earlier readers don't expect."""

_FORMAT_OF_PADDLE = {"3.1": 2, "3.2": 3}  # the newest that each reads
_NEWEST_FORMAT = 4  # Paddle 3.3's


def _dictionaries(node: object) -> Iterator[Graph]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _dictionaries(item)


def _operators(graph: Graph, names: Collection[str]) -> list[Graph]:
    tags = [f"1.{name}" for name in names]
    return [node for node in _dictionaries(graph) if node.get("#") in tags]


def _retype(attributes: object, old: str, new: str) -> None:
    for value in _dictionaries(attributes):
        if value.get("#") == f"0.a_{old}":
            value["#"] = f"0.a_{new}"


def narrow_doubles(graph: Graph) -> None:
    for operator in _operators(graph, DOUBLE_ATTRIBUTE_OPERATORS):
        _retype(operator["A"], "f64", "f32")


def _undo_format_3(graph: Graph) -> None:
    for operator in _operators(graph, ["kthvalue"]):
        _retype(operator["A"], "i64", "i32")
    for operator in _operators(graph, ["repeat_interleave", "repeat_interleave_with_tensor_index"]):
        operator["A"] = [entry for entry in operator["A"] if entry["N"] != "output_size"]


def _downgrade(graph: Graph, readable: int, path: Path) -> bool:
    """Paddle upgrades older programs but not the reverse, and Windows installs an older Paddle."""
    written = graph["base_code"]["version"]
    if written <= readable:
        return False
    if written > _NEWEST_FORMAT:
        raise ModelError(
            f"{path} was written by a later Paddle than this one. Upgrade Paddle, or "
            "export its checkpoint again here."
        )
    narrow_doubles(graph)
    if readable < 3:
        _undo_format_3(graph)
    graph["base_code"]["version"] = readable
    return True


def _raise_nms_limits(graph: Graph) -> bool:
    """Early R-CNN exports have lower ones. They never get more boxes, so results stay the same."""
    limits = [
        entry["AT"]
        for operator in _operators(graph, ["multiclass_nms3"])
        for entry in operator["A"]
        if entry["N"] == "nms_top_k" and 0 <= entry["AT"]["D"] < ANY_NUMBER_OF_BOXES
    ]
    for limit in limits:
        limit["D"] = ANY_NUMBER_OF_BOXES
    return bool(limits)


@contextlib.contextmanager
def fitted(program: Path, paddle_version: str, on_gpu: bool = False) -> Iterator[Path]:
    """`program`, or a temporary copy that this Paddle can run on that device."""
    readable = _FORMAT_OF_PADDLE.get(".".join(paddle_version.split(".")[:2]))
    graph = json.loads(program.read_bytes()) if readable or on_gpu else {}
    changes = readable and _downgrade(graph, readable, program), on_gpu and _raise_nms_limits(graph)
    if not any(changes):
        yield program
        return
    with scratch_folder() as scratch:
        (scratch / program.name).write_bytes(json.dumps(graph).encode())
        yield scratch / program.name
