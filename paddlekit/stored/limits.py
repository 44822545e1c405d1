"""The values that model.yml may hold. Each limit is far above real use.

Past them, a model would fill the memory or run for hours before it gave an error.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from paddlekit.io.imaging.rasters import MAX_PIXELS


class Span(NamedTuple):
    """An inclusive range.

    With `is_area`, the values are an image's sides, whose area is limited.
    """

    least: float
    most: float
    is_area: bool = False


CLASSES, BANDS, EPOCHS = Span(1, 10**6), Span(1, 4096), Span(0, 10**8)
SIZE = Span(1, 2**16, is_area=True)
USUAL_WIDTH = 1024  # a layer so wide costs little to build, whatever the weights hold
_MOST_AREA = MAX_PIXELS // 4
_SIDE, _FACTOR, _WIDTH, _GRID = Span(0, 2**16), Span(0, 100), Span(1, 2**13), Span(1, 2**10)
_LAYERS, _COUNT = Span(0, 64), Span(-1, 2**31 - 1)


def _spans(*groups: tuple[str, Span]) -> dict[str, Span]:
    return {name: span for names, span in groups for name in names.split()}


# `max_size` is absent on purpose: people give it a huge value to mean no limit.
OF_TRANSFORMS = _spans(
    ("size target_size crop_size train_crop_size shape short_size min_max_size", SIZE),
    ("long_size min_value max_value random_shapes", _SIDE),
    ("coarsest_stride", Span(0, 2**12)),
    ("ratio scaling min_scale_factor max_scale_factor", _FACTOR),
    ("tile_grid_size", _GRID),
    ("num_attempts", Span(0, 10**5)),
    ("mean std", Span(-(10**6), 10**6)),
)
LAYER_WIDTHS = (
    "fpn_channels",
    "fpn_num_channels",
    "neck_channels",
    "head_channels",
    "box_head_channels",
    "mask_head_channels",
)
OF_NETWORKS = _spans(
    ("input_channel", BANDS),
    ("input_shape pooling_crop_size", SIZE),
    ("anchors anchor_sizes train_random_shapes", _SIDE),
    ("aspect_ratios scale_x_y", _FACTOR),
    ("scale", Span(0, 16)),
    ("width", Span(1, 512)),
    (" ".join(LAYER_WIDTHS), _WIDTH),
    ("levels layers head_convs mask_head_convs", _LAYERS),
    ("num_grids", _GRID),
    ("test_pre_nms_top_n test_post_nms_top_n train_proposals num_queries", _COUNT),
)
OF_POSTPROCESSING = {"grids": _GRID, "overview_limit": Span(1e-4, 1e4)}
OF_RECIPES = {
    "image_size": SIZE,
    "tile": SIZE._replace(least=16),
    "tile_overlap": _SIDE,
    "source_side": Span(1, 2**20),
    "epochs": EPOCHS,
    "split_seed": Span(0, math.inf),
}


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def check(name: str, value: object, span: Span) -> None:
    """Raise ValueError unless each number in `value`, which may be a list, is within `span`."""
    numbers = [leaf for leaf in _leaves(value) if isinstance(leaf, int | float)]
    for number in numbers:
        if not span.least <= number <= span.most:  # NaN too
            raise ValueError(
                f"{name} is {number}, and must be from {span.least:,} to {span.most:,}"
            )
    if span.is_area and numbers and min(numbers) * max(numbers) > _MOST_AREA:
        raise ValueError(f"{name} is {value}, which gives images of over {_MOST_AREA:,} pixels")


def check_all(values: object, spans: Mapping[str, Span]) -> None:
    """Check each value against the span of its name. A name without a span may be all but NaN."""
    for name, value in values.items() if isinstance(values, dict) else ():
        check(name, value, spans.get(name, Span(-math.inf, math.inf)))


def check_whole(values: Mapping[str, object], spans: Mapping[str, Span]) -> None:
    """Check the values that `spans` names, which must also be whole numbers."""
    for name, span in spans.items():
        if not all(isinstance(leaf, int) for leaf in _leaves(values.get(name))):
            raise ValueError(f"{name} must be a whole number, not {values[name]!r}")
        check(name, values.get(name), span)
