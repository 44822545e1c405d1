"""Removes channels from a model, and proves the result against a masked copy."""

import numpy as np
import paddle

from paddlekit.errors import ModelError
from paddlekit.inference.export_graph import graph_for
from paddlekit.nn.flops import parameter_count
from paddlekit.nn.resizing import narrow_to
from paddlekit.pruning.channels import Channels
from paddlekit.pruning.prunable import Prunable
from paddlekit.runtime import logging
from paddlekit.weights.state import load_state, state_of

_TOLERANCE = 1e-3


def cut(model: Prunable, channels: Channels, removed: np.ndarray) -> None:
    """Remove channels from the model in place, and note its sizes before and after in its card."""
    network, whole, none = model.net, state_of(model.net), removed[:0]
    parameters, program = parameter_count(network), model.build_program(compile=False).test

    def outputs() -> list[np.ndarray]:
        raw = program.raw_for_testing()(channels.probe)
        return [tensor.numpy() for tensor in paddle.utils.flatten(raw)]

    with channels.masked(network, removed):
        expected, decoded = outputs(), program.run(channels.probe)
    kept = [
        (layer, dict(vars(layer)), dict(layer._parameters)) for layer in network.sublayers(True)
    ]
    try:
        state = channels.cut(whole, removed)
        narrow_to(network, {name: array.shape for name, array in state.items()})
        load_state(network, state, "The pruned network")
        for wanted, got in zip(expected, outputs(), strict=True):
            is_inner = model.decoder_class.chooses_candidates and wanted.shape != got.shape
            if not is_inner and not np.abs(wanted - got).max() <= _TOLERANCE * np.abs(wanted).max():
                raise ValueError("its outputs differ from those of a masked copy")
        if difference := graph_for(model.pipeline().decoder).output_mismatch(
            decoded, program.run(channels.probe)
        ):
            raise ValueError(f"against a masked copy it gives {difference}")
    except (ValueError, RuntimeError) as error:
        for layer, attributes, tensors in kept:
            vars(layer).update(attributes)
            layer._parameters.update(tensors)
        raise ModelError(
            "This network can't be pruned, and is left as it was. Its forward must take channel "
            f"counts from its tensors. The error: {' '.join(str(error).split())[:300]}"
        ) from error
    earlier = model.card.pruning
    first_flops = earlier.get("flops", [round(channels.flops(none))])[0]
    model.card.status = "Prune"
    model.card.pruning = {
        "flops": [first_flops, round(channels.flops(removed))],
        "parameters": [earlier.get("parameters", [parameters])[0], parameter_count(network)],
    }
    model.mark_weights_chosen()
    logging.info(
        f"Pruned to {channels.flops(removed) / channels.flops(none):.0%} of the FLOPs and "
        f"{parameter_count(network) / parameters:.0%} of the parameters."
    )
