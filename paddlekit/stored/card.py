"""The ModelCard, which alone reads and writes model.yml."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import yaml

from paddlekit.errors import DataError, ModelError
from paddlekit.io.imaging.images import BAND_ORDERS
from paddlekit.io.text.encodings import read_text
from paddlekit.io.text.markup import load_yaml
from paddlekit.io.text.plain import to_plain
from paddlekit.stored import image_records, limits
from paddlekit.stored.foreign import reading
from paddlekit.stored.image_records import ImageRecord
from paddlekit.stored.paths import holds_path
from paddlekit.stored.pixels import Pixels
from paddlekit.stored.thresholds import Thresholds, marks_in_details
from paddlekit.stored.windows import Windows
from paddlekit.version import __version__

FILE_NAME = "model.yml"
DETAILS_NAME = "eval_details.json"
METADATA_KEY = "paddlekit"  # under which an ONNX file holds the same text
FORMAT_VERSION = 1
MAX_BYTES = 16 << 20
BEFORE_REFIT = "before_refit"
"""A key of `recipe` for a model that learned from val too: the checksum of the weights before."""
QUANT_AWARE, LEARNED_GRIDS = "aware", "grids"
"""Keys of `quantization`. A float export of such a model lists each scale and zero point."""

# The fields that PaddleX spells otherwise, and those that it groups.
_KEYS = {
    "model": "Model",
    "init_params": "_init_params",
    "transforms": "Transforms",
    "inputs_outputs": "_ModelInputsOutputs",
}
_ALWAYS = ("Model", "status", "completed_epochs", "_init_params")
_ATTRIBUTES = (
    *("model_type", "num_classes", "labels", "input_channel", "pixel_type", "pixel_range"),
    *("band_order", "upright", "fixed_input_shape", "eval_metrics"),
)
_NOT_AS_THEY_ARE = ("to_rgb", "format_version", "folder", "gallery")
_PRIVATE_IN_RECIPE = ("held_out", "split_digest", "unlabelled")  # hashes of images, and a path

_MARKS = "thresholds_checksums"  # by which an edit of either is told

_Pair = msgspec.Meta(min_length=2, max_length=2)
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=2**20)]


class _Frame(msgspec.Struct):
    """The top-level keys of model.yml, which must be right before the other fields can be found."""

    model: str = msgspec.field(name="Model")
    status: str
    attributes: dict[object, object] = msgspec.field(name="_Attributes")
    init_params: dict[str, object] = msgspec.field(name="_init_params", default_factory=dict)
    mode: Literal["RGB", "BGR"] = msgspec.field(name="TransformsMode", default="RGB")


@dataclass(frozen=True)
class TrainingData:
    """What prediction needs to know of the images and labels that a model learned from."""

    long_side: _Side
    """The median long side of the training images. `short_side` is a median too."""
    short_side: _Side
    longest_side: _Side
    """The long side of the largest image, leaving out a few that are far larger than the rest."""
    overlapping_classes: list[Annotated[list[int], _Pair]] = field(default_factory=list)
    """Pairs of class ids, without a background, that the labels give to one and the same place."""


@dataclass
class ModelCard:
    """Everything about a model but its weights. docs/model-folders.md describes the file."""

    model: str
    model_type: str
    num_classes: int
    init_params: dict[str, Any] = field(default_factory=dict)
    labels: list[str] | None = None
    transforms: list[dict[str, Any]] | None = None
    to_rgb: bool = True
    status: str = "Normal"
    completed_epochs: int = 0
    eval_metrics: dict[str, Any] = field(default_factory=dict)
    fixed_input_shape: Annotated[list[int], _Pair] | None = None
    input_channel: int = 3
    pixel_type: str | None = None
    pixel_range: Annotated[list[int | float], _Pair] | None = None
    white_level: Annotated[float, msgspec.Meta(gt=0)] | None = None
    dimmest_peak: float | None = None  # `Pixels` explains these two
    band_order: str = "usual"
    pair: Annotated[list[str], _Pair] | None = None  # the words for the two images that it compares
    upright: bool = True  # whether images are turned by their EXIF tag
    variant: dict[str, Any] = field(default_factory=dict)
    postprocess: dict[str, Any] = field(default_factory=dict)
    decoding: str | None = None  # for a model whose outputs are not its task's usual ones
    metric: str | None = None
    score_threshold: _Share | None = None  # the one with the best F1 in the last evaluation
    class_thresholds: list[_Share] | None = None  # the same for each class that a dataset has
    operating_point: dict[str, Any] = field(default_factory=dict)  # if a recall chose those two
    replaced_thresholds: list[_Share] | None = None  # class_thresholds that gave way to one for all
    loss_mix: dict[str, float] = field(default_factory=dict)  # a segmenter's losses, by weight
    custom_class: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    training_data: dict[str, object] = field(default_factory=dict)  # a TrainingData's fields
    pruning: dict[str, Any] = field(default_factory=dict)
    quantization: dict[str, object] = field(default_factory=dict)
    export: dict[str, Any] = field(default_factory=dict)
    inputs_outputs: dict[str, Any] = field(default_factory=dict)
    trained_on: str | None = None  # digests of the images that trained it: data/splits/memory.py
    trained_fingerprints: str | None = None  # coarse pictures of them, which find resized copies
    # An export's files hold neither of those. They say only where its run's val split came from.
    val_split: Literal["drawn", "given"] | None = None
    checksums: dict[str, str] = field(default_factory=dict, compare=False)  # by file name
    format_version: int = FORMAT_VERSION  # 0 for a file that another tool wrote
    written_by: str | None = None  # the tool that made the model, unless that is PaddleX 1.3
    folder: str | None = field(default=None, compare=False)  # where it was read; never stored
    # Arrays that the decoder needs besides the network. They have a file of their own.
    gallery: dict[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def kind(self) -> str:
        """The folder's kind: 'checkpoint', 'paddle' or 'onnx', or an export of another tool.

        That is 'paddlex' for PaddleX 1.3's, and 'foreign' for any other.
        """
        if self.format_version == 0 and not self.written_by:
            return "paddlex" if self.status in ("Infer", "Quant") else "checkpoint"
        return self.export.get("format", "checkpoint")

    @property
    def is_quant_aware(self) -> bool:
        """Whether it was trained with int8's rounding, and is not yet an int8 file."""
        return bool(self.quantization.get(QUANT_AWARE))

    @property
    def is_end_to_end(self) -> bool:
        return bool(self.export.get("end_to_end"))

    @property
    def takes_one_image(self) -> bool:
        """Whether the network was exported for batches of one."""
        return bool(self.variant.get("one_image"))

    @property
    def takes_pairs(self) -> bool | None:
        """None for a model without `pair` whose channels may yet be those of two images."""
        may_stack = self.input_channel % 2 == 0
        return True if self.pair else None if may_stack else False

    @property
    def class_names(self) -> list[str]:
        return self.labels or [str(index) for index in range(self.num_classes)]

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.score_threshold, self.class_thresholds)

    @property
    def has_thresholds(self) -> bool:
        return self.thresholds.in_effect is not None

    def with_thresholds_of(self, other: "ModelCard") -> "ModelCard":
        """The least score that suppression looks at goes with the thresholds, as it limits them."""
        return replace(
            self.with_score_floor(other.postprocess.get("score_threshold")),
            score_threshold=other.score_threshold,
            class_thresholds=other.class_thresholds,
            operating_point=other.operating_point,
            replaced_thresholds=other.replaced_thresholds,
        )

    def with_one_threshold(self, threshold: float) -> "ModelCard":
        """A card with that threshold for every class, which remembers those that it replaces."""
        return replace(
            self.without_thresholds(),
            score_threshold=threshold,
            replaced_thresholds=self.class_thresholds or self.replaced_thresholds,
        )

    def with_score_floor(self, floor: float | None) -> "ModelCard":
        """A card whose suppression, if it has any, looks at scores down to `floor` at least."""
        if floor is None or floor >= self.postprocess.get("score_threshold", 0):
            return self
        return replace(self, postprocess={**self.postprocess, "score_threshold": floor})

    def without_thresholds(self) -> "ModelCard":
        """A card whose evaluation chooses the thresholds with the best F1."""
        return replace(
            self,
            score_threshold=None,
            class_thresholds=None,
            operating_point={},
            replaced_thresholds=None,
        )

    @property
    def learned_from(self) -> TrainingData | None:
        """Facts about the training data, or None if the model was stored without them."""
        return msgspec.convert(self.training_data, TrainingData) if self.training_data else None

    @property
    def windows(self) -> Windows | None:
        """The windows through which the model sees every photo, if it has learned from such."""
        side, overlap = self.recipe.get("tile"), self.recipe.get("tile_overlap")
        if side is None or overlap is None:
            return None
        return Windows(side, overlap, bool(self.recipe.get("tile_overview")))

    @property
    def agreement_with(self) -> str | None:
        """The teacher on whose drafts `eval_metrics` were measured, if not on true labels."""
        return self.recipe.get("agreement_with")

    @property
    def pixels(self) -> Pixels | None:
        if not self.pixel_type or not self.pixel_range:
            return None
        low, high = self.pixel_range
        return Pixels(self.pixel_type, low, high, self.white_level, self.dimmest_peak)

    @pixels.setter
    def pixels(self, pixels: Pixels) -> None:
        self.pixel_type, self.pixel_range = pixels.type, [pixels.low, pixels.high]
        self.white_level, self.dimmest_peak = pixels.white, pixels.dimmest

    @property
    def image_record(self) -> ImageRecord | None:
        """What identifies the images that trained the model, and those that were held out."""
        parts = self.trained_on, self.recipe.get("held_out"), self.recipe.get("split_digest")
        return ImageRecord(*parts) if any(parts) else None

    @property
    def has_lost_image_record(self) -> bool:
        """Whether this is an export whose record stayed on the machine that made it."""
        return self.val_split is not None and self.image_record is None

    def _restore_image_record(self, record: ImageRecord | None) -> None:
        if record:
            self.trained_on = record.trained_on
            if record.split_digest or record.held_out:
                self.recipe.update(held_out=record.held_out, split_digest=record.split_digest)

    def _for_sharing(self) -> "ModelCard":
        """Copy the card for an export, without paths or anything that identifies an image."""
        val_split = self.val_split
        if record := self.image_record:
            val_split = "drawn" if record.split_digest or record.held_out else "given"
        return replace(
            self,
            trained_on=None,
            trained_fingerprints=None,
            val_split=val_split,
            recipe={k: v for k, v in self.recipe.items() if k not in _PRIVATE_IN_RECIPE},
            # An export builds no network, so it does not miss the files that a user's class reads.
            init_params={k: v for k, v in self.init_params.items() if not holds_path(v)},
        )

    def to_dict(self) -> dict[str, Any]:
        card = self if self.kind == "checkpoint" else self._for_sharing()
        # Not vars(): msgspec leaves a field that has its default on the class.
        values = {_KEYS.get(f.name, f.name): getattr(card, f.name) for f in fields(card)}
        optional = {
            key: values[key]
            for key, default in _DEFAULTS.items()
            if key not in (*_ALWAYS, *_ATTRIBUTES, *_NOT_AS_THEY_ARE) and values[key] != default
        }
        return to_plain(
            {
                "format_version": FORMAT_VERSION,
                "version": __version__,
                **{key: values[key] for key in _ALWAYS},
                "_Attributes": {key: values[key] for key in _ATTRIBUTES},
                "TransformsMode": "RGB" if self.to_rgb else "BGR",
                **optional,
                **({_MARKS: self.thresholds.marks()} if self.has_thresholds else {}),
            }
        )

    def to_text(self) -> str:
        return yaml.safe_dump(self.to_dict(), allow_unicode=True, sort_keys=False)

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(self.to_text(), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "ModelCard":
        """Read the folder's model.yml, or else what another tool wrote in its place."""
        own = folder / FILE_NAME
        return cls.from_file(own if own.exists() else reading.description_in(folder) or own)

    @classmethod
    def from_file(cls, path: Path, text: str | None = None) -> "ModelCard":
        """Read a card from `path`, or from `text` if that came out of an ONNX file there."""
        try:
            content = text or read_text(path, MAX_BYTES)
            is_foreign = not text and reading.is_foreign(path, content)
            data = reading.translate(path, content) if is_foreign else _parsed(content)
            card = cls._from_dict(data, path)
        except DataError as error:
            raise ModelError(str(error)) from error
        except (yaml.YAMLError, ValueError, msgspec.ValidationError) as error:
            reason = " ".join(str(error).split())
            if "$.labels[" in reason:
                reason = "labels must be text; put quotes around names like 1 or no"
            raise ModelError(f"{path} is damaged: {reason}. Restore it or save again.") from error
        if card.has_lost_image_record:
            # A lone ONNX file can't hold its own checksum.
            card._restore_image_record(image_records.find(path if text else card.checksums))
        return card

    @classmethod
    def _from_dict(cls, data: object, path: Path) -> "ModelCard":
        pairs = msgspec.convert(data, dict[object, object]).items()
        given = {str(key): value for key, value in pairs if value is not None}
        if (version := msgspec.convert(given.get("format_version", 0), int)) > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format_version {version}, written by paddlekit "
                f"{given.get('version')}. This paddlekit {__version__} reads up to "
                f"{FORMAT_VERSION}; upgrade it."
            )
        frame = msgspec.convert(given, _Frame)
        inner = {key: frame.attributes.get(key) for key in _ATTRIBUTES}
        inner["input_channel"] = inner["input_channel"] or frame.init_params.get("input_channel")
        # Files without this key come from when OpenCV read all TIFFs.
        inner["band_order"] = inner["band_order"] or (
            "opencv" if inner["input_channel"] == 4 else None
        )
        stored = {**given, **inner}
        values = {f.name: stored.get(_KEYS.get(f.name, f.name)) for f in fields(cls)}
        values.update(to_rgb=frame.mode == "RGB", format_version=version)
        values.update(folder=str(path.parent.absolute()), gallery=None)
        if version == 0:
            values["labels"] = values["labels"] or None
        card = msgspec.convert({name: v for name, v in values.items() if v is not None}, cls)
        card._check()
        card._follow_edits(msgspec.convert(given.get(_MARKS), tuple[int, int] | None), path)
        return card

    def _follow_edits(self, marks: Sequence[int] | None, path: Path) -> None:
        """Let an edited score_threshold count, which class_thresholds would otherwise hide."""
        if marks is None and self.kind == "checkpoint":
            marks = marks_in_details(path.with_name(DETAILS_NAME), self.thresholds)
        if marks is None or list(marks) == self.thresholds.marks():
            return
        if not self.thresholds.as_meant(marks, path, self.is_end_to_end).by_class:
            self.replaced_thresholds = self.class_thresholds or self.replaced_thresholds
            self.class_thresholds = None
        if self.operating_point:  # What was measured holds no longer.
            self.operating_point = {"edited": True}

    def _check(self) -> None:
        """Raise ValueError for faults that no single field's type can show."""
        if self.labels is not None and len(self.labels) != self.num_classes:
            raise ValueError(f"it has {len(self.labels)} labels for {self.num_classes} classes")
        if self.band_order not in BAND_ORDERS:
            raise ValueError(f"band_order must be one of {', '.join(BAND_ORDERS)}")
        exports = ("paddle", "onnx") if self.format_version else ("paddlex", "foreign")
        if self.kind not in ("checkpoint", *exports):
            raise ValueError(f"the export format {self.kind!r} is unknown")
        file = self.export.get("file")
        has_file = self.kind not in ("checkpoint", "paddlex")
        if has_file and not (isinstance(file, str) and is_file_name(file)):
            raise ValueError("export's file must be a name inside the folder")
        if self.training_data:
            msgspec.convert(self.training_data, TrainingData)
        msgspec.convert(self.operating_point.get("min_recall"), _Share | None)
        self._check_limits()

    def _check_limits(self) -> None:
        classes = limits.CLASSES._replace(most=max(limits.CLASSES.most, len(self.labels or ())))
        limits.check("num_classes", self.num_classes, classes)
        limits.check("num_classes", self.init_params.get("num_classes"), classes)
        limits.check("input_channel", self.input_channel, limits.BANDS)
        limits.check("completed_epochs", self.completed_epochs, limits.EPOCHS)
        limits.check("fixed_input_shape", self.fixed_input_shape, limits.SIZE)
        if not self.custom_class:  # whose arguments may mean anything
            limits.check_all(self.init_params, limits.OF_NETWORKS)
        for entry in self.transforms or ():
            for arguments in entry.values():
                limits.check_all(arguments, limits.OF_TRANSFORMS)
        limits.check_all(self.postprocess, limits.OF_POSTPROCESSING)
        limits.check_whole(self.recipe, limits.OF_RECIPES)
        _ = self.windows  # which checks the overlap against the tile
        if self.pixel_range and not self.pixel_range[0] <= self.pixel_range[1]:
            raise ValueError(f"pixel_range is {self.pixel_range}, and must go from low to high")

    def check_sizes_against(self, shapes: Iterable[Sequence[int]], source: object) -> None:
        """Refuse layers wider than any in the weights, before memory is taken to build them."""
        widest = max([limits.USUAL_WIDTH, *(side for shape in shapes for side in shape)])
        names = ["num_classes", *([] if self.status == "Prune" else limits.LAYER_WIDTHS)]
        for name in () if self.custom_class else names:
            # A network may have no output for its background class.
            if isinstance(size := self.init_params.get(name), int) and size > widest + 1:
                raise ModelError(
                    f"{source} has no layer as wide as the {name} of {size} in its {FILE_NAME}. "
                    "Restore the two files from one model."
                )


_DEFAULTS = {_KEYS.get(name, name): value for name, value in vars(ModelCard("", "", 0)).items()}


def is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and not set(name) & set("/\\:\0")


class _Loader(yaml.SafeLoader):
    """A loader for plain YAML, and for the Python tuples that PaddleX wrote."""


class _FastLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """The same loader on libyaml, since the field `trained_on` may have megabytes."""


def _tuple_as_list(loader: _Loader, node: yaml.SequenceNode) -> list[object]:
    return loader.construct_sequence(node, deep=True)


for _loader in (_Loader, _FastLoader):
    _loader.add_constructor("tag:yaml.org,2002:python/tuple", _tuple_as_list)


def _parsed(text: str) -> object:
    try:
        return load_yaml(text, _FastLoader)
    except yaml.YAMLError:  # libyaml refuses some of what PyYAML writes, such as half a character
        return load_yaml(text, _Loader)
