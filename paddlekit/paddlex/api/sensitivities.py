"""PaddleX's functions that measure and plot what pruning each layer would cost."""

import pickle
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.io.atomic import PathLike
from paddlekit.models.base import BaseAPI
from paddlekit.paddlex.docstrings import documented_like
from paddlekit.paddlex.models import Model
from paddlekit.pruning import sensitivity
from paddlekit.runtime import logging
from paddlekit.viz.curves import draw_line
from paddlekit.weights.state import state_of


def _live(model: object) -> BaseAPI:
    if not isinstance(model, BaseAPI):
        raise UsageError("Only a live model can be pruned. Load a checkpoint, such as best_model.")
    return model


def analysis(
    model: BaseAPI | Model,
    dataset: Dataset,
    batch_size: int = 8,
    save_file: PathLike = "./model.sensi.data",
) -> sensitivity.Sensitivities:
    """Measure the share of the metric that is lost when each group of channels is pruned.

    Args:
        model: A model from a checkpoint.
        dataset: The images on which each pruned network is scored.
        batch_size: The number of images in a batch.
        save_file: The file for the results. A second call resumes from what it holds.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> val = pdx.datasets.load("my_photos", "val")
        >>> losses = pdx.slim.prune.analysis(model, val, save_file="model.sensi.data")
    """
    model = _live(model)
    channels = model.channels(model.pipeline().matched(dataset).transforms)
    return sensitivity.analyse(model, channels, dataset, batch_size, Path(save_file))


@documented_like(analysis, eval_dataset="dataset")
def cal_params_sensitivities(
    model: BaseAPI | Model, save_file: PathLike, eval_dataset: Dataset, batch_size: int = 8
) -> sensitivity.Sensitivities:
    """Call `slim.prune.analysis`. This is PaddleX's earlier name for it.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> val = pdx.datasets.load("my_photos", "val")
        >>> losses = pdx.slim.cal_params_sensitivities(model, "model.sensi.data", val)
    """
    return analysis(model, eval_dataset, batch_size, save_file)


def visualize(
    model: BaseAPI | Model, sensitivities_file: PathLike, save_dir: PathLike = "./"
) -> None:
    """Plot the share of the model's size that each `eval_metric_loss` would remove.

    Args:
        model: A model from a checkpoint.
        sensitivities_file: What `analysis` wrote for it.
        save_dir: Where to write `sensitivities.png`.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> val = pdx.datasets.load("my_photos", "val")
        >>> losses = pdx.slim.prune.analysis(model, val, save_file="model.sensi.data")
        >>> pdx.slim.visualize(model, "model.sensi.data")
    """
    channels, state = _live(model).channels(), state_of(model.net)
    curves = sensitivity.read_sensitivities(sensitivities_file, channels)
    limits = np.arange(1, 101) / 100
    whole = channels.size(np.zeros(0, int))
    shares = [
        1 - channels.size(sensitivity.within_loss(channels, state, curves, x)) / whole
        for x in limits
    ]
    points = [list(map(float, shares)), limits.tolist()]
    picture = draw_line(points[0], points[1], "share of the size removed", "eval_metric_loss")
    atomic.write_unless_held(Path(save_dir, "sensitivities.png"), picture)
    atomic.write_file(Path(save_dir, "sensitivities_xy.pkl"), pickle.dumps(points, 2))
    logging.info(f"Drew {Path(save_dir, 'sensitivities.png')}.")
