"""Runs a method that learns without gradients, such as a memory bank or a closed-form head.

The method supplies `fit`. The engine reads the images, keeps to the time limit, records what the
model learned from, scores it and saves it.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from paddle import nn

from paddlekit.data.splits.memory import digests_of, packed
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.job import Job
from paddlekit.inference.evaluator import Scores, main_score
from paddlekit.inference.methods import run_evaluation
from paddlekit.inference.scoring import report_trained_images
from paddlekit.io.imaging.images import read_image
from paddlekit.io.text.plain import to_plain
from paddlekit.nn.cpu.fusing import PackedWeights
from paddlekit.nn.programs import Decoded, Program
from paddlekit.runtime import clock, logging
from paddlekit.runtime.signals import uninterrupted
from paddlekit.runtime.threads import prefetch
from paddlekit.structures.sample import Sample, stack_images
from paddlekit.weights.state import state_of

_READING_SHARE = 0.8  # of a time limit. The rest is for what `fit` does with the features.


Views = Callable[[np.ndarray], Iterable[np.ndarray]]
"""Cuts a photo's pixels into the parts that the network sees."""


def forward_of(net: nn.Layer) -> Callable[[Sample], np.ndarray]:
    """A function that gives what the network's `forward` gives for one sample."""
    program = Program(Decoded(net, lambda outputs: [outputs]), training=False)
    prepared = PackedWeights()
    return lambda sample: program.run(stack_images([sample]), prepared)[0][0]


@dataclass(frozen=True)
class Fit:
    """What `fit` works with. All of its randomness must come from `rng`."""

    job: Job
    rng: np.random.Generator

    def features(self, views: Views | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index of each training image, with what the network's `forward` gives for it.

        The order is random, so that a time limit which ends it early leaves a fair sample. With
        `views`, the outputs for an image's parts are stacked along a first axis.
        """
        model, dataset, count = self.job.model, self.job.train_set, len(self.job.train_set)
        order = self.rng.permutation(count).tolist()
        chain, forward = model.arrange_transforms(dataset.transforms, "eval"), forward_of(model.net)

        def load(index: int) -> Iterable[Sample]:
            rng, source = np.random.default_rng(index), dataset.image(index)
            if views is None:
                return [dataset.load(index, chain, rng)]
            settled = chain.settled_on(photo := read_image(source, chain.reading), source)
            return (settled.load(part, rng) for part in views(photo))

        loaded = prefetch(load, order, 1, 2)
        start, limit = time.monotonic(), self.job.settings.time_limit or math.inf
        to_score = len(self.job.val_set or ())  # These images must fit into the limit too.
        with logging.progress_bar(count, "Extracting features") as bar:
            for done, (index, samples) in enumerate(zip(order, loaded, strict=True), 1):
                outputs = np.stack([forward(sample) for sample in samples])
                yield index, outputs if views else outputs[0]
                bar.update()
                each = (time.monotonic() - start) / done
                if done == 2 and limit == math.inf:
                    total = clock.in_words(each * (count + to_score) / _READING_SHARE)
                    logging.info(f"Expected time: about {total}.")
                end = time.monotonic() - self.job.started + each * to_score
                if end > _READING_SHARE * limit and 1 < done < count:
                    logging.warning(f"The time limit allows {done} of {count} images.")
                    return


class GradientFree:
    """A base class for a model that learns in one call of `fit`. It needs no `loss`."""

    test_advice = "Give it a val split."
    """Tells a user whose data has no images to test on how to add some."""

    def fit(self, run: Fit) -> Sequence[int]:
        """Set the network's tensors, and return the indices of the training images that it used."""
        raise NotImplementedError(f"{type(self).__name__} must define fit()")

    def adjusted_to_val(self, job: Job, scores: Scores) -> Scores:
        """Set what the val images decide, such as a threshold, and give their scores with that."""
        return scores


def fit_and_save(job: Job) -> None:
    """Write `best_model`. An interruption before then leaves the folder as it was."""
    model, card = job.model, job.model.card
    assert isinstance(model, GradientFree)
    model.move_to(job.devices[0])
    card.score_threshold, card.class_thresholds, card.eval_metrics = None, None, {}
    used = model.fit(Fit(job, np.random.default_rng(job.settings.seed or 0)))
    card.trained_on = packed(digests_of([job.train_set.file_list[index][0] for index in used]))
    card.completed_epochs, details = 1, None
    if job.val_set is None:
        logging.warning(
            f"There are no images to test on, so nothing was scored. {model.test_advice}"
        )
    else:
        report_trained_images(card, job.val_set)
        metrics, details = model.adjusted_to_val(job, run_evaluation(model, job.val_set, 1))
        card.eval_metrics = dict([main_score(model.decoder_class, metrics)])
    checkpoint = Checkpoint(card, state_of(model.net), eval_details=to_plain(details))
    with uninterrupted():
        job.folder.prepare(job.progress, None)
        checkpoint.write(job.folder.best_model)
    logging.info(f"Saved {job.folder.best_model}.")
