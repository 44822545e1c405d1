"""Edits a program that Paddle 2 saved, so that it means in Paddle 3 what it meant there."""

from pathlib import Path
from typing import Any

from paddlekit.stored.foreign.programs import old_program, old_tensor

_BEFORE_ANY_START = -(2**30)
_MAY_GIVE_SCALARS = (
    *("slice", "strided_slice", "squeeze2", "unstack", "unbind", "gather_nd", "size", "mean"),
    *("arg_max", "arg_min", "p_norm", "reduce_"),
)


def mended(path: Path) -> tuple[bytes, bool]:
    """The edited program, and whether it has loops or branches."""
    program = old_program(path.read_bytes())
    values = (own for block in program.blocks for own in block.vars)
    single = {own.name: own for own in values if list(old_tensor(own).dims) == [1]}
    for block in program.blocks:
        operators = []
        for operator in block.ops:
            if operator.type == "strided_slice":
                _keep_reversals(operator)
            operators += [operator, *_reshapes(operator, block, single)]
        del block.ops[:]
        block.ops.extend(operators)
    return program.SerializeToString(), len(program.blocks) > 1


def _keep_reversals(operator: Any) -> None:
    """Going backwards, a slice's end of -1 meant "to the start". Now it is the last item."""
    values = {own.name: own.ints for own in operator.attrs}
    for axis, (end, stride) in enumerate(zip(values["ends"], values["strides"], strict=False)):
        if end == -1 and stride < 0:
            values["ends"][axis] = _BEFORE_ANY_START


def _reshapes(operator: Any, block: Any, single: dict[str, Any]) -> list[Any]:
    """Until Paddle 2.5 a scalar had the shape [1], which later operators index or join."""
    reshapes = []
    outputs = operator.outputs if operator.type.startswith(_MAY_GIVE_SCALARS) else ()
    for names in (own.arguments for own in outputs if own.parameter in ("Out", "Y")):
        for place, name in enumerate(names):
            if name not in single:
                continue
            names[place] = f"{name}@scalar_{block.idx}_{len(block.vars)}"
            block.vars.add(name=names[place], type=single[name].type)
            reshape = type(operator)(type="reshape2")
            reshape.inputs.add(parameter="X", arguments=[names[place]])
            reshape.outputs.add(parameter="Out", arguments=[name])
            unused = block.vars.add(name=f"{names[place]}_shape", type=single[name].type)
            reshape.outputs.add(parameter="XShape", arguments=[unused.name])
            reshape.attrs.add(name="shape", type="INTS", ints=[1])
            reshapes.append(reshape)
    return reshapes
