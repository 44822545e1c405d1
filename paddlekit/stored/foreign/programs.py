"""Finds an export's Paddle program, and reads what it takes and gives without running it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.errors import ModelError
from paddlekit.runtime import checks, stack

OLD_SUFFIX = ".pdmodel"  # Paddle 2's format
WEIGHTS_SUFFIX = ".pdiparams"
SIZE_INPUTS = ("im_shape", "scale_factor")

_USUAL_STEMS = ("inference", "model")
_PASSING_ON = ("scale", "assign", "share_data_")  # which saving puts before each output
_UNSAFE = {"py_func", "run_program", "read_file", "save", "save_combine", "load", "load_combine"}
_OLD_FLOATS = (4, 5, 6, 22)  # the codes of float16, float32, float64 and bfloat16


class Tensor(NamedTuple):
    shape: tuple[int, ...]  # -1 for a side that varies
    is_float: bool
    made_by: str = ""
    """The operator whose result it is."""
    source_shape: tuple[int, ...] = ()
    """The shape of that operator's first input."""


class Program(NamedTuple):
    path: Path
    image: Tensor
    outputs: list[Tensor]

    @property
    def fixed_size(self) -> list[int] | None:
        """The only [width, height] that it was exported for, if there is one."""
        height, width = self.image.shape[2:]
        return [width, height] if min(width, height) > 0 else None

    @property
    def shapes(self) -> str:
        return ", ".join(str(list(output.shape)) for output in self.outputs)


class _Graph(NamedTuple):
    inputs: dict[str, Tensor]
    outputs: list[Tensor]
    operators: set[str]


def programs_in(folder: Path) -> list[Path]:
    """The programs that have their weights beside them, the usual names and newer format first."""
    weights = sorted(
        folder.glob(f"*{WEIGHTS_SUFFIX}"), key=lambda path: (path.stem not in _USUAL_STEMS, path)
    )
    places = (path.with_suffix(suffix) for path in weights for suffix in (".json", OLD_SUFFIX))
    return [path for path in places if path.is_file()]


def read_program(folder: Path) -> Program:
    if not (paths := programs_in(folder)):
        raise ModelError(
            f"{folder} lacks its network: a .json or {OLD_SUFFIX} file, and a {WEIGHTS_SUFFIX} "
            "file of the same name. Copy the whole exported folder."
        )
    path = paths[0]
    graph = _read_graph(path)
    if unsafe := sorted(graph.operators & _UNSAFE):
        raise ModelError(
            f"{path} has the operator {unsafe[0]}, which reaches outside the network, so it is "
            "not run. Export the model again with its own tool."
        )
    others = [own for name, own in graph.inputs.items() if name not in SIZE_INPUTS]
    if [len(own.shape) for own in others] != [4]:
        raise ModelError(
            f"{path} takes {checks.first_few(graph.inputs)}, and paddlekit opens only networks "
            "that take one image. Run it with its own tool."
        )
    return Program(path, others[0], graph.outputs)


def _read_graph(path: Path) -> _Graph:
    read = _old_graph if path.suffix == OLD_SUFFIX else _new_graph
    damaged = f"{path} is not a whole Paddle program. Copy or export the model again."
    try:
        graph = read(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(damaged) from error
    if not graph.outputs:
        raise ModelError(damaged)
    return graph


def _result(operator: str, source: Tensor | None, shape: list[int], is_float: bool) -> Tensor:
    if source and operator in _PASSING_ON:
        return source
    return Tensor(tuple(shape), is_float, operator, source.shape if source else ())


def _operators(holder: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Those of a program in JSON, with the ones in its branches and loops."""
    for region in holder.get("regions", ()):
        for block in region["blocks"]:
            for operator in block["ops"]:
                yield operator
                yield from _operators(operator)


def _new_graph(data: bytes) -> _Graph:
    inputs, outputs, names, values = {}, {}, set(), dict[int, Tensor]()
    for operator in _operators(json.loads(data)["program"]):
        if (name := operator["#"].rpartition(".")[2]) == "p":  # a parameter
            continue
        names.add(name)
        source = next((values.get(own["%"]) for own in operator.get("I", ())), None)
        for own in operator.get("O", ()):
            if own["TT"]["#"] == "0.t_dtensor":
                kind, shape = own["TT"]["D"][:2]
                values[own["%"]] = _result(name, source, shape, "f" in kind["#"])
        if name in ("data", "feed", "fetch"):
            attributes = {own["N"]: own["AT"]["D"] for own in operator["A"]}
            if name == "fetch":
                outputs[attributes["col"]] = values[operator["I"][0]["%"]]
            else:
                inputs[attributes["name"]] = values[operator["O"][0]["%"]]
    return _Graph(inputs, [outputs[place] for place in sorted(outputs)], names)


def old_program(data: bytes) -> Any:
    """Paddle's protobuf message for a .pdmodel file."""
    program = stack.import_paddle().base.proto.framework_pb2.ProgramDesc()
    try:
        program.ParseFromString(data)
    except Exception as error:  # protobuf's own, which is no dependency of ours
        raise ValueError(str(error)) from error
    return program


def old_tensor(variable: Any) -> Any:
    """Its type and shape, which are in a field that Paddle's versions name differently."""
    return getattr(variable.type, variable.type.DESCRIPTOR.fields_by_number[3].name).tensor


def _old_graph(data: bytes) -> _Graph:
    program = old_program(data)
    inputs, outputs, values = {}, {}, dict[str, Tensor]()
    types = {own.name: old_tensor(own) for own in program.blocks[0].vars}
    for operator in program.blocks[0].ops:
        given = [name for own in operator.inputs if own.parameter == "X" for name in own.arguments]
        source = next(map(values.get, given), None)
        made = [name for own in operator.outputs for name in own.arguments if name in types]
        for name in made:
            is_float = types[name].data_type in _OLD_FLOATS
            values[name] = _result(operator.type, source, types[name].dims, is_float)
        if operator.type == "feed":
            inputs[made[0]] = values[made[0]]
        elif operator.type == "fetch":
            place = next(own.i for own in operator.attrs if own.name == "col")
            outputs[place] = values[given[0]]
    names = {operator.type for block in program.blocks for operator in block.ops}
    return _Graph(inputs, [outputs[place] for place in sorted(outputs)], names)
