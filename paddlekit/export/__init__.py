"""Writes deployment folders, and proves each by running it."""

from paddlekit.utils.stack import import_paddle

import_paddle()
