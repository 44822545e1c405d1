"""Plots of a run's losses, metrics and learning rate, and simple ones of other numbers."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 4


def panels_of(rows: Sequence[dict[str, float]]) -> dict[str, list[str]]:
    """Group the columns of metrics.csv by quantity, such as train_loss and val_loss under loss."""
    panels: dict[str, list[str]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        if key not in ("epoch", "step"):
            panels.setdefault(key.removeprefix("train_").removeprefix("val_"), []).append(key)
    return panels


def draw_curves(rows: Sequence[dict[str, float]]) -> bytes:
    """Draw a PNG with one panel for each quantity in the rows of metrics.csv."""
    # Not pyplot, which would choose a backend for the user's whole process.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = panels_of(rows)
    columns, lines = min(_COLUMNS, len(panels)), -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(3.4 * columns, 2.9 * lines), dpi=90)
    figure.subplots_adjust(0.06, 0.18 / lines, 0.98, 1 - 0.12 / lines, wspace=0.28, hspace=0.5)
    for number, (title, keys) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, number)
        for key in keys:
            points = [(row["epoch"], row[key]) for row in rows if key in row]
            axes.plot(*zip(*points, strict=True), marker=".", label=key.split("_")[0])
        axes.set_title(title, parse_math=False)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        if keys != [title]:
            axes.legend()
    return as_png(figure)


def as_png(figure: "Figure") -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def _one_panel(draw: Callable[["Axes"], object], **labels: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), dpi=90, layout="tight")
    draw(figure.add_subplot(**labels))
    return as_png(figure)


def draw_histogram(values: Sequence[float], counts: Sequence[int], title: str) -> bytes:
    bins = min(128, len(values))
    return _one_panel(
        lambda axes: axes.hist(values, bins, weights=counts), title=title, ylabel="pixels"
    )


def draw_line(x: Sequence[float], y: Sequence[float], x_label: str, y_label: str) -> bytes:
    return _one_panel(lambda axes: axes.plot(x, y, marker="."), xlabel=x_label, ylabel=y_label)
