"""The ModelCard, which alone reads and writes model.yml."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from paddlekit.core.images import BAND_ORDERS
from paddlekit.core.pixels import Pixels
from paddlekit.errors import DataError, ModelError
from paddlekit.utils.markup import load_yaml
from paddlekit.utils.plain import to_plain
from paddlekit.utils.text import read_text
from paddlekit.version import __version__

FILE_NAME = "model.yml"
FORMAT_VERSION = 1
MAX_BYTES = 16 << 20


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
    eval_metrics: dict[str, float] = field(default_factory=dict)
    fixed_input_shape: list[int] | None = None
    input_channel: int = 3
    pixel_type: str | None = None
    pixel_range: list[float] | None = None
    band_order: str = "usual"
    upright: bool = True  # whether images are turned by their EXIF tag
    variant: dict[str, Any] = field(default_factory=dict)
    postprocess: dict[str, Any] = field(default_factory=dict)
    decoding: str | None = None  # for a model whose outputs are not its task's usual ones
    metric: str | None = None
    score_threshold: float | None = None  # the one with the best F1 in the last evaluation
    class_thresholds: list[float] | None = None  # the same for each class that a dataset has
    custom_class: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)
    pruning: dict[str, Any] = field(default_factory=dict)
    quantization: dict[str, Any] = field(default_factory=dict)
    export: dict[str, Any] = field(default_factory=dict)
    inputs_outputs: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION  # 0 for a file that PaddleX wrote
    folder: str | None = field(default=None, compare=False)  # where it was read; never stored

    @property
    def kind(self) -> str:
        """'checkpoint', 'paddle', 'onnx', or 'paddlex' for an export of PaddleX 1.3's."""
        if self.format_version == 0:
            return "paddlex" if self.status in ("Infer", "Quant") else "checkpoint"
        return self.export.get("format", "checkpoint")

    @property
    def class_names(self) -> list[str]:
        return self.labels or [str(index) for index in range(self.num_classes)]

    @property
    def pixels(self) -> Pixels | None:
        is_known = self.pixel_type and self.pixel_range
        return Pixels(self.pixel_type, *self.pixel_range) if is_known else None  # type: ignore[arg-type,misc]

    @pixels.setter
    def pixels(self, pixels: Pixels) -> None:
        self.pixel_type, self.pixel_range = pixels.type, [pixels.low, pixels.high]

    def to_dict(self) -> dict[str, Any]:
        optional = {
            "Transforms": self.transforms,
            "_ModelInputsOutputs": self.inputs_outputs,
            "variant": self.variant,
            "postprocess": self.postprocess,
            "decoding": self.decoding,
            "metric": self.metric,
            "score_threshold": self.score_threshold,
            "class_thresholds": self.class_thresholds,
            "custom_class": self.custom_class,
            "recipe": self.recipe,
            "pruning": self.pruning,
            "quantization": self.quantization,
            "export": self.export,
        }
        return to_plain(
            {
                "format_version": FORMAT_VERSION,
                "version": __version__,
                "Model": self.model,
                "status": self.status,
                "completed_epochs": self.completed_epochs,
                "_init_params": self.init_params,
                "_Attributes": {
                    "model_type": self.model_type,
                    "num_classes": self.num_classes,
                    "labels": self.labels,
                    "input_channel": self.input_channel,
                    "pixel_type": self.pixel_type,
                    "pixel_range": self.pixel_range,
                    "band_order": self.band_order,
                    "upright": self.upright,
                    "fixed_input_shape": self.fixed_input_shape,
                    "eval_metrics": self.eval_metrics,
                },
                "TransformsMode": "RGB" if self.to_rgb else "BGR",
                **{
                    key: value
                    for key, value in optional.items()
                    if value or (value == 0.0 and value is not False)
                },
            }
        )

    def write(self, folder: Path) -> None:
        text = yaml.safe_dump(self.to_dict(), allow_unicode=True, sort_keys=False)
        (folder / FILE_NAME).write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "ModelCard":
        path = folder / FILE_NAME
        try:
            return cls._from_dict(load_yaml(read_text(path, MAX_BYTES), _Loader), path)
        except DataError as error:
            raise ModelError(str(error)) from error
        except (yaml.YAMLError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise ModelError(f"{path} is damaged: {reason}. Restore it or save again.") from error

    @classmethod
    def _from_dict(cls, data: Any, path: Path) -> "ModelCard":
        version = _entry(data, "format_version", int, 0)
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format_version {version}, written by paddlekit {data.get('version')}. "
                f"This paddlekit {__version__} reads up to {FORMAT_VERSION}; upgrade it."
            )
        attributes = _entry(data, "_Attributes", dict)
        init_params = _entry(data, "_init_params", dict, {})
        channels = _entry(attributes, "input_channel", int, None)
        channels = channels or _entry(init_params, "input_channel", int, 3)
        card = cls(
            model=_entry(data, "Model", str),
            model_type=_entry(attributes, "model_type", str),
            num_classes=_entry(attributes, "num_classes", int),
            init_params=init_params,
            labels=_entry(attributes, "labels", list, None),
            transforms=_entry(data, "Transforms", list, None),
            to_rgb={"RGB": True, "BGR": False}.get(_entry(data, "TransformsMode", str, "RGB")),  # type: ignore[arg-type]
            status=_entry(data, "status", str),
            completed_epochs=_entry(data, "completed_epochs", int, 0),
            eval_metrics=_entry(attributes, "eval_metrics", dict, {}),
            fixed_input_shape=_entry(attributes, "fixed_input_shape", list, None),
            input_channel=channels,
            pixel_type=_entry(attributes, "pixel_type", str, None),
            pixel_range=_entry(attributes, "pixel_range", list, None),
            # Files without this key come from when OpenCV read all TIFFs.
            band_order=_entry(
                attributes, "band_order", str, "opencv" if channels == 4 else "usual"
            ),
            upright=_entry(attributes, "upright", bool, True),
            variant=_entry(data, "variant", dict, {}),
            postprocess=_entry(data, "postprocess", dict, {}),
            decoding=_entry(data, "decoding", str, None),
            metric=_entry(data, "metric", str, None),
            score_threshold=_entry(data, "score_threshold", float, None),
            class_thresholds=_entry(data, "class_thresholds", list, None),
            custom_class=_entry(data, "custom_class", bool, False),
            recipe=_entry(data, "recipe", dict, {}),
            pruning=_entry(data, "pruning", dict, {}),
            quantization=_entry(data, "quantization", dict, {}),
            export=_entry(data, "export", dict, {}),
            inputs_outputs=_entry(data, "_ModelInputsOutputs", dict, {}),
            format_version=version,
            folder=str(path.parent.absolute()),
        )
        if version == 0:
            card.labels = card.labels or None
        card._check()
        return card

    def _check(self) -> None:
        if self.to_rgb is None:
            raise ValueError("TransformsMode must be RGB or BGR")
        if self.labels is not None:
            if not all(isinstance(label, str) for label in self.labels):
                raise ValueError("labels must be text; put quotes around names like 1 or no")
            if len(self.labels) != self.num_classes:
                raise ValueError(f"it has {len(self.labels)} labels for {self.num_classes} classes")
        if self.band_order not in BAND_ORDERS:
            raise ValueError(f"band_order must be one of {', '.join(BAND_ORDERS)}")
        ends = self.pixel_range or [0, 0]
        if len(ends) != 2 or not all(isinstance(end, int | float) for end in ends):
            raise ValueError("pixel_range must be two numbers")
        if self.format_version and self.kind not in ("checkpoint", "paddle", "onnx"):
            raise ValueError(f"the export format {self.kind!r} is unknown")
        if self.kind in ("paddle", "onnx") and not is_file_name(_entry(self.export, "file", str)):
            raise ValueError("export's file must be a name inside the folder")


def is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and not set(name) & set("/\\:\0")


def _entry(mapping: Any, key: str, kind: type, default: Any = ...) -> Any:
    if not isinstance(mapping, dict):
        raise ValueError("it is not a mapping of keys to values")
    value = mapping.get(key)
    if value is None and default is not ...:
        return default
    if not isinstance(value, kind):
        raise ValueError(f"{key} is missing or not of type {kind.__name__}")
    return value


class _Loader(yaml.SafeLoader):
    """Plain YAML, and the tuples that PaddleX wrote."""


def _tuple_as_list(loader: _Loader, node: Any) -> list[Any]:
    return loader.construct_sequence(node, deep=True)


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _tuple_as_list)
