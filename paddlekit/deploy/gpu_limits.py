"""Limits for a saved program's suppression that Paddle's GPU kernel accepts."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ANY_NUMBER_OF_BOXES = 4097
"""On a GPU, `multiclass_nms3` refuses fewer boxes than its `nms_top_k`, unless that is at least
this. Then it copies them to the CPU's kernel, which takes any number."""


def _raise_limits(node: Any) -> bool:
    """Whether any changed. Ours never get more boxes than their limit, so results stay the same."""
    if isinstance(node, list):
        return sum(map(_raise_limits, node)) > 0
    if not isinstance(node, dict):
        return False
    if node.get("#") != "1.multiclass_nms3":
        return _raise_limits(list(node.values()))
    limit = next(attribute["AT"] for attribute in node["A"] if attribute["N"] == "nms_top_k")
    if not 0 <= limit["D"] < ANY_NUMBER_OF_BOXES:
        return False
    limit["D"] = ANY_NUMBER_OF_BOXES
    return True


@contextlib.contextmanager
def fit_for_gpu(program: Path) -> Iterator[Path]:
    """An R-CNN's program, or a temporary copy if it is an early export with lower limits."""
    graph = json.loads(program.read_bytes())
    if not _raise_limits(graph):
        yield program
        return
    with tempfile.TemporaryDirectory(prefix="paddlekit-") as scratch:
        copy = Path(scratch, program.name)
        copy.write_text(json.dumps(graph), "utf-8")
        yield copy
