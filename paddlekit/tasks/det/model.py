"""What all detectors share."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder
from paddlekit.models.backbones import IMAGENET_WEIGHTS
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.training_method import STEP_DECAY, USUAL_ENDING, training_method
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.methods import DetectorMethods
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import Batch, Instances, Sample, stack_images
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights import known_classes, paddledet
from paddlekit.weights.state import State

Targets = dict[str, np.ndarray]

DETECTOR_ORDER = f"{STEP_DECAY} metric {USUAL_ENDING}"
_GREEDY = Suppression("greedy", 0.05, 1000, 100, 0.6)


class BaseDetector(OnBackbone, DetectorMethods):
    """A subclass gives `strides`, `build_net`, `assign`, `loss` and `decode`.

    `decode` gives [N, cells, 4] boxes in the input's pixels and [N, cells, classes] scores.
    """

    model_type = Detection.model_type
    decoder_class: ClassVar[type[Decoder]] = Detection
    strides: Sequence[int]
    outputs_per_cell: Sequence[int] | None = None
    """How many outputs a cell has on each level, if not one."""
    has_masks: ClassVar[bool] = False
    learns_from_windows: ClassVar[bool] = False
    """Whether the recipe trains it on parts of the images, which is quicker on a CPU."""
    squashes_images: ClassVar[bool] = False
    """Whether the recipe gives it squares, whatever the images' shapes."""

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str | None = None,
        suppression: Suppression = _GREEDY,
        input_channel: int = 3,
    ) -> None:
        super().__init__(num_classes, input_channel)
        self.card.postprocess = suppression.to_dict()
        if backbone is not None:
            self.choose_backbone(backbone)

    train = training_method(
        DETECTOR_ORDER,
        train_batch_size=8,
        learning_rate=0.005,
        warmup_steps=100,
        lr_schedule="cosine",
        clip_grad_norm=10.0,
    )

    # Targets.

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        """Match one image's objects to the network's outputs.

        The result has the matched outputs' numbers under `slots`, the object that each learns under
        `objects`, and any other arrays with a row for each match.
        """
        raise NotImplementedError

    def grid_of(self, images: np.ndarray) -> Grid:
        return Grid((images.shape[3], images.shape[2]), self.strides)

    def check_samples(self, samples: list[Sample]) -> None:
        count = self.num_classes - self.decoder_class.first_class
        for sample in samples:
            classes = sample.objects.classes
            if self.has_masks and len(classes) and sample.objects.masks is None:
                raise DataError(f"{sample.name} has no masks after the transforms. Keep them.")
            if len(classes) and not 0 <= classes.min() <= classes.max() < count:
                raise DataError(
                    f"{sample.name} has the classes {classes.tolist()} after the transforms, "
                    f"which are not all ids below {count}."
                )

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        self.check_samples(samples)
        images = stack_images(samples)
        grid = self.grid_of(images)
        parts = [self.assign(sample.objects, grid) for sample in samples]
        return Batch(images, samples, self.join_targets(parts, samples, grid))

    def join_targets(self, parts: list[Targets], samples: list[Sample], grid: Grid) -> Targets:
        """Number slots through the batch, and add their `boxes`, `classes` and `weights`.

        A batch without objects gets one row of weight 0, so that it runs the same code as any.
        """
        each = int(np.dot(grid.counts, self.outputs_per_cell or [1] * len(grid.counts)))
        matched = Instances.joined(
            [s.objects[p["objects"]] for s, p in zip(samples, parts, strict=True)]
        )
        targets = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        targets.update(
            slots=np.concatenate([part["slots"] + n * each for n, part in enumerate(parts)]),
            boxes=matched.boxes,
            classes=matched.classes,
            weights=matched.shares,
        )
        if len(matched):
            return targets
        return {key: np.zeros((1, *array.shape[1:]), array.dtype) for key, array in targets.items()}

    # Weights.

    def convert_state(self, state: State) -> State:
        if paddledet.is_official(state):
            return paddledet.from_official(state, self.net.backbone)
        return super().convert_state(state)

    def fit_classes(self, source: object, labels: Sequence[str]) -> None:
        record = self.published_weights(source)
        if record is None or record in IMAGENET_WEIGHTS.values():
            return
        known = record.data.classes
        if shared := known_classes.namesakes(labels, known):
            state, tensors = self.convert_state(record.load()), self.net.state_dict()
            for name in self.head_names():
                rows = self.head_rows(name, len(known)), self.head_rows(name, len(labels))
                known_classes.copy_rows(state[name], tensors[name], *rows, shared)
            names = checks.first_few([labels[number] for number in shared], 5)
            logging.info(f"The head keeps what it knows of {names}.")
