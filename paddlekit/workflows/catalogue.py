"""The list of models, for `paddlekit models` and docs/models.md.

Building every network takes a minute, so their sizes are measured by `make models` and stored.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paddlekit import tasks
from paddlekit.loading import FINDER
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.models.base import BaseAPI
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.outlining.published import WEIGHTS as SAM_WEIGHTS
from paddlekit.outlining.published import name_of_size
from paddlekit.tasks.det.owlvit.published import WEIGHTS as FINDER_WEIGHTS
from paddlekit.tasks.published import checkpoints
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.pretrained import Weights


def sizes_file(task_name: str) -> Path:
    return Path(tasks.__file__).parent / task_name / "families" / "sizes.json"


def stored_sizes() -> dict[str, dict[str, int]]:
    paths = filter(Path.exists, map(sizes_file, tasks.NAMES))
    return {name: size for path in paths for name, size in json.loads(path.read_bytes()).items()}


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


def prompted_table(linked: bool = False) -> list[list[str]]:
    """Tabulate the models that are told what to find or to outline, and are never trained."""
    rows = [["model", "takes", "publisher", "licence", "trained on"]]
    sizes = {name_of_size(size): weights for size, weights in SAM_WEIGHTS.items()}
    for takes, weights in (
        ("words or crops", {FINDER: FINDER_WEIGHTS}),
        ("boxes or clicks", sizes),
    ):
        for name, *facts, _ in (_weight_cells(entry, linked) for entry in _described(weights)):
            rows.append([name, takes, *facts])
    return rows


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
