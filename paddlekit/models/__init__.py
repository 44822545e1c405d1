"""The models. A new family takes one file, and one import line here."""

from paddlekit.utils.stack import import_paddle

import_paddle()

from paddlekit.models import fcos, mobilenet_v2, mobilenet_v3, picodet, rcnn, resnet, solov2, yolo  # noqa: E402

__all__ = ["fcos", "mobilenet_v2", "mobilenet_v3", "picodet", "rcnn", "resnet", "solov2", "yolo"]
