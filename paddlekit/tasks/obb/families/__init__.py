"""The detectors of rotated boxes, a file for each family."""

from paddlekit.utils.stack import import_paddle

import_paddle()
