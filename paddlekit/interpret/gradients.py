"""Grad-CAM (Selvaraju et al., 2017): a feature map, weighed by the class's gradient."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from paddlekit.errors import UsageError
from paddlekit.interpret.subject import Explanation, Subject
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.models import Model
from paddlekit.runtime import checks

if TYPE_CHECKING:
    from paddlekit.models.base import BaseAPI


def grad_cam(
    img_file: ImageSource,
    model: "BaseAPI | Model",
    save_dir: PathLike = "./",
    *,
    category_id: int | None = None,
    layer: str | None = None,
) -> Explanation:
    """Show which parts of an image support a class, from the gradients of its score.

    Args:
        img_file: A path, encoded bytes or a BGR array.
        model: A classifier from a checkpoint. An export has no gradients.
        save_dir: Where to write `<stem>_gradcam.png`.
        category_id: The class to explain. By default the best.
        layer: A name from `model.net.named_sublayers()`. By default the last that gives a map.

    Example:
        >>> explanation = pdx.interpret.grad_cam("photo.jpg", pdx.load_model("output/best_model"))
    """
    subject = Subject(img_file, model, category_id)
    if model.card.kind != "checkpoint":
        raise UsageError("An export has no gradients. Use its checkpoint, or lime().")
    import paddle

    from paddlekit.nn.programs import Decoded, Program

    layers, maps = dict(model.net.named_sublayers()), []
    chosen = [layers[checks.one_of("layer", layer, layers)]] if layer else layers.values()

    def keep(layer: paddle.nn.Layer, inputs: object, output: paddle.Tensor) -> None:
        if paddle.is_tensor(output) and output.ndim == 4 and max(output.shape[2:]) > 1:
            maps.append(output)

    hooks = [sublayer.register_forward_post_hook(keep) for sublayer in chosen]
    try:
        with Program(Decoded(model.net), training=False).active(), paddle.set_grad_enabled(True):
            image = paddle.to_tensor(subject.image.transpose(2, 0, 1)[None], stop_gradient=False)
            logit = model.net(image)[0, subject.category_id]
            if not maps:
                raise UsageError(f"{layer or 'No layer'} gives no feature map. Name another layer.")
            (gradient,) = paddle.grad(logit, maps[-1])
    finally:
        for hook in hooks:
            hook.remove()
    weighed = gradient.numpy()[0].mean(axis=(1, 2), keepdims=True) * maps[-1].numpy()[0]
    heat = cv2.resize(np.maximum(weighed.sum(axis=0), 0), subject.image.shape[1::-1])
    return subject.explained(heat, save_dir, "gradcam")
