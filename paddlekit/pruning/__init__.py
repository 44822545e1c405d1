"""Finds the channels that must go together, ranks them, and cuts them out."""

from paddlekit.utils.stack import import_paddle

import_paddle()
