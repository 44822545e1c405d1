"""Converts a saved Paddle program to ONNX.

paddle2onnx aborts its process on failure, so `convert` runs `main` in another one.
"""

import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from paddlekit.errors import ExportError, MissingDependencyError
from paddlekit.export.room import blaming_a_full_disk
from paddlekit.inference.saved_programs import narrow_doubles
from paddlekit.io import atomic
from paddlekit.io.native_paths import scratch_folder
from paddlekit.onnx_builder import all_nodes
from paddlekit.runtime import builds, logging, stack
from paddlekit.runtime.interpreter import python_command
from paddlekit.stored import folder as files

OLD_PROGRAM = "model.pdmodel"  # in the format of Paddle 1 and 2


def check_available() -> None:
    if obstacle := builds.onnx_export_obstacle():
        raise MissingDependencyError(obstacle)


def convert(program: Path, target: Path, opset: int) -> int:
    """Write `target` from `program` and the weights beside it. Returns the opset used.

    `program` must be in a `scratch_folder`.
    """
    check_available()
    weights = program.absolute().with_name(files.PROGRAM_WEIGHTS)
    with scratch_folder() as scratch, blaming_a_full_disk(scratch, weights):
        # Paddle rejects the narrowed program, so it exists only here.
        narrowed, used = scratch / files.PROGRAM, scratch / "opset"
        if program.exists():
            _write_narrowed(program, narrowed)
        else:
            narrowed = program.absolute().with_name(OLD_PROGRAM)
        command = python_command(__name__, narrowed, weights, target.absolute(), opset, used)
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=scratch,
            # Its own temporary files must be where it can open them too.
            env={**os.environ, "TMPDIR": str(scratch), "PYTHONIOENCODING": "utf-8"},
            check=False,
        )
        if not used.exists():  # which it writes last
            lines = (done.stdout + done.stderr).strip().splitlines()
            reasons = [line for line in lines if "ERROR" in line] or lines
            raise ExportError(
                f"paddle2onnx can't convert this network at opset {opset}, so nothing was written. "
                f"Its Paddle export needs no conversion. It said: {' '.join(reasons[-4:])[-600:]}"
            )
        used_opset = int(used.read_bytes())
    if used_opset != opset:
        logging.warning(f"This network needs opset {used_opset}, so that replaces opset {opset}.")
    return used_opset


def _write_narrowed(program: Path, target: Path) -> None:
    graph = json.loads(program.read_bytes())
    narrow_doubles(graph)  # which paddle2onnx would read as garbage, often without an error
    target.write_bytes(json.dumps(graph).encode())


def _translated(old: Path, folder: Path) -> tuple[str, str]:
    """An old program and its weights in the new format. paddle2onnx's own copy has doubles."""
    from paddle2onnx import convert as theirs

    paddle = stack.import_paddle()
    with paddle.pir_utils.OldIrGuard():
        runner = paddle.static.Executor(paddle.CPUPlace())
        loaded = paddle.static.load_inference_model(str(old.with_suffix("")), runner)[0]
    program, path = paddle.pir.translate_to_pir(loaded.desc), folder / files.PROGRAM
    theirs.load_parameter(program)
    theirs.save_program(program, str(path.with_suffix("")))
    _write_narrowed(path, path)
    return str(path), str(folder / files.PROGRAM_WEIGHTS)


def main(program: str, weights: str, target: str, opset: str, opset_file: str) -> None:
    gc.disable()  # this process is short, and a quarter of it would go to collecting
    import onnx
    import paddle2onnx

    if Path(program).name == OLD_PROGRAM:
        program, weights = _translated(Path(program), Path(opset_file).parent)
    # With any optimize_tool but None, paddle2onnx installs packages with pip.
    paddle2onnx.export(program, weights, target, opset_version=int(opset), optimize_tool=None)
    model = onnx.load(target, format="protobuf")
    # ONNX Runtime would print a warning for each constant that nothing reads.
    nodes = list(all_nodes(model.graph.node))
    graphs = [model.graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    used = {name for node in nodes for name in node.input}
    used |= {output.name for graph in graphs for output in graph.output}
    for constants, name_of in (
        (model.graph.initializer, lambda tensor: tensor.name),
        (model.graph.node, lambda node: node.output[0] if node.op_type == "Constant" else None),
    ):
        for index in reversed(range(len(constants))):
            name = name_of(constants[index])
            if name is not None and name not in used:
                del constants[index]
    onnx.save(model, target, format="protobuf")
    version = next(entry.version for entry in model.opset_import if not entry.domain)
    atomic.write_file(Path(opset_file), str(version).encode())
    gc.freeze()  # or Python collects once more as it ends
    if sys.platform == "win32":  # where unloading paddle2onnx crashes, which this skips
        os.kill(os.getpid(), signal.SIGTERM)
