"""PaddleX's functions that export a model which they are given."""

from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.export.methods import Exports
from paddlekit.io.atomic import PathLike
from paddlekit.paddlex.docstrings import documented_like
from paddlekit.parallel.devices import is_writer


def export_onnx_model(model: Exports, save_file: PathLike, opset_version: int = 17) -> None:
    """Write one checked .onnx file. For a folder that a Predictor opens, use the model's method.

    Args:
        model: A model, as `load_model` gives it.
        save_file: The file to write.
        opset_version: The ONNX opset. It is raised, with a warning, if the network needs a later
            one.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> pdx.converter.export_onnx_model(model, "model.onnx")
    """
    if not isinstance(model, Exports):
        raise UsageError(f"model must be a model, as from load_model(), not {model!r}.")
    if is_writer():
        model.exporter().to_onnx_file(save_file, opset_version)


@documented_like(Exports.export_quant_model, test_dataset="dataset")
def export_quant_model(
    model: Exports,
    test_dataset: Dataset,
    batch_size: int = 1,
    batch_num: int = 10,
    save_dir: PathLike = "./quant_model",
    cache_dir: PathLike = "./temp",
    *,
    eval_dataset: Dataset | None = None,
    max_drop: float = 1.0,
) -> dict[str, Any]:
    """Call the model's own `export_quant_model`, which takes the arguments in another order.

    Args:
        model: A model, as `load_model` gives it.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> val = pdx.datasets.load("my_photos", "val")
        >>> figures = pdx.slim.export_quant_model(model, val, batch_num=8, max_drop=20)
    """
    if not isinstance(model, Exports):
        raise UsageError(f"model must be a model, as from load_model(), not {model!r}.")
    return model.export_quant_model(
        test_dataset,
        save_dir,
        batch_size,
        batch_num,
        cache_dir,
        eval_dataset=eval_dataset,
        max_drop=max_drop,
    )
