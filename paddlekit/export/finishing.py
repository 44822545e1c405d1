"""The last steps of an ONNX export: float16, the end-to-end graph, and the file's metadata."""

import dataclasses
from pathlib import Path

import onnx

from paddlekit.errors import UsageError
from paddlekit.export import end_to_end as whole
from paddlekit.export.half import write_half
from paddlekit.export.metadata import describe
from paddlekit.export.records import keep_image_record
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.operating_point import RecallGoal
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.runners import OnnxRunner, RunnerOptions, open_onnx
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard


def check_wanted(decoder: Decoder, end_to_end: bool, half: bool) -> None:
    """Refuse now what would fail after the slow conversion."""
    card = decoder.card
    if card.is_end_to_end:
        raise UsageError("That export is end to end already. Export from its checkpoint instead.")
    if half and (card.status == "Quant" or card.export.get("half")):
        raise UsageError("half is for a float32 model. Export from its checkpoint instead.")
    if end_to_end:
        whole.check_possible(decoder)


def write_finished(
    source: Path,
    plain: Pipeline,
    card: ModelCard,
    target: Path,
    end_to_end: bool = False,
    half: bool = False,
    goal: RecallGoal | None = None,
) -> None:
    """Write the folder `target`. `source` is a checked file in a scratch folder.

    A `goal` sets the thresholds on the finished graph, since each of these steps moves the scores.
    """
    decoder = plain.decoder.with_card(card)
    if half:
        runner, halved = OnnxRunner(source, RunnerOptions()), source.with_name("in_half.onnx")
        write_half(source, halved, Pipeline(decoder, runner, plain.default_transforms))
        source, card = halved, dataclasses.replace(card, export={**card.export, "half": True})

    def finished(card: ModelCard) -> tuple[onnx.ModelProto, ModelCard]:
        model, own = onnx.load_from_string(source.read_bytes()), decoder.with_card(card)
        if not end_to_end:
            return model, card
        return whole.end_to_end(model, own), whole.end_to_end_card(card, own)

    def opened(card: ModelCard) -> Pipeline:
        model, final = finished(card)
        (trial := source.with_name("on_trial.onnx")).write_bytes(model.SerializeToString())
        reader = graph_for(decoder).end_to_end_decoder() if end_to_end else decoder
        runner = open_onnx(trial, final, RunnerOptions())
        transforms = None if end_to_end else plain.default_transforms
        return Pipeline(reader.with_card(final), runner, transforms)

    model, card = finished(goal.reach(card, opened).card if goal else card)
    describe(model, decoder, card)
    with files.writing_model_folder(target, card) as staging:
        (staging / card.export["file"]).write_bytes(model.SerializeToString())
    keep_image_record(card, target)
