"""The choices for a detector that learns throughout: its network, augmentation and length."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import ClassVar

from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import backbone_part
from paddlekit.models.subclasses import accepts
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.det import Compose
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.runtime import logging
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.det.families.fcos import FCOS
from paddlekit.tasks.det.sampling import USUAL_PIXELS, SamplingRecipe
from paddlekit.tasks.det.transforms.batches import BatchRandomShape
from paddlekit.tasks.det.transforms.mixing import Mosaic
from paddlekit.tasks.det.transforms.steps import Normalize, Padding, ResizeByLong, SmoothResize
from paddlekit.tasks.det.transforms.windows import RandomWindow, WindowMosaic
from paddlekit.tasks.det.trial import have_varied_looks
from paddlekit.tasks.recipe import DemoArguments, Pretrained, Recipe, card_of, is_for_backbone
from paddlekit.weights.state import read_state

_FINE_TUNING_SHARE, _SCALES = 0.25, (0.8, 0.9, 1.0, 1.1)
_USUAL_BACKBONE = "ResNet18"
# In the network's pixels: the side from which no object needs stride 8, and the length up to which
# the backbone sees enough of an object without its last stage.
_LARGE_OBJECT, _LONGEST_WHEN_CUT = 96, 320
_OVERLAP_OF_COPIES = 0.5  # After a second look, two boxes on one object lie closer together.
# Training's GFLOP for a million pixels: with the whole backbone, cut, and cut with stride 4.
_WHOLE_WORK, _CUT_WORK, _FINE_WORK = 205, 165, 270
_TRAINING_SHARE = 0.85  # of the budget. Scoring and the trial take the rest.
# Of `USUAL_PIXELS`: the length after which easy objects gained no more, and that for the others.
_SHORT_RUN, _LONG_RUN, _LEAST_EPOCHS_WHEN_EASY = 1.5, 3.0, 12


class TunedDetectionRecipe(SamplingRecipe):
    batch_for_a_rank: ClassVar = {"cpu": 4, "gpu": 8}
    steps_wanted: ClassVar = {"cpu": 900, "gpu": 4000}
    epoch_range: ClassVar = {"cpu": (6, 100), "gpu": (24, 200)}
    rate_at_batch = 2e-3, 4
    extra_settings: ClassVar[Settings] = {"clip_grad_norm": 10.0, "metric": "COCO"}
    transforms_in_words = "the aspect ratio is kept"
    known_augmentation: ClassVar[Sequence[str]] = *COMMON_KINDS, "crop", "zoom", "scale", "mosaic"
    turns_unless_measured: ClassVar[bool] = False
    """Whether quarter turns are used where the training objects say nothing clear about them."""
    stretches: ClassVar[bool] = True
    """Whether the labels survive a zoom that differs between the two axes."""
    shrinks_mosaics: ClassVar[bool] = False
    """Whether a mosaic shows its four images smaller, since their objects are large."""
    selftest_floor = "bbox_mmap", 0.1

    def as_kind(self, kind: type[Recipe]) -> Recipe:
        """Another recipe for the same data and budget."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(self)})

    def model_name(self) -> str:
        return "FCOS"

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        sizes: DemoArguments = {"epochs": 14, "image_size": 96, "batch_size": 8}
        return {"model": "FCOS", "backbone": "MobileNetV3_small", **sizes, "learning_rate": 4e-3}

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        arguments = super().model_arguments(model, fitting, weights)
        is_new = not (card := card_of(weights)) or card.model != model.__name__
        has_own_head = accepts(model, "second_look") and is_for_backbone(weights)
        if not (is_new and has_own_head):
            return arguments
        if model is FCOS:  # Rotated boxes have a lower threshold already.
            arguments["nms_iou_threshold"] = _OVERLAP_OF_COPIES
        return {**arguments, **self._shape(fitting.image_size, str(arguments.get("backbone")))}

    def _shape(self, size: int, backbone: str) -> dict[str, object]:
        """The arguments of a new FCOS that follow from the sizes of the objects."""
        shape: dict[str, object] = {"second_look": True}
        # In a nearly empty window, GroupNorm would raise the few scores until all of them are 1.
        if self.tile_size() or (self.kind == "cpu" and backbone not in dinov2.WEIGHTS):
            shape["head_norm"] = "batch"
        if self._has_no_small_objects(size):
            return {**shape, "levels": 3, "first_stride": 16}
        if backbone != _USUAL_BACKBONE or not self._cuts_backbone(size):
            return shape
        fine = {"levels": 3, "first_stride": 4} if self._sizes_seen(size).are_tiny() else {}
        return {**shape, "cut_backbone": True, **fine}

    def _cuts_backbone(self, size: int) -> bool:
        is_coarse = self._has_no_small_objects(size)
        fits = self._large_share() * size <= _LONGEST_WHEN_CUT
        return self.kind == "cpu" and fits and not is_coarse

    def _has_no_small_objects(self, size: int) -> bool:
        """Whether the finest level, which has most of the cells, would have hardly an object."""
        return self.kind == "cpu" and self._small_share() * size >= _LARGE_OBJECT

    def lr_scale(self, network: BaseAPI, weights: Pretrained) -> float:
        """A whole detector's weights need only adjusting, and the full rate would erase them."""
        if weights is None or is_for_backbone(weights):
            is_whole = False
        elif card := card_of(weights):
            is_whole = card.model_type == network.model_type
        elif not network.published_weights(weights) and Path(weights).is_file():
            is_whole = not backbone_part(network.convert_state(read_state(Path(weights))))
        else:
            is_whole = True
        return _FINE_TUNING_SHARE if is_whole else 1.0

    def _resize(self, size: int) -> Step:
        return SmoothResize([size, size]) if self._family.squashes_images else ResizeByLong(size)

    @property
    def _takes_many_steps(self) -> bool:
        return self.kind == "gpu" or (self._learns_from_windows and not self.bands)

    def _slows_backbone(self, network: BaseAPI, given: Settings) -> bool:
        """A cut backbone has lost the stage that would learn the training images by heart."""
        is_cut = network.card.init_params.get("cut_backbone")
        return not is_cut and super()._slows_backbone(network, given)

    def _affordable_pixels(self, size: int) -> float:
        work = _WHOLE_WORK
        if self._cuts_backbone(size):
            work = _FINE_WORK if self._sizes_seen(size).are_tiny() else _CUT_WORK
        return min(_LONG_RUN * USUAL_PIXELS, 1e6 * _TRAINING_SHARE * self.budget.gflop / work)

    def _pixels_of_a_short_run(self, size: int) -> float:
        in_epochs = _LEAST_EPOCHS_WHEN_EASY * self.samples(size) * math.prod(self._window(size))
        return max(_SHORT_RUN * super()._pixels_learned(size), in_epochs)

    def _pixels_learned(self, size: int) -> float:
        """What the budget allows, or less where the training objects are easy to tell apart."""
        if self.backbone not in (None, _USUAL_BACKBONE) or not accepts(self._family, "second_look"):
            return super()._pixels_learned(size)
        most, short = self._affordable_pixels(size), self._pixels_of_a_short_run(size)
        is_tiny = self._sizes_seen(size).are_tiny()
        if is_tiny or short >= most or self.budget.is_limit or self.symmetry is None:
            return most
        if have_varied_looks(self.symmetry.examples):
            return most
        logging.info(
            "Colours and edges already tell the training objects apart, so the run is short."
        )
        return short

    def basic_augmentation(self, size: int) -> Kinds:
        return frozenset({"flip", "scale"})

    def usual_augmentation(self, size: int) -> Kinds:
        if self._learns_from_windows:
            return self._varied_views() | self._measured_turns()
        return self.basic_augmentation(size)

    def _varied_views(self) -> Kinds:
        """Other bands than a photo's are often measurements, whose values must stay."""
        return frozenset({"crop", "zoom", "flip", "mosaic", *(() if self.bands else ["colour"])})

    def _measured_turns(self) -> Kinds:
        usual = self.turns_unless_measured
        turns = self.symmetry.lies_every_way(usual) if self.symmetry else usual
        return frozenset({"turn"} if turns else ())

    def _crop(self, size: int) -> RandomWindow:
        tile, kinds = self.tile_size(), self.augmentation(size)
        drawn = round(size * self._drawn_side(size, tile) / tile) if tile else size
        window = self._window(size) if "crop" in kinds else self._canvas(size)
        crop = RandomWindow(drawn, window, self._class_weights)
        if "zoom" not in kinds:
            return crop
        zoom, stretch = self._sizes_seen(size).variety()
        return replace(crop, zoom=max(zoom, crop.zoom), stretch=stretch if self.stretches else 1.0)

    def train_transforms(self, size: int) -> Chain:
        kinds = self.augmentation(size)
        steps: list[Step] = [self._crop(size) if kinds & {"crop", "zoom"} else self._resize(size)]
        if {"crop", "mosaic"} <= kinds:
            steps.append(
                WindowMosaic(self._window(size), self._class_weights, self.shrinks_mosaics)
            )
        steps += common_steps(kinds)
        if "mosaic" in kinds and "crop" not in kinds:
            steps.append(Mosaic(prob=0.5))
        steps.append(Normalize(**self.rgb_bands()))
        if "crop" in kinds:  # to one shape, for which the kernels are then prepared only once
            window = self._window(size)
            steps.append(Padding(target_size=max(window) if "turn" in kinds else window))
        if "scale" in kinds:
            side = max(self._window(size)) if "crop" in kinds else size
            sides = [round(side * scale) for scale in _SCALES]
            steps.append(BatchRandomShape(sides, "LINEAR", keep_ratio=True))
        return Compose(steps)

    def small_copies(self, size: int) -> SmallCopies | None:
        return SmallCopies(2 * size) if "crop" in self.augmentation(size) else None

    def eval_transforms(self, size: int) -> Chain:
        return Compose([self._resize(size), Normalize(**self.rgb_bands())])
