"""All that the rest of paddlekit may ask about a task."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from paddlekit.export.exported import ExportedModel
from paddlekit.inference.decoder import Decoder
from paddlekit.preprocessing.transform_set import TransformSet
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.review import Review

if TYPE_CHECKING:
    from paddlekit.tasks.data import TaskData
    from paddlekit.tasks.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The readers and the recipe load on first use, so that a prediction needs neither."""

    name: str
    """The name that `--task` takes, which is also that of the task's folder."""
    decoders: Sequence[type[Decoder]]
    """A decoder for each kind of output that its models and exports give, the usual one first."""
    exported_model: type[ExportedModel]
    review: type[Review]
    """Reads an evaluation's details for reports and comparisons."""
    data_class: str
    """Its subclass of `TaskData`, as 'module:Class'."""
    recipe_class: str
    """Its subclass of `Recipe`, as 'module:Class'. Importing that loads Paddle."""
    learns_by_steps: bool = True
    """False if its models are `GradientFree`, and so have no epochs, teachers or pruning."""

    @property
    def model_type(self) -> str:
        return self.decoders[0].model_type

    @property
    def transforms(self) -> TransformSet:
        return self.decoders[0].transforms

    @property
    def data(self) -> "TaskData":
        return pkgutil.resolve_name(self.data_class)()

    @property
    def recipe(self) -> "type[Recipe]":
        return pkgutil.resolve_name(self.recipe_class)

    def decoder_for(self, card: ModelCard) -> Decoder:
        kind = next(kind for kind in self.decoders if kind.reads(card))
        if card.format_version == 0:
            kind.complete_paddlex_card(card)
        return kind(card)

    def __repr__(self) -> str:
        return f"<task {self.name}>"
