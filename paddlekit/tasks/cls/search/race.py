"""Races the best probe against a DINOv2 that is tuned, and against blends of the two.

Each is judged on a fold that it has not seen. The run then goes on from the race's weights, on all
the training images, so that the race's steps are not lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from paddlekit.inference.pipeline import Query
from paddlekit.io import workspaces
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.runtime import clock, logging
from paddlekit.tasks.augmentation import chosen_kinds
from paddlekit.tasks.cls.datasets import ClassificationDataset
from paddlekit.tasks.cls.search.judging import Verdict
from paddlekit.tasks.cls.search.probes import (
    BASE,
    MODELS,
    MOST_WORK,
    SMALL,
    Probe,
    ProbeSearch,
    is_settled,
)
from paddlekit.tasks.cls.search.ridge import can_be_judged
from paddlekit.tasks.cls.search.tuning import LEAST_SAMPLES, Counts, Tuning, affordable_tuning
from paddlekit.tasks.recipe import Recipe, TriedModel
from paddlekit.tasks.search import Searched, Wishes, say_tried

_FEWEST_TO_JUDGE = 20
_PROBE_SHARES, _USUAL_SHARE = (0.25, 0.5, 0.75), 0.33
# The tuned model goes on learning after the race and the probe does not, so it will count for more.
_LATER_WEIGHT = 2.5
# Where a single frozen pass is already past the budget, tuning may cost this many times as much.
_OVER_A_FROZEN_PASS = 1.7
# The race is short, and so underrates tuning. A probe alone must therefore lead by so many
# standard errors, as must the slower DINOv2-base.
_CLEAR_LEAD = 1.0


@dataclass(frozen=True)
class _Entrant:
    """A tuned model, of whose logits the probe gives `probe_share`."""

    tuning: Tuning
    model: BaseAPI
    probe_share: float
    verdict: Verdict | None = None  # unless there were too few images for a race

    def name(self, probe: Probe) -> str:
        return self.tuning.name + (f" blended with {probe.name}" if self.probe_share else "")


def _as_searched(tuning: Tuning) -> Searched:
    tuned: Searched = {"tuned_backbone": tuning.backbone, "tuned_stages": tuning.stages}
    return {"size": tuning.size, **tuned, "samples": tuning.samples}


class _Race:
    def __init__(self, recipe: Recipe, wishes: Wishes, search: ProbeSearch, probe: Probe) -> None:
        self._recipe, self._wishes, self._search, self._probe = recipe, wishes, search, probe
        self.budget, self.scores = search.budget, dict[str, float]()
        self._judged = (search.folds == 0) & can_be_judged(search.classes, search.folds)

    def _tuning(self, backbone: str) -> Tuning | None:
        counts, size = Counts.of(self._recipe.data), self._probe.size
        work = self.budget.gflop - counts.val * self._probe_gflop
        if not self.budget.is_limit and not self._search.is_whole:
            one_pass = (counts.train + counts.val) * dinov2.gflop(SMALL, size)
            work = max(work, _OVER_A_FROZEN_PASS * one_pass)
        if self.budget.is_running_late:
            return None
        return affordable_tuning(backbone, size, counts, work, self._wishes.epochs)

    @property
    def _probe_gflop(self) -> float:
        return dinov2.gflop(self._probe.backbone, self._probe.size)

    def _shares(self, tuning: Tuning) -> tuple[float, ...]:
        """The probe's possible shares of the logits. A blend must not predict too slowly."""
        most = MOST_WORK * dinov2.gflop(SMALL, self._search.usual_size)
        both = dinov2.gflop(tuning.backbone, tuning.size) + self._probe_gflop
        return (0.0, *_PROBE_SHARES) if both <= most else (0.0,)

    def _new_model(self, backbone: str) -> BaseAPI:
        model = MODELS[backbone](len(self._recipe.data.labels))
        with logging.at_most(logging.WARNING):
            model.net_initialize("IMAGENET", seed=self._wishes.seed)
        return model

    def _tuned_logits(self, model: BaseAPI, tuning: Tuning) -> np.ndarray:
        """Train the model without the judged images, and give its logits for those."""
        search, wishes, size = self._search, self._wishes, tuning.size
        learned = [search.entries[index] for index in np.flatnonzero(~self._judged)]
        found = replace(self._recipe.data, splits={"train": learned})
        recipe = replace(self._recipe, data=found, searched=_as_searched(tuning))
        kinds = chosen_kinds(wishes.augment, recipe.augmentation(size), recipe.known_augmentation)
        recipe = replace(recipe, augment=kinds)
        training, judging = recipe.train_transforms(size), self._recipe.eval_transforms(size)
        training.small_copies = recipe.training_cache(size)
        training.upright = judging.upright = wishes.upright
        entries, batch = recipe.training_entries(size), recipe.batch_size(1, size)
        steps = len(entries) // batch
        epochs = max(1, round(tuning.race_samples / (steps * batch)))
        settings = recipe.settings(steps, epochs, batch, model, {})
        settings.update({"use_vdl": False, "save_interval_epochs": epochs, "save_optimizer": False})
        dataset = ClassificationDataset(entries, found.labels, training, shuffle=True)
        work = tuning.gflop(epochs * steps * batch, len(search.entries))
        time = clock.in_words(work / self.budget.speed)
        logging.info(f"Trying {tuning.name} for {epochs * steps} steps, which take about {time}.")
        self.budget = self.budget.after(work)
        with workspaces.scratch() as folder, logging.at_most(logging.ERROR):
            model.train_loop(
                epochs, dataset, batch, save_dir=folder, devices=1, seed=wishes.seed, **settings
            )
        images = [search.entries[index][0] for index in np.flatnonzero(self._judged)]
        logits = np.zeros((len(images), model.num_classes), np.float32)
        results = model.pipeline().results(images, Query(topk=model.num_classes), judging)
        for row, result in zip(logits, results, strict=True):
            row[result.class_ids] = np.log(np.asarray(result.scores).clip(1e-12))
        return logits

    def _verdict(self, logits: np.ndarray) -> Verdict:
        return Verdict.of(logits, self._search.classes[self._judged])

    def _best_form(self, tuning: Tuning) -> tuple[_Entrant, Verdict]:
        """The tuned model alone, unless a blend with the probe does better."""
        model = self._new_model(tuning.backbone)
        own, probes = self._tuned_logits(model, tuning), self._probe.ridge.logits[self._judged]
        verdicts = {s: self._verdict(own + s * (probes - own)) for s in self._shares(tuning)}
        share = min(verdicts, key=lambda share: verdicts[share].loss)
        self.scores[tuning.name] = self._verdict(own).accuracy
        if share:
            self.scores["the two blended"] = verdicts[share].accuracy
        later = round(share / (share + _LATER_WEIGHT * (1 - share)), 2)
        return _Entrant(tuning, model, later, verdicts[share]), verdicts[share]

    def winner(self) -> _Entrant | None:
        """None stands for the probe alone."""
        if is_settled(self._probe) or not (tuning := self._tuning(SMALL)):
            return None
        if self._judged.sum() < _FEWEST_TO_JUDGE:  # A blend is then the safest guess.
            share = min(_USUAL_SHARE, max(self._shares(tuning)))
            return _Entrant(tuning, self._new_model(SMALL), share)
        frozen = self._verdict(self._probe.ridge.logits[self._judged])
        self.scores[self._probe.name] = frozen.accuracy
        best, verdict = self._best_form(tuning)
        wide = self._tuning(BASE) if self._probe.backbone == BASE else None
        if wide and wide.stages >= tuning.stages and wide.samples >= tuning.samples:
            rival, its_verdict = self._best_form(wide)
            if its_verdict.lead_over(verdict) > _CLEAR_LEAD:
                best, verdict = rival, its_verdict
        return None if frozen.lead_over(verdict) > _CLEAR_LEAD else best


