"""PaddleX's converter."""

from paddlekit.errors import UsageError
from paddlekit.export.methods import Exports
from paddlekit.inference.protocols import Model
from paddlekit.io.atomic import PathLike
from paddlekit.parallel.devices import is_writer


def export_onnx_model(model: Exports | Model, save_file: PathLike, opset_version: int = 17) -> None:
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
