"""For the scripts beside it, which make real exports with other tools and run those tools on them.

Each runs beside its tool's package, on Paddle 2.6 or 3, in a folder that holds `photos/`. For each
name in its arguments it writes the export to a folder, and the tool's own results to a .npz file.
"""

import socket
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

PHOTOS = sorted(map(str, Path("photos").glob("*")))
LABELS = ["ant", "bee", "007", "no", "stag beetle"]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def stay_offline(event, arguments):
    connects = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if connects or event == "socket.getaddrinfo":
        raise PermissionError("An oracle may not reach a host.")


sys.addaudithook(stay_offline)


def do_without(names):
    """Packages that a tool imports, and that neither its export nor its prediction uses."""
    sys.modules.update({name: MagicMock() for name in names.split()})


def allow_old_shapes(in_program):
    """Two of the packages predate tensors of no dimension.

    With `in_program`, Paddle 2.6 also saves a scalar with the shape [1], as those before 2.5 did.
    """
    import paddle

    def concat(x, *rest, concat=paddle.concat, **named):
        if isinstance(x, list | tuple):  # and not a traced list, which has no end
            x = [part.reshape([1]) if part.ndim == 0 else part for part in x]
        return concat(x, *rest, **named)

    paddle.concat = concat
    if in_program:
        paddle.set_flags({"FLAGS_set_to_1d": True})
    traced = paddle.static.Variable if paddle.__version__ < "3" else paddle.pir.Value
    for kind in () if in_program else (paddle.Tensor, traced):
        kind.__getitem__ = lambda x, at, get=kind.__getitem__: get(x, at) if x.ndim else x
    paddle.Tensor.__int__ = paddle.Tensor.__index__ = lambda tensor: int(tensor.item())


def calibrate(network, run, spreads=()):
    """Give BatchNorm the statistics of one run, and named last layers outputs of a set spread.

    With default random weights, every photo would get the same answer.
    """
    import paddle

    def to_spread(spread):
        def once(layer, inputs, output):
            if layer in done:
                return None
            done.append(layer)
            axes = [
                n for n in range(output.ndim) if n != (1 if output.ndim == 4 else output.ndim - 1)
            ]
            mean = output.mean(axes, keepdim=True)
            factor = spread / (output - mean).std()
            layer.weight.set_value(layer.weight * factor)
            if layer.bias is not None:
                layer.bias.set_value((layer.bias - mean.flatten()) * factor)
            return (output - mean) * factor

        return once

    done, hooks, kinds = [], [], (paddle.nn.BatchNorm, paddle.nn.BatchNorm2D)
    network.eval()
    for name, layer in network.named_sublayers():
        spread = next((value for part, value in dict(spreads).items() if part in name), None)
        if spread and isinstance(layer, paddle.nn.Conv2D | paddle.nn.Linear):
            layer.weight.set_value(paddle.randn(layer.weight.shape) * 0.01)
            hooks.append(layer.register_forward_post_hook(to_spread(spread)))
    norms = [layer for layer in network.sublayers() if isinstance(layer, kinds)]
    for layer in norms:  # Off the kinks of its ReLUs, a random network keeps rounding errors small.
        layer.bias.set_value(layer.bias + 1)
        layer._momentum, layer._use_global_stats, layer.training = 0.0, False, True
    with paddle.no_grad():
        run()
    for layer in norms:
        usual = False if isinstance(layer, paddle.nn.BatchNorm) else None
        layer._momentum, layer._use_global_stats, layer.training = 0.9, usual, False
    for hook in hooks:
        hook.remove()


def record(name, predict):
    """Save the arrays that `predict` gives for each photo."""
    found = {f"{key}{n}": a for n, photo in enumerate(PHOTOS) for key, a in predict(photo).items()}
    np.savez_compressed(f"{name}.npz", **found)


def names():
    return sys.argv[1:]
