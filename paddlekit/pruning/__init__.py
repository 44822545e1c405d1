"""Finds the channels that must go together, ranks them, and cuts them out."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
