"""The anomaly detectors."""

from paddlekit.utils.stack import import_paddle

import_paddle()
