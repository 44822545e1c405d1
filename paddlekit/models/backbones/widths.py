"""The widths of backbones that come in several scales."""

import re


def scale_of(name: str) -> float:
    """The factor in a name such as MobileNetV2_x0.5. A name without one has 1."""
    found = re.search(r"_x(\d+\.\d+)$", name)
    return float(found[1]) if found else 1.0


def rounded_width(width: float, step: int = 8) -> int:
    """Round to the nearest multiple of `step`, but upwards if that would lose over a tenth."""
    nearest = max(step, int(width / step + 0.5) * step)
    return nearest + step if nearest < 0.9 * width else nearest
