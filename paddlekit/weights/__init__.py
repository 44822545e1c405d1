"""Fetches, reads and fits weights."""

from paddlekit.utils.stack import import_paddle

import_paddle()
