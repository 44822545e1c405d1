"""SAM 2.1, which outlines an object from a box or from clicks."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
