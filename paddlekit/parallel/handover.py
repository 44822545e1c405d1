"""Pickles a job for another process of ours, with users' classes and Paddle's tensors in it."""

import io
import pickle
import sys

import numpy as np

from paddlekit.runtime.stack import import_paddle, is_installed

LAUNCHER_ADVICE = (
    "Use devices=1, or start the script with `python -m paddle.distributed.launch`, "
    "which hands nothing over."
)


def _rebuild_tensor(array: np.ndarray, name: str, frozen: bool, attributes: dict | None) -> object:
    paddle = import_paddle()
    tensor = paddle.to_tensor(array, stop_gradient=frozen)
    if attributes is not None:
        tensor = paddle.base.framework.EagerParamBase.from_tensor(tensor)
        vars(tensor).update(attributes)
    tensor.name, tensor.stop_gradient = name, frozen
    return tensor


def _reduce_tensor(value: object) -> tuple[object, ...] | None:
    """Pickle a tensor with its name. Paddle's own pickling gives one that no optimizer takes."""
    paddle = sys.modules.get("paddle")
    if paddle is None or not isinstance(value, paddle.Tensor):
        return None
    attributes = None
    if isinstance(value, paddle.base.framework.EagerParamBase):
        attributes = {key: item for key, item in vars(value).items() if not key.startswith("_")}
    return _rebuild_tensor, (value.numpy(), value.name, value.stop_gradient, attributes)


def dumps(job: object) -> bytes:
    if not is_installed("cloudpickle"):
        return pickle.dumps(job)  # enough for an export's path, all that a bare install runs
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> object:
            return _reduce_tensor(value) or super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(job)
    return buffer.getvalue()
