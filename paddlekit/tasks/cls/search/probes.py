"""Finds the best ridge head on frozen DINOv2: at which size, of which width, on which stages."""

from dataclasses import dataclass

import numpy as np

from paddlekit.errors import DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.runtime import logging
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.tasks.cls.families.dinov2 import STAGES, DINOv2_base, DINOv2_small
from paddlekit.tasks.cls.search.judging import Verdict, classes_in_turn, deal_folds
from paddlekit.tasks.cls.search.ridge import Ridge, can_be_judged
from paddlekit.tasks.cls.search.tuning import Counts, affordable_tuning
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import Budget, Wishes
from paddlekit.weights.state import assign

SMALL, BASE = "DINOv2_small", "DINOv2_base"
MODELS = {SMALL: DINOv2_small, BASE: DINOv2_base}

_USUAL_SAMPLE, _IN_A_CLASS, _LARGEST_SAMPLE = (200, 1500), 10, 5000
_SAMPLE_SHARE, _RIVAL_SHARE = 0.15, 0.3  # of what is left of the budget
_FEWEST_TO_COMPARE, _FEWEST_TO_SHRINK = 20, 100
_NOTHING_TO_GAIN, _MUCH_TO_GAIN = 0.02, 0.15  # as shares of mistakes
_SMALLER_SIZE, _WORTH_SHRINKING, _LARGER_SIZES = 126, 168, (294, 392)
# A model may take four times the work of DINOv2-small at the usual size. DINOv2-base then leaves
# room for a blend only if its images are this much smaller.
MOST_WORK, _BASE_SIZE_SHARE = 4, 0.9
_CLEAR_LEAD = 1.0  # standard errors, by which a slower model must win
_LEAD_OVER_DEPTH = 3.0  # likewise, for a size at which not all of DINOv2 could be tuned


@dataclass(frozen=True)
class Probe:
    """A ridge head on the last `stages` of a frozen DINOv2."""

    embed: Embedder
    size: int
    stages: int
    ridge: Ridge
    verdict: Verdict

    @property
    def backbone(self) -> str:
        return self.embed.model.backbone

    @property
    def name(self) -> str:
        return f"frozen {self.backbone} at {self.size} px"

    def as_model(self) -> BaseAPI:
        """It shares the embedder's layers, for which the features are already kept."""
        model = MODELS[self.backbone](self.embed.model.num_classes, pooled_stages=self.stages)
        network, source = model.net, self.embed.model.net
        network.backbone, network.as_map = source.backbone, source.as_map
        tensors = network.centre, network.scale, network.head.weight, network.head.bias
        for tensor, array in zip(tensors, self.ridge.head, strict=True):
            assign(tensor, array)
        model.mark_weights_chosen()
        return model


