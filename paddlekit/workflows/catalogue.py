"""The list of models, for `paddlekit models` and docs/models.md.

Building every network takes a minute, so their sizes are measured by `make models` and stored.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paddlekit import tasks
from paddlekit.io import atomic
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.models.base import BaseAPI
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.subclasses import accepts
from paddlekit.nn.flops import multiply_adds, parameter_count
from paddlekit.runtime import stack
from paddlekit.tasks.published import checkpoints
from paddlekit.tasks.zoo import families, model_classes, task_of
from paddlekit.weights.pretrained import Weights

_INTRODUCTION = """# Models

`make models` writes this page, and `paddlekit models` prints the same. Sizes are those of each
constructor's defaults. FLOPs are the multiply-adds of convolutions and linear layers for one square
image; an R-CNN's leave out the heads that run on each region. Accuracy is the publisher's own
figure, on ImageNet, COCO or Cityscapes, at its own input size. [Weights](weights.md)
says how they load.

A name under "predicts as" goes wherever a model folder does: `paddlekit predict DETR photo.jpg`.
A checkpoint's licence and the terms of the data that it was trained on are separate; read both.
"""


def _sizes_file(task_name: str) -> Path:
    return Path(tasks.__file__).parent / task_name / "families" / "sizes.json"


def stored_sizes() -> dict[str, dict[str, int]]:
    paths = filter(Path.exists, map(_sizes_file, tasks.NAMES))
    return {name: size for path in paths for name, size in json.loads(path.read_bytes()).items()}


def measure(model_class: type[BaseAPI]) -> dict[str, int]:
    side = task_of(model_class).recipe.published_size
    takes_shape = accepts(model_class, "input_shape")
    model = model_class(**{"input_shape": [side, side]} if takes_shape else {})  # type: ignore[arg-type]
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


def _described(
    weights: Mapping[str, Weights], model: type[BaseAPI] | None = None
) -> list[dict[str, Any]]:
    fields = ("licence", "address", "accuracy", "colour_order", "mean", "std")
    own = {name: entry.key for name, entry in checkpoints().items() if entry.kind is model}
    return [
        {
            "name": name,
            "source": record.repository,
            **{key: getattr(record, key) for key in fields},
            "data": record.data.name,
            "data_terms": record.data.terms,
            "predicts_as": [published for published, key in own.items() if key == name],
        }
        for name, record in weights.items()
    ]


def records() -> list[dict[str, Any]]:
    sizes = stored_sizes()
    return [
        {
            "name": name,
            "model_type": model.model_type,
            **sizes.get(name, {}),
            "weights": _described(model.weights, model),
        }
        for name, model in model_classes().items()
    ]


def _weight_cells(entry: dict[str, Any], linked: bool) -> list[str]:
    source = "[{source}]({address})".format(**entry) if linked else entry["source"]
    data = "{data}: {data_terms}".format(**entry)
    return [entry["name"], source, entry["licence"], data, entry["accuracy"] or ""]


def tables(linked: bool = False) -> tuple[list[list[str]], list[list[str]]]:
    """Tabulate the models with their own weights, and the backbones' weights that any takes."""
    columns = ["weights", "publisher", "licence", "trained on", "accuracy"]
    models = [["model", "type", "parameters", "GFLOPs", "predicts as", *columns]]
    for record in records():
        on_backbones = issubclass(model_classes()[record["name"]], OnBackbone)
        own = [e for e in record["weights"] if not on_backbones or e["name"] not in ALL_WEIGHTS]
        flops = f"{record.get('flops', 0) / 1e9:.2f} at {record.get('image_size')}"
        start = [
            record["name"],
            record["model_type"],
            f"{record.get('parameters', 0) / 1e6:.1f} M",
            flops,
        ]
        if not own:
            models.append([*start, "", "a backbone's", "", "", "", ""])
        for number, entry in enumerate(own):
            names = ", ".join(entry["predicts_as"])
            models.append([*([""] * 4 if number else start), names, *_weight_cells(entry, linked)])
    return models, [columns, *(_weight_cells(e, linked) for e in _described(ALL_WEIGHTS))]


def page() -> str:
    def markdown(rows: list[list[str]]) -> str:
        head, *body = rows
        return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))

    models, backbones = map(markdown, tables(linked=True))
    note = "Any detector, DeepLabv3p and PPLiteSeg take these as `backbone`. "
    note += "HRNet's other widths\nare for `seg.HRNet`."
    return f"{_INTRODUCTION}\n{models}\n## Backbones\n\n{note}\n\n{backbones}"


def main(page_path: str) -> None:
    for task_name in tasks.NAMES:
        sizes = {name: measure(model) for name, model in families(task_name).items()}
        lines = ",\n".join(f" {json.dumps(n)}: {json.dumps(size)}" for n, size in sizes.items())
        atomic.write_file(_sizes_file(task_name), f"{{\n{lines}\n}}\n".encode())
    atomic.write_file(tasks.PUBLISHED_NAMES_FILE, "".join(f"{n}\n" for n in checkpoints()).encode())
    atomic.write_file(Path(page_path), page().encode())
