"""Import this before `paddlex` 2.1, which was written for Paddle 2.2, to run it on Paddle 3.

It supplies `paddle.fluid`, the old calling convention of a few operators, and the old names of
NumPy. PaddleSlim is a mock, so nothing can be pruned or quantized. The process reaches no host.
"""

import collections
import collections.abc
import socket
import sys
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import paddle
from paddle import _C_ops
from paddle.io.dataloader.collate import default_collate_fn

ABSENT = "paddleslim", "paddleslim.analysis", "motmetrics", "motmetrics.math_util", "lap"
ABSENT += "colorama", "pkg_resources", "visualdl", "terminaltables"


def stay_offline(event, arguments):
    connects = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if connects or event == "socket.getaddrinfo":
        raise PermissionError("The oracle may not reach a host. Pass pretrain_weights=None.")


def with_attributes(operator, tensors):
    """Paddle 2's operators took their tensors, and then each attribute's name and its value."""

    def call(*arguments):
        rest = arguments[tensors:]
        return operator(*arguments[:tensors], **dict(zip(rest[::2], rest[1::2], strict=True)))

    return call


def multiclass_nms3(boxes, scores, counts, **given):
    order = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    return _C_ops.multiclass_nms3(boxes, scores, counts, *(given[key] for key in order.split()))


def matrix_nms(boxes, scores, **given):
    order = "score_threshold nms_top_k keep_top_k post_threshold use_gaussian gaussian_sigma"
    order += " background_label normalized"
    return _C_ops.matrix_nms(boxes, scores, *(given[key] for key in order.split()))


def roi_align(features, boxes, counts, **given):
    order = "pooled_height pooled_width spatial_scale sampling_ratio aligned"
    return _C_ops.roi_align(features, boxes, counts, *(given[key] for key in order.split()))


def generate_proposals(scores, deltas, size, anchors, variances, **given):
    order = "pre_nms_topN post_nms_topN nms_thresh min_size eta pixel_offset"
    values = (given[key] for key in order.split())
    return _C_ops.generate_proposals(scores, deltas, size, anchors, variances, *values)


def distribute_proposals(boxes, counts, _levels, _levels_again, **given):
    order = "min_level max_level refer_level refer_scale pixel_offset"
    values = (given[key] for key in order.split())
    parts, counts, restore = _C_ops.distribute_fpn_proposals(boxes, counts, *values)
    return parts, restore, counts


def add_fluid():
    operators = SimpleNamespace(
        yolo_box=with_attributes(paddle.vision.ops.yolo_box, 2),
        multiclass_nms3=with_attributes(multiclass_nms3, 3),
        matrix_nms=with_attributes(matrix_nms, 2),
        roi_align=with_attributes(roi_align, 3),
        generate_proposals_v2=with_attributes(generate_proposals, 5),
        distribute_fpn_proposals=with_attributes(distribute_proposals, 4),
    )
    checks = ("check_variable_and_dtype", "check_type", "check_dtype")
    contents = {
        "": {"core": SimpleNamespace(ops=operators)},
        # The eager branch serves tracing too, since Paddle 3 has one form of each operator.
        ".framework": {"Variable": paddle.Tensor, "in_dygraph_mode": lambda: True},
        ".layer_helper": {"LayerHelper": lambda *_, **__: None},
        ".data_feeder": dict.fromkeys(checks, lambda *_, **__: None),
        ".dataloader": {},
        ".dataloader.collate": {"default_collate_fn": default_collate_fn},
    }
    for part, names in contents.items():
        module = sys.modules[f"paddle.fluid{part}"] = ModuleType(f"paddle.fluid{part}")
        vars(module).update(names, __path__=[])


def allow_old_shapes():
    """The package predates tensors of no dimension."""
    concat, gather = paddle.concat, paddle.gather
    paddle.gather = lambda x, index, axis=None: gather(x, index.reshape([-1]), axis)
    paddle.concat = lambda x, *rest, **named: concat(
        [part.reshape([1]) if part.ndim == 0 else part for part in x], *rest, **named
    )
    paddle.Tensor.__int__ = paddle.Tensor.__index__ = lambda tensor: int(tensor.item())
    paddle.Tensor.__float__ = lambda tensor: float(tensor.item())


sys.addaudithook(stay_offline)
sys.modules.update({name: MagicMock() for name in ABSENT})
vars(np).update(int=int, float=float)
vars(collections).update(Sequence=collections.abc.Sequence, Iterable=collections.abc.Iterable)
add_fluid()
allow_old_shapes()
