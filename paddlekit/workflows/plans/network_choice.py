"""Builds the model for a plan, and finds pretrained weights that can be had for it."""

import functools
from dataclasses import dataclass

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.engine.start import Start
from paddlekit.errors import UsageError
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.subclasses import accepts
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows.plans.fallback import RESNETS, first_reachable, whole_model
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.task_choice import Family, family_of


@dataclass(frozen=True)
class Builder:
    request: FolderRequest
    start: Start
    task: TaskSpec
    recipe: Recipe
    family: Family | None
    image_size: int

    def build(self, other: str | None = None) -> BaseAPI:
        """`other` names a network to use instead of the recipe's first choice."""
        family, backbone = self.family, self.request.backbone
        if other and self.recipe.varies_backbone:
            backbone = other
        elif other:
            family = family_of(other, self.task)
        family = family or family_of(self.recipe.model or self.recipe.model_name(), self.task)
        if isinstance(family.model, BaseAPI):
            if backbone is not None:
                raise UsageError(
                    f"That {family.name} has its backbone already. Leave backbone out."
                )
            return family.model
        if backbone is not None and not accepts(family.model, "backbone"):
            raise UsageError(
                f"{family.name} has no choice of backbone. Leave backbone out, or name the "
                f"network as the model: --model {backbone}."
            )
        count = len(self.recipe.data.labels) + family.model.decoder_class.first_class
        arguments = {**self._arguments(family.model, backbone), **family.arguments}
        return family.model(**{**arguments, "num_classes": count})  # type: ignore[arg-type]

    def _arguments(self, model: type[BaseAPI], backbone: str | None) -> dict[str, object]:
        parent = self.start.parent
        if self.start.resumed and parent and parent.model == model.__name__:
            return {**parent.init_params, **({"backbone": backbone} if backbone else {})}
        recipe, found, size = self.recipe, self.recipe.data, self.image_size

        def dataset() -> Dataset:
            entries = found.splits["train"]
            whole = self.task.data.dataset(found, entries, recipe.eval_transforms(size))
            return whole.in_windows(WindowSampling(side)) if (side := recipe.tile_size()) else whole

        recipe.check_image_size(size)
        fitting = Fitting(size, recipe.kind == "cpu", backbone, True, dataset)
        arguments = recipe.model_arguments(model, fitting, self.request.weights)
        if recipe.channels != arguments.get("input_channel", 3):
            arguments["input_channel"] = recipe.channels
        return arguments

    def with_weights(self) -> tuple[BaseAPI, str | None]:
        """The model, and the name of its weights if the recipe has chosen them."""
        build = functools.cache(self.build)
        network = self.recipe.tried.model if self.recipe.tried else build(None)
        is_chosen = self.start.resumed or "pretrain_weights" in self.request.settings
        if is_chosen or network.has_weights:
            return network, None
        if self.recipe.varies_backbone:
            named = self.request.backbone or (self.family and self.family.arguments.get("backbone"))
            is_named = bool(named) or network is self.request.model
        else:
            is_named = self.family is not None
        is_free = network.backbone in RESNETS or bool(whole_model(network))
        others = RESNETS if is_free and not is_named else ()
        other, weights = self.start.group.on_main(lambda: first_reachable(build, others))
        return build(other), weights
