"""Fetches, reads and fits weights."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
