"""Shared layers, losses and the tuned CPU kernel."""

from paddlekit.runtime.stack import import_paddle

import_paddle()