class ProbeSearch:
    """Describes a sample of the training images in several ways, and fits heads to each."""

    def __init__(self, recipe: Recipe, wishes: Wishes) -> None:
        self._recipe, self._wishes, self.budget = recipe, wishes, recipe.budget
        self._count, self.usual_size = len(recipe.data.labels), wishes.size or recipe.image_size()
        self.scores: dict[str, float] = {}
        self._small = self._embedder(SMALL)
        affordable = _SAMPLE_SHARE * self.budget.gflop / dinov2.gflop(SMALL, self.usual_size)
        wanted = max(np.clip(affordable, *_USUAL_SAMPLE), _IN_A_CLASS * self._count)
        self.entries = classes_in_turn(recipe.data, wishes.seed)[
            : int(min(wanted, _LARGEST_SAMPLE))
        ]
        self.is_whole = len(self.entries) == recipe.images
        self.classes = np.array([label for _, label in self.entries], int)
        self.folds = deal_folds(self.classes, recipe.data.photos(self.entries))

    def _embedder(self, backbone: str) -> Embedder:
        cache = FeatureCache() if self._recipe.kind == "cpu" else None
        model = MODELS[backbone](self._count, pooled_stages=STAGES)
        return Embedder(model, cache, self._recipe.uses_amp)

    def _describe(self, embed: Embedder, size: int) -> np.ndarray:
        # Photos are read as in the run, which finds their kept features by their pixels.
        transforms = self._recipe.eval_transforms(size)
        transforms.small_copies = self._recipe.small_copies(size)
        transforms.upright = self._wishes.upright
        self.budget = self.budget.after(
            len(self.entries) * dinov2.gflop(embed.model.backbone, size)
        )
        with logging.at_most(logging.ERROR):  # Training gives any warning about the images.
            return embed([str(image) for image, _ in self.entries], transforms)

    def _fitted(self, embed: Embedder, size: int) -> Probe:
        """The last stage alone suits things in photos, and all of them suit textures and marks."""
        features = np.nan_to_num(self._describe(embed, size))
        judged, probes = can_be_judged(self.classes, self.folds), []
        for stages in (STAGES, 1):
            own = features[:, -features.shape[1] * stages // STAGES :]
            ridge = Ridge.of(own, self.classes, self.folds, self._count)
            verdict = Verdict.of(ridge.logits[judged], self.classes[judged])
            probes.append(Probe(embed, size, stages, ridge, verdict))
        best = min(probes, key=lambda probe: probe.verdict.loss)
        if judged.any():
            self.scores[best.name] = best.verdict.accuracy
        return best

    def _is_worth_trying(self, best: Probe, backbone: str, size: int) -> bool:
        """A winner must go on to see all the other images too."""
        work = len(self._recipe.data.entries) * dinov2.gflop(backbone, size)
        can_tell = len(best.verdict.hits) >= _FEWEST_TO_COMPARE
        return can_tell and not is_settled(best) and _has_room(self.budget, work)

    def _tuned_stages(self, size: int) -> int:
        counts = Counts.of(self._recipe.data)
        tuning = affordable_tuning(SMALL, size, counts, self.budget.gflop, self._wishes.epochs)
        return tuning.stages if tuning else 0

    def best(self) -> Probe:
        best = usual = self._fitted(self._small, self.usual_size)
        is_free, size = not self._wishes.size, self.usual_size
        may_shrink = is_free and size >= _WORTH_SHRINKING and len(self.entries) >= _FEWEST_TO_SHRINK
        if may_shrink and self._is_worth_trying(best, SMALL, _SMALLER_SIZE):
            smaller = self._fitted(self._small, _SMALLER_SIZE)
            # Tuning all of DINOv2 at the smaller size usually beats tuning a part at the usual.
            is_deeper = self._tuned_stages(_SMALLER_SIZE) == STAGES > self._tuned_stages(size)
            needed = _LEAD_OVER_DEPTH if is_deeper else 0
            best = usual if usual.verdict.lead_over(smaller.verdict) > needed else smaller
        best = self._enlarged(best) if is_free else best
        fitting = int(size * _BASE_SIZE_SHARE / dinov2.PATCH) * dinov2.PATCH
        return self._widened(best, min(best.size, fitting) if is_free else size)

    def _enlarged(self, best: Probe) -> Probe:
        """Go on while a larger size helps, or while the evidence may be too small to have shown."""
        last = self.usual_size
        for size in _LARGER_SIZES:
            may_help = best.size == last or best.verdict.likely_error > _MUCH_TO_GAIN
            has_pixels = self._recipe.usual_side(max) >= size - dinov2.PATCH
            if not (may_help and has_pixels and self._is_worth_trying(best, SMALL, size)):
                break
            best, last = _clear_winner(best, self._fitted(self._small, size)), size
        return best

    def _widened(self, best: Probe, size: int) -> Probe:
        if not self._is_worth_trying(best, BASE, size):
            return best
        try:
            return _clear_winner(best, self._fitted(self._embedder(BASE), size))
        except DownloadError as error:
            logging.warning(f"{error} The search leaves out {BASE}.")
            return best


def _has_room(budget: Budget, gflop: float) -> bool:
    return gflop <= _RIVAL_SHARE * budget.gflop and not budget.is_running_late


def _clear_winner(best: Probe, slower: Probe) -> Probe:
    return slower if slower.verdict.lead_over(best.verdict) > _CLEAR_LEAD else best


def is_settled(probe: Probe) -> bool:
    """Whether it makes so few mistakes that nothing else is worth trying."""
    return probe.verdict.likely_error <= _NOTHING_TO_GAIN
