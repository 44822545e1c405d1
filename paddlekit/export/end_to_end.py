"""Puts a model's transforms and post-processing into its ONNX graph, and checks both."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from paddlekit.errors import ExportError, UsageError
from paddlekit.inference.decoder import Decoder, Runner
from paddlekit.inference.end_to_end import PAIR_SWAPPED, TILES, input_type, is_colour_pair
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.probes import texture
from paddlekit.inference.runners import OnnxRunner, RunnerOptions
from paddlekit.inference.scales import usual_images
from paddlekit.io import native_paths
from paddlekit.io.imaging.images import BAND_ORDERS
from paddlekit.onnx_builder import OPSET, Graph, Value, all_nodes, element_type, needed
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.transform_set import USERS_STEP
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample

_INNER = "network/"
_LEEWAY = 1.5 / 255  # Pillow rounds to 8 bits, in an order that depends on its version
# Each has prime sides, so that no scaled side falls on a half, which may round either way.
_PROBE_SIZES = ((641, 479), (173, 331))
_SIDES_IN_A_PROBE = ((2.1, 1.3), (0.7, 0.6))  # several windows, and less than one
_LONGEST_TEXTURE = 1021  # which is made in float, so a larger photo repeats it


def _chain(decoder: Decoder) -> Chain:
    card = decoder.card
    if not card.transforms:
        raise UsageError("This model stores no transforms, so it has no end-to-end form.")
    for own in (entry[USERS_STEP] for entry in card.transforms if USERS_STEP in entry):
        raise UsageError(
            f"Your own step {own['name']} can't go into an ONNX graph. Export without end_to_end."
        )
    chain = decoder.transforms.build(card.transforms, card.to_rgb)
    return decoder.transforms.arranged_copy(card, chain, "test")


def check_possible(decoder: Decoder) -> None:
    """Raises UsageError if the model has no end-to-end form, before the slow conversion."""
    graph_for(decoder).end_to_end_decoder()
    card = decoder.card
    _prepared(Value(Graph(), "image", input_type(card)), decoder)
    if (card.input_channel in BAND_ORDERS[card.band_order]) != (card.input_channel == 3):
        logging.warning(
            "This model read TIFFs' first three bands in reverse, compared with photos. Give the "
            "end-to-end export a TIFF's bands likewise."
        )


def _prepared(image: Value, decoder: Decoder) -> GraphPicture:
    card, chain = decoder.card, _chain(decoder)
    unit = 1 / 257 if image.dtype == np.uint16 and chain.expects_8_bits() else 1.0
    reverses = card.input_channel == 3 and not card.to_rgb
    image = image.take(PAIR_SWAPPED, 2) if is_colour_pair(card) else image
    picture = GraphPicture.of(image, card.input_channel, reverses, unit)
    picture = dataclasses.replace(picture, is_window=bool(card.recipe.get("tile")))
    for step in chain.transforms:
        picture = step.into_graph(picture)  # type: ignore[union-attr]
    return picture


def _assembled(
    network: onnx.ModelProto, decoder: Decoder, shows_inside: bool = False
) -> onnx.ModelProto:
    """Joins the transforms, the network and the decoding into one ONNX model.

    With `shows_inside`, the photo is one window, and the network's own input and outputs follow
    the results.
    """
    graph, card, own, inside = Graph(), decoder.card, graph_for(decoder), list[Value]()

    def look(pixels: Value) -> tuple[list[Value], GraphPicture]:
        picture = _prepared(pixels, decoder)
        batch = picture.planes().unsqueeze(0)
        inside.extend([batch, *graph.inline(network.graph, batch)])
        return [output.take(0) for output in inside[1:]], picture

    photo = Value(graph, "image", input_type(card))
    results = own.results(*look(photo)) if shows_inside else own.photo_results(photo, look)
    graph.nodes += [helper.make_node("Identity", [v.name], [name]) for name, v in results.items()]
    shapes = own.output_shapes()
    outputs = [_typed(name, v.dtype, shapes.get(name, ["count"])) for name, v in results.items()]
    if shows_inside:
        outputs += [_typed(value.name, value.dtype, None) for value in inside]
    graph.nodes = needed(graph.nodes, (output.name for output in outputs))
    read = {name for node in all_nodes(graph.nodes) for name in node.input}
    constants = [
        numpy_helper.from_array(a, name) for name, a in graph.constants.items() if name in read
    ]
    image = _typed("image", input_type(card), ["height", "width", card.input_channel])
    whole = helper.make_graph(
        graph.nodes, card.model, [image], outputs, [*graph.weights, *constants]
    )
    return helper.make_model(
        whole, opset_imports=network.opset_import, ir_version=network.ir_version
    )


def _typed(name: str, dtype: DTypeLike, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def _probe_photo(card: ModelCard, size: tuple[int, int]) -> np.ndarray:
    low, high = card.pixel_range or (0, 255)
    width, height = np.minimum(size, _LONGEST_TEXTURE).tolist()
    noise = texture(np.random.default_rng(size), width, height, card.input_channel)
    pixels = (low + noise * ((high - low) / 255)).astype(input_type(card))
    return np.pad(pixels, ((0, size[1] - height), (0, size[0] - width), (0, 0)), "reflect")


def _as_decoded(photo: np.ndarray, card: ModelCard) -> np.ndarray:
    if is_colour_pair(card):
        return photo[..., PAIR_SWAPPED]
    return photo[..., ::-1] if photo.shape[2] == 3 else photo


def _refuse_any(difference: str | None, photo: np.ndarray) -> None:
    if difference:
        raise ExportError(
            f"On a photo of {photo.shape[1]}x{photo.shape[0]} the end-to-end graph gives "
            f"{difference}, so nothing was written. Export without end_to_end."
        )


def _runner(model: onnx.ModelProto) -> Runner:
    with native_paths.scratch_folder() as scratch:
        (path := scratch / "whole.onnx").write_bytes(model.SerializeToString())
        return OnnxRunner(path, RunnerOptions())


def _check(network: onnx.ModelProto, decoder: Decoder) -> None:
    """Compares the graph's transforms, and then its decoding, with their NumPy versions.

    The decoder gets the graph's own raw outputs, so that rounding reorders nothing.
    """
    run = _runner(_assembled(network, decoder, shows_inside=True))
    final, chain = graph_for(decoder).end_to_end_decoder(), _chain(decoder)
    count, rng = len(final.output_names), np.random.default_rng(0)
    for photo in (_probe_photo(decoder.card, size) for size in _PROBE_SIZES):
        outputs = run(photo)
        sample, (batch, *raw) = chain.load(_as_decoded(photo, decoder.card), rng), outputs[count:]
        prepared, wanted = batch[0].transpose(1, 2, 0), sample.image
        is_alike = (
            prepared.shape == wanted.shape
            and np.mean(np.abs(prepared - wanted) > _LEEWAY * np.ptp(wanted)) < 0.02
        )
        difference = None if is_alike else "another input to the network"
        difference = difference or graph_for(decoder).result_mismatch(
            decoder.select(decoder.result([part[0] for part in raw], sample), 10**9, "model"),
            final.result(outputs[:count], Sample.of(photo)),
        )
        _refuse_any(difference, photo)
    if graph_for(decoder).tiling != "never":
        _check_windows(network, decoder, lambda pixels: run(pixels)[:count])


def _check_windows(network: onnx.ModelProto, decoder: Decoder, one_window: Runner) -> None:
    """Compares the graph's windows, and how it joins them, with the Python pipeline's.

    That runs the graph of `one_window`, so that both get the same rows from each window.
    """
    card, own, run = decoder.card, graph_for(decoder), _runner(_assembled(network, decoder))
    final = own.end_to_end_decoder().with_card(end_to_end_card(card, decoder))
    final = final.with_card(dataclasses.replace(graph_for(final).with_one_look(), pixel_range=None))
    if side := card.recipe.get("tile"):
        sizes = [(int(side * x), int(side * y)) for x, y in _SIDES_IN_A_PROBE]
    else:
        usual = usual_images(card)
        assert usual is not None
        sizes = [(usual.long_side, usual.short_side)]
        # On noise, the choice of a scale is a matter of rounding. It must only be made.
        run(_probe_photo(card, (2 * usual.longest_side, usual.short_side)))
    for photo in (_probe_photo(card, size) for size in sizes):
        (expected,) = Pipeline(final, one_window).results([_as_decoded(photo, card)], Query())
        found = final.select(final.result(run(photo), Sample.of(photo)), 10**9, "model")
        _refuse_any(own.result_mismatch(expected, found), photo)


def end_to_end(network: onnx.ModelProto, decoder: Decoder) -> onnx.ModelProto:
    """The ONNX model `network`, from a photo to its results. It uses up `network`."""
    if next(entry.version for entry in network.opset_import if not entry.domain) != OPSET:
        raise UsageError(f"An end-to-end export has opset {OPSET}. Leave the opset out.")
    onnx.compose.add_prefix(network, _INNER, inplace=True)
    # A generated photo has no objects. Without thresholds there are still rows to compare.
    _check(network, decoder.with_card(graph_for(decoder).without_thresholds()))
    return _assembled(network, decoder)


def end_to_end_card(card: ModelCard, decoder: Decoder) -> ModelCard:
    own = graph_for(decoder)
    names = {
        "test_inputs": [["image", "image"]],
        "test_outputs": [[name, name] for name in own.end_to_end_names()],
    }
    export = {**card.export, "end_to_end": True, TILES: own.tiling, **own.export_notes()}
    final = own.end_to_end_decoder()
    return dataclasses.replace(card, decoding=final.decoding, inputs_outputs=names, export=export)