def _as_model(entrant: _Entrant, probe: Probe) -> BaseAPI:
    """A new model around the race's layers, whose card says nothing of the race."""
    kind, count = MODELS[entrant.tuning.backbone], entrant.model.num_classes
    model, share = kind(count), entrant.probe_share
    if share:
        model = kind(count, probe=probe.backbone, probe_stages=probe.stages, probe_share=share)
        model.net.probe = probe.as_model().net
    model.net.backbone, model.net.head = entrant.model.net.backbone, entrant.model.net.head
    model.mark_weights_chosen()
    return model


def _with_reason(name: str, verdict: Verdict, scores: Mapping[str, float]) -> str:
    if verdict.accuracy >= max(scores.values(), default=0):
        return name
    return f"{name}, since no other is clearly better once its confidence counts too"


def _check_images(recipe: Recipe) -> None:
    """A damaged image stops the run, and should do so before minutes of searching."""
    found = recipe.data
    entries = [*found.splits["train"], *found.splits.get(found.scored_split, ())]
    transforms = recipe.eval_transforms(recipe.image_size())
    with logging.at_most(logging.ERROR):  # Training says how it scales the images.
        ClassificationDataset(entries, found.labels, transforms).check_images()


def search_classifier(recipe: Recipe, wishes: Wishes) -> Recipe:
    """The recipe with the winner as its model. Only training images take part."""
    _check_images(recipe)
    logging.info("A search on the training images chooses the model.")
    search = ProbeSearch(recipe, wishes)
    if len(np.unique(search.classes)) < 2:
        return recipe
    probe = search.best()
    if len(search.scores) > 1 or is_settled(probe):
        measure = f"accuracy over folds of {len(probe.verdict.hits)} training images"
        say_tried(measure, search.scores, _with_reason(probe.name, probe.verdict, search.scores))
    race = _Race(recipe, wishes, search, probe)
    if (winner := race.winner()) is None:
        tried = TriedModel(probe.as_model(), probe.embed.cache)
        searched: Searched = {"size": probe.size, "is_fitted": search.is_whole}
    else:
        tuning = winner.tuning
        left = tuning.samples - (tuning.race_samples if winner.verdict else 0)
        tried = TriedModel(_as_model(winner, probe))
        searched = _as_searched(replace(tuning, samples=max(left, LEAST_SAMPLES)))
    name = winner.name(probe) if winner else probe.name
    if race.scores:
        say_tried("accuracy on a quarter of the training images", race.scores, name)
    elif not search.scores or winner:
        logging.info(f"There are too few images to race models. Using {name}.")
    return replace(recipe, tried=tried, searched=searched, budget=race.budget)
