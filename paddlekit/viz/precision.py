"""Plots of precision against recall."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from paddlekit.runtime import stack
from paddlekit.viz.curves import as_png
from paddlekit.viz.fonts import drawable_name, font_file_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text

_MOST_IN_LEGEND = 20
_STEPS = {
    "IoU 0.75": "#ffffff",
    "IoU 0.5": "#dddddd",
    "+ loose boxes": "#4f82bd",
    "+ similar classes": "#bf4f4d",
    "+ other classes": "#5be661",
    "+ background": "#8063a3",
    "+ missed": "#ff9900",
}


def _panels(count: int, width: float) -> tuple["Figure", Sequence["Axes"]]:
    stack.require("matplotlib")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width * count, 4.5), dpi=100, layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    for axes in panels:
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
    return figure, panels


def _write(text: "Text", label: str, stand_in: str, suffix: str = "") -> None:
    from matplotlib.font_manager import FontProperties

    name = drawable_name(label, stand_in)
    text.set(text=name + suffix, parse_math=False)
    if file := font_file_for(name):
        text.set_fontproperties(FontProperties(fname=file))


def draw_precision_curves(curves: Mapping[str, np.ndarray], title: str) -> bytes:
    """Draw a curve for each class and for their mean. The legend lists the weakest classes."""
    figure, (axes,) = _panels(1, 7)
    ranked = sorted(curves.items(), key=lambda pair: pair[1].mean())
    ranked.insert(0, ("mean", np.mean(list(curves.values()), axis=0)))
    lines = [axes.plot(np.linspace(0, 1, len(curve)), curve)[0] for _, curve in ranked]
    lines[0].set(color="black", linewidth=3)
    shown = lines[:_MOST_IN_LEGEND]
    legend = figure.legend(shown, ["?"] * len(shown), loc="outside right upper")
    for text, (name, curve) in zip(legend.get_texts(), ranked, strict=False):
        _write(
            text,
            name,
            f"class {list(curves).index(name)}" if name in curves else name,
            f" {curve.mean():.3f}",
        )
    axes.set_title(title)
    axes.grid(alpha=0.3)
    return as_png(figure)


def draw_error_curves(curves: np.ndarray, areas: Sequence[str], label: str, stand_in: str) -> bytes:
    """Draw a panel for each size of object, from precisions of shape [steps, recalls, areas]."""
    figure, panels = _panels(len(areas), 4)
    recalls = np.linspace(0, 1, curves.shape[1])
    for axes, area, steps in zip(panels, areas, curves.transpose(2, 0, 1), strict=True):
        axes.set_title(f"{area}: no objects" if np.isnan(steps).all() else area)
        if not np.isnan(steps).all():
            for below, step, (name, colour) in zip(
                [0, *steps], steps, _STEPS.items(), strict=False
            ):
                text = f"{step.mean():.3f} {name}"
                axes.fill_between(recalls, below, step, fc=colour, ec="black", lw=0.5, label=text)
            axes.legend(loc="lower left", fontsize=8)
    _write(figure.suptitle("?"), label, stand_in)
    return as_png(figure)
