"""Published checkpoints that predict as they are, by name."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from paddlekit.errors import ModelError
from paddlekit.io import atomic
from paddlekit.io.storage import caches
from paddlekit.io.storage.home import cache_folder
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.models.base import BaseAPI
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.runtime import logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.pretrained import Weights


class Published(NamedTuple):
    kind: type[BaseAPI]
    arguments: dict[str, Any]
    key: str  # in the class's `weights`

    @property
    def record(self) -> Weights:
        return self.kind.weights[self.key]

    def untrained(self) -> BaseAPI:
        """The model with its classes and its publisher's transforms. No network is built yet."""
        record, decoder = self.record, self.kind.decoder_class
        count = len(record.data.classes) + decoder.first_class
        model = self.kind(count, **self.arguments)
        decoder(model.card).learn_labels(record.data.classes)
        known = decoder.transforms
        # Loading the weights fits them to the task's usual order of colours.
        model.test_transforms = known.build(record.transforms, known.plain().to_rgb)
        return model


def _name_of(entry: Published, is_first_source: bool) -> str:
    family, (source, _, form) = entry.kind.__name__, entry.key.partition(" for ")
    presets = (name for name, preset in entry.kind.presets.items() if preset == entry.arguments)
    form = form.replace(" with ", "-").replace(" without ", "-no")
    name = next(presets, form if form.startswith(family) else f"{family}-{form}".rstrip("-"))
    return name if is_first_source else f"{name}-{source}"


@functools.cache
def checkpoints() -> dict[str, Published]:
    """List the checkpoints by name. A family's own name stands for its default or first form."""
    found: dict[str, Published] = {}
    for family, kind in model_classes().items():
        own = [
            Published(kind, kind.published_arguments(key.partition(" for ")[2]), key)
            for key, record in kind.weights.items()
            if record.data.classes and not (issubclass(kind, OnBackbone) and key in ALL_WEIGHTS)
        ]
        if not own:
            continue
        source = own[0].key.partition(" for ")[0]
        usual = kind().published_weights(source)  # type: ignore[call-arg]
        found[family] = next((entry for entry in own if entry.record is usual), own[0])
        found.update({_name_of(e, e.key.partition(" for ")[0] == source): e for e in own})
    return found


def checkpoint_folder(name: str) -> Path:
    """Return that checkpoint as a model folder in the cache, fetching and converting it once."""
    entry, folder = checkpoints()[name], cache_folder("published") / name
    model = entry.untrained()
    if not _holds(folder, model.card):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not _holds(folder, model.card):  # another process may have had the lock first
                model.net_initialize(entry.key.partition(" for ")[0])
                model.save_model(folder)
    caches.hold(folder)
    converted = [card.parent for card in folder.parent.glob(f"[!.]*/{files.CARD}")]
    caches.trim("published", converted, _drop)
    record = entry.record
    logging.info(
        f"{name} is {record.name} (licence {record.licence}), trained on {record.data.name} "
        f"({record.data.terms})."
    )
    return folder


def _drop(folder: Path) -> None:
    if not files.edited_files(folder):
        atomic.remove_folder(folder, files.CHECKPOINT_FILES)


def _holds(folder: Path, wanted: ModelCard) -> bool:
    try:
        card = files.open_model_folder(folder)[1]
    except ModelError:
        return False
    fields = "model", "init_params", "labels", "transforms"
    return all(getattr(card, name) == getattr(wanted, name) for name in fields)
