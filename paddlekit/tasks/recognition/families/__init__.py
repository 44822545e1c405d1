"""The recognizers."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
