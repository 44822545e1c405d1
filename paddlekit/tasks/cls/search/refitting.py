"""Fits a searched classifier's ridge head again, to all images, and gives its answers by folds."""

import numpy as np

from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.tasks.closed_form import Folded
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.tasks.cls.families.dinov2 import STAGES
from paddlekit.tasks.cls.search.judging import deal_folds, softmax
from paddlekit.tasks.cls.search.probes import MODELS
from paddlekit.tasks.cls.search.ridge import Ridge, can_be_judged
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import Budget
from paddlekit.weights.state import assign

# What the features of a blend's probe may take. A time limit has little left after the last steps.
_MOST_SECONDS, _MOST_UNDER_A_LIMIT = 60, 3


def _is_affordable(recipe: Recipe, backbone: str) -> bool:
    """A resumed run has no budget of its own, so this goes by the usual speed."""
    speed = Budget.for_run(None, recipe.kind == "cpu", recipe.uses_amp).speed
    seconds = recipe.images * dinov2.gflop(backbone, recipe.image_size()) / speed
    return seconds <= (_MOST_UNDER_A_LIMIT if recipe.budget.is_limit else _MOST_SECONDS)


def refit_ridge(
    recipe: Recipe, model: BaseAPI, transforms: Chain, cache: FeatureCache | None
) -> Folded:
    """The head is the model's own, or its probe's. A class within one fold gets no answers."""
    if probe := model.card.init_params.get("probe"):
        if not _is_affordable(recipe, probe):
            return []
        network, cache = model.net.probe, None
    else:
        network = model.net
    describer = MODELS[probe or model.backbone](model.num_classes, pooled_stages=STAGES)
    describer.net.as_map = network.as_map  # by which the features that the run has kept are found
    embed = Embedder(describer, cache if recipe.kind == "cpu" else None, recipe.uses_amp)
    entries = recipe.data.splits["train"]
    with logging.at_most(logging.ERROR):
        features = embed([str(image) for image, _ in entries], transforms)
    features = np.nan_to_num(features[:, -network.head.weight.shape[0] :])
    classes = np.array([label for _, label in entries], int)
    folds = deal_folds(classes, recipe.data.photos(entries))
    ridge = Ridge.of(features, classes, folds, model.num_classes)
    tensors = network.centre, network.scale, network.head.weight, network.head.bias
    for tensor, array in zip(tensors, ridge.head, strict=True):
        assign(tensor, array)
    answers = zip(entries, softmax(ridge.logits), can_be_judged(classes, folds), strict=True)
    return [(entry, [scores]) for entry, scores, is_judged in answers if is_judged]
