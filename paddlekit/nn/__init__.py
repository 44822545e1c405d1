"""Shared layers, losses and the tuned CPU kernel."""

from paddlekit.utils.stack import import_paddle

import_paddle()
