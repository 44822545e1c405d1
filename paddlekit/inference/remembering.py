"""Keeps a network's outputs, for work that predicts the same images again at other thresholds."""

import hashlib

import numpy as np

from paddlekit.inference.decoder import Outputs, Runner

_MOST_BYTES = 2**29


class RememberingRunner:
    """Runs the network once for each batch, for as many batches as there is room for."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._room = runner, _MOST_BYTES
        self._kept: dict[tuple[object, ...], Outputs] = {}

    def __call__(self, *inputs: np.ndarray) -> Outputs:
        key = tuple(
            (a.shape, hashlib.sha256(np.ascontiguousarray(a).data).digest()) for a in inputs
        )
        if key in self._kept:
            return self._kept[key]
        outputs = self._runner(*inputs)
        if (size := sum(output.nbytes for output in outputs)) <= self._room:
            # A runner may reuse its buffers for the next batch.
            self._kept[key], self._room = [output.copy() for output in outputs], self._room - size
        return outputs
