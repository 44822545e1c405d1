"""Runs an export beside the network that it came from."""

from collections.abc import Iterator

import numpy as np

from paddlekit.errors import ExportError
from paddlekit.inference.decoder import Decoder, Runner
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.probes import other_size, probe_batch
from paddlekit.runtime.memory import is_out_of_memory


def _probe_batches(decoder: Decoder, size: tuple[int, int]) -> Iterator[np.ndarray]:
    card = decoder.card
    # The first size comes again at the end: some faults show only after the size has changed.
    second = size if card.fixed_input_shape else other_size(size)
    for count, batch_size in ((1, size), (2, second), (3, size)):
        is_alone = decoder.takes_one_image or card.takes_one_image
        yield probe_batch(1 if is_alone else count, batch_size, card.input_channel)


def verify(decoder: Decoder, size: tuple[int, int], reference: Runner, exported: Runner) -> None:
    """Raise ExportError unless both give the same outputs."""
    for images in _probe_batches(decoder, size):
        expected = reference(images)
        if not all(np.isfinite(output).all() for output in expected):
            raise ExportError("The network itself gives NaN, so nothing was exported. Retrain it.")
        try:
            actual = exported(images)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise ExportError(
                f"The export fails on an input of shape {images.shape}, so nothing was written. "
                f"If the network takes one size only, set fixed_input_shape. The error: {error}"
            ) from error
        wanted, got = ([array.shape for array in outputs] for outputs in (expected, actual))
        fixed = 2 if decoder.chooses_candidates else 0  # their number may differ
        is_alike = [shape[fixed:] for shape in got] == [shape[fixed:] for shape in wanted]
        difference = (
            graph_for(decoder).output_mismatch(expected, actual)
            if is_alike
            else f"{got} instead of {wanted}"
        )
        if difference:
            raise ExportError(
                f"On an input of shape {images.shape} the export gives {difference}, so nothing "
                "was written. A layer does not convert correctly; try the other export format."
            )
