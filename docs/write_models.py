"""Measures every model, and writes their sizes, their names and docs/models.md: `make models`."""

import json
from pathlib import Path

from paddlekit import tasks
from paddlekit.io import atomic
from paddlekit.models.base import BaseAPI
from paddlekit.models.subclasses import accepts
from paddlekit.nn.flops import multiply_adds, parameter_count
from paddlekit.runtime import stack
from paddlekit.tasks.published import checkpoints
from paddlekit.tasks.zoo import families, task_of
from paddlekit.workflows.catalogue import prompted_table, sizes_file, tables

PAGE = Path(__file__).with_name("models.md")
_INTRODUCTION = """# Models

`make models` writes this page, and `paddlekit models` prints the same. Sizes are those of each
constructor's defaults. FLOPs are the multiply-adds of convolutions and linear layers for one square
image; an R-CNN's leave out the heads that run on each region. Accuracy is the publisher's own
figure, on ImageNet, COCO or Cityscapes, at its own input size. [Weights](weights.md)
says how they load.

A name under "predicts as" goes wherever a model folder does: `paddlekit predict DETR photo.jpg`.
A checkpoint's licence and the terms of the data that it was trained on are separate; read both.
"""
_PROMPTED = """## Prompted models

These need no training. OWLViT finds what `--find` names, and SAM
[outlines boxes and points](outlines.md).
"""


def measure(model_class: type[BaseAPI]) -> dict[str, int]:
    side = task_of(model_class).recipe.published_size
    takes_shape = accepts(model_class, "input_shape")
    model = model_class(**{"input_shape": [side, side]} if takes_shape else {})
    program = model.build_program(compile=False).test
    if model.decoder_class.chooses_candidates:
        program = program.raw_for_testing()
    work = multiply_adds(
        model.net, lambda: program(stack.import_paddle().zeros([1, 3, side, side]))
    )
    return {
        "parameters": parameter_count(model.net),
        "flops": sum(work.values()),
        "image_size": side,
    }


def page() -> str:
    def markdown(rows: list[list[str]]) -> str:
        head, *body = rows
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))

    models, backbones = map(markdown, tables(linked=True))
    note = "Any detector, DeepLabv3p and PPLiteSeg take these as `backbone`. "
    note += "HRNet's other widths\nare for its classifiers and `seg.HRNet`."
    prompted = f"{_PROMPTED}\n{markdown(prompted_table(linked=True))}"
    return f"{_INTRODUCTION}\n{models}\n## Backbones\n\n{note}\n\n{backbones}\n{prompted}"


def main() -> None:
    for task_name in tasks.NAMES:
        sizes = {name: measure(model) for name, model in families(task_name).items()}
        lines = ",\n".join(f" {json.dumps(n)}: {json.dumps(size)}" for n, size in sizes.items())
        atomic.write_file(sizes_file(task_name), f"{{\n{lines}\n}}\n".encode())
    atomic.write_file(tasks.PUBLISHED_NAMES_FILE, "".join(f"{n}\n" for n in checkpoints()).encode())
    atomic.write_file(PAGE, page().encode())


if __name__ == "__main__":
    main()
