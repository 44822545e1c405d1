"""Lets the tests train in mixed precision on any CPU, though oneDNN needs AVX-512 for it.

The stand-in widens each bfloat16 tensor, runs the float32 primitive, and rounds its results. So
every tensor has its real type and rounding, and only oneDNN's own bfloat16 kernels are left out.
"""

import numpy as np
import paddle

from paddlekit.nn.cpu import onednn, precision
from paddlekit.nn.cpu.onednn import Binary, Layout, Primitive, Slice

_make, _call = Primitive.__init__, Primitive.__call__


def _widened(value):
    if isinstance(value, Binary):
        return value._replace(operand=_widened(value.operand))
    return value._replace(dtype=paddle.float32) if isinstance(value, Layout) else value


def _transposes(source, target):
    are_known = isinstance(source, Layout) and isinstance(target, Layout)
    return are_known and source.strides != target.strides


def _make_in_float32(self, name, arguments, inputs, outputs, then=(), preferred=""):
    self.declared = None
    # A reorder converts on any CPU. With only AVX2, one that also transposes is far too slow.
    if name == "reorder" and not _transposes(*arguments):
        return _make(self, name, arguments, inputs, outputs, then, preferred)
    operands = [step.operand for step in then if isinstance(step, Binary)]
    self.declared = [*inputs.values(), *operands, *outputs.values()]
    self.output_count = len(outputs)
    roles = ({role: _widened(layout) for role, layout in own.items()} for own in (inputs, outputs))
    wide = [_widened(argument) for argument in arguments]
    return _make(self, name, wide, *roles, [_widened(step) for step in then], preferred)


def _in_float32(tensor):
    """A bfloat16 is the upper half of a float32. oneDNN converts too, but slowly with only AVX2."""
    if tensor.dtype != paddle.bfloat16:
        return tensor
    wide = onednn.empty(tensor.shape)
    np.left_shift(onednn.view(tensor), 16, onednn.view(wide).view(np.uint32), dtype=np.uint32)
    return wide


def _round_into(tensor, wide):
    """To the nearest bfloat16, and to the even one of two that are as near."""
    bits = onednn.view(wide).view(np.uint32)
    onednn.view(tensor)[:] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def _call_in_float32(self, *tensors):
    if getattr(self, "declared", None) is None:
        return _call(self, *tensors)
    parts = [part if isinstance(part, Slice) else Slice(part, 0) for part in tensors]
    for (tensor, _), layout in zip(parts, self.declared, strict=True):
        assert layout is None or layout.dtype == tensor.dtype
    wide = {t.data_ptr(): _in_float32(t) for t, _ in parts}
    _call(self, *(Slice(wide[tensor.data_ptr()], start) for tensor, start in parts))
    for tensor, _ in parts[-self.output_count :]:
        if tensor.dtype == paddle.bfloat16:
            _round_into(tensor, wide[tensor.data_ptr()])
    return None


def give_bfloat16(monkeypatch):
    """Make this CPU pass for one with bfloat16. One that can compute in it uses its own kernels."""
    if not precision.is_possible():
        monkeypatch.setattr(Primitive, "__init__", _make_in_float32)
        monkeypatch.setattr(Primitive, "__call__", _call_in_float32)
    monkeypatch.setattr(precision, "_has", lambda instructions: True)
